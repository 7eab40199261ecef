"""Reads the errors with which a systemd unit last ended, to tell whether its data is damaged."""

from __future__ import annotations

import re
import time

from ..._core.deadline import Deadline
from ..._model.status import Service
from ..system.systemd import Unit

_FATAL = re.compile(r"(?i)fatal|panic|^error: |^F[0-9]{4} ")
# A unit that systemd has started again this recently may be in a crash loop.
_RECENT_SECONDS = 30
_LONGEST_LINE = 400


def last_crash(unit: Unit, service: Service, deadline: Deadline) -> list[str]:
    """Returns the fatal lines of the unit's last run. For a unit that runs steadily, it reads no log."""
    looping = service.restarts and time.time() - service.started_at < _RECENT_SECONDS
    if not service.started_at or (service.running and not looping):
        return []
    run = unit.last_run(deadline)
    return [line.strip()[:_LONGEST_LINE] for line in run.log.splitlines() if _FATAL.search(line)] if run else []
