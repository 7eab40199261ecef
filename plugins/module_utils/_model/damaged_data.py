"""Recognising an etcd member whose data is damaged.

Each function that finds damage returns it as a clause for a message, such as "its WAL is empty", or else "".
"""

from __future__ import annotations

import re
from collections.abc import Mapping

# Below etcd's data folder.
WAL_FOLDER = "member/wal"
DATABASE = "member/snap/db"
# etcd gives a WAL file 64 MB at once, and shortens it only to drop a torn record. These hold less than its first ones.
_SMALLEST_WAL = 256
# bbolt begins a database with four pages.
_SMALLEST_DATABASE = 4 * 4096
# Any Go program may end like this. A fatal line gets the suffix if the fault was in the library of etcd's database.
MEMORY_FAULT, IN_DATABASE = re.compile(r"unexpected fault address|fatal error: fault|SIGBUS"), " (in bbolt)"
# What etcd 3.5 and 3.6, and their libraries, say as they end. A full or read-only disk is not among them.
_FATAL_LINES = {
    "its WAL is damaged": re.compile(
        r"cannot use none as id|wal(pb)?: (crc mismatch|file not found|snapshot (not found|mismatch)|max entry size"
        r"|slice bounds|conflicting metadata)|failed to (read|repair) WAL|unexpected block type"
    ),
    "its WAL has lost entries": re.compile(
        r"raft log corrupted, truncated, or lost|(state\.commit [0-9]+|applied\([0-9]+\)) is out of range"
    ),
    "its database is damaged": re.compile(
        r"failed to recover v3 backend|failed to find database snapshot file|database file \(.*\) of the backend is"
        r"|invalid database|file size too small|failed to open database.*checksum error"
        r"|freepages: failed|invalid freelist page|Page expected to be|page [0-9]+ already freed|invalid page type"
        # It maps the database into memory, so a page beyond the end of the file is a fault.
        rf"|{MEMORY_FAULT.pattern}|found data inconsistency with peers"
        # SQLite's, in k3s.
        r"|database disk image is malformed|file is not a database"
    ),
    "it has lost its data": re.compile(r"member [0-9a-f]+ has already been bootstrapped"),
}


def damage_in_files(sizes: Mapping[str, int]) -> str:
    """Returns the damage that the sizes of the files below the data folder show. The keys are relative paths.

    Ask only about a member that has run. A file that is cut off further back shows only in etcd's fatal line.
    """
    wal = [size for path, size in sizes.items() if path.startswith(f"{WAL_FOLDER}/") and path.endswith(".wal")]
    database = sizes.get(DATABASE, 0)
    if not wal:
        # Beside an old database, etcd would begin a new log and skip each write that it takes for applied.
        return "its WAL is gone" if database else "its data is gone"
    if min(wal) < _SMALLEST_WAL:
        return "its WAL is cut off" if min(wal) else "its WAL is empty"
    if 0 < database < _SMALLEST_DATABASE:
        return "its database is cut off"
    # Until its first snapshot, etcd makes the database again from the WAL.
    if not database and any(path.endswith(".snap") for path in sizes) and not any(map(_is_spare_database, sizes)):
        return "its database is empty" if DATABASE in sizes else "its database is gone"
    return ""


def _is_spare_database(path: str) -> bool:
    """Returns whether this is a database from the leader, which etcd is about to put in the place of its own."""
    return path.endswith(".snap.db")


def damage_in_line(fatal_line: str, *, embedded: bool = False) -> str:
    """Returns the damage that the fatal line of etcd shows, or that of a program in which it is `embedded`."""
    if embedded and MEMORY_FAULT.search(fatal_line) and IN_DATABASE not in fatal_line:
        return ""
    return next((damage for damage, pattern in _FATAL_LINES.items() if pattern.search(fatal_line)), "")
