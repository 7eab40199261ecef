"""Replacing a file atomically, so that neither a reader nor a crash finds it half written."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .errors import KubeError


@contextmanager
def replacing(path: Path, mode: int | None = 0o600) -> Iterator[IO[bytes]]:
    """Opens a new file that replaces `path` when the block ends well. With no mode, it keeps the old mode and owner."""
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
            os.chown(new, target.stat().st_uid, target.stat().st_gid)
            new.chmod(target.stat().st_mode)
        new.replace(target)
    except OSError as error:
        raise KubeError(f"{path} cannot be written: {error.strerror or error}.") from error
    finally:
        with suppress(OSError):
            new.unlink()
