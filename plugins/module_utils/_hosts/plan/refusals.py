"""The reasons for which a planner refuses to change a cluster of hosts."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.errors import Problem, RefusalError, refusal
from ..._core.names import LONGEST_DNS_NAME, is_dns_name
from ..._model import policy
from ..._model.datastore import SQLITE, Member, majority
from ..._model.health import datastore_unreachable, no_quorum
from ..._model.node import Phase
from ..._model.policy import check_quorum
from ..model.fleet import Fleet, has_moved, member_at, other_cluster_problems, split_brain_problems
from ..model.host import FleetHost, Membership

_SITE = "Run evenkeel.kube.site first."
RECOVER = (
    "Bring them back or, if they are gone for good, run evenkeel.kube.site with evenkeel_recover=true, "
    "and with those that do not answer in evenkeel_remove."
)
REGAIN_ADDRESS = "Give the old address back or, with a backup, run evenkeel.kube.reset and then evenkeel.kube.restore."


def site_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yields the problems that keep `site` from changing anything."""
    other_cluster = list(other_cluster_problems(fleet))
    yield from other_cluster
    for host in fleet.hosts:
        yield from host.spec_problems
        if host.managed:
            yield from _host_problems(host, fleet)
    if not other_cluster:
        yield from split_brain_problems(fleet)
        yield from _growth_problems(fleet) if fleet.ca_digest else _bootstrap_problems(fleet)


def check_answers(fleet: Fleet, change: str, *, refuse_other_clusters: bool = True) -> None:
    """Refuses `change` unless the cluster exists, its datastore has quorum and its API answers."""
    other_cluster = list(other_cluster_problems(fleet))
    if other_cluster and (refuse_other_clusters or not fleet.members):
        raise RefusalError(*other_cluster)
    if not fleet.ca_digest:
        raise refusal("no_cluster", f"Cannot {change}: no host that answers holds a cluster {fleet.name}.", _SITE)
    check_quorum(fleet.store, change)
    if fleet.view.api is None:
        raise refusal("api_down", f"Cannot {change}: the API of {fleet.name} does not answer.", _SITE)


def no_snapshots(name: str) -> RefusalError:
    """Returns the refusal of a backup or a restore of a cluster on an external datastore."""
    message = f"The data of {name} is in an external datastore, which is neither backed up nor restored from here."
    return refusal("external_datastore", message, "Use that datastore's own tools, and keep the cluster's token too.")


def _unreachable_servers(fleet: Fleet) -> str:
    """Lists the control planes that did not answer, each with the reason, for a message."""
    unreachable = [host for host in fleet.hosts if host.is_control_plane and host.membership is Membership.UNREACHABLE]
    return "; ".join(f"{host.host}: {host.why_unreachable}" for host in unreachable)


def _host_problems(host: FleetHost, fleet: Fleet) -> Iterator[Problem]:
    found = host.installation
    if found and host.membership is Membership.MEMBER and found.role is not host.role:
        message = f"{host.host} is a {found.role.value}, but the inventory makes it a {host.role.value}."
        yield Problem("fixed_option", message, "Remove it with evenkeel.kube.remove_node, then add it.", host.name)
    if not host.is_new:
        yield from _identity_problems(host, fleet) if host.is_control_plane else ()
        return
    if not is_dns_name(host.name):
        message = f"{host.host} has the host name {host.name!r}, which is not valid for a Node."
        remedy = f"Use up to {LONGEST_DNS_NAME} letters, digits, '-' and '.'."
        yield Problem("hostname", message, remedy, host.host)
    yield from name_clashes(host, fleet)


