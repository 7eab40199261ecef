"""The status of the program that a node's container runs, as the engine reports it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._core.deadline import Deadline, attempt
from ..._core.times import parse_time
from ..._diagnostics.fatal_lines import fatal_line
from ..._model.programs import Program
from ..engine.machine import Machine

_LINES = 400
# A program may take this long to shut down after its fatal line.
_SHUTDOWN_SECONDS = 30


def container_program(name: str, machine: Machine, data: Mapping[str, Any], deadline: Deadline) -> Program:
    """Returns the main program of an inspected container, which the engine starts again whenever it crashes."""
    state, restarts = data["State"], data.get("RestartCount") or 0
    running = state["Status"] == "running"
    if running and not restarts:
        return Program(name, machine.name, running=True, restarts=0)
    # The engine keeps one log for all runs, also those before the node was last started.
    since = int(parse_time(state["StartedAt"])) - (_SHUTDOWN_SECONDS if running else 0)
    log = attempt(lambda: machine.console(deadline, since=since, tail=_LINES)) or ""
    # Docker counts a restart as soon as it begins to wait for it.
    restarts -= state["Status"] == "restarting"
    return Program(name, machine.name, running, restarts, fatal_line(log, ended=not running))
