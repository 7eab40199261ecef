"""Changing a YAML mapping's top-level values and named list entries, and no other line of its text.

Loading and dumping, even with a round-trip library, indents the file anew and moves comments to other entries.
"""

from __future__ import annotations

import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ..._core.yaml_reader import safe_loader

_COMMENT = re.compile(r"#[^\n]*")


class _Span(NamedTuple):
    """Whole lines, and the column at which their content starts."""

    start: int
    end: int
    column: int


class YamlText:
    """The text of a YAML mapping, with the positions of its tokens and comments."""

    def __init__(self, text: str, dump: Callable[[Any], str]) -> None:
        import yaml

        self._newline = "\r\n" if "\r\n" in text else "\n"
        self._text = re.sub(r"\r\n?|(?<=[^\r\n])\Z", "\n", text)
        self._dump = dump
        tokens = yaml.scan(self._text, safe_loader())
        self._tokens = [token for token in tokens if token.end_mark.index > token.start_mark.index]
        self._dashes = [token.start_mark for token in self._tokens if isinstance(token, yaml.BlockEntryToken)]
        documents = yaml.compose_all(self._text, safe_loader())
        self._root = next((node for node in documents if isinstance(node, yaml.MappingNode)), None)
        starts = [*(token.start_mark.index for token in self._tokens), len(self._text)]
        gaps = zip([0, *(token.end_mark.index for token in self._tokens)], starts)
        self.comments = [comment for gap in gaps for comment in _COMMENT.finditer(self._text, *gap)]

    def rewritten(self, new: Mapping[str, Any]) -> str:
        """Returns the mapping in a fresh layout, under all the comments of the text."""
        comments = "".join(f"{comment[0]}\n" for comment in self.comments)
        return (comments + self._dump(new)).replace("\n", self._newline)

    def edited(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
        """Returns the text, which holds `old`, with the values of `new`. No key may be missing from `new`."""
        if self._root is None or self._root.flow_style:
            return self.rewritten(new)
        text = self._text
        for span, content in reversed(list(self._changes(self._root, old, new))):
            text = text[: span.start] + self._lines(span, content) + text[span.end :]
        return text.replace("\n", self._newline)

    def _changes(self, root: Any, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[_Span, str]]:
        """Yield, from top to bottom, the lines to replace and what replaces them."""
        keys = [key.value for key, _value in root.value]
        spans = self._spans([key.start_mark for key, _value in root.value], root.end_mark.index)
        changed = [key for key in new if new[key] != old.get(key)]
        for key, span in zip(keys, spans):
            if key not in changed:
                continue
            entries = self._entries(span)
            if entries and new[key]:
                yield from self._entry_changes(entries, old[key], new[key])
            else:
                yield span, self._dump({key: new[key]})
        for key in changed:
            if key not in keys:
                yield spans[-1]._replace(start=spans[-1].end), self._dump({key: new[key]})

    def _entry_changes(self, spans: list[_Span], old: list[Any], new: list[Any]) -> Iterator[tuple[_Span, str]]:
        added = {entry["name"]: entry for entry in new if entry not in old}
        for span, entry in zip(spans, old):
            if entry not in new:
                yield span, self._dump([added.pop(entry["name"])]) if entry["name"] in added else ""
        if added:
            yield spans[-1]._replace(start=spans[-1].end), self._dump(list(added.values()))

    def _entries(self, span: _Span) -> list[_Span]:
        """Returns the lines of each entry of the block sequence in these lines."""
        dashes = [mark for mark in self._dashes if span.start <= mark.index < span.end]
        return self._spans([mark for mark in dashes if mark.column == dashes[0].column], span.end)

    def _spans(self, marks: list[Any], end: int) -> list[_Span]:
        """Returns the lines from each mark to the last token before the next, so without the comments between them."""
        spans = []
        for mark, limit in zip(marks, [*(mark.index for mark in marks[1:]), end]):
            last = max(token.end_mark.index for token in self._tokens if token.start_mark.index < limit)
            # The token of a block scalar ends after its line break.
            spans.append(_Span(mark.index - mark.column, self._text.index("\n", last - 1) + 1, mark.column))
        return spans

    def _lines(self, span: _Span, content: str) -> str:
        """Returns what takes the span's place: its comments and the content."""
        comments = [comment[0] for comment in self.comments if span.start <= comment.start() < span.end]
        if comments and content and self._text.count("\n", span.start, span.end) == 1:
            content = content.replace("\n", f"  {comments.pop()}\n", 1)
        lines = "".join(f"{comment}\n" for comment in comments) + content
        return textwrap.indent(lines, " " * span.column)
