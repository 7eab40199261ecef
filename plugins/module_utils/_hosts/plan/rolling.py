"""Takes the hosts of a cluster out of service batch by batch, for a reboot or an upgrade."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..._core.errors import RefusalError
from ..._model import policy
from ..._model.datastore import SPACE_ALARM
from ..._model.health import over_quota
from ..._model.policy import NodeView
from ..._model.spec import Removal
from ..model.fleet import Fleet, unreachable_nodes
from ..model.health import SITE
from ..model.host import FleetHost
from ..model.step import Step
from . import steps
from .fleet_plan import FleetPlan, await_nodes, await_ready, step_for
from .refusals import check_answers


def plan_reboot(fleet: Fleet, batch: int, removal: Removal) -> FleetPlan:
    check_answers(fleet, "reboot its hosts")
    plan = FleetPlan()
    hosts = [host for host in fleet.members if host.managed]
    # A reboot may be the cure for a node that is not ready, so such workers go before anything is drained.
    first = [host for host in hosts if not host.is_control_plane and not fleet.is_ready(host)]
    rest = [host for host in hosts if host.is_control_plane or fleet.is_ready(host)]
    groups = [*batches(fleet, first, batch, "Rebooting"), *batches(fleet, rest, batch, "Rebooting")]
    if removal.drain and any(map(fleet.is_ready, hosts)):
        check_others_ready(fleet, hosts, "A rolling reboot")
    for group in groups:
        work = (
            [step_for(host, steps.TransferLeadership()) for host in group if host.is_control_plane and host.running],
            [step_for(host, steps.Reboot(), critical=True) for host in group],
            [step_for(host, steps.AwaitService(), critical=True) for host in group],
        )
        roll_batch(plan, fleet, group, removal, work)
    return plan


def check_others_ready(fleet: Fleet, exempt: Iterable[FleetHost], operation: str) -> None:
    """Refuses to drain working nodes while a node that is not `exempt` is not ready, unless that is to be ignored."""
    ignored, spared = fleet.ignore_problems, {host.name for host in exempt}
    if "node_not_ready" in ignored or fleet.view.api is None:
        return
    if "host_unreachable" in ignored:
        spared |= unreachable_nodes(fleet)
    nodes = {name: NodeView(name, known.role, known.not_ready) for name, known in fleet.view.api.nodes.items()}
    nodes.update((host.name, fleet.view_of(host)) for host in fleet.members)
    remedy = "Repair or remove it first, or add node_not_ready to evenkeel_ignore_problems."
    policy.check_ready_to_roll((node for node in nodes.values() if node.name not in spared), operation, remedy)


def batches(fleet: Fleet, hosts: Sequence[FleetHost], size: int, doing: str) -> list[list[FleetHost]]:
    """Groups the hosts in the order in which they go out of service, or refuses if that would cost quorum."""

    def view(host: FleetHost) -> NodeView:
        return replace(fleet.view_of(host), interrupted=bool(host.upgrading and host.upgrading.begun))

    if hosts and SPACE_ALARM in fleet.store.alarms:
        raise RefusalError(over_quota(SITE))
    groups = policy.rolling_batches(hosts, view, size)
    policy.check_rolling(fleet.store, (view(host) for group in groups for host in group), doing)
    return groups


def roll_batch(
    plan: FleetPlan, fleet: Fleet, group: Sequence[FleetHost], removal: Removal, work: Iterable[Iterable[Step]]
) -> None:
    """Drains the nodes, runs the waves of `work`, and waits until they are back in service."""
    delegates = fleet.delegates()
    delegate = next((host for host in delegates if host is not group[0]), delegates[0])
    # With one node, its pods have nowhere to go.
    drains = removal.drain and fleet.view.api is not None and len(fleet.view.api.nodes) > 1
    if drains:
        drain = steps.Drain(removal, staying=True, paths_with_files=None, running=None)
        plan.together(step_for(host, replace(drain, running=host.running), delegate, critical=True) for host in group)
    for wave in work:
        plan.together(wave)
    cordoned = [
        h for h in group if drains or ((known := fleet.kube_node(h.name)) and known.labels_and_taints.our_cordon)
    ]
    if cordoned:
        await_nodes(plan, group, delegate)
        plan.together(step_for(host, steps.Uncordon(), delegate, critical=True) for host in cordoned)
    # Naming every host's start for every batch would make the plan grow with the square of their number.
    await_ready(plan, replace(fleet, hosts=()), group, delegate, trust_others=True)
