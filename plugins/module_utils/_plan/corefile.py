"""Reading a Corefile just far enough to find its server blocks, without changing a byte of it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from .errors import refusal

_TOKEN = re.compile(r'#[^\n]*|"(?:\\.|[^"\\])*"|[^\s#]+')
_DNS_PORT = "53"


@dataclass(frozen=True)
class Block:
    keys: tuple[str, ...]
    # Where its opening brace ends.
    opens_at: int
    directives: tuple[tuple[str, ...], ...]

    @property
    def zones(self) -> list[str]:
        """The zones that it serves as plain DNS on the usual port; the root is empty."""
        zones = []
        for key in self.keys:
            zone, _colon, port = key.lower().removeprefix("dns://").partition(":")
            if port in ("", _DNS_PORT) and not zone.startswith("("):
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


def parse_corefile(text: str) -> Corefile:
    blocks: list[Block] = []
    imports: list[str] = []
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
            imports.append(word)
            keys = []
        elif depth == 0:
            keys.append(word.rstrip(","))
        elif depth == 1 and directives and not starts_line:
            directives[-1].append(word)
        elif depth == 1:
            directives.append([word])
    if depth or keys or any("}" in block.keys for block in blocks):
        raise refusal(
            "bad_corefile", "The Corefile's braces do not match, so it cannot be edited.", "Correct it first."
        )
    return Corefile(tuple(blocks), tuple(imports))


def _words(text: str) -> Iterator[tuple[str, bool, int]]:
    previous = 0
    for match in _TOKEN.finditer(text):
        if not match[0].startswith("#"):
            yield (
                match[0].strip('"') if len(match[0]) > len('"{"') else match[0],
                "\n" in text[previous : match.start()],
                match.end(),
            )
            previous = match.end()
