"""The status of the programs on this host, and a watch that ends a wait when one keeps crashing or is gone."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..._core.deadline import Deadline, attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError
from ..._core.watch import BackgroundWatch
from ..._diagnostics.fatal_lines import fatal_line
from ..._diagnostics.pod_programs import POD_PROGRAMS_SCRIPT, pod_programs
from ..._model.programs import ADD_ONS, API_SERVER, ETCD, STEADY_SECONDS, CrashLoops, Program, ProgramError, root_causes
from ..model.health import SITE
from ..system.host import Host
from ..system.systemd import Unit

_EXPLAIN_SECONDS = 8

# Returns the programs that a wait depends on, as they are now.
Reader = Callable[[Deadline], Sequence[Program]]


def unit_programs(units: Mapping[str, Unit], node: str, deadline: Deadline) -> list[Program]:
    """Returns the status of the programs that these units run, with the fatal line of each that has just crashed."""

    def describe(name: str) -> Program:
        state = units[name].state(deadline)
        service = state.service
        restarted = service.running and service.restarts and time.time() - service.started_at < STEADY_SECONDS
        # The log of a unit that was stopped tells of trouble that is over.
        run = units[name].last_run(deadline) if state.crashed or restarted else None
        # A program that was killed had no say in its last line.
        line = (fatal_line(run.log, ended="code=killed" not in run.failure) or run.failure) if run else ""
        return Program(name, node, service.running or state.pending, service.restarts, line, run.seconds if run else 0)

    return in_parallel(describe, units)


def own_addon_programs(host: Host, node: str, deadline: Deadline) -> list[Program]:
    """Returns the status of the add-ons' pods on this host. It needs no API, which a worker may not read."""
    output = host.run(["sh", "-c", POD_PROGRAMS_SCRIPT], deadline, check=False).text
    return [program for program in pod_programs(node, output) if program.name in ADD_ONS]


def has_restarted(host: Host, names: Collection[str]) -> bool:
    """Returns whether the kubelet has ever started one of these containers again in its pod. It runs no command.

    The kubelet links each run's log into one folder, and the log of a container's first run is 0.log.
    """
    links = (link for name in names for link in host.path("/var/log/containers").glob(f"*_{name}-*.log"))
    return any(link.resolve().name != "0.log" for link in links)


class _Watch(BackgroundWatch):
    """Ends a wait on a host with a ProgramError when one of the programs that `reader` returns has failed."""

    def __init__(self, deadline: Deadline, reader: Reader) -> None:
        super().__init__(deadline)
        self._reader = reader
        self._loops = CrashLoops()

    def read(self, deadline: Deadline) -> KubeError | None:
        programs = attempt(lambda: self._reader(deadline)) or ()
        # Pods are awaited only once the API works.
        failed = self._loops.failed(programs, time.monotonic(), (ETCD, API_SERVER))
        return ProgramError(failed, SITE) if failed else None


@contextmanager
def watching(deadline: Deadline, reader: Reader) -> Iterator[None]:
    """Watches programs while the block waits. If time runs out first, the error names those that have crashed."""
    try:
        with _Watch(deadline, reader).during():
            yield
    except DeadlineError as error:
        programs = attempt(lambda: reader(deadline.overtime(_EXPLAIN_SECONDS))) or ()
        causes = [program for program in root_causes(programs) if program.fatal_line]
        if causes and not error.problems:
            raise ProgramError(causes, SITE, f"{error}\n") from error
        raise
