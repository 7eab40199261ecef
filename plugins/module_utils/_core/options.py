"""Checks on the values that users give in options and variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import KubeError


def check_keys(entry: Mapping[str, Any], required: tuple[str, ...], optional: tuple[str, ...]) -> None:
    """Raises KubeError if a mapping has an unknown key or lacks a required one. The caller names the mapping."""
    unknown = sorted(str(key) for key in entry if key not in required + optional)
    if unknown:
        raise KubeError(f"it has no key {', '.join(unknown)}; the keys are {', '.join(required + optional)}.")
    missing = [key for key in required if entry.get(key) is None]
    if missing:
        raise KubeError(f"it needs {' and '.join(missing)}.")


def as_text(value: object, what: str) -> str:
    """Returns a YAML scalar as text. A fraction is refused, because YAML has already turned 1.30 into 1.3."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, (str, int)):
        raise KubeError(f"The value of {what} must be text: put it in quotes.")
    return str(value)
