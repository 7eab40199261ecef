"""The place of an archive: whether it can be written, its free space, and replacing the file there in one step."""

from __future__ import annotations

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from .._core.errors import refusal


def check_writable(path: Path) -> None:
    folder = nearest_folder(path)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise refusal("archive_path", f"An archive cannot be written at {path}.", "Name a file in a writable folder.")


def free_space(path: Path) -> int:
    """Returns how many bytes are free for a file at this path, whose folder may not exist yet."""
    return shutil.disk_usage(nearest_folder(path)).free


def nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


@contextmanager
def replacing_exclusively(path: Path, before_replacing: Callable[[Path], object]) -> Iterator[tuple[Path, IO[bytes]]]:
    """Opens a locked file that takes the path's place if the block ends well, and yields its path too.

    Unlike `files.replacing`, it refuses a second writer, and syncs the folder because older backups are deleted next.
    The file's name is fixed, so killed runs leave only one behind.
    """
    target = path.resolve()
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as output:
        try:
            fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Between the two calls, another task may have made it the archive.
            ours = os.path.samestat(os.fstat(output.fileno()), partial.stat())
        except (BlockingIOError, FileNotFoundError):
            ours = False
        if not ours:
            raise refusal("archive_path", f"Another task is writing {path}.", "Give each backup a path of its own.")
        try:
            os.fchmod(output.fileno(), 0o600)
            output.truncate()
            yield partial, output
            os.fsync(output.fileno())
            before_replacing(target)
        except BaseException:
            partial.unlink()
            raise
        partial.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
