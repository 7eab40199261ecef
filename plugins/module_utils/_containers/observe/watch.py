"""Ending a wait when a program that it depends on keeps crashing, is gone, or hangs with new settings."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from ..._core.deadline import Deadline, attempt
from ..._core.errors import KubeError
from ..._core.watch import BackgroundWatch
from ..._model.datastore import majority
from ..._model.health import START_REMEDY
from ..._model.node import Phase
from ..._model.programs import ADD_ONS, API_SERVER, ETCD, CrashLoops, Program, ProgramError
from ..._model.settings import seconds_to_try
from ..distributions.base import Cluster, NodeError
from .hanging import find_hang

_LONGEST_PAUSE = 6
_PROBE_SECONDS = 8
# Some steps stop a container and start it again.
_STOPPED_SECONDS = 8


class Watch(BackgroundWatch):
    """Reads the nodes' programs every few seconds, in the background, while something waits under the deadline.

    It watches the nodes' services and these `pods`. A failure counts if it is on an `awaited` node, or if the other
    nodes cannot make up for it. `expected` has the names of the pods that ought to be running by now, so that one
    which has not even been started counts too, and `started` says the same of the services.
    """

    def __init__(
        self,
        cluster: Cluster,
        awaited: Collection[str] = (),
        pods: Collection[str] = (ETCD, API_SERVER),
        *,
        expected: Collection[str] = (),
        started: bool = False,
    ) -> None:
        super().__init__(cluster.deadline)
        self._cluster = cluster
        self._awaited, self._pods, self._expected, self._started = awaited, pods, expected, started
        self._loops = CrashLoops()
        self._stopped: dict[str, Deadline] = {}
        self._trial = Deadline(seconds_to_try(cluster.deadline.remaining))

    def read(self, deadline: Deadline) -> KubeError | None:
        cluster = replace(self._cluster, deadline=deadline)
        everywhere = any(name in ADD_ONS for name in self._pods)
        names = [n.name for n in cluster.record.nodes if everywhere or n.is_control_plane or n.name in self._awaited]
        programs = cluster.programs(names)
        self.interval = min(2 + len(names), _LONGEST_PAUSE)
        failure = self._stopped_container(cluster, programs) or self._failed_programs(cluster, programs)
        return failure or self._hang(cluster)

    def _hang(self, cluster: Cluster) -> KubeError | None:
        """Looks for a node that hangs with new settings, once only the time to put the old ones back is left."""
        due = self._started and cluster.record.working_settings and not self._trial.remaining
        return find_hang(cluster, self._awaited) if due else None

    def _stopped_container(self, cluster: Cluster, programs: Sequence[Program]) -> KubeError | None:
        silent = set(self._awaited).difference(program.node for program in programs)
        states = {name: attempt(partial(cluster.machine(name).status, cluster.deadline)) for name in silent}
        stopped = sorted(name for name, state in states.items() if state not in (None, "running", "paused"))
        self._stopped = {name: self._stopped.get(name) or Deadline(_STOPPED_SECONDS) for name in stopped}
        for name in (name for name in stopped if not self._stopped[name].remaining):
            return NodeError(name, f"The container {name} is {states[name]}.")
        return None

    def _failed_programs(self, cluster: Cluster, programs: Sequence[Program]) -> KubeError | None:
        suspect = any(self._counts(program) and (not program.running or program.fatal_line) for program in programs)
        working = _working(cluster) if suspect else ()
        failed = list(filter(self._counts, self._loops.failed(programs, time.monotonic(), working)))
        blocking = [
            program
            for program in failed
            if program.node in self._awaited or _is_indispensable(program, failed, programs, cluster, working)
        ]
        return ProgramError(blocking, START_REMEDY) if blocking else None

    def _counts(self, program: Program) -> bool:
        tried = program.restarts is not None or bool(program.fatal_line)
        if program.is_service:
            return tried or self._started
        return program.name in self._pods and (tried or program.name in self._expected)


def _working(cluster: Cluster) -> tuple[str, ...]:
    """Returns which of etcd and the API server work on any control plane."""
    if attempt(replace(cluster, deadline=cluster.deadline.within(_PROBE_SECONDS)).find_api):
        return (ETCD, API_SERVER)
    store = attempt(lambda: cluster.etcd().observe(cluster.deadline.within(_PROBE_SECONDS)))
    return (ETCD,) if store and store.quorum else ()


def _is_indispensable(
    program: Program, failed: Sequence[Program], programs: Sequence[Program], cluster: Cluster, working: Collection[str]
) -> bool:
    """Whether the cluster cannot work without this failed program, since too few others of its kind are left."""
    if not (program.is_service or program.name == ETCD):
        same = [other for other in programs if other.name == program.name]
        return program.name not in working and not any(
            other.running or not other.fatal_line for other in same if other not in failed
        )
    phases = (Phase.MEMBER, Phase.BOOTSTRAPPING)
    voters = {node.name for node in cluster.record.in_phase(*phases) if node.is_control_plane}
    lost = {other.node for other in failed if other.is_service or other.name == ETCD}
    return program.node in voters and API_SERVER not in working and len(voters - lost) < majority(len(voters))
