"""The manual's pages, taken apart."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from markdown_it import MarkdownIt

from support.paths import ROOT


@dataclass(frozen=True)
class Page:
    path: Path

    def __str__(self):
        return str(self.path.relative_to(ROOT))

    @cached_property
    def _blocks(self):
        return MarkdownIt().enable("table").parse(self.path.read_text())

    def _inline(self, kind):
        return [token for block in self._blocks for token in block.children or () if token.type == kind]

    @property
    def examples(self):
        """The line, the language and the text of each block of code."""
        code = [block for block in self._blocks if block.type in ("fence", "code_block")]
        return [(block.map[0] + 1, block.info, block.content) for block in code]

    @property
    def spans(self):
        return [token.content for token in self._inline("code_inline")]

    @property
    def links(self):
        return [token.attrs["href"] for token in self._inline("link_open")]

    @property
    def anchors(self):
        """As GitHub makes them."""
        found = []
        for opening, title in zip(self._blocks, self._blocks[1:]):
            if opening.type == "heading_open":
                found.append(re.sub(r"[^\w -]", "", title.content.lower()).replace(" ", "-"))
        return {f"{name}-{n}" if (n := found[:index].count(name)) else name for index, name in enumerate(found)}

    def column(self, title):
        """What is set as code in the cells under that title, in all tables."""
        found, titles, place, in_head = set(), [], -1, False
        for block in self._blocks:
            if block.type in ("thead_open", "thead_close", "table_close"):
                in_head = block.type == "thead_open"
                titles = titles if block.type == "thead_close" else []
            place = -1 if block.type == "tr_open" else place + (block.type == "td_open")
            if block.type == "inline" and in_head:
                titles.append(block.content)
            elif block.type == "inline" and titles and titles[place] == title:
                found |= {token.content for token in block.children if token.type == "code_inline"}
        return found


PAGES = [
    Page(path) for pattern in ("README.md", "docs/**/*.md", "roles/*/README.md") for path in sorted(ROOT.glob(pattern))
]
