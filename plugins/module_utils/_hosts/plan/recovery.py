"""The planner of `site` with evenkeel_recover, which rebuilds a datastore that has lost its majority for good.

It takes up to three plans. The first starts the survivors, so that they can say how far their data goes. The second
makes the most advanced one the only member. The third deletes the Nodes that were given up, and does what `site` would,
which joins the other control planes again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..._core.errors import Problem, RefusalError, refusal
from ..._model.datastore import DQLITE, Member, majority
from ..._model.node import Role
from ..._model.spec import Removal
from ..model.fleet import Fleet, addresses_of, has_moved, node_name, other_cluster_problems
from ..model.host import FleetHost, Membership
from ..model.record import GivenUp
from ..model.step import StepArgs
from . import steps
from .fleet_plan import FleetPlan, await_ready, step_for
from .removal import named_hosts, plan_removal


def plan_recovery(
    fleet: Fleet, names: Sequence[str], removal: Removal, plan_site: Callable[[Fleet], FleetPlan]
) -> FleetPlan:
    """Plans what `plan_site` does, after a recovery if it needs one. `names` are the hosts or Nodes to give up."""
    named = list(named_hosts(fleet, names).values())
    refused = [*other_cluster_problems(fleet), *(_answers(host) for host in named if host.facts)]
    if refused:
        raise RefusalError(*refused)
    if fleet.answers:
        return _with_removals(fleet, named, removal, plan_site)
    return _for_lost_majority(fleet, named) or _then_again(plan_site(fleet), needed=bool(names))


def _for_lost_majority(fleet: Fleet, named: Sequence[FleetHost]) -> FleetPlan | None:
    """Returns the next plan of a recovery, or None if the cluster needs none."""
    survivors, store = fleet.servers, fleet.store
    rebuilt = [host for host in survivors if host.managed and store.works_on(host.node) and _given_up(fleet)]
    if rebuilt and len(store.members) == 1 < len(fleet.control_planes):
        # A recovery was cut short before the API was up, which the ports of the next ones to join are tried against.
        return _start(rebuilt, steps.AwaitService())
    none_is_lost = not named and len(survivors) == len(fleet.control_planes) >= len(store.members)
    if store.quorum or fleet.has_external_datastore or none_is_lost or not survivors or any(map(has_moved, survivors)):
        return None
    seem_enough = not store.voters or len(_voting(fleet, survivors)) >= majority(len(store.voters))
    refused = [*(_outside_limit(host) for host in survivors if not host.managed), *_may_still_run(fleet, named)]
    if refused and not seem_enough:
        raise RefusalError(*refused)
    silent = [host for host in survivors if host.managed and not (host.running and _log_position(host))]
    if silent:
        return _start(silent, steps.AwaitMember())
    # Without a leader, dqlite's list of voters is a cached one, so only an election shows whether they are enough.
    if seem_enough and store.type != DQLITE:
        return None
    return _await_election(fleet, refused) if refused else _rebuild(fleet, survivors)


def _await_election(fleet: Fleet, otherwise: Sequence[Problem]) -> FleetPlan:
    plan = FleetPlan(continues=True)
    plan.then(step_for(fleet.delegates()[0], steps.AwaitElection(tuple(otherwise))))
    return plan


def _then_again(plan: FleetPlan, *, needed: bool) -> FleetPlan:
    """Returns the plan, with another to follow if there are hosts to remove once the API is up."""
    return replace(plan, continues=plan.continues or (needed and bool(plan.waves)))


def _start(survivors: Sequence[FleetHost], wait: StepArgs) -> FleetPlan:
    plan, start = FleetPlan(continues=True), steps.Start(settings={}, servers=())
    plan.together(step_for(host, start, why=["it is not running"]) for host in survivors if not host.running)
    plan.together(step_for(host, wait) for host in survivors)
    return plan


def _rebuild(fleet: Fleet, survivors: Sequence[FleetHost]) -> FleetPlan:
    chosen = max(_with_data(fleet, survivors), key=_log_position)
    others, kept = [host for host in survivors if host is not chosen], fleet.store.member_of(chosen.node)
    given_up = tuple(GivenUp(member.id, member.hosts[0]) for member in fleet.store.members if member != kept)
    plan = FleetPlan(continues=True)
    plan.together(step_for(host, steps.StopForRecovery()) for host in survivors)
    plan.together(step_for(host, steps.SetDataAside(), why=[f"it is to join {chosen.host}"]) for host in others)
    why = "it has the newest data" if others else "it is the only one left"
    plan.then(step_for(chosen, steps.Recover(given_up), why=[why]))
    return plan


def _with_data(fleet: Fleet, survivors: Sequence[FleetHost]) -> list[FleetHost]:
    """Returns the survivors that were being sent the datastore's log, or refuses if there are none."""
    members = ((host, fleet.store.member_of(host.node)) for host in survivors)
    found = [host for host, member in members if member and not member.spare and any(_log_position(host))]
    if not found:
        names = ", ".join(host.host for host in survivors)
        message = f"Only spare members of {fleet.store.type} are left ({names}), and those are not sent the data."
        raise refusal("data_lost", message, "Bring a voter back, or run evenkeel.kube.restore.")
    return found


