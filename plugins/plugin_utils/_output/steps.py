"""Prints a task's steps as a list, with one line for the steps of an action that run together."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from ansible.utils.display import Display

from ...module_utils._core.progress import DONE, FAILED, RUNNING, STARTED, SUPERSEDED, Report
from .console import printable
from .step_names import title

_MARKS = {DONE: "✓", FAILED: "✗", SUPERSEDED: "↻", RUNNING: "…"}
# After this long, a log names the step that is still running.
_SLOW_SECONDS = 5
_ERASE_LINE = "\r\x1b[K"
# A line that wrapped could not be erased.
_UNWRAPPED = "\x1b[?7l{}\x1b[?7h"


@dataclass
class _Group:
    """The steps of one action that overlap in time."""

    began: float
    # The node and the subject of each step.
    running: list[tuple[str, str]] = field(default_factory=list)
    ended: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    detail: str = ""
    is_named: bool = False


class StepList:
    """Prints a line when steps end. With `redraws`, the last line shows what is running and for how long."""

    def __init__(self, prefix: str, *, redraws: bool, clock: Callable[[], float] = time.monotonic) -> None:
        self._prefix, self._redraws, self._clock = prefix, redraws, clock
        self._groups: dict[str, _Group] = {}

    def show(self, report: Report) -> None:
        action, target = report.action, (report.node, report.subject)
        group = self._groups.get(action)
        if not report.state:
            self.write(f"{_line(RUNNING, None, '')}{report.text}")
        elif report.state == STARTED:
            self._groups.setdefault(action, _Group(self._clock())).running.append(target)
        elif group is None or target not in group.running:
            # The report of its start was lost.
            self.write(_line(report.state, None, title(action, [target])))
        elif report.state == RUNNING:
            group.detail, group.is_named = f": {report.text}", True
            if not self._redraws:
                self.write(self._running(action, [target]))
        else:
            group.running.remove(target)
            group.ended.setdefault(report.state, []).append(target)
            if not group.running:
                self._end(action)
        self.tick()

    def tick(self) -> None:
        """Shows what is running. Call it every second or so."""
        if self._redraws and self._groups:
            action, group = next(iter(self._groups.items()))
            self._draw(_UNWRAPPED.format(printable(self._running(action, group.running))))
            return
        for action, group in self._groups.items():
            if not group.is_named and self._clock() - group.began >= _SLOW_SECONDS:
                group.is_named = True
                self.write(self._running(action, group.running))

    def close(self) -> None:
        """Lists the steps whose end was never reported, as when the module was killed."""
        for action, group in list(self._groups.items()):
            group.ended.setdefault(RUNNING, []).extend(group.running)
            self._end(action)

    def write(self, line: str) -> None:
        if self._redraws:
            self._draw("")
        # Standard output belongs to the callback, whose reader may be a program.
        Display().display(self._prefix + printable(line), stderr=True)

    def _running(self, action: str, targets: Sequence[tuple[str, str]]) -> str:
        group = self._groups[action]
        return _line(RUNNING, self._clock() - group.began, title(action, targets) + group.detail)

    def _end(self, action: str) -> None:
        group = self._groups.pop(action)
        for state, targets in group.ended.items():
            self.write(_line(state, self._clock() - group.began, title(action, targets)))

    @staticmethod
    def _draw(text: str) -> None:
        Display().display(_ERASE_LINE + text, stderr=True, screen_only=True, newline=False)


def lines_of(steps: Sequence[Mapping[str, Any]], *, planned: bool) -> Iterator[str]:
    """Yields the lines for the `steps` of a result. Those that are only `planned` have no time, and name every node."""
    for (action, failed), alike in groupby(steps, lambda step: (step["action"], step.get("failed"))):
        group = list(alike)
        words = title(action, [(step["node"] or "", step.get("subject") or "") for step in group], in_full=planned)
        seconds = max(step["seconds"] for step in group)
        yield f" - {words}" if planned else _line(FAILED if failed else DONE, seconds, words)


def _line(state: str, seconds: float | None, words: str) -> str:
    return f" {_MARKS[state]} {'' if seconds is None else f'{seconds:.1f} s':>7}  {words}"
