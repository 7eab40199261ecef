"""Reading a Corefile just far enough to find its server blocks, without changing a byte of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._core.errors import refusal

_TOKEN = re.compile(r'#[^\n]*|"(?:\\.|[^"\\])*"|[^\s#\ufeff]+')
DNS_PORT = 53

Line = tuple[str, ...]


class Ports(NamedTuple):
    # The port of CoreDNS that the Service sends pods' queries to.
    target: int = DNS_PORT
    # The port of a block that names none.
    default: int = DNS_PORT


@dataclass(frozen=True)
class Directive:
    """One plugin's entry in a server block. `origin` names its file for messages."""

    words: Line
    # The lines between its braces.
    options: tuple[Line, ...]
    text: str
    origin: str

    @property
    def name(self) -> str:
        return self.words[0]


@dataclass(frozen=True)
class Block:
    """A server block, with the snippets that it imports expanded."""

    keys: tuple[str, ...]
    # The zones for which it gets pods' queries; the root is empty.
    zones: list[str]
    # Where its opening brace ends.
    opens_at: int
    directives: tuple[Directive, ...]

    def arguments(self, name: str) -> list[str]:
        return [word for directive in self.directives if directive.name == name for word in directive.words[1:]]

    def has(self, name: str) -> bool:
        return any(directive.name == name for directive in self.directives)


class _Word(NamedTuple):
    text: str
    starts_line: bool
    start: int
    end: int


@dataclass(frozen=True)
class Corefile:
    blocks: tuple[Block, ...]
    imports: tuple[str, ...]

    def serving(self, name: str) -> Block | None:
        """Returns the block that gets queries for the name: the one with the longest zone above it."""
        matches = [(len(zone), block) for block in self.blocks for zone in block.zones if within(name, zone)]
        return max(matches, key=lambda match: match[0])[1] if matches else None

    @property
    def cluster_domains(self) -> set[str]:
        domains: set[str] = set()
        for block in self.blocks:
            if block.has("kubernetes"):
                domains.update(zone.lower().rstrip(".") for zone in block.arguments("kubernetes") or block.zones)
        return {domain for domain in domains if domain and "/" not in domain and not domain.endswith(".arpa")}


def within(name: str, zone: str) -> bool:
    """Returns whether a name is in a zone. The root zone is the empty string."""
    return not zone or name == zone or name.endswith(f".{zone}")


def parse_corefile(text: str, origin: str = "the Corefile", ports: Ports = Ports()) -> Corefile:  # noqa: B008 - a tuple
    blocks: list[Block] = []
    imports: list[Directive] = []
    keys: list[str] = []
    body: list[_Word] = []
    depth = 0
    for word in _words(text):
        if depth or word.text == "{":
            body.append(word)
            depth += (word.text == "{") - (word.text == "}")
            if not depth:
                directives = tuple(_directives(body[1:-1], text, origin))
                blocks.append(Block(tuple(keys), _zones(keys, ports), body[0].end, directives))
                keys, body = [], []
        elif keys == ["import"]:
            imports.append(Directive(("import", word.text), (), "", origin))
            keys = []
        else:
            keys.append(word.text.rstrip(","))
    if depth or keys or any("}" in block.keys for block in blocks):
        raise refusal("bad_corefile", f"The braces in {origin} do not match.", "Correct that first.")
    snippets = {key[1:-1]: block for block in blocks for key in block.keys if key.startswith("(")}
    servers = [block for block in blocks if block not in snippets.values()]
    return Corefile(
        tuple(replace(block, directives=tuple(_expanded(block.directives, snippets))) for block in servers),
        tuple(path for line in _expanded(imports, snippets) if line.name == "import" for path in line.words[1:]),
    )


def parse_directives(text: str, origin: str) -> list[Directive]:
    """Parses a file that is imported inside a block."""
    return [directive for block in parse_corefile(f". {{\n{text}\n}}", origin).blocks for directive in block.directives]


def _zones(keys: Sequence[str], ports: Ports) -> list[str]:
    zones = []
    for key in keys:
        zone, _colon, port = key.lower().removeprefix("dns://").partition(":")
        # A port from an environment variable is taken to be the right one.
        if (port or str(ports.default)) == str(ports.target) or port.startswith("{$"):
            zones.append(zone.rstrip("."))
    return zones


def _directives(words: Sequence[_Word], text: str, origin: str) -> Iterator[Directive]:
    groups: list[list[_Word]] = []
    depth = 0
    for word in words:
        if not groups or (word.starts_line and not depth and word.text != "{"):
            groups.append([])
        groups[-1].append(word)
        depth += (word.text == "{") - (word.text == "}")
    for group in groups:
        lines: list[list[str]] = [[]]
        for word in group:
            if word.starts_line or word.text == "{":
                lines.append([])
            if word.text not in ("{", "}"):
                lines[-1].append(word.text)
        if filled := [tuple(line) for line in lines if line]:
            yield Directive(filled[0], tuple(filled[1:]), text[group[0].start : group[-1].end], origin)


def _expanded(directives: Sequence[Directive], snippets: Mapping[str, Block]) -> Iterator[Directive]:
    """Replaces imports of snippets with their directives. Each is expanded only once, so cycles end."""
    pending, seen = list(reversed(directives)), set()
    while pending:
        directive = pending.pop()
        name = directive.words[-1]
        if directive.name != "import" or name not in snippets:
            yield directive
        elif name not in seen:
            seen.add(name)
            pending += reversed(snippets[name].directives)


def _words(text: str) -> Iterator[_Word]:
    previous = 0
    for match in _TOKEN.finditer(text):
        if not match[0].startswith("#"):
            word = match[0].strip('"')
            # A brace in quotes is text.
            yield _Word(match[0] if word in ("{", "}") else word, "\n" in text[previous : match.start()], *match.span())
            previous = match.end()
