"""Reading, checking and writing the text of users' files on the controller."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ...._machines.packages import require
from ...._plan.errors import KubeError
from ..mappings import documents


def read_text(path: str, variable: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise KubeError(f"{path} in {variable} cannot be read on the controller: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise KubeError(f"{path} in {variable} is not UTF-8 text. Save it as that.") from error


def check_manifest(text: str, what: str) -> None:
    """k3s applies nothing of a file with one bad document, and says so only in its log."""
    found = documents(text, what)
    if not found or not all(isinstance(document, dict) and "kind" in document for document in found):
        raise KubeError(f"{what} must hold Kubernetes objects, each with a kind.")


def as_yaml_documents(objects: list[Any]) -> str:
    require("yaml", "PyYAML")
    import yaml

    return str(yaml.safe_dump_all(objects, allow_unicode=True))
