"""A distribution's own settings, such as those of k3s_config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# A distribution's own settings for the nodes of each role. A value is a text, or a list of them.
Settings = Mapping[str, Mapping[str, Any]]


def merged_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two sets of settings. A list adds to an earlier list, and any other value replaces the earlier one."""
    both = [key for key, value in second.items() if isinstance(value, list) and isinstance(first.get(key), list)]
    return {**first, **second, **{key: list(dict.fromkeys([*first[key], *second[key]])) for key in both}}
