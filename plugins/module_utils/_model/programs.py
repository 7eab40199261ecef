"""The programs that a cluster depends on: which of them are down, which is the cause, and when to stop waiting.

Both runtimes take these decisions here, so a failed wait, `cluster_info` and `diagnostics` name the same program.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from .._core.errors import KubeError, Problem
from .damaged_data import damage_in_line
from .machine_faults import fault_in

ETCD, API_SERVER = "etcd", "kube-apiserver"
CONTROLLERS = ("kube-controller-manager", "kube-scheduler")
STATIC_PODS = (ETCD, API_SERVER, *CONTROLLERS)
CONTAINERD, K8S_DQLITE = "containerd", "k8s-dqlite"
KUBE_PROXY, COREDNS = "kube-proxy", "coredns"
NETWORK_PLUGINS = ("kindnet-cni", "calico-node", "cilium-agent", "kube-flannel", "kube-router", "antrea-agent", "weave")
ADD_ONS = (KUBE_PROXY, *NETWORK_PLUGINS, COREDNS)
# Each row needs the rows above it. Any other name is a node's service, such as the kubelet or k3s, and comes first.
_ORDER = ((ETCD,), (API_SERVER,), (*CONTROLLERS, KUBE_PROXY), NETWORK_PLUGINS, (COREDNS,))

# The kubelet starts a container again at once, and then after 10, 20 and 40 seconds. So the third crash comes after
# about 15 seconds, and a program that is still being tried is never down for much longer than 40.
_CRASHES, _UNEXPLAINED_CRASHES = 3, 4
# Damaged data does not mend by itself. The first crash may be from before the wait, and the data replaced since.
_CRASHES_ON_DAMAGE = 2
_LEAST_SECONDS, GONE_SECONDS = 10, 45
# A program that ran this long did start, so its end is not part of a crash loop.
STEADY_SECONDS = 60
# How much longer one run of a crash loop may last than the one before it.
_CRASH_SPREAD_SECONDS = 5
# No probe kills a program this soon.
_BRIEF_SECONDS = 15
_WAITED = re.compile(
    r"(?i)deadline exceeded|timed out|timeout\b(?![\w\"=-])|connection (refused|reset)|no route to host|dial (tcp|unix)"
    r"|leader ?election lost|context canceled|network is unreachable|unable to handle the request|is forbidden"
    r"|failed to wait for|etcdserver: (leader changed|no leader)|PostStartHook|process exited, code=killed"
)


@dataclass(frozen=True)
class Program:
    """The status of one program on one node."""

    # The name of its container, or of a node's service. k3s and kubelite are one program each.
    name: str
    node: str
    running: bool
    # A count that rises each time it is started again. None if it has not run since the node booted.
    restarts: int | None = None
    # Why it last ended in this boot, or why it cannot be started. Empty if no log says.
    fatal_line: str = ""
    # How long that run lasted, if it is known.
    seconds_run: float = 0
    # As namespace/name, if it runs in one.
    pod: str = ""
    # How long its present run has lasted, if it runs and that is known.
    seconds_up: float | None = None

    @property
    def is_service(self) -> bool:
        return _rank(self) < 0

    @property
    def has_own_fault(self) -> bool:
        """Whether it ended with an error of its own, and was not killed or left waiting for another program."""
        return bool(self.fatal_line) and not _WAITED.search(self.fatal_line)

    @property
    def is_down(self) -> bool:
        """Whether it does not run, or has yet to outlast the run that crashed. In a crash loop it runs at times."""
        if self.running and self.has_own_fault and self.seconds_up is not None and self.seconds_run <= STEADY_SECONDS:
            return self.seconds_up < self.seconds_run + _CRASH_SPREAD_SECONDS
        return not self.running


def _rank(program: Program) -> int:
    if program.name in (CONTAINERD, K8S_DQLITE):
        return -2
    return next((index for index, names in enumerate(_ORDER) if program.name in names), -1)


def root_causes(programs: Iterable[Program]) -> list[Program]:
    """Returns the programs that are down, the most basic first, without those that only miss one of the others."""
    down = sorted((program for program in programs if program.is_down), key=_rank)
    return [program for program in down if not any(_follows(program, other) for other in down)]


def _follows(program: Program, other: Program) -> bool:
    """Whether `program` is probably down only because `other` is."""
    if program.has_own_fault or _rank(other) >= _rank(program) or other.name in CONTROLLERS:
        return False
    return other.node == program.node or other.name in (ETCD, API_SERVER)


def problems_of(programs: Iterable[Program], start: str) -> list[Problem]:
    """Returns the problems of programs that are down. `start` is the remedy that starts the cluster.

    If a fatal line shows a fault of the machine, such as a full disk, that fault comes before the program's problem.
    """
    found = []
    for program in programs:
        problem, fault = problem_of(program, start), fault_in(program.fatal_line)
        if fault:
            problem = replace(problem, remedy=f"{fault.remedy.removesuffix(' {start}')} {start}")
            found.append(replace(problem, code=fault.code, message=f"{program.node} {fault.says}. {problem.message}"))
        found.append(problem)
    return list(dict.fromkeys(found))


def problem_of(program: Program, start: str) -> Problem:
    """Returns the problem of one program that is down, whatever has caused that."""
    name, node = program.name, program.node
    if program.fatal_line:
        state = "cannot be started" if program.restarts is None else "keeps crashing"
        message = f"{name} {state} on {node}: {program.fatal_line.rstrip('.')}."
    elif program.is_service and (program.restarts or 0) >= _CRASHES:
        message = f"{name} keeps crashing on {node}, and logs no error."
    else:
        message = f"{name} is not running on {node}."
    code = "service_down" if program.is_service else "component_down"
    return Problem(code, message, f"{_advice(program)} {start}", node)


class ProgramError(KubeError):
    """Programs keep crashing or are gone. `programs` has them, the most basic first."""

    def __init__(self, programs: Sequence[Program], start: str, context: str = "") -> None:
        problems = problems_of(programs, start)
        # A fault of the machine quotes its program's problem.
        lines = dict.fromkeys(str(problems_of([program], start)[0]) for program in programs)
        super().__init__(context + "\n".join(lines), problems)
        self.programs = tuple(programs)


def crashed_pods(programs: Iterable[Program]) -> list[str]:
    """Returns the add-ons' pods that have crashed, as namespace/name.

    The kubelet leaves such a pod down for up to five minutes, also once the cause is gone. A new one starts at once.
    """
    return [one.pod for one in programs if one.name in ADD_ONS and not one.running and one.fatal_line]


def _advice(program: Program) -> str:
    if program.is_service:
        return "Correct the setting or file that the error names." if program.has_own_fault else "Read its log."
    if program.name in STATIC_PODS:
        manifest = f"/etc/kubernetes/manifests/{program.name}.yaml on {program.node}"
        return f"Correct {manifest}, or the file that the error names." if program.fatal_line else f"Check {manifest}."
    if program.name == COREDNS:
        return "Correct or undo the last change to the ConfigMap coredns or coredns-custom in kube-system."
    return "Correct or undo the last change to its DaemonSet or ConfigMap."


@dataclass
class _History:
    """What a wait has seen of one program since that began to fail."""

    # When it was first seen to have ended, and how many restarts it had before that.
    failing_since: float | None
    restarts_before: int | None
    # When it was last seen to run or to have been started again, and its restarts then.
    tried_at: float
    restarts: int | None
    # When its present run was first seen.
    started_at: float


class CrashLoops:
    """Tells a program that keeps crashing or is gone from one that is slow, by the readings that one wait takes.

    A slow machine kills programs through their probes, and makes them time out on each other. Such ends count only
    while what the program needs is known to work, and it takes more of them.
    """

    def __init__(self) -> None:
        self._histories: dict[tuple[str, str, str], _History] = {}

    def failed(self, programs: Sequence[Program], now: float, working: Collection[str] = ()) -> list[Program]:
        """Takes a reading, and returns the programs that waiting will not bring up, the most basic first.

        `now` is in seconds, by any steady clock. `working` holds ETCD if it has quorum, and API_SERVER if one is ready.
        """
        down = [program for program in programs if not program.running]
        found = []
        for program in sorted(programs, key=_rank):
            needed = {ETCD: None, API_SERVER: ETCD}.get(program.name, None if program.is_service else API_SERVER)
            excused = any(_follows(program, other) for other in down) or not (needed is None or needed in working)
            if self._has_failed(program, now, excused=excused, api_works=API_SERVER in working):
                found.append(program)
        return found

    def _has_failed(self, program: Program, now: float, *, excused: bool, api_works: bool) -> bool:
        key, restarts = (program.node, program.name, program.pod), program.restarts
        seen = self._histories.setdefault(key, _History(None, restarts, now, restarts, now))
        restarted = restarts != seen.restarts
        innocent = excused and not program.has_own_fault
        recounted = restarts is None or seen.restarts is None or restarts < seen.restarts
        seen.started_at = now if restarted else seen.started_at
        lasted = max(program.seconds_run, now - seen.started_at if program.running else 0)
        if recounted or innocent or lasted > STEADY_SECONDS:
            seen.failing_since, seen.restarts_before = None, restarts
        if program.running or restarted or innocent:
            seen.tried_at = now
        seen.restarts = restarts
        # A service is started again so soon that a reading seldom finds it down.
        if innocent or (program.running and not (restarted and program.is_service)):
            return False
        seen.failing_since = now if seen.failing_since is None else seen.failing_since
        crashes = (restarts or 0) - (seen.restarts_before or 0) + (not program.running)
        if now - seen.tried_at >= GONE_SECONDS:
            # A pod that has yet to run may be on its way on a slow machine, unless an API server is up already. One
            # that timed out while the cluster was starting may only be sitting out the back-off that this earned it.
            unexplained = api_works if restarts is None else crashes >= _CRASHES
            return program.has_own_fault or program.is_service or unexplained
        if not program.has_own_fault:
            return crashes >= _UNEXPLAINED_CRASHES and now - seen.failing_since >= _LEAST_SECONDS
        if now - seen.failing_since >= GONE_SECONDS and crashes > 1 and program.seconds_run <= _BRIEF_SECONDS:
            # Crashes before the wait began have lengthened the back-off, so they count too.
            crashes = (restarts or 0) + (not program.running)
        enough = _CRASHES_ON_DAMAGE if damage_in_line(program.fatal_line, embedded=program.name != ETCD) else _CRASHES
        return crashes >= enough and now - seen.failing_since >= _LEAST_SECONDS
