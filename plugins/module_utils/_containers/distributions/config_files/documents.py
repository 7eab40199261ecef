"""YAML as the Go programs that these files were written for read it, within bounds."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...._core.errors import KubeError
from ...._core.packages import require

MOST_BYTES = 1 << 20
_MOST_VALUES = 100_000
_DEEPEST = 60
_TAG = "tag:yaml.org,2002:"
_LOOK_ALIKES = {"\t": "a tab", "\xa0": "a no-break space"}


@dataclass
class Expansion:
    """What YAML texts come to once their aliases are expanded. Those that share one share the bounds."""

    values: int = 0
    size: int = 0

    def add(self, values: int, size: int, what: str) -> None:
        self.values, self.size = self.values + values, self.size + size
        if self.values > _MOST_VALUES or self.size > 4 * MOST_BYTES:
            raise KubeError(f"{what} expands to more than {_MOST_VALUES} values or 4 MiB. Use fewer, or fewer aliases.")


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
    content = read_bytes(path, what)
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise KubeError(f"{what} {path} is not UTF-8 text, at byte {error.start}. Save it as UTF-8.") from error


def load(text: str, what: str, *, typed: bool, expansion: Expansion | None = None) -> list[Any]:
    """The documents that are not empty. Untyped, every scalar but null stays as it was written, so 1.30 keeps its 0."""
    require("yaml", "PyYAML")
    import yaml

    if len(text) > MOST_BYTES:
        raise KubeError(f"{what} is larger than 1 MiB.")
    loader = _loader(what, typed=typed)
    try:
        roots = list(yaml.compose_all(text, loader))
        _check_bounds(roots, what, expansion or Expansion())
        documents = json.loads(json.dumps([loader("").construct_document(root) for root in roots], allow_nan=False))
        # Fails on half of a pair of escapes, which no file can hold.
        json.dumps(documents, ensure_ascii=False).encode()
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, which quotes the line, and so perhaps a secret.
        where = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _look_alike(text, error.problem_mark.line) if error.problem_mark else ""
        raise KubeError(f"{what} is not valid YAML{where}: {error.problem}.{hint}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise KubeError(f"{what} is not valid YAML at line {line}: {error.reason}.") from None
    except RecursionError:
        raise KubeError(f"{what} is nested more than {_DEEPEST} deep.") from None
    except (TypeError, ValueError, LookupError, OverflowError):
        raise KubeError(f"{what} has a tag, an escape or a number that does not give a plain value.") from None
    return [document for document in documents if document not in (None, "", {})]


def _loader(what: str, *, typed: bool) -> Any:
    import yaml

    def as_written(loader: Any, node: Any) -> object:
        return loader.construct_scalar(node)

    def number(loader: Any, node: Any) -> object:
        # PyYAML alone reads 8080:53 as a number in base 60.
        return node.value if ":" in node.value else yaml.SafeLoader.yaml_constructors[node.tag](loader, node)

    written = Expansion()

    class Loader(yaml.SafeLoader):
        def compose_node(self, parent: Any, index: Any) -> Any:
            # To read a whole file of short values takes long.
            written.add(1, 0, what)
            return super().compose_node(parent, index)

        def scan_to_next_token(self) -> None:
            """Go takes a tab for a space wherever it is no indentation, as in JSON or before a comment."""
            scanner: Any = super()
            scanner.scan_to_next_token()
            while scanner.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
                scanner.forward()
                scanner.scan_to_next_token()

    for tag in ("timestamp", "value", "binary", *(() if typed else ("bool", "int", "float"))):
        Loader.add_constructor(_TAG + tag, as_written)
    for tag in ("int", "float") if typed else ():
        Loader.add_constructor(_TAG + tag, number)
    return Loader


def _look_alike(text: str, line: int) -> str:
    """After a key, one is only noticed on the next line."""
    for number, content in list(enumerate(text.split("\n"), 1))[max(0, line - 1) : line + 1]:
        for character, name in _LOOK_ALIKES.items():
            if character in content:
                return f" Line {number} has {name}: write spaces."
    return ""


def _check_bounds(roots: list[Any], what: str, expansion: Expansion) -> None:
    """Walks the nodes as aliases would expand them, and gives up before that takes long."""
    pending = [(root, 1) for root in roots]
    while pending:
        node, depth = pending.pop()
        if depth > _DEEPEST:
            raise KubeError(f"{what} is nested more than {_DEEPEST} deep, or an alias holds itself.")
        children = list(_children(node, what))
        expansion.add(len(children), len(node.value) if node.id == "scalar" else 0, what)
        pending += [(child, depth + 1) for child in children]


def _children(node: Any, what: str) -> Iterator[Any]:
    if node.id == "sequence":
        yield from node.value
    elif node.id == "mapping":
        seen = set()
        for key, value in node.value:
            if key.id == "scalar" and key.value != "<<":
                if key.value in seen:
                    raise KubeError(f"{what} has the key {key.value} twice, again at line {key.start_mark.line + 1}.")
                seen.add(key.value)
            yield from (key, value)
