"""Timing a process from outside, and finding where a playbook's time went."""

from __future__ import annotations

import json
import os
import re
import subprocess
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLAYBOOKS = HERE / "playbooks"
_LIMIT = 900
# The steps of a result have no start times. Their progress lines have the same seconds, and come as each step ends.
_STEP = re.compile(r" ✓ +([\d.]+) s  (.*)")


@dataclass(frozen=True)
class Timing:
    began: float
    seconds: float
    # The peak resident memory of the largest process, be it Ansible's own, a worker or a module.
    megabytes: float
    # Each is {"name", "seconds"}; a step's also has "at", its first start, and "count".
    parts: list
    # In core-seconds: the machine's count when the process began, and what it and its children then used.
    busy_before: float
    own_work: float

    def so_far(self):
        """Seconds and parts, straight after the process's exit."""
        return self.seconds, [*self.parts, *self._work()]

    def until(self, verdict):
        """The same up to the later of that exit and a probe's verdict, which is a time.time()."""
        late = max(0.0, verdict - self.began - self.seconds)
        return self.seconds + late, [
            *self.parts,
            _part("after the process, until the probe agrees", late),
            *self._work(),
        ]

    def _work(self):
        cores, work = os.cpu_count(), _busy() - self.busy_before
        return [
            _part("all work, if no core were ever idle", work / cores),
            _part("the same without the timed process", (work - self.own_work) / cores),
        ]


def run(*command, **options):
    """For untimed work. Gives the standard output."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=_LIMIT, check=False, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    return done.stdout


def timed(*command, env=None):
    timing, _lines = _watch(command, env or {})
    return replace(timing, parts=[_part("the process", timing.seconds)])


def playbook(name, *arguments, env=None, **variables):
    with tempfile.NamedTemporaryFile("r") as log:
        watching = {"ANSIBLE_CALLBACK_PLUGINS": str(HERE / "callback_plugins"), "BENCH_TASKS": log.name}
        command = ("ansible-playbook", str(name), *arguments, "--extra-vars", json.dumps(variables))
        timing, lines = _watch(command, {**watching, **(env or {})})
        tasks = [json.loads(line) for line in log]
    steps = {}
    for moment, line in lines:
        if match := _STEP.match(line):
            # The samples of a row have clusters of different names.
            words = match[2].replace(variables.get("evenkeel_cluster", "NAME"), "NAME")
            steps.setdefault(words, []).append((moment - float(match[1]), moment))
    in_steps, in_tasks = covered(span for spans in steps.values() for span in spans), covered(tasks)
    parts = [
        *(
            _part(action, covered(spans), at=round(min(spans)[0] - timing.began, 2), count=len(spans))
            for action, spans in steps.items()
        ),
        _part("in the collection's modules, outside steps", max(0.0, in_tasks - in_steps)),
        _part("outside the collection's modules", timing.seconds - in_tasks),
    ]
    return replace(timing, parts=parts)


def covered(spans):
    """For how long at least one of the spans lasts."""
    total, reached = 0.0, float("-inf")
    for start, end in sorted(spans):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total


def _part(name, seconds, **more):
    return {"name": name, "seconds": round(seconds, 2), **more}


def _busy():
    user, nice, system, _idle, _waiting, hard, soft = map(int, Path("/proc/stat").read_text().split()[1:8])
    return (user + nice + system + hard + soft) / os.sysconf("SC_CLK_TCK")


def _watch(command, env):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    began, busy = time.time(), _busy()
    with subprocess.Popen(command, env={**os.environ, **env}, text=True, **streams) as process:
        limit = threading.Timer(_LIMIT, process.terminate)
        limit.start()
        try:
            lines = [(time.time(), line) for line in process.stdout]
            _pid, status, usage = os.wait4(process.pid, 0)
            seconds = time.time() - began
        finally:
            limit.cancel()
            process.terminate()
    if status:
        raise RuntimeError(f"{command} failed:\n" + "".join(line for _moment, line in lines)[-6000:])
    megabytes = round(usage.ru_maxrss * 1024 / 1e6, 1)
    return Timing(began, seconds, megabytes, [], busy, usage.ru_utime + usage.ru_stime), lines
