"""Parses and writes the YAML that hosts have or are given. Hosts have no YAML library, so the controller does it."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

from ...._core.errors import KubeError
from ...._core.packages import require
from ...._core.yaml_reader import load_documents


@lru_cache(maxsize=256)
def mapping(text: str, origin: str) -> dict[str, Any]:
    """Returns the first document, which must be a mapping. Callers share the result, and must not change it."""
    found = next(iter(documents(text, origin)), {})
    if not isinstance(found, dict):
        raise KubeError(f"{origin} is not a mapping.")
    return found


def documents(text: str, origin: str) -> list[object]:
    """Returns the documents that are not empty. As for k3s, every scalar is text, and a key may be repeated."""
    return list(filter(None, load_documents(text, origin, lambda node: node.value, unique_keys=False)))


def check_manifest(text: str, what: str) -> None:
    """Refuses a manifest with a bad document, since k3s would apply none of it and say so only in its log."""
    found = documents(text, what)
    if not found or not all(isinstance(document, dict) and "kind" in document for document in found):
        raise KubeError(f"{what} must hold Kubernetes objects, each with a kind.")


def as_yaml_documents(objects: list[Any]) -> str:
    require("yaml", "PyYAML")
    import yaml

    return str(yaml.safe_dump_all(objects, allow_unicode=True))
