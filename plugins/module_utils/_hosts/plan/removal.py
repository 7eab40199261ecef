"""The planner that removes hosts from their cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._core.errors import Problem, RefusalError, refusal, warning
from ..._model import local_data, policy
from ..._model.node import Role
from ..._model.spec import Removal
from ..model.fleet import Fleet, node_name, other_cluster_problems
from ..model.host import FleetHost
from . import steps, virtual_address
from .fleet_plan import FleetPlan, await_ready, step_for
from .refusals import check_answers, name_clashes


def named_hosts(fleet: Fleet, names: Sequence[str]) -> dict[str, FleetHost]:
    """Finds hosts by name in the inventory, among the Nodes or among the members.

    A host that is gone may be in only one.
    """
    found = {}
    for name in names:
        host = next((host for host in fleet.hosts if name in (host.host, host.name)), None)
        known = fleet.kube_node(name)
        member = next((member for member in fleet.store.members if name in (member.node, *member.hosts)), None)
        if host and host.facts is None:
            host = replace(host, name=node_name(host, fleet))
        elif host is None and known:
            host = FleetHost(name, known.role, name=name)
        elif host is None and member:
            host = FleetHost(name, Role.CONTROL_PLANE, name=member.node or name, address=member.hosts[0])
        if host:
            known = fleet.kube_node(host.name)
            found[name] = replace(host, role=known.role, address=known.address) if known else host
    return found


def plan_removal(fleet: Fleet, going: Sequence[FleetHost], removal: Removal, unknown: Sequence[str] = ()) -> FleetPlan:
    """Plans the removal of hosts. Names that are `unknown` may only be so because the cluster does not answer."""
    plan, names = FleetPlan(), {host.host for host in going}
    refused = [problem for problem in other_cluster_problems(fleet) if problem.node in names]
    refused += (problem for host in fleet.hosts if host.host in names for problem in _namesakes(host, fleet))
    refused += (_outside_limit(host) for host in going if host.spec is None and (host.installation or host.record))
    if refused:
        raise RefusalError(*refused)
    check_answers(fleet, f"remove {', '.join(sorted({*names, *unknown}))}", refuse_other_clusters=False)
    delegate = next((host for host in fleet.delegates() if host.host not in names), None)
    if delegate is None:
        message = f"No working control plane of {fleet.name} would be left, and the cluster's data would go."
        raise refusal("last_control_plane", message, "Add another first, or run evenkeel.kube.reset.", going[0].name)
    store = fleet.store
    for host in policy.removal_order(going, fleet.view_of):
        member = store.member_of(host.node)
        if member:
            policy.check_removal(store, member)
            _check_stoppable(host, healthy=member.healthy)
            store = store.without(member)
        _remove(plan, fleet, host, delegate, removal)
    if plan.waves:
        staying = replace(fleet, hosts=tuple(host for host in fleet.hosts if host.host not in names))
        virtual_address.drop_peers(plan, staying, going)
        await_ready(plan, staying, [], delegate)
    return plan


def data_on(host: FleetHost, fleet: Fleet) -> list[str]:
    """Returns the reason of a step that takes local data out of the cluster, if the host has any."""
    held = local_data.on_node(host.name, fleet.local_data, host.facts.paths_with_files if host.facts else None)
    return [f"with the data of {local_data.listed(held)}"] if held else []


def _outside_limit(host: FleetHost) -> Problem:
    message = f"{host.host} would be uninstalled, and it is outside this run."
    return Problem("outside_limit", message, "Add it to --limit, or leave --limit out.", host.name)


def _namesakes(host: FleetHost, fleet: Fleet) -> list[Problem]:
    namesake = next((other for other in fleet.members if other.name == host.name and other is not host), None)
    if namesake is None:
        return list(name_clashes(host, fleet))
    message = f"{host.host} and {namesake.host} are both named {host.name}, so it is not clear whose Node would go."
    return [Problem("name_clash", message, "Rename the one that is no node, or take it out.", host.name)]


def _remove(plan: FleetPlan, fleet: Fleet, host: FleetHost, delegate: FleetHost, removal: Removal) -> None:
    known, member = fleet.kube_node(host.name), fleet.store.member_of(host.node)
    with_files = host.facts.paths_with_files if host.facts else None
    # A host can hold local data without having a Node.
    if known or host.installation:
        local_data.check_removable(host.name, fleet.local_data, with_files, removal)
        running = host.running if host.facts else None
        drain = steps.Drain(removal, staying=False, paths_with_files=with_files, running=running)
        plan.then(step_for(host, drain, delegate, critical=True, why=data_on(host, fleet)))
    if member:
        plan.together([step_for(host, steps.PrepareRemoval())] if host.running else [])
        plan.then(step_for(host, steps.RemoveMember(replacing=False), delegate, critical=True))
    if host.installation or host.record:
        plan.then(step_for(host, steps.Uninstall(), critical=True))
    elif known and host.facts is None:
        message = f"{host.host} was not reached, so {fleet.capabilities.name} is still installed on it."
        plan.warnings.append(warning("not_uninstalled", message, "Wipe it before it runs again.", host.name))
    if known or member:
        remove = steps.RemoveNode(rejoining=False, replacing=False, wiped=False)
        plan.then(step_for(host, remove, delegate, critical=True))
    elif host.facts is None:
        message = f"{host.host} was not reached, and no Node of {fleet.name} has its name or its address."
        plan.warnings.append(warning("no_such_node", message, "If it still has a Node, name that.", host.name))


def _check_stoppable(host: FleetHost, *, healthy: bool) -> None:
    if healthy and host.facts is None:
        message = f"{host.name} still runs its datastore, but it cannot be reached to stop it, and would join again."
        raise refusal("still_running", message, "List it in the inventory, or switch it off first.", host.name)
