"""Inspects, starts and stops systemd units on this host."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass

from ..._core.commands import failure_lines
from ..._core.deadline import Deadline
from ..._model.status import Service
from .host import Host

UNITS = "/etc/systemd/system"
_PROPERTIES = "ActiveState,SubState,UnitFileState,NRestarts,ExecMainStartTimestampMonotonic,MainPID,Job"
# Besides a program's fatal line: a panic that it has caught, our guard's refusal, and systemd giving up.
_OTHER_FAILURES = "panic|^evenkeel: |repeated too quickly"
# A line of `journalctl --output short-unix`: its time, its writer and its text.
_ENTRY = re.compile(r"([0-9]+\.[0-9]+) \S+ ([^\s:]+): (.*)")
# What systemd logs between two runs of a unit, and when a run has ended.
_BETWEEN_RUNS = re.compile(r"Scheduled restart job|^Starting |^Stopped ")
_ENDED = re.compile(r"(?:Main|Control) process exited.*|Deactivated successfully|Succeeded")
# Go may print the stack of every goroutine after the error.
_RUN_LINES = 20000


@dataclass(frozen=True)
class UnitState:
    service: Service
    enabled: bool
    # systemd has given up on it.
    failed: bool
    # It has ended by itself, and is not running again yet.
    crashed: bool = False
    # systemd is starting or stopping it, or is about to, as while a booting host waits for its network.
    pending: bool = False


@dataclass(frozen=True)
class Run:
    """One run of a unit that has ended."""

    # What its processes wrote.
    log: str
    # What systemd said of its end, if it was killed or its exit status was not 0.
    failure: str
    seconds: float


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
        failed = shown.get("ActiveState") == "failed"
        crashed = failed or shown.get("SubState", "").startswith("auto-restart")
        pending = shown.get("Job", "") not in ("", "0") and not crashed
        return UnitState(service, shown.get("UnitFileState") == "enabled", failed, crashed, pending)

    def start(self, deadline: Deadline) -> None:
        """Enables and starts the unit. It does not wait, since a control plane has started only once it has quorum."""
        self._host.run(["systemctl", "reset-failed", self.name], deadline, check=False)
        self._host.run(["systemctl", "enable", self.name], deadline)
        self._host.run(["systemctl", "start", "--no-block", self.name], deadline)

    def stop(self, deadline: Deadline) -> None:
        self._host.run(["systemctl", "stop", self.name], deadline)

    def disable(self, deadline: Deadline) -> None:
        self._host.run(["systemctl", "disable", self.name], deadline)

    def last_run(self, deadline: Deadline) -> Run | None:
        """Returns the last run that has ended since the host booted, if one has."""
        argv = ["journalctl", "--unit", self.name, "--boot", "--lines", str(_RUN_LINES), "--output", "short-unix"]
        journal = self._host.run([*argv, "--no-pager", "--quiet"], deadline, check=False).text
        entries = [entry for entry in map(_ENTRY.match, journal.splitlines()) if entry]
        runs: list[list[re.Match[str]]] = [[]]
        for entry in entries:
            if _is_systemd(entry) and _BETWEEN_RUNS.search(entry[3]):
                runs.append([])
            runs[-1].append(entry)
        # A process's last lines can come after systemd's note of its end.
        for run in reversed(runs):
            end = next(filter(None, (_ENDED.search(entry[3]) for entry in run if _is_systemd(entry))), None)
            if end:
                log = "\n".join(entry[3] for entry in run if not _is_systemd(entry))
                starved = any(_is_systemd(entry) and "'oom-kill'" in entry[3] for entry in run)
                failure = f"{end[0]}{' (out of memory)' if starved else ''}" if "exited" in end[0] else ""
                return Run(log, failure, float(run[-1][1]) - float(run[0][1]))
        return None

    def log(self, deadline: Deadline, since: float = 0) -> str:
        """Returns the journal's lines that tell most about a failure, from `since` or else from the boot."""
        # A run that finds nothing wrong would have to compile it.
        from ..._diagnostics.fatal_lines import FATAL_OR_PANIC

        fatal = re.compile(f"{FATAL_OR_PANIC.pattern}|{_OTHER_FAILURES}")
        argv = ["journalctl", "--unit", self.name, "--lines", "400", "--output", "cat", "--no-pager", "--quiet"]
        argv += ["--since", f"@{int(since)}"] if since else ["--boot"]
        return failure_lines(self._host.run(argv, deadline, check=False).text, fatal)


def _is_systemd(entry: re.Match[str]) -> bool:
    return entry[2] == "systemd[1]"


def reload_units(host: Host, deadline: Deadline) -> None:
    host.run(["systemctl", "daemon-reload"], deadline)
