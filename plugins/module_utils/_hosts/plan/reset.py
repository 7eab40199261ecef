"""The planner that takes a whole cluster off its hosts."""

from __future__ import annotations

from ..._core.errors import RefusalError, refusal, warning
from ..model.fleet import Fleet, addresses_of, node_name, other_cluster_problems, unlisted_control_planes
from ..model.host import Membership
from . import steps
from .fleet_plan import FleetPlan, step_for
from .removal import data_on

_MAY_BE_MEMBERS = (Membership.MEMBER, Membership.UNREACHABLE)


def plan_reset(fleet: Fleet) -> FleetPlan:
    """Plans to uninstall every managed host at once, and refuses if the cluster would go on elsewhere."""
    going = [host for host in fleet.hosts if host.managed and (host.installation or host.record)]
    names = {host.host for host in going}
    other_cluster = [problem for problem in other_cluster_problems(fleet) if problem.node in names]
    if other_cluster:
        raise RefusalError(*other_cluster)
    needed = [
        h.host for h in going if h.membership is Membership.MEMBER and (not fleet.answers or fleet.kube_node(h.name))
    ]
    if needed:
        _check_none_goes_on(fleet, f"{', '.join(needed)} would be torn out of {fleet.name}")
    plan = FleetPlan()
    unknown = ["its volumes are not known, since the API does not answer"] if needed and not fleet.view.api else []
    plan.together(
        step_for(host, steps.Uninstall(), critical=False, why=unknown or data_on(host, fleet)) for host in going
    )
    if needed and fleet.has_external_datastore:
        message = f"The data of {fleet.name} stays in its external datastore, where only the cluster's token opens it."
        plan.warnings.append(warning("external_datastore", message, "For a new cluster, empty that datastore."))
    return plan


def _check_none_goes_on(fleet: Fleet, harm: str) -> None:
    """Refuses a reset that leaves out a control plane, whether by --limit or because the inventory lacks it."""
    outside = [h.host for h in fleet.control_planes if h.spec is None and h.membership in _MAY_BE_MEMBERS]
    if outside:
        message = f"{harm}, which goes on on {', '.join(outside)}."
        raise refusal("outside_limit", message, "Use evenkeel.kube.remove_node, or reset all of its hosts.")
    unlisted = _unlisted_members(fleet) if fleet.control_planes else ["its control planes"]
    if unlisted:
        message = f"{harm}, which goes on on {', '.join(unlisted)}, outside the inventory."
        remedy = (
            "List every control plane in the inventory, or take one that is gone out with evenkeel.kube.remove_node."
        )
        raise refusal("outside_limit", message, remedy)


def _unlisted_members(fleet: Fleet) -> list[str]:
    """Returns the datastore's members that no host of the inventory accounts for.

    Without quorum, one that is down does not count: it cannot be removed, and a reset is then the only way on.
    """
    store = fleet.store
    names = {node_name(host, fleet) for host in fleet.hosts}
    addresses = {address for host in fleet.hosts for address in addresses_of(host)}
    members = [m for m in store.members if m.started and (store.quorum or m.healthy)]
    unlisted = [m.node or str(m) for m in members if m.node not in names and addresses.isdisjoint(m.hosts)]
    unlisted += unlisted_control_planes(fleet)
    # A host that does not answer may be any of them.
    unreachable = [
        host for host in fleet.control_planes if not host.facts and not fleet.kube_node(node_name(host, fleet))
    ]
    return unlisted if len(unlisted) > len(unreachable) else []
