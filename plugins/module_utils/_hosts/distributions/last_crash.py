"""Reads the errors with which a systemd unit last ended, to tell whether its data is damaged."""

from __future__ import annotations

import re
import time

from ..._core.deadline import Deadline
from ..._model.status import Service
from ..system.host import Host
from ..system.systemd import Unit

_FATAL = re.compile(r"(?i)fatal|panic|^error: |^F[0-9]{4} ")
# A unit that systemd has started again this recently may be in a crash loop. Its last end then came just before.
_RECENT_SECONDS, _PAUSE_SECONDS = 30, 10
# Go prints the stack of every goroutine after the error.
_LINES = 20000
_LONGEST_LINE = 400


def last_crash(host: Host, unit: Unit, service: Service, deadline: Deadline) -> list[str]:
    """Returns the fatal lines of the unit's last run. For a unit that runs steadily, it reads no log."""
    looping = service.restarts and time.time() - service.started_at < _RECENT_SECONDS
    if not service.started_at or (service.running and not looping):
        return []
    since = service.started_at - (_PAUSE_SECONDS if service.restarts else 0)
    argv = ["journalctl", "--unit", unit.name, "--since", f"@{int(since)}", "--lines", str(_LINES), "--output", "cat"]
    lines = host.run([*argv, "--no-pager", "--quiet"], deadline, check=False).text.splitlines()
    return [line.strip()[:_LONGEST_LINE] for line in lines if _FATAL.search(line)]
