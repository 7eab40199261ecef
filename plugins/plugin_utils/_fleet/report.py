"""The result of a run on hosts: a part that all hosts of a cluster share, and each host's changes and failures."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from ...module_utils._core.codec import Data, decode
from ...module_utils._core.errors import KubeError, Problem
from ...module_utils._hosts.model.fleet import Fleet, restore_problems
from ...module_utils._hosts.plan.parts import KUBECONFIG
from ...module_utils._hosts.report import describe
from ...module_utils._model.actions import Action
from ...module_utils._model.remedies import ON_HOSTS
from . import archives
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch
from .endings import Ending, endings, merged
from .final_health import FinalHealth
from .host_variables import load_variables
from .journal import ALL_HOSTS, Entry, Journal
from .kubeconfig import FleetKubeconfig
from .run_directory import RunDirectory

_UPDATE_KUBECONFIG = ("site", "remove_node", "restore", "upgrade")
_UNEVENTFUL = {"changed": False, "warnings": []}


def store_report(
    run_directory: RunDirectory, cluster: ClusterInventory, health: FinalHealth, journal: Journal, *, check_mode: bool
) -> None:
    """Ends the run for a cluster: updates its kubeconfig, and stores the results that `read_report` returns."""
    dispatch, fleet = Dispatch(run_directory, cluster.name), health.fleet
    journal.warnings += archives.missing_data(dispatch, [host.name for host in fleet.hosts])
    described = _described(cluster, health, journal, check_mode=check_mode)
    broken = [host for host in fleet.hosts if host.spec and not host.facts and dispatch.status(host.host).broken]
    for host in broken:
        journal.fail(host.host, host.why_unreachable)
    problems = list(dict.fromkeys((*journal.refused, *journal.warnings, *health.problems)))

    listed = [asdict(ON_HOSTS.problem(problem)) for problem in problems]
    shared = {"cluster": described, "steps": list(map(_step, journal.steps)), "problems": listed}
    snapshot = dispatch.learned(Action.SNAPSHOT).snapshot or journal.snapshot
    run_directory.put(f"report {cluster.name}", {**shared, "snapshot": snapshot} if snapshot else shared)

    failing, warnings = _failing_and_warnings(problems, health, journal, check_mode=check_mode)
    if cluster.options.operation == "status":
        # Its table lists them.
        warnings = []
    failures = _Failures(cluster, fleet, journal, failing, {host.host for host in broken}, check_mode=check_mode)
    changes = _changes_by_host(cluster, journal)
    messages = {name: own for name in cluster.play_hosts if (own := failures.messages(name))}
    unreachable = set(filter(failures.is_unreachable, messages))
    names = {name for host in fleet.hosts for name in (host.host, host.name)}
    ended = endings(_summary(cluster, journal, failing), messages, unreachable, names)
    run_directory.put(f"failing in {cluster.name}", list(ended))
    for name in cluster.play_hosts:
        result = {**_UNEVENTFUL, **_changes(name, changes.get(name, ()))}
        if name in ended:
            result.update({"unreachable" if name in unreachable else "failed": True, "msg": "\n".join(messages[name])})
            run_directory.put(f"ending of {name}", ended[name])
        if name == cluster.play_hosts[0]:
            result["changed"] = result["changed"] or journal.kubeconfig_changed
            texts = [ON_HOSTS.text(str(warning)) for warning in warnings]
            result["warnings"] = merged(texts, names) if ended else texts
        if result != _UNEVENTFUL:
            run_directory.put(f"report of {name}", result)


def read_report(run_directory: RunDirectory, host: str) -> dict[str, Any]:
    cluster = load_variables(run_directory, [host])[host].cluster
    return {**run_directory.get(f"report {cluster}"), **run_directory.get(f"report of {host}", _UNEVENTFUL)}


def read_failures(run_directory: RunDirectory, clusters: Sequence[ClusterInventory]) -> dict[str, Any]:
    """Returns the results of the hosts that fail: each one's own part, and by name the part that its cluster shares."""
    failures, reports = {}, {}
    for cluster in clusters:
        for host in run_directory.get(f"failing in {cluster.name}"):
            own = {key: value for key, value in run_directory.get(f"report of {host}").items() if key != "warnings"}
            failures[host] = {"cluster": cluster.name, "result": own}
            if cluster.name not in reports:
                reports[cluster.name] = run_directory.get(f"report {cluster.name}")
    return {"failures": failures, "reports": reports}


def read_ending(run_directory: RunDirectory, host: str) -> Ending:
    return decode(Ending, run_directory.get(f"ending of {host}"))


def _summary(cluster: ClusterInventory, journal: Journal, failing: Sequence[Problem]) -> str:
    refused = [problem for problem in journal.refused if problem.severity == "error"]
    codes = ", ".join(dict.fromkeys(problem.code for problem in refused or failing))
    return f"The run on {cluster.name} {'was refused' if refused else 'has failed'}{f' ({codes})' if codes else ''}."


