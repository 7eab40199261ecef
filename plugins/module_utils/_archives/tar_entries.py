"""Reading the headers of a tar archive that may be anything."""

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


class EntryError(tar.TarError):
    """Not a ReadError, which would make tarfile try another compression."""

    def __init__(self) -> None:
        super().__init__(f"an entry's header is larger than {_LARGEST_EXTENSION >> 10} KiB, or damaged")


class BoundedEntry(tar.TarInfo):
    """For the option `tarinfo` of `tarfile.open`."""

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
