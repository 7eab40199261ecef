"""$VAR in k3d's files, expanded as Go's os.ExpandEnv does."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

# Bounded, so that each `${` that is never closed does not cost a search of the whole file.
_REFERENCE = re.compile(r"\$(?:\{([^}]{0,255})\}|([*#$@!?0-9-])|(\w+)|\{)", re.ASCII)


def expanded(value: Any, lookup: Callable[[str], str]) -> Any:
    """Returns a text, or every text in a document, with its variables replaced."""
    if isinstance(value, Mapping):
        return {key: expanded(item, lookup) for key, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, lookup) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda match: lookup(name) if (name := "".join(match.groups(""))) else "", value)
    return value
