"""Reading a Corefile just far enough to find its server blocks, without changing a byte of it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from .errors import refusal

_TOKEN = re.compile(r'#[^\n]*|"(?:\\.|[^"\\])*"|[^\s#\ufeff]+')
DNS_PORT = 53

Line = tuple[str, ...]


@dataclass(frozen=True)
class Block:
    keys: tuple[str, ...]
    # Where its opening brace ends.
    opens_at: int
    directives: tuple[Line, ...]

    @property
    def zones(self) -> list[str]:
        """The zones that it serves as plain DNS on the usual port; the root is empty."""
        zones = []
        for key in self.keys:
            zone, _colon, port = key.lower().removeprefix("dns://").partition(":")
            if port in ("", str(DNS_PORT)):
                zones.append(zone.rstrip("."))
        return zones

    def arguments(self, directive: str) -> list[str]:
        return [word for line in self.directives if line[0] == directive for word in line[1:]]

    def has(self, directive: str) -> bool:
        return any(line[0] == directive for line in self.directives)


@dataclass(frozen=True)
class Corefile:
    blocks: tuple[Block, ...]
    imports: tuple[str, ...]

    def serving(self, name: str) -> Block | None:
        """The block that gets queries for the name: the one with the longest zone above it."""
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
    return not zone or name == zone or name.endswith(f".{zone}")


def parse_corefile(text: str, origin: str = "the Corefile") -> Corefile:
    blocks: list[Block] = []
    imports: list[Line] = []
    keys: list[str] = []
    directives: list[list[str]] = []
    depth = opens_at = 0
    for word, starts_line, end in _words(text):
        if word == "{":
            depth += 1
            opens_at = end if depth == 1 else opens_at
        elif word == "}" and depth:
            depth -= 1
            if depth == 0:
                blocks.append(Block(tuple(keys), opens_at, tuple(map(tuple, directives))))
                keys, directives = [], []
        elif depth == 0 and keys == ["import"]:
            imports.append(("import", word))
            keys = []
        elif depth == 0:
            keys.append(word.rstrip(","))
        elif depth == 1 and directives and not starts_line:
            directives[-1].append(word)
        elif depth == 1:
            directives.append([word])
    if depth or keys or any("}" in block.keys for block in blocks):
        raise refusal("bad_corefile", f"The braces in {origin} do not match.", "Correct that first.")
    snippets = {key[1:-1]: block for block in blocks for key in block.keys if key.startswith("(")}
    servers = [block for block in blocks if block not in snippets.values()]
    return Corefile(
        tuple(replace(block, directives=tuple(_expanded(block.directives, snippets))) for block in servers),
        tuple(path for line in _expanded(imports, snippets) if line[0] == "import" for path in line[1:]),
    )


def _expanded(lines: Sequence[Line], snippets: Mapping[str, Block]) -> Iterator[Line]:
    """Each snippet only once: a second copy tells us nothing new, and so cycles end."""
    pending, seen = list(reversed(lines)), set()
    while pending:
        line = pending.pop()
        name = line[-1]
        if line[0] != "import" or name not in snippets:
            yield line
        elif name not in seen:
            seen.add(name)
            pending += reversed(snippets[name].directives)


def _words(text: str) -> Iterator[tuple[str, bool, int]]:
    previous = 0
    for match in _TOKEN.finditer(text):
        if not match[0].startswith("#"):
            word = match[0].strip('"')
            # A brace in quotes is text.
            yield match[0] if word in ("{", "}") else word, "\n" in text[previous : match.start()], match.end()
            previous = match.end()
