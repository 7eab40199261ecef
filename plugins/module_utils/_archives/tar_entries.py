"""The entries of tar archives: padding them, and reading untrusted headers in bounded time and memory."""

from __future__ import annotations

import tarfile as tar

# tarfile reads all of such a header into memory, whatever size it claims.
_EXTENSIONS = (
    tar.XHDTYPE,
    tar.XGLTYPE,
    tar.SOLARIS_XHDTYPE,
    tar.GNUTYPE_LONGNAME,
    tar.GNUTYPE_LONGLINK,
)
_LARGEST_EXTENSION = 64 << 10


def padding(size: int) -> bytes:
    """Returns the zeros that follow a file of this size."""
    return bytes(-size % tar.BLOCKSIZE)


class EntryError(tar.TarError):
    """A header is too large or damaged. It is not a ReadError, after which tarfile would try another compression."""

    def __init__(self) -> None:
        super().__init__(f"an entry's header is larger than {_LARGEST_EXTENSION >> 10} KiB, or damaged")


class BoundedEntry(tar.TarInfo):
    """A TarInfo that rejects oversized and looping headers. Give it to `tarfile.open` as `tarinfo`."""

    # The method that tarfile leaves to subclasses.
    def _proc_member(self, tarfile: tar.TarFile) -> tar.TarInfo:
        # A size below zero leads back to an earlier header, for ever.
        if self.size < 0 or (self.type in _EXTENSIONS and self.size > _LARGEST_EXTENSION):
            raise EntryError
        try:
            entry: tar.TarInfo = super()._proc_member(tarfile)  # type: ignore[misc]
        except (RecursionError, ValueError, IndexError) as error:
            raise EntryError from error
        if entry.size < 0:
            raise EntryError
        return entry
