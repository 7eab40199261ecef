"""Checking and writing the text of users' files on the controller."""

from __future__ import annotations

from typing import Any

from ...._core.errors import KubeError
from ...._core.packages import require
from ..mappings import documents


def check_manifest(text: str, what: str) -> None:
    """k3s applies nothing of a file with one bad document, and says so only in its log."""
    found = documents(text, what)
    if not found or not all(isinstance(document, dict) and "kind" in document for document in found):
        raise KubeError(f"{what} must hold Kubernetes objects, each with a kind.")


def as_yaml_documents(objects: list[Any]) -> str:
    require("yaml", "PyYAML")
    import yaml

    return str(yaml.safe_dump_all(objects, allow_unicode=True))
