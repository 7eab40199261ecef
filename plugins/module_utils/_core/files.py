"""Replacing a file atomically, so that neither a reader nor a crash finds it half written."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import KubeError


class OwnerError(KubeError):
    """This user may not give a new file the owner of the one that it would replace."""


@contextmanager
def replacing(path: Path, mode: int | None = 0o600) -> Iterator[IO[bytes]]:
    """Opens a new file that replaces `path`, or what it links to, if the block ends well.

    With no `mode`, the old file's mode, owner and extended attributes are kept, and a new file is private.
    """
    target = path.resolve()
    new = target.with_name(f".{target.name}.evenkeel")
    try:
        target.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:  # noqa: PTH123
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            new.chmod(mode)
        elif target.exists():
            try:
                os.chown(new, target.stat().st_uid, target.stat().st_gid)
            except PermissionError as error:
                raise OwnerError(f"{path} cannot be written: {error.strerror}.") from error
            shutil.copystat(target, new)
            # copystat has also copied the old file's times.
            new.touch()
        new.replace(target)
    except OSError as error:
        raise KubeError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            new.unlink()
