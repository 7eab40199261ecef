"""What a run on hosts did, and the result that each of them gets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ...module_utils._core.errors import KubeError, Problem
from ...module_utils._hosts.model import health
from ...module_utils._hosts.model.fleet import Fleet, restore_problems
from ...module_utils._hosts.model.state import Data
from ...module_utils._hosts.plan.removal import named_hosts
from ...module_utils._hosts.plan.steps import PORT_CHECKS
from ...module_utils._hosts.report import describe
from ...module_utils._model.actions import Action
from . import archives
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch
from .kubeconfig import Access
from .run_directory import RunDirectory

# Remedies name the modules' options, which the playbooks take as variables.
_OPTIONS = re.compile(r"\b(delete_local_data|ignore_disruption_budgets|ignore_problems)\b")
_KEEP_ACCESS = ("site", "remove_node", "restore", "upgrade")
_JUDGE_HEALTH = ("site", "reboot", "restore", "upgrade")
_UNEVENTFUL = {"changed": False, "warnings": []}


@dataclass(frozen=True)
class JournalEntry:
    action: str
    host: str
    node: str
    why: tuple[str, ...]
    label: str
    # Under which its result will be; empty once that is known, or if it is only planned.
    key: str
    critical: bool
    changes: bool
    seconds: float = 0
    failed: bool = False


@dataclass
class Journal:
    steps: list[JournalEntry] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    refused: list[Problem] = field(default_factory=list)
    # By host, and under "" those that end the run for all.
    failures: dict[str, list[str]] = field(default_factory=dict)
    access_changed: bool = False
    continues: bool = False
    snapshot: Data | None = None
    # Those that another run has overtaken do not count.
    plans: int = 0
    # Zero unless another run has the turn.
    waiting_since: float = 0
    # Zero until the steps are over, and the run waits for the cluster to be healthy.
    settling_since: float = 0

    def take_results(self, dispatch: Dispatch, *, last: bool, overtaken: bool) -> bool:
        """True if another plan is called for."""
        steps, replan = [], (self.continues and not last) or overtaken
        for step in self.steps:
            result = dispatch.result(step.key) if step.key else None
            if result is None:
                steps += [] if step.key else [step]
                continue
            self.waiting_since = 0
            failed = bool(result.failure) and (last or not result.replan)
            replan |= result.replan
            steps.append(replace(step, key="", changes=result.changed, seconds=result.seconds, failed=failed))
            self.warnings += result.warnings
            if failed and result.problems and step.action in PORT_CHECKS:
                self.refused += result.problems
            elif failed:
                said = f"The step '{step.label}' failed. {result.failure}"
                self.failures.setdefault("" if step.critical else step.host, []).append(said)
                self.warnings += result.problems
        self.steps = steps
        return replan and not self.failures and not self.refused

    def refuse(self, error: KubeError) -> None:
        if error.problems:
            self.refused += error.problems
        else:
            self.failures.setdefault("", []).append(str(error))


def unmet(cluster_inventory: ClusterInventory, fleet: Fleet, journal: Journal) -> list[Problem]:
    """Returns the problems that fail a run whose steps have all succeeded."""
    operation = cluster_inventory.choices.operation
    fleet = _without_removed(cluster_inventory, fleet, journal)
    if operation == "backup":
        # A fresh archive is all that it was asked for.
        return []
    # remove_node runs on every cluster of the inventory, and answers only for those that it has changed.
    judges = fleet.capabilities.makes_nodes and (
        operation in _JUDGE_HEALTH or (operation == "remove_node" and journal.steps)
    )
    return health.failures(fleet, [*journal.warnings, *(health.problems(fleet) if judges else health.silences(fleet))])


def conclude(
    run_directory: RunDirectory,
    cluster_inventory: ClusterInventory,
    fleet: Fleet,
    journal: Journal,
    *,
    check_mode: bool,
) -> None:
    dispatch, operation = Dispatch(run_directory, cluster_inventory.name), cluster_inventory.choices.operation
    journal.warnings += archives.missing_data(dispatch, [host.name for host in fleet.hosts])
    cluster, found = None, []
    if fleet.capabilities.makes_nodes and operation != "preflight":
        fleet = fleet if check_mode else _without_removed(cluster_inventory, fleet, journal)
        found = health.problems(fleet) if operation != "reset" else list(health.silences(fleet))
        access = _maintain_access(cluster_inventory, fleet, journal, check_mode=check_mode)
        cluster = describe(fleet, found, access.url if access and fleet.members else None)
        cluster["kubeconfig"] = access.path if access and access.is_held() else None
    else:
        found = list(health.silences(fleet))
    problems = list(dict.fromkeys((*journal.refused, *journal.warnings, *found)))
    refusal = [str(problem) for problem in dict.fromkeys(journal.refused) if problem.severity == "error"]
    for seen in fleet.hosts:
        if seen.spec and seen.sighting is None and dispatch.status(seen.host).broken:
            journal.failures.setdefault(seen.host, []).append(seen.silence)
    shared = {"cluster": cluster, "steps": list(map(_entry, journal.steps)), "problems": list(map(asdict, problems))}
    snapshot = dispatch.learned(Action.SNAPSHOT).snapshot or journal.snapshot
    run_directory.put(f"report {cluster_inventory.name}", {**shared, **({"snapshot": snapshot} if snapshot else {})})
    unfinished = [str(problem) for problem in restore_problems(fleet) if problem not in journal.refused]
    # What a plan is about to mend is no news.
    planned = check_mode and any(step.changes for step in journal.steps)
    news = [problem for problem in problems if problem.severity == "warning" or problem.code == "host_unreachable"]
    ended_early = planned or bool(refusal) or "" in journal.failures
    failing = [p for p in unmet(cluster_inventory, fleet, journal) if p.code == "host_unreachable" or not ended_early]
    news = [problem for problem in (news if ended_early else problems) if problem not in failing]
    failing_by_host = _by_host(cluster_inventory, fleet, failing)
    own: dict[str, list[JournalEntry]] = {}
    for step in (step for step in journal.steps if step.changes):
        # An archive is on the controller, whichever host it came from.
        its_own = step.host in cluster_inventory.roles and step.action != Action.SNAPSHOT
        own.setdefault(step.host if its_own else cluster_inventory.enlisted[0], []).append(step)
    for host in cluster_inventory.enlisted:
        first, steps = host == cluster_inventory.enlisted[0], own.get(host, [])
        result: dict[str, Any] = {"changed": bool(steps) or (first and journal.access_changed)}
        if steps:
            result["diff"] = {"before": "", "after": "".join(f"{step.label}\n" for step in steps), "after_header": host}
        failures = [*refusal, *journal.failures.get("", ()), *journal.failures.get(host, ())]
        failures += unfinished if failures or (operation == "restore" and not check_mode) else []
        own_problems = failing_by_host.get(host, [])
        unreachable = any(p.code == "host_unreachable" for p in own_problems) and not dispatch.status(host).broken
        if host not in journal.failures:
            failures += map(str, (*own_problems, *([] if unreachable else failing_by_host.get("", ()))))
        if failures:
            message = _OPTIONS.sub(r"evenkeel_\1", "\n".join(dict.fromkeys(failures)))
            result.update({"unreachable" if unreachable else "failed": True, "msg": message})
        result["warnings"] = list(map(str, news)) if first else []
        if result != _UNEVENTFUL:
            run_directory.put(f"report of {host}", result)


def report(run_directory: RunDirectory, host: str) -> dict[str, Any]:
    cluster = run_directory.get(f"enlistment {host}")["cluster"]
    return {**run_directory.get(f"report {cluster}"), **run_directory.get(f"report of {host}", _UNEVENTFUL)}


def _without_removed(cluster_inventory: ClusterInventory, fleet: Fleet, journal: Journal) -> Fleet:
    if journal.refused or journal.failures:
        return fleet
    removed = {host.host for host in named_hosts(fleet, cluster_inventory.choices.remove).values()}
    return replace(fleet, hosts=tuple(h for h in fleet.hosts if h.host not in removed)) if removed else fleet


def _by_host(
    cluster_inventory: ClusterInventory, fleet: Fleet, problems: Sequence[Problem]
) -> dict[str, list[Problem]]:
    """Groups problems by the host of the play that they are about, and under "" those of the whole cluster."""
    enlisted = set(cluster_inventory.enlisted)
    hosts = {name: host.host for host in fleet.hosts if host.host in enlisted for name in (host.name, host.host)}
    grouped: dict[str, list[Problem]] = {}
    for problem in problems:
        grouped.setdefault(hosts.get(problem.node or "", ""), []).append(problem)
    return grouped


def _maintain_access(
    cluster_inventory: ClusterInventory, fleet: Fleet, journal: Journal, *, check_mode: bool
) -> Access | None:
    try:
        access = Access(cluster_inventory, fleet)
        if cluster_inventory.choices.operation in _KEEP_ACCESS and not journal.refused and not restore_problems(fleet):
            journal.access_changed, warnings = access.update(check_mode=check_mode)
            journal.warnings += warnings
    except KubeError as error:
        if not journal.refused:
            journal.refuse(error)
        return None
    return access


def _entry(step: JournalEntry) -> dict[str, Any]:
    entry = {"action": step.action, "node": step.node, "seconds": step.seconds}
    return {**entry, **({"why": list(step.why)} if step.why else {}), **({"failed": True} if step.failed else {})}