def _identity_problems(host: FleetHost, fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem if the datastore knows a control plane by another address or name."""
    named = fleet.store.member_of(host.node)
    member = named or member_at(host, fleet)
    # Without quorum, one that has moved cannot be removed. It is replaced once the others have started.
    if member is None or (named and len(fleet.store.members) == 1) or (has_moved(host) and not fleet.store.quorum):
        return
    if host.address not in member.hosts:
        message = f"The datastore knows {host.host} at {member.hosts[0]}, which cannot change to {host.address}."
        yield Problem("fixed_option", message, "Remove it with evenkeel.kube.remove_node, then add it.", host.name)
    elif named is None:
        message = f"The datastore knows {host.host} as {member.node}, but it now has the name {host.name}."
        yield Problem("renamed", message, f"Give it the host name {member.node} again.", host.name)


def name_clashes(host: FleetHost, fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem if a host that is no node has the name of a working node, for which it would be taken."""
    known, member = fleet.kube_node(host.name), fleet.store.member_of(host.node)
    elsewhere = (
        known is not None and known.address not in ("", host.address) and host.membership is Membership.NOT_INSTALLED
    )
    if known and elsewhere and (member.healthy if member else fleet.view.leases and _answers(host.name, fleet)):
        message = f"{host.host} is named {host.name}, as is a working node at {known.address}."
        remedy = "Rename the host. If that node has only just died, run again in a minute."
        yield Problem("name_clash", message, remedy, host.name)


def _answers(name: str, fleet: Fleet) -> bool:
    """Returns whether the API itself shows the Node as Ready. The new host's facts are not about that node."""
    views = (host.facts.view for host in fleet.delegates()[:1] if host.facts)
    return any(view and view.api and name in view.api.nodes and not view.api.nodes[name].not_ready for view in views)


def _bootstrap_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yields the reasons not to start a new cluster, such as signs that one exists."""
    managed = [host for host in fleet.hosts if host.managed]
    servers = [host for host in fleet.hosts if host.is_control_plane]
    if _unreachable_servers(fleet):
        message = f"No new cluster {fleet.name} is started while a control plane that may hold it does not answer"
        remedy = "Bring those hosts back, or take them out of the inventory if they never held it."
        yield Problem("servers_unreachable", f"{message} ({_unreachable_servers(fleet)}).", remedy)
    elif any(map(_was_a_node, fleet.hosts)):
        yield _data_lost(fleet)
    elif not any(host.is_control_plane for host in managed):
        reason = "none of its control planes is in this run" if servers else "the inventory gives it no control plane"
        yield Problem("no_cluster", f"There is no cluster {fleet.name}, and {reason}.", "Include one.")
    elif any(host.facts and host.facts.endpoint_answers for host in managed):
        message = f"A cluster already answers at the API endpoint of {fleet.name}, and none of its hosts is listed."
        yield Problem("other_cluster", message, "Add one of its control planes to the inventory.")


def _was_a_node(host: FleetHost) -> bool:
    if host.record is None or host.installation is None:
        return False
    return host.record.phase is Phase.MEMBER or (host.is_control_plane and host.installation.joining)


def _growth_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yields the reasons why an existing cluster cannot be healed or joined."""
    new = [host for host in fleet.hosts if host.managed and host.is_new]
    servers = [host for host in fleet.members if host.is_control_plane]
    listed = [host for host in fleet.hosts if host.is_control_plane]
    if listed and not servers and not _unreachable_servers(fleet):
        yield _data_lost(fleet)
    elif new and not fleet.delegates():
        reason = _unreachable_servers(fleet) or (
            "they are stopped and outside this run" if servers else "none is listed"
        )
        message = f"{', '.join(host.host for host in new)} cannot join {fleet.name} without a control plane ({reason})."
        yield Problem("servers_unreachable", message, "Bring one back. No second cluster is started.")
    elif fleet.store.type == SQLITE and any(host.is_control_plane for host in new) and not servers[0].managed:
        message = f"A second control plane takes a restart of {servers[0].host}, from SQLite to etcd."
        yield Problem("outside_limit", message, f"Include {servers[0].host} in the run.", servers[0].name)
    elif _too_many_are_damaged(fleet):
        message = f"{_damage(fleet)} Too few control planes are left for the quorum that would let them join again."
        yield Problem("majority_lost", message, RECOVER)
    elif not fleet.answers and _too_many_have_moved(fleet):
        known = (f"{h.host} at {h.installation.address}" for h in servers if h.installation and has_moved(h))
        message = f"The datastore of {fleet.name} needs {', '.join(known)} for its quorum, but the address has changed."
        yield Problem("address_lost", message, REGAIN_ADDRESS)
    elif fleet.store.members and not fleet.store.quorum:
        yield from _quorum_problems(fleet)
    elif fleet.store.unreachable and not any("datastore-endpoint" in host.drift.needs_restart for host in servers):
        yield datastore_unreachable(fleet.store.unreachable)


def _too_many_are_damaged(fleet: Fleet) -> bool:
    """Returns whether the control planes with damaged data leave too few others for quorum.

    One that still runs is then not stopped either, since it may have writes that are nowhere else.
    """
    damaged = [host for host in fleet.control_planes if host.managed and host.is_new and host.damage]
    store = fleet.store
    if not damaged:
        return False
    unreachable = [host for host in fleet.control_planes if host.membership is Membership.UNREACHABLE]
    working = set(store.healthy_voters) - _emptied(fleet)
    voters = len(store.voters) or len((*fleet.servers, *damaged, *unreachable))
    able = [host for host in fleet.delegates() if not store.voters or store.member_of(host.node) in store.voters]
    return not policy.may_rejoin_damaged(max(len(able), len(working)), voters)


def _damage(fleet: Fleet) -> str:
    """Returns a sentence for each control plane whose data is damaged."""
    return " ".join(
        f"The datastore of {host.host} is damaged: {host.damage}." for host in fleet.control_planes if host.damage
    )


def _too_many_have_moved(fleet: Fleet) -> bool:
    """Returns whether the voters that still have their addresses are too few for quorum."""
    former = {host.installation.address for host in fleet.servers if host.installation and has_moved(host)}
    if not former or not fleet.store.voters:
        return bool(former) and len(former) == len(fleet.servers) and not _unreachable_servers(fleet)
    in_place = [member for member in set(fleet.store.voters) - _emptied(fleet) if former.isdisjoint(member.hosts)]
    return len(in_place) < majority(len(fleet.store.voters))


def _emptied(fleet: Fleet) -> set[Member]:
    """Returns the members whose hosts no longer have their data."""
    return set(filter(None, (fleet.store.member_of(host.node) for host in fleet.control_planes if host.is_new)))


def _quorum_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem if the members that could run are too few for quorum, so that waiting is of no use."""
    store = fleet.store
    able = {store.member_of(host.node) for host in fleet.delegates() if not has_moved(host)}
    lost = _emptied(fleet)
    needed, voters = majority(len(store.voters)), set(store.voters)
    if len(voters - lost) < needed:
        names = ", ".join(sorted(str(member) for member in voters & lost))
        message = f"{names} have lost their data: {len(voters - lost)} of {len(voters)} voters are left"
        yield Problem("majority_lost", f"{message}, and quorum needs {needed}.", RECOVER)
    elif len(voters & able) < needed and all(h.running or has_moved(h) for h in fleet.members if h.managed):
        yield no_quorum(store, RECOVER)


def _data_lost(fleet: Fleet) -> Problem:
    if _damage(fleet):
        message = f"{_damage(fleet)} No other control plane has the data of {fleet.name}, so nothing was changed."
        remedy = (
            "Restore a backup: run evenkeel.kube.restore with evenkeel_snapshot set to its archive. "
            "Without one, run evenkeel.kube.reset to start again."
        )
        return Problem("data_lost", message, remedy)
    message = f"No listed control plane has the data of {fleet.name}, but some hosts were its nodes."
    remedy = "Add a control plane that has it to the inventory or, to start again, run evenkeel.kube.reset."
    return Problem("data_lost", message, remedy)
