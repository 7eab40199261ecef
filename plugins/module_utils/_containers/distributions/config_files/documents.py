"""Reading a config file, and the files that it names, within the limits for config files."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ...._core import yaml_reader
from ...._core.errors import KubeError
from ...._core.yaml_reader import Expansion

MOST_BYTES = 1 << 20
_DEEPEST = 60


def read_bytes(path: Path, what: str) -> bytes:
    try:
        # Opening a pipe would wait for ever.
        if not path.is_file():
            raise KubeError(f"{what} {path} {'is not a file' if path.exists() else 'does not exist'}.")
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except (OSError, ValueError) as error:
        raise KubeError(f"{what} {path} cannot be read: {getattr(error, 'strerror', error)}.") from error
    if len(content) > MOST_BYTES:
        raise KubeError(f"{what} {path} is larger than 1 MiB.")
    return content


def read_text(path: Path, what: str) -> str:
    """Returns the text of a YAML file. It is needed before parsing, since k3d expands variables in it."""
    return yaml_reader.decode(read_bytes(path, what), f"{what} {path}")


def load(text: str, what: str, *, typed: bool, expansion: Expansion | None = None) -> list[Any]:
    """Returns the documents that are not empty, as JSON values. Without `typed`, every scalar but null is text."""
    if len(text) > MOST_BYTES:
        raise KubeError(f"{what} is larger than 1 MiB.")
    scalar = yaml_reader.typed if typed else yaml_reader.text_or_null
    documents = yaml_reader.load_documents(text, what, scalar, deepest=_DEEPEST, total=expansion or Expansion())
    try:
        # A record stores them as JSON. This also gives each alias a copy of its own.
        return list(json.loads(json.dumps(documents, allow_nan=False, ensure_ascii=False).encode()))
    except (TypeError, ValueError):
        raise KubeError(f"{what} has a tag, an escape or a number that does not give a plain value.") from None


# Bounded, so that each `${` that is never closed does not cost a search of the whole file.
_REFERENCE = re.compile(r"\$(?:\{([^}]{0,255})\}|([*#$@!?0-9-])|(\w+)|\{)", re.ASCII)


def expanded(value: Any, lookup: Callable[[str], str]) -> Any:
    """Returns a text, or every text in a document, with $VAR replaced as by Go's os.ExpandEnv, which k3d uses."""
    if isinstance(value, Mapping):
        return {key: expanded(item, lookup) for key, item in value.items()}
    if isinstance(value, list):
        return [expanded(item, lookup) for item in value]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda match: lookup(name) if (name := "".join(match.groups(""))) else "", value)
    return value
