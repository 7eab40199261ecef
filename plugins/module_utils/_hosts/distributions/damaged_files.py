"""Tells what a crash has done to a file: whether it is missing, empty or cut off."""

from __future__ import annotations

from ..._core.errors import Problem
from ..._model.damaged_files import is_whole_pem

MISSING, EMPTY, CUT_OFF = "is missing", "is empty", "is cut off"


def damage_of(text: str | None, copy: str = "") -> str:
    """Returns a file's damage as the end of a sentence, or "". `copy` is what it held when it was last seen whole.

    A file that ends with a whole line may have been shortened on purpose, so it does not count as cut off.
    """
    if text is None:
        return MISSING
    # A file system may have recorded a file's size before its content.
    text = text.rstrip("\0")
    if not text.strip():
        return EMPTY
    return CUT_OFF if text != copy and copy.startswith(text) and not text.endswith("\n") else ""


def pem_damage(text: str | None) -> str:
    """Returns the damage of a file of certificates or keys, which shows without a copy."""
    start = (text or "").lstrip()[:5]
    unfinished = "-----".startswith(start) and not is_whole_pem(text or "")
    return damage_of(text) or (CUT_OFF if unfinished else "")


def beyond_repair(path: str, damage: str, node: str, remedy: str) -> Problem:
    """Returns the problem of a damaged file of which the host has no good copy."""
    return Problem("damaged_file", f"{path} on {node} {damage}, and the host has no good copy of it.", remedy, node)
