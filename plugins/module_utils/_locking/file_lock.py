"""A lock among one user's processes on this machine. It ends with the last process that has its file open."""

from __future__ import annotations

import fcntl
import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from .._core.errors import KubeError
from .leases import taken_by

_LONGEST_NOTE = 1024


class FileLock:
    """A lock named by `key`. Its file holds the holder's name, and a note for the next holder."""

    def __init__(self, key: str) -> None:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:16]
        self.path = Path(tempfile.gettempdir()) / f"evenkeel-{os.getuid()}-{digest}.lock"
        self.handle = -1

    def take(self, holder: str, note: str = "") -> str:
        """Takes the lock or raises NotYetError. Returns the note that the last holder left, as a killed one does."""
        try:
            handle = os.open(self.path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        except OSError as error:
            raise KubeError(f"The lock file {self.path} cannot be opened: {error.strerror}.") from error
        locked = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The last holder deletes the file, and a lock on a deleted one keeps nobody out.
            locked = os.path.samestat(os.fstat(handle), self.path.stat())
        other, _newline, left = os.read(handle, _LONGEST_NOTE).decode(errors="replace").partition("\n")
        if not locked:
            os.close(handle)
            raise taken_by(other)
        self.handle = handle
        # The lock holds on a full disk too.
        with suppress(OSError):
            os.ftruncate(handle, os.pwrite(handle, f"{holder}\n{note}".encode(errors="replace"), 0))
        return left

    def release(self, *, leave_note: bool = False) -> None:
        if not leave_note:
            with suppress(OSError):
                self.path.unlink()
        os.close(self.handle)
