"""A distribution's own settings, such as those of k3s_config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

# A distribution's own settings for the nodes of each role. A value is a text, or a list of them.
Settings = Mapping[str, Mapping[str, Any]]

# How much of the time that is left a node with new settings may not use up, since the old ones may need it.
_RESERVED_SECONDS, _RESERVED_PART = 120, 1 / 3


def seconds_to_try(remaining: float) -> float:
    """Returns how long a node may take to work with new settings, so that there is time to put the old ones back."""
    return remaining - min(_RESERVED_SECONDS, remaining * _RESERVED_PART)


def merged_settings(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two sets of settings. A list adds to an earlier list, and any other value replaces the earlier one."""
    both = [key for key, value in second.items() if isinstance(value, list) and isinstance(first.get(key), list)]
    return {**first, **second, **{key: list(dict.fromkeys([*first[key], *second[key]])) for key in both}}