def _described(cluster: ClusterInventory, health: FinalHealth, journal: Journal, *, check_mode: bool) -> Data | None:
    """Returns the result's `cluster`, or None for a run that only checks and prepares hosts."""
    fleet = health.fleet
    if not fleet.capabilities.makes_nodes or cluster.options.operation == "preflight":
        return None
    kubeconfig = _updated_kubeconfig(cluster, fleet, journal, check_mode=check_mode)
    described = describe(fleet, health.problems, kubeconfig.url if kubeconfig and fleet.members else None)
    return {**described, "kubeconfig": kubeconfig.path if kubeconfig and kubeconfig.is_held() else None}


def _updated_kubeconfig(
    cluster: ClusterInventory, fleet: Fleet, journal: Journal, *, check_mode: bool
) -> FleetKubeconfig | None:
    try:
        kubeconfig = FleetKubeconfig(cluster, fleet)
        is_asked = cluster.options.operation in _UPDATE_KUBECONFIG and KUBECONFIG in cluster.options.parts
        if is_asked and not journal.refused and not restore_problems(fleet):
            journal.kubeconfig_changed, warnings = kubeconfig.update(check_mode=check_mode)
            journal.warnings += warnings
    except KubeError as error:
        if not journal.refused:
            journal.refuse(error)
        return None
    return kubeconfig


def _failing_and_warnings(
    problems: Sequence[Problem], health: FinalHealth, journal: Journal, *, check_mode: bool
) -> tuple[list[Problem], list[Problem]]:
    """Returns the problems that fail hosts, and those that are only shown as warnings."""
    failing = health.failing(journal.warnings)
    only_planned = check_mode and any(step.changes for step in journal.steps)
    if only_planned or _refusal(journal) or ALL_HOSTS in journal.failures:
        # The steps that did not run would have mended the other errors, so those are no news.
        failing = [problem for problem in failing if problem.code == "host_unreachable"]
        problems = [
            problem for problem in problems if problem.severity == "warning" or problem.code == "host_unreachable"
        ]
    if any(problem.code == "bad_variable" for problem in journal.refused):
        # Hosts whose variables are wrong count as outside the run, so the warnings about them would mislead.
        return failing, []
    return failing, [problem for problem in problems if problem not in failing]


def _refusal(journal: Journal) -> list[str]:
    return [str(problem) for problem in dict.fromkeys(journal.refused) if problem.severity == "error"]


class _Failures:
    """Tells which hosts of the play fail, and with which message."""

    def __init__(
        self,
        cluster: ClusterInventory,
        fleet: Fleet,
        journal: Journal,
        failing: Sequence[Problem],
        broken: set[str],
        *,
        check_mode: bool,
    ) -> None:
        self._failures, self._broken, self._refusal = journal.failures, broken, _refusal(journal)
        self._unfinished_restore = [str(one) for one in restore_problems(fleet) if one not in journal.refused]
        self._restoring = cluster.options.operation == "restore" and not check_mode
        in_play = set(cluster.play_hosts)
        hosts = {name: host.host for host in fleet.hosts if host.host in in_play for name in (host.name, host.host)}
        self._problems: dict[str, list[Problem]] = {}
        for problem in failing:
            self._problems.setdefault(hosts.get(problem.node or "", ALL_HOSTS), []).append(problem)

    def is_unreachable(self, host: str) -> bool:
        own = self._problems.get(host, ())
        return any(problem.code == "host_unreachable" for problem in own) and host not in self._broken

    def messages(self, host: str) -> list[str]:
        """Returns why the host fails. It is empty if the host does not."""
        messages = [*self._refusal, *self._failures.get(ALL_HOSTS, ()), *self._failures.get(host, ())]
        if messages or self._restoring:
            messages += self._unfinished_restore
        own = self._problems.get(host, [])
        # A host's failed step explains its problems.
        if host not in self._failures:
            messages += map(str, own if self.is_unreachable(host) else (*own, *self._problems.get(ALL_HOSTS, ())))
        return list(map(ON_HOSTS.text, dict.fromkeys(messages)))


def _changes_by_host(cluster: ClusterInventory, journal: Journal) -> dict[str, list[Entry]]:
    """Groups the steps that change something by the host that reports them. The play's first takes those of no host."""
    changes: dict[str, list[Entry]] = {}
    for step in (step for step in journal.steps if step.changes):
        # An archive is on the controller, whichever host it came from.
        its_own = step.host in cluster.roles and step.action != Action.SNAPSHOT
        changes.setdefault(step.host if its_own else cluster.play_hosts[0], []).append(step)
    return changes


def _changes(host: str, steps: Sequence[Entry]) -> Data:
    after = "".join(f"{step.label}\n" for step in steps)
    return {"changed": True, "diff": {"before": "", "after": after, "after_header": host}} if steps else {}


def _step(step: Entry) -> Data:
    shown = {"action": step.action, "node": step.node, "seconds": step.seconds}
    return {**shown, **({"why": list(step.why)} if step.why else {}), **({"failed": True} if step.failed else {})}
