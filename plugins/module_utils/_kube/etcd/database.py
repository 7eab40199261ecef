"""Reads keys from a snapshot of etcd without running etcd.

A snapshot is a bbolt database followed by its SHA-256. The bucket `key` maps each revision to the change made in it.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..protobuf import field

_MAGIC = struct.pack("<I", 0xED0CDAED)
# A page's header: its number, its kind, how many elements it has, and how many more pages it takes.
_PAGE = struct.Struct("<QHHI")
# What follows that on the first two pages: the size of a page, the page of the root bucket, and the transaction.
_META = struct.Struct("<8xI4xQ24xQ")
# A branch's element ends with a page. A leaf's has flags, the distance to its key, and the sizes of key and value.
_BRANCH, _LEAF = struct.Struct("<IIQ"), struct.Struct("<IIII")
_BUCKET = struct.Struct("<Q8x")
_IS_BRANCH = 1
# A revision that deleted its key has one more byte.
_REVISION_BYTES = 17
_CHUNK = 1 << 20


class DamagedSnapshotError(KubeError):
    """The file is not a whole snapshot. The message says why, as a clause."""


def is_database(start: bytes) -> bool:
    """Returns whether a file that starts with these bytes is a database of etcd."""
    return start[_PAGE.size :].startswith(_MAGIC)


def verify(path: Path, deadline: Deadline) -> None:
    """Checks the snapshot against the checksum at its end, as etcd does before it restores one."""
    digest = hashlib.sha256()
    left = path.stat().st_size - digest.digest_size
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            deadline.check("the snapshot's checksum")
            digest.update(chunk)
            left -= len(chunk)
        if file.read() != digest.digest():
            raise DamagedSnapshotError("it does not end with its checksum, so it is cut off or altered")


def changes(path: Path, prefixes: Sequence[bytes], deadline: Deadline) -> Iterator[tuple[bytes, bytes | None]]:
    """Yields each change to a key with one of the prefixes, the oldest first. A deletion has no value."""
    try:
        with path.open("rb") as file:
            for revision, change in _Database(file, deadline).bucket(b"key"):
                key = field(change, 1)
                if key.startswith(tuple(prefixes)):
                    yield key, None if len(revision) > _REVISION_BYTES else field(change, 5)
    except (struct.error, ValueError, OverflowError) as error:
        raise DamagedSnapshotError("its content cannot be read") from error


class _Database:
    def __init__(self, file: IO[bytes], deadline: Deadline) -> None:
        self._file, self._deadline, self._read = file, deadline, set[int]()
        self._page_size = _META.unpack_from(file.read(_PAGE.size + _META.size), _PAGE.size)[0]
        metas = (_META.unpack_from(self._page(number), _PAGE.size) for number in (0, 1))
        self._root = max(metas, key=lambda meta: meta[2])[1]

    def bucket(self, name: bytes) -> Iterator[tuple[bytes, bytes]]:
        value = dict(self._entries(self._page(self._root))).get(name, b"")
        (root,) = _BUCKET.unpack_from(value)
        # A small bucket has its only page inside its value.
        return self._entries(self._page(root) if root else value[_BUCKET.size :])

    def _page(self, number: int) -> bytes:
        self._deadline.check("the snapshot to be read")
        if number in self._read:
            raise ValueError("a page is reached twice")
        self._read.add(number)
        self._file.seek(number * self._page_size)
        first = self._file.read(self._page_size)
        return first + self._file.read(_PAGE.unpack_from(first)[3] * self._page_size)

    def _entries(self, page: bytes) -> Iterator[tuple[bytes, bytes]]:
        _number, kind, count, _more = _PAGE.unpack_from(page)
        for place in range(_PAGE.size, _PAGE.size + count * _LEAF.size, _LEAF.size):
            if kind & _IS_BRANCH:
                yield from self._entries(self._page(_BRANCH.unpack_from(page, place)[2]))
            else:
                _flags, position, key_size, value_size = _LEAF.unpack_from(page, place)
                middle = place + position + key_size
                yield page[place + position : middle], page[middle : middle + value_size]
