"""Reads the error with which a systemd unit keeps ending, to tell whether its data is damaged."""

from __future__ import annotations

import time

from ..._core.deadline import Deadline
from ..system.systemd import Unit, UnitState

# A unit that systemd has started again this recently may be in a crash loop.
_RECENT_SECONDS = 30


def last_crash(unit: Unit, state: UnitState, deadline: Deadline) -> tuple[str, str]:
    """Returns the fatal line and the log of the last run of a unit that is crashing now, or empty texts.

    A unit that is stopped, or that systemd has given up on, gets another try: its data may have been repaired since.
    """
    service = state.service
    looping = service.running and service.restarts and time.time() - service.started_at < _RECENT_SECONDS
    run = unit.last_run(deadline) if looping or (state.crashed and not state.failed) else None
    if run is None:
        return "", ""
    # A run that finds nothing wrong would have to compile it.
    from ..._diagnostics.fatal_lines import fatal_line

    return fatal_line(run.log, ended=True), run.log
