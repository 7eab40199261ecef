"""The folders in which a restore leaves what it has replaced."""

from __future__ import annotations

from ..model.record import Record

_KEPT_OF_RESETS = 3


def make_folder(record: Record, parent: str, name: str) -> str:
    """Returns shell commands that make a new folder below `parent`, and put its path in $aside.

    A test suite restores one archive hundreds of times, so of those folders only the latest few stay.
    """
    repeated = bool(record.restoring and record.restored)
    prefix = f"{parent}/{name}{'-again' if repeated else ''}"
    prune = f"ls -d {prefix}-* 2>/dev/null | sort -r | tail -n +{_KEPT_OF_RESETS} | xargs rm -rf" if repeated else ""
    return f'mkdir -p {parent}\n{prune}\naside=$(mktemp -d "{prefix}-$(date -u +%Y%m%dT%H%M%SZ)-XXXXXX")'
