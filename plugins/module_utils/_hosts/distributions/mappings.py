"""Reading the YAML files that hosts have or are given."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ..._core.errors import KubeError
from ..._core.yaml_reader import load_documents


@lru_cache(maxsize=256)
def mapping(text: str, origin: str) -> dict[str, Any]:
    """Returns the first document, which must be a mapping. Callers share the result, and must not change it."""
    found = next(iter(documents(text, origin)), {})
    if not isinstance(found, dict):
        raise KubeError(f"{origin} is not a mapping.")
    return found


def documents(text: str, origin: str) -> list[object]:
    """Returns those that are not empty. As for k3s itself, every scalar is text, and a key may be repeated."""
    return list(filter(None, load_documents(text, origin, lambda node: node.value, unique_keys=False)))
