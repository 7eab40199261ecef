"""Inspects, starts and stops systemd units on this host."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from ..._core.commands import failure_lines
from ..._core.deadline import Deadline
from ..._k3s.logs import FATAL_LINE
from ..._model.status import Service
from .host import Host

UNITS = "/etc/systemd/system"
_PROPERTIES = "ActiveState,SubState,UnitFileState,NRestarts,ExecMainStartTimestampMonotonic,MainPID"
_FATAL = re.compile(f"{FATAL_LINE}|^evenkeel: |repeated too quickly")


@dataclass(frozen=True)
class UnitState:
    service: Service
    enabled: bool
    # systemd has given up on it.
    failed: bool


class Unit:
    def __init__(self, host: Host, name: str) -> None:
        self._host = host
        self.name = name

    def state(self, deadline: Deadline) -> UnitState:
        text = self._host.run(["systemctl", "show", self.name, "-p", _PROPERTIES], deadline).text
        shown = dict(line.partition("=")[::2] for line in text.splitlines())
        # A unit that waits for quorum is still "activating".
        running = shown.get("ActiveState") in ("active", "activating", "reloading") and shown.get("MainPID") != "0"
        began = int(shown.get("ExecMainStartTimestampMonotonic") or 0) / 1e6
        started_at = time.time() - (time.monotonic() - began) if began else 0
        service = Service(running, started_at, int(shown.get("NRestarts") or 0))
        return UnitState(service, shown.get("UnitFileState") == "enabled", shown.get("ActiveState") == "failed")

    def start(self, deadline: Deadline) -> None:
        """Enables and starts the unit. It does not wait, since a control plane has started only once it has quorum."""
        self._host.run(["systemctl", "reset-failed", self.name], deadline, check=False)
        self._host.run(["systemctl", "enable", self.name], deadline)
        self._host.run(["systemctl", "start", "--no-block", self.name], deadline)

    def stop(self, deadline: Deadline) -> None:
        self._host.run(["systemctl", "stop", self.name], deadline)

    def disable(self, deadline: Deadline) -> None:
        self._host.run(["systemctl", "disable", self.name], deadline)

    def log(self, deadline: Deadline, since: float = 0) -> str:
        """Returns the journal's lines that tell most about a failure, from `since` or else from the boot."""
        argv = ["journalctl", "--unit", self.name, "--lines", "400", "--output", "cat", "--no-pager", "--quiet"]
        argv += ["--since", f"@{int(since)}"] if since else ["--boot"]
        return failure_lines(self._host.run(argv, deadline, check=False).text, _FATAL)


def reload_units(host: Host, deadline: Deadline) -> None:
    host.run(["systemctl", "daemon-reload"], deadline)
