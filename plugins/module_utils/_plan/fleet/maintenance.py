"""The planners that reboot hosts, remove them, and take a whole cluster off them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from .. import local_data, policy
from ..datastore import FEWEST_VOTERS_FOR_ROLLING, check_downtime, check_quorum, check_removal
from ..errors import Problem, RefusalError, refusal, warning
from ..traits import Role
from ..wanted import Removal
from .orders import Act, FleetPlan, Order, await_ready, order
from .refusals import name_clashes
from .standing import Fleet, addresses_of, foreign_problems, node_name
from .state import FleetHost, Standing

_SITE = "Run evenkeel.kube.site first."
_MAY_BE_MEMBERS = (Standing.MEMBER, Standing.SILENT)


def plan_reboot(fleet: Fleet, batch: int, removal: Removal) -> FleetPlan:
    check_answers(fleet, "reboot its hosts")
    plan = FleetPlan()
    hosts = [host for host in fleet.members if host.managed]
    # A reboot may be the cure for a node that is not ready, so such workers go before anything is drained.
    first = [host for host in hosts if not host.is_control_plane and not fleet.is_ready(host)]
    rest = [host for host in hosts if host.is_control_plane or fleet.is_ready(host)]
    groups = [*turns(fleet, first, batch, "Rebooting"), *turns(fleet, rest, batch, "Rebooting")]
    if removal.drain and any(map(fleet.is_ready, hosts)):
        check_others_ready(fleet, hosts, "A rolling reboot")
    for group in groups:
        work = (
            [order(Act.HAND_OVER, host) for host in group if host.is_control_plane and host.running],
            [order(Act.REBOOT, host, critical=True) for host in group],
            [order(Act.AWAIT_SERVICE, host, critical=True) for host in group],
        )
        take_turn(plan, fleet, group, removal, work)
    return plan


def check_others_ready(fleet: Fleet, exempt: Iterable[FleetHost], operation: str) -> None:
    """Refuses to drain working nodes while a node that is not `exempt` is not ready, unless that is to be ignored."""
    ignored, spared = fleet.ignore_problems, {host.name for host in exempt}
    if "node_not_ready" in ignored or fleet.view.api is None:
        return
    if "host_unreachable" in ignored:
        spared |= {node_name(host, fleet) for host in fleet.hosts if host.standing is Standing.SILENT}
    names = dict.fromkeys((*fleet.view.api.nodes, *(host.name for host in fleet.members)))
    remedy = "Repair or remove it first, or add node_not_ready to evenkeel_ignore_problems."
    policy.check_ready_to_drain(
        {name: fleet.kube_node(name) for name in names if name not in spared}, operation, remedy
    )


def turns(fleet: Fleet, hosts: Sequence[FleetHost], batch: int, doing: str) -> list[Sequence[FleetHost]]:
    """Control planes one at a time, then workers in batches. Refuses if a turn would cost quorum."""
    store = fleet.store

    def place(host: FleetHost) -> tuple[bool, ...]:
        """First one that is down, at which an upgrade stopped or that is not ready, and the leader last."""
        member, begun = fleet.store.member_of(host.node), bool(host.upgrading and host.upgrading.begun)
        serves = fleet.store.works_on(host.node)
        return not host.is_control_plane, serves, not begun, fleet.is_ready(host), member is not None and member.leader

    ordered = sorted(hosts, key=place)
    servers, workers = ([host for host in ordered if host.is_control_plane is which] for which in (True, False))
    for host in servers:
        member = store.member_of(host.node)
        if member and len(store.voters) >= FEWEST_VOTERS_FOR_ROLLING:
            check_downtime(store, member, doing)
            store = replace(store, members=tuple(replace(m, healthy=True) if m == member else m for m in store.members))
    return [*([host] for host in servers), *(workers[at : at + batch] for at in range(0, len(workers), batch))]


def take_turn(
    plan: FleetPlan, fleet: Fleet, group: Sequence[FleetHost], removal: Removal, work: Iterable[Iterable[Order]]
) -> None:
    """Drains the nodes, runs the waves of `work`, and waits until they are back in service."""
    sponsors = fleet.sponsors()
    sponsor = next((host for host in sponsors if host is not group[0]), sponsors[0])
    # With one node, its pods have nowhere to go.
    drains = removal.drain and fleet.view.api is not None and len(fleet.view.api.nodes) > 1
    if drains:
        plan.together(order(Act.DRAIN, h, sponsor, critical=True, removal=asdict(removal), staying=True) for h in group)
    for wave in work:
        plan.together(wave)
    cordoned = [h for h in group if drains or ((known := fleet.kube_node(h.name)) and known.marks.our_cordon)]
    if cordoned:
        names = {host.host: host.name for host in group}
        plan.then(order(Act.AWAIT_READY, sponsor, awaited=names, starts={}, nodes_only=True))
        plan.together(order(Act.UNCORDON, host, sponsor, critical=True) for host in cordoned)
    # Naming every host's start at every turn would make the plan grow with the square of their number.
    await_ready(plan, replace(fleet, hosts=()), group, sponsor, trust_others=True)


def named_hosts(fleet: Fleet, names: Sequence[str]) -> dict[str, FleetHost]:
    """Those of the names that the cluster or its inventory knows. A host that is gone may be in only one of them."""
    found = {}
    for name in names:
        host = next((host for host in fleet.hosts if name in (host.host, host.name)), None)
        known = fleet.kube_node(name)
        member = next((member for member in fleet.store.members if name in (member.node, *member.hosts)), None)
        if host and host.sighting is None:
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
    """Names that are `unknown` may only be so because the cluster does not answer."""
    plan, names = FleetPlan(), {host.host for host in going}
    refused = [problem for problem in foreign_problems(fleet) if problem.node in names]
    refused += (problem for host in fleet.hosts if host.host in names for problem in _namesakes(host, fleet))
    refused += (_outside_limit(host) for host in going if host.wish is None and (host.installation or host.record))
    if refused:
        raise RefusalError(*refused)
    check_answers(fleet, f"remove {', '.join(sorted({*names, *unknown}))}", foreign_matters=False)
    sponsor = next((host for host in fleet.sponsors() if host.host not in names), None)
    if sponsor is None:
        message = f"No working control plane of {fleet.name} would be left, and the cluster's data would go."
        raise refusal("last_control_plane", message, "Add another first, or run evenkeel.kube.reset.", going[0].name)
    store = fleet.store
    for host in policy.removal_order(((host.node, host) for host in going), store):
        member = store.member_of(host.node)
        if member:
            check_removal(store, member)
            _check_stoppable(host, healthy=member.healthy)
            store = replace(store, members=tuple(other for other in store.members if other != member))
        _remove(plan, fleet, host, sponsor, removal)
    if plan.waves:
        staying = replace(fleet, hosts=tuple(host for host in fleet.hosts if host.host not in names))
        await_ready(plan, staying, [], sponsor)
    return plan


def _outside_limit(host: FleetHost) -> Problem:
    message = f"{host.host} would be uninstalled, and it is outside this run."
    return Problem("outside_limit", message, "Add it to --limit, or leave --limit out.", host.name)


def _namesakes(host: FleetHost, fleet: Fleet) -> list[Problem]:
    twin = next((other for other in fleet.members if other.name == host.name and other is not host), None)
    if twin is None:
        return list(name_clashes(host, fleet))
    message = f"{host.host} and {twin.host} are both named {host.name}, so it is not clear whose Node would go."
    return [Problem("name_clash", message, "Rename the one that is no node, or take it out.", host.name)]


def _remove(plan: FleetPlan, fleet: Fleet, host: FleetHost, sponsor: FleetHost, removal: Removal) -> None:
    known, member = fleet.kube_node(host.name), fleet.store.member_of(host.node)
    with_files = host.sighting.paths_with_files if host.sighting else None
    # A host can hold local data without having a Node.
    if known or host.installation:
        local_data.check_removable(host.name, fleet.local_data, with_files, removal)
        data = {"removal": asdict(removal), "staying": False, "paths_with_files": with_files}
        plan.then(order(Act.DRAIN, host, sponsor, critical=True, why=_data_of(host, fleet), **data))
    if member:
        plan.together([order(Act.RELEASE, host)] if host.running else [])
        plan.then(order(Act.REMOVE_MEMBER, host, sponsor, critical=True))
    if host.installation or host.record:
        plan.then(order(Act.UNINSTALL, host, critical=True))
    elif known and host.sighting is None:
        message = f"{host.host} was not reached, so {fleet.traits.name} is still installed on it."
        plan.warnings.append(warning("not_uninstalled", message, "Wipe it before it runs again.", host.name))
    if known or member:
        plan.then(order(Act.REMOVE_NODE, host, sponsor, critical=True, rejoining=False))
    elif host.sighting is None:
        message = f"{host.host} was not reached, and no Node of {fleet.name} has its name or its address."
        plan.warnings.append(warning("no_such_node", message, "If it still has a Node, name that.", host.name))


def plan_reset(fleet: Fleet) -> FleetPlan:
    going = [host for host in fleet.hosts if host.managed and (host.installation or host.record)]
    names = {host.host for host in going}
    foreign = [problem for problem in foreign_problems(fleet) if problem.node in names]
    if foreign:
        raise RefusalError(*foreign)
    needed = [h.host for h in going if h.standing is Standing.MEMBER and (not fleet.answers or fleet.kube_node(h.name))]
    if needed:
        _check_none_goes_on(fleet, f"{', '.join(needed)} would be torn out of {fleet.name}")
    plan = FleetPlan()
    unknown = ["its volumes are not known, since the API does not answer"] if needed and not fleet.view.api else []
    plan.together(order(Act.UNINSTALL, host, critical=False, why=unknown or _data_of(host, fleet)) for host in going)
    return plan


def _check_none_goes_on(fleet: Fleet, harm: str) -> None:
    """Refuses a reset that leaves out a control plane, whether by --limit or because the inventory lacks it."""
    outside = [h.host for h in fleet.control_planes if h.wish is None and h.standing in _MAY_BE_MEMBERS]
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
    # A host that does not answer may be any of them.
    silent = [
        host for host in fleet.control_planes if not host.sighting and not fleet.kube_node(node_name(host, fleet))
    ]
    return unlisted if len(unlisted) > len(silent) else []


def _data_of(host: FleetHost, fleet: Fleet) -> list[str]:
    """Returns the reason of a step that takes local data out of the cluster, if the host has any."""
    held = local_data.on_node(host.name, fleet.local_data, host.sighting.paths_with_files if host.sighting else None)
    return [f"with the data of {local_data.listed(held)}"] if held else []


def _check_stoppable(host: FleetHost, *, healthy: bool) -> None:
    if healthy and host.sighting is None:
        message = f"{host.name} still runs its datastore, but it cannot be reached to stop it, and would join again."
        raise refusal("still_running", message, "List it in the inventory, or switch it off first.", host.name)


def check_answers(fleet: Fleet, change: str, *, foreign_matters: bool = True) -> None:
    foreign = list(foreign_problems(fleet))
    if foreign and (foreign_matters or not fleet.members):
        raise RefusalError(*foreign)
    if not fleet.authority:
        raise refusal("no_cluster", f"Cannot {change}: no host that answers holds a cluster {fleet.name}.", _SITE)
    check_quorum(fleet.store, change)
    if fleet.view.api is None:
        raise refusal("api_down", f"Cannot {change}: the API of {fleet.name} does not answer.", _SITE)
