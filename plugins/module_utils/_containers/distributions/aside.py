"""The folders in which a node keeps what has been replaced."""

from __future__ import annotations

from ..model.record import Record

_KEPT_OF_RESETS = 3


def new_folder(parent: str, name: str) -> str:
    """Returns shell commands that make a dated folder below `parent`, and put its path in $aside."""
    return f'mkdir -p {parent}; aside=$(mktemp -d "{parent}/{name}-$(date -u +%Y%m%dT%H%M%SZ)-XXXXXX")'


def for_restore(record: Record, parent: str, name: str) -> str:
    """Returns the commands of `new_folder` for a restore.

    A test suite restores one archive hundreds of times, so of those folders only the latest few stay.
    """
    if not (record.restoring and record.restored):
        return new_folder(parent, name)
    prune = f"ls -d {parent}/{name}-again-* 2>/dev/null | sort -r | tail -n +{_KEPT_OF_RESETS} | xargs rm -rf"
    return f"{prune}\n{new_folder(parent, f'{name}-again')}"
