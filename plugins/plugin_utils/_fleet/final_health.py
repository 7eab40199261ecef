"""A cluster's health at the end of a run on hosts: the problems to report, and those that fail the run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...module_utils._core.errors import Problem
from ...module_utils._hosts.model import health
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.plan.parts import NODES
from ...module_utils._hosts.plan.removal import named_hosts
from .cluster_inventory import ClusterInventory
from .journal import Journal

_JUDGE_HEALTH = ("site", "reboot", "restore", "upgrade")


@dataclass(frozen=True)
class FinalHealth:
    # The cluster and its problems, as the result shows them.
    fleet: Fleet
    problems: Sequence[Problem]
    # The cluster without the hosts that the run removes, and the problems that the operation answers for.
    # None stands for an operation that no problem fails.
    staying: Fleet
    judged: Sequence[Problem] | None

    def failing(self, of_steps: Sequence[Problem]) -> list[Problem]:
        """Returns the problems that fail a run whose steps have all succeeded, including those that the steps found."""
        return [] if self.judged is None else health.failures(self.staying, [*of_steps, *self.judged])


def assess_health(cluster: ClusterInventory, fleet: Fleet, journal: Journal, *, check_mode: bool) -> FinalHealth:
    operation = cluster.options.operation
    staying = fleet if journal.has_failed else _without(fleet, cluster.options.remove)
    # In check mode, the hosts that would be removed are still there.
    shown = fleet if check_mode else staying
    has_cluster = fleet.capabilities.makes_nodes and operation not in ("preflight", "reset")
    problems = health.problems(shown) if has_cluster else list(health.unreachable_problems(shown))
    if operation in ("backup", "status"):
        # A fresh archive, or a report, is all that it was asked for.
        judged = None
    # remove_node runs on every cluster of the inventory, and answers only for those that it has changed.
    # So does site, if its tags keep it from mending the nodes.
    elif has_cluster and ((operation in _JUDGE_HEALTH and NODES in cluster.options.parts) or journal.steps):
        judged = problems if staying is shown else health.problems(staying)
    else:
        judged = list(health.unreachable_problems(staying))
    return FinalHealth(shown, problems, staying, judged)


def _without(fleet: Fleet, names: Sequence[str]) -> Fleet:
    removed = {host.host for host in named_hosts(fleet, names).values()}
    return replace(fleet, hosts=tuple(host for host in fleet.hosts if host.host not in removed)) if removed else fleet