def _with_removals(
    fleet: Fleet, named: Sequence[FleetHost], removal: Removal, plan_site: Callable[[Fleet], FleetPlan]
) -> FleetPlan:
    """Plans `site` for a cluster that works, and the removal of the Nodes that were given up or are named."""
    left_behind = list(_left_behind(fleet))
    gone = {host.name for host in left_behind}
    # These were no part of a recovery, so their data is guarded as in remove_node.
    going = [h for h in named if h.name not in gone and (fleet.kube_node(h.name) or fleet.store.member_of(h.node))]
    if going and not left_behind:
        return replace(plan_removal(fleet, going, removal), continues=True)
    absent = {host.host for host in named}
    remaining = replace(fleet, hosts=tuple(host for host in fleet.hosts if host.host not in absent))
    if fleet.view.api:
        nodes = {name: node for name, node in fleet.view.api.nodes.items() if name not in gone}
        remaining = replace(remaining, view=replace(fleet.view, api=replace(fleet.view.api, nodes=nodes)))
    plan, first, delegate = plan_site(remaining), FleetPlan(), fleet.delegates()[0]
    if plan.refusal:
        return plan
    for host in left_behind:
        remove = steps.RemoveNode(rejoining=False, replacing=False, wiped=True)
        first.then(step_for(host, remove, delegate, why=["it was given up"]))
    if left_behind and not plan.waves:
        await_ready(plan, remaining, [delegate], delegate)
    return replace(plan, waves=[*first.waves, *plan.waves], continues=plan.continues or bool(going))


def _left_behind(fleet: Fleet) -> Iterator[FleetHost]:
    """Yields the Nodes of the members that a recovery has given up, unless their hosts are there to join again."""
    addresses = {one.address for one in _given_up(fleet)}
    answering = {host.name for host in fleet.hosts if host.facts}
    for node in fleet.view.api.nodes.values() if fleet.view.api else ():
        host = FleetHost(node.name, node.role, name=node.name, address=node.address)
        is_lost = node.role is Role.CONTROL_PLANE and node.address in addresses and node.name not in answering
        if is_lost and fleet.store.member_of(host.node) is None:
            yield host


def _may_still_run(fleet: Fleet, named: Sequence[FleetHost]) -> Iterator[Problem]:
    """Yields a problem for the control planes that may have newer data, or go on as a cluster of their own."""
    hosts = [host for host in fleet.control_planes if host.facts]
    unaccounted = [member for member in fleet.store.members if not any(_is_of(member, host, fleet) for host in hosts)]
    reached = {address for host in hosts for address in addresses_of(host)}
    for member in (one for one in fleet.store.members if one.leaderless and reached.isdisjoint(one.hosts)):
        message = f"{member.node or member} still runs its datastore, but Ansible does not reach it to stop it."
        yield Problem("still_running", message, "List it in the inventory, or switch it off first.")
    silent = [host for host in fleet.control_planes if host.membership is Membership.UNREACHABLE]
    unnamed = [host.host for host in silent if host.host not in {one.host for one in named}]
    known = [*silent, *named]
    unlisted = [member for member in unaccounted if not any(_is_of(member, host, fleet) for host in known)]
    # A host that does not answer may be any member, since it cannot say its name.
    anonymous = [host for host in silent if not any(_is_of(member, host, fleet) for member in unaccounted)]
    if len(unlisted) > len(anonymous):
        unnamed += (
            member.hosts[0] if fleet.store.type == DQLITE else member.node or str(member) for member in unlisted
        )
    if unnamed:
        message = f"The datastore is not rebuilt while {', '.join(unnamed)} may still be running, with newer data."
        names = ",".join((*(host.host for host in named), *unnamed))
        remedy = f"Bring them back or, once they are off for good, run again with -e evenkeel_remove={names}"
        yield Problem("member_unreachable", message, remedy)


def _is_of(member: Member, host: FleetHost, fleet: Fleet) -> bool:
    listed = (host.spec.address, host.spec.contact) if host.spec else ()
    names = (node_name(host, fleet), host.name, host.host.lower().partition(".")[0])
    return member.node in names or not {host.address, host.host, *listed}.isdisjoint(member.hosts)


def _given_up(fleet: Fleet) -> list[GivenUp]:
    return [one for host in fleet.servers if host.facts for one in host.facts.given_up]


def _voting(fleet: Fleet, survivors: Sequence[FleetHost]) -> list[FleetHost]:
    return [host for host in survivors if fleet.store.member_of(host.node) in fleet.store.voters]


def _log_position(host: FleetHost) -> tuple[int, ...]:
    return host.facts.view.log_position if host.facts and host.facts.view else ()


def _answers(host: FleetHost) -> Problem:
    message = f"{host.host} is in evenkeel_remove, but it answers, so it is not given up."
    return Problem(
        "still_running", message, "Leave it out there. To remove it, run evenkeel.kube.remove_node.", host.name
    )


def _outside_limit(host: FleetHost) -> Problem:
    message = f"A recovery stops every control plane that is left, and {host.host} is outside this run."
    return Problem("outside_limit", message, "Include it.", host.name)
