"""Reading YAML: within bounds, and with errors that name the line but quote nothing, since a value may be secret.

PyYAML does the reading, through libyaml where it was built with it. Go's YAML library is a port of libyaml, so a file
that kind, k3s or kubectl accepts is accepted here, tabs around values included.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .errors import KubeError
from .packages import require

_MOST_VALUES = 100_000
_MOST_CHARACTERS = 4 << 20
_TAG = "tag:yaml.org,2002:"
_LOOK_LIKE_SPACES = {"\t": "a tab", "\xa0": "a no-break space"}
_SAVE_AS = "Save it as UTF-8."


@dataclass
class Expansion:
    """Counts values and characters with aliases expanded, and fails at the limit. Several texts may share one."""

    values: int = 0
    characters: int = 0

    def add(self, values: int, characters: int, what: str) -> None:
        self.values, self.characters = self.values + values, self.characters + characters
        if self.values > _MOST_VALUES or self.characters > _MOST_CHARACTERS:
            raise KubeError(f"{what} expands to more than {_MOST_VALUES} values or 4 MiB. Use fewer, or fewer aliases.")


def typed(node: Any) -> object:
    """Returns a scalar as a number, a boolean, null or text. PyYAML alone would read 8080:53 as a number in base 60."""
    from yaml.constructor import SafeConstructor

    kind = node.tag.removeprefix(_TAG)
    if kind in ("str", "timestamp", "value", "binary") or (kind in ("int", "float") and ":" in node.value):
        return node.value
    return SafeConstructor().construct_document(node)


def text_or_null(node: Any) -> object:
    """Returns a scalar other than null as it was written, so that 1.30 keeps its 0."""
    return node.value if node.tag.removeprefix(_TAG) in ("bool", "int", "float") else typed(node)


def safe_loader() -> Any:
    """Returns PyYAML's safe loader class."""
    require("yaml", "PyYAML")
    import yaml

    return getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def decode(content: bytes, what: str) -> str:
    """Returns the text that PyYAML finds in a file's bytes, without a byte order mark."""
    require("yaml", "PyYAML")
    from yaml.reader import Reader, ReaderError

    class Decoder(Reader):
        def check_printable(self, data: str) -> None:
            """Leaves control characters to `load_documents`, which can name their line."""

    try:
        return str(Decoder(content).prefix(len(content) + 1))[:-1].removeprefix("\ufeff")
    except ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise KubeError(f"{what} is not {error.encoding.upper()} text, at line {line}. {_SAVE_AS}") from None


def load_documents(
    content: bytes | str,
    what: str,
    scalar: Callable[[Any], object] = typed,
    *,
    unique_keys: bool = True,
    deepest: int = 200,
    total: Expansion | None = None,
) -> list[Any]:
    """Returns the documents that are not empty. `what` begins each error, and `scalar` gives a ScalarNode its value.

    What aliases repeat is always limited. With `total`, all values count against that limit.
    """
    base = safe_loader()
    import yaml

    class Loader(base):  # type: ignore[misc, valid-type]
        def construct_object(self, node: Any, deep: bool = False) -> Any:
            return scalar(node) if node.id == "scalar" else super().construct_object(node, deep)

    text = decode(content, what) if isinstance(content, bytes) else content
    if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, control.start()) + 1
        raise KubeError(f"{what} is not valid YAML at line {line}: it has a control character. {_SAVE_AS}")
    try:
        _check_structure(yaml.parse(text, base), what, deepest, total, unique_keys=unique_keys)
        return [document for document in yaml.load_all(text, Loader) if document not in (None, "", {})]
    except yaml.MarkedYAMLError as error:
        raise KubeError(f"{what} is not valid YAML{_cause(error, text)}") from None
    except (TypeError, ValueError, LookupError, OverflowError):
        raise KubeError(f"{what} has a tag, an escape or a number that does not give a plain value.") from None


def _cause(error: Any, text: str) -> str:
    """Says where and why PyYAML stopped. The error's own text would quote the line."""
    line = error.problem_mark.line + 1
    # A password that starts with * or ! and has no quotes is read as an alias or a tag.
    problem = re.sub(r"""(alias|tag|handle) ['"].*""", r"\1", error.problem)
    start = error.context_mark.line + 1 if error.context_mark else line
    cause = f" at line {line}: {problem}{f', in what starts at line {start}' if start != line else ''}."
    # After a key, such a character is only noticed on the next line.
    for number, content in list(enumerate(text.split("\n"), 1))[max(0, line - 2) : line]:
        for character, name in _LOOK_LIKE_SPACES.items():
            if character in content:
                return f"{cause} Line {number} has {name}: write spaces."
    return cause


@dataclass
class _Value:
    """The size of a scalar, a list or a mapping, with its aliases expanded."""

    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 1
    children: int = 0
    # Only for a mapping whose keys must be unique.
    keys: set[str] | None = None

    def add(self, child: _Value) -> None:
        self.children += 1
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)

    def check_key(self, event: Any, what: str) -> None:
        """Fails if the next child is a key that the mapping already has."""
        if self.keys is not None and self.children % 2 == 0 and getattr(event, "value", "<<") != "<<":
            if event.value in self.keys:
                raise KubeError(f"{what} repeats a key at line {event.start_mark.line + 1}.")
            self.keys.add(event.value)


def _check_structure(
    events: Iterable[Any], what: str, deepest: int, total: Expansion | None, *, unique_keys: bool
) -> None:
    """Refuses deep nesting, aliases that multiply and repeated keys, before PyYAML builds anything."""
    repeated, anchors, parents = total or Expansion(), dict[str, _Value](), [_Value()]
    for event in events:
        kind = type(event).__name__.removesuffix("Event")
        if kind in ("Scalar", "SequenceStart", "MappingStart"):
            keys = set[str]() if unique_keys and kind == "MappingStart" else None
            value = anchors[event.anchor] = _Value(event.anchor, characters=len(getattr(event, "value", "")), keys=keys)
            if total:
                total.add(1, value.characters, what)
        elif kind == "Alias":
            if any(parent.anchor == event.anchor for parent in parents):
                raise KubeError(f"{what} never ends: at line {event.start_mark.line + 1}, an alias holds itself.")
            value = anchors.get(event.anchor, _Value())
            repeated.add(value.values, value.characters, what)
        elif kind in ("SequenceEnd", "MappingEnd"):
            value = parents.pop()
        else:
            continue
        if len(parents) - 1 + value.depth > deepest:
            raise KubeError(f"{what} is nested more than {deepest} deep.")
        if kind.endswith("Start"):
            parents.append(value)
        else:
            parents[-1].check_key(event, what)
            parents[-1].add(value)
