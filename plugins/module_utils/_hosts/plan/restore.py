"""The planner that puts an archive's data in the place of a cluster's.

Every node is stopped, and the restore is noted on its host. The first control plane loads the archive, and the others
rejoin it with their own data set aside. A second plan then does what `site` would, such as joining hosts that are not
installed, and ends the restore.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._core.errors import Problem, RefusalError, refusal, unignored
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.snapshots import CA_DIGEST, Snapshot, check_fits
from ..._model.versions import numbers
from ..._model.volumes import MISSING, paths_of
from ..model.fleet import Fleet, addresses_of, member_at, other_cluster_problems
from ..model.host import FleetHost, Membership
from ..model.record import RestoreProgress, Stage
from . import backup_steps, steps
from .backup import bound_volumes, find_volumes, origin_of
from .fleet_plan import FleetPlan, await_ready, step_for
from .node_objects import labels_and_taints_for
from .provider import Provider
from .site import plan_preflight, plan_site


def with_restore_membership(fleet: Fleet, snapshot: Snapshot) -> Fleet:
    """Returns the fleet with each host's membership as a restore sees it.

    Hosts may disagree on the CA, when some are of the archive's cluster and some of one that was built in its place.
    """
    restored = any(host.restoring and host.restoring.stage is Stage.WORKING for host in fleet.control_planes)

    def reassessed(host: FleetHost) -> FleetHost:
        found, record, noted = host.installation, host.record, host.restoring
        if found is None or host.facts is None or host.facts.conflicting_distribution:
            return host
        ours = record.cluster == fleet.name if record else found.ca_digest == snapshot.origin.fixed.get(CA_DIGEST)
        if restored and host.membership in (Membership.MEMBER, Membership.REMOVED) and _is_left_out(host, fleet):
            return replace(host, membership=Membership.REMOVED)
        if noted and noted.cluster == fleet.name and not _has_lost_its_data(host):
            address = noted.address if noted.address in addresses_of(host) else host.address
            return replace(host, membership=Membership.MEMBER, address=address)
        return (
            replace(host, membership=Membership.MEMBER)
            if ours and host.membership is Membership.OTHER_CLUSTER
            else host
        )

    return replace(fleet, hosts=tuple(map(reassessed, fleet.hosts)))


def plan_restore(
    fleet: Fleet, provider: Provider, snapshot: Snapshot, path: str, *, force: bool | None, file: str = ""
) -> FleetPlan:
    """Plans a restore, for hosts that have been through `with_restore_membership` and the provider's `complete`.

    An unfinished restore goes on, unless `force` is true. A finished one is done again, unless `force` is false, as it
    is for the later plans of a run. `file` is the archive, if the run has made it from what the user's `path` names.
    """
    progress = {host.host: host.restore_progress for host in fleet.hosts if host.restore_progress}
    newest = max((noted.attempt for noted in progress.values()), default=0)
    latest = {
        name: noted for name, noted in progress.items() if (noted.attempt, noted.archive) == (newest, snapshot.id)
    }
    if force or not any(host.restoring for host in fleet.hosts):
        if force is False and latest and fleet.ca_digest == snapshot.origin.fixed.get(CA_DIGEST):
            return FleetPlan(snapshot=snapshot.described(path))
        latest = {}
    _check(fleet, provider, snapshot)
    first = next((h for h in fleet.hosts if h.host in latest and latest[h.host].founder), None)
    # What has been restored so far may know a control plane at an address that it has lost since.
    moved = any(host.address != latest[host.host].address for host in fleet.control_planes if host.host in latest)
    if first is None or latest[first.host].stage is Stage.STOPPED or moved or first.is_new:
        plan = _begin(fleet, provider, snapshot, path, newest + 1, file=file or path)
    elif any(noted.stage in (Stage.STOPPED, Stage.REPLACED) for noted in latest.values()):
        plan = FleetPlan()
        # One that had come back may hold a vote that the first control plane now needs.
        down = [h for h in fleet.servers if h.host in latest and h.installation and h.installation.whole]
        plan.together(
            step_for(h, steps.Start(settings={}, servers=()))
            for h in down
            if latest[h.host].stage is not Stage.STOPPED and not h.running
        )
        _start_nodes(plan, fleet, first, latest)
    else:
        plan = _finish(fleet, provider, snapshot, first)
    plan.snapshot = snapshot.described(path)
    return plan


def _is_left_out(host: FleetHost, fleet: Fleet) -> bool:
    """Returns whether the restored datastore lacks this control plane. That needs no majority of hosts to agree."""
    awaited = host.restoring is not None and host.restoring.stage is not Stage.WORKING
    listed = fleet.store.member_of(host.node) or member_at(host, fleet)
    return host.is_control_plane and fleet.answers and not listed and not awaited


def _has_lost_its_data(host: FleetHost) -> bool:
    """Returns whether a host has lost its data after it had rejoined. Before then, its data is aside on purpose."""
    noted, found = host.restoring, host.installation
    return noted is not None and noted.stage is Stage.WORKING and not (found and found.whole)


def _check(fleet: Fleet, provider: Provider, snapshot: Snapshot) -> None:
    """Refuses an archive that does not fit the cluster, and hosts that cannot take part."""
    versions = [host.installation.version for host in fleet.servers if host.installation]
    planned = [host.package.get("version") or host.package.get("channel", "") for host in fleet.control_planes]
    # A worker may be behind its control planes, but not ahead.
    found = (host.installation.version for host in fleet.members if host.installation)
    ahead = [version for version in found if numbers(version)[:2] > numbers(snapshot.origin.version)[:2]]
    for version in dict.fromkeys((*(versions or planned), *ahead)):
        check_fits(snapshot, origin_of(fleet, provider, version))
    problems = [
        *other_cluster_problems(fleet),
        *unignored([*provider.restore_problems(fleet, snapshot)], fleet.ignore_problems),
    ]
    for host in fleet.hosts:
        problems += (*_host_problems(host, fleet), *host.spec_problems)
    if problems:
        raise RefusalError(*problems)


def _host_problems(host: FleetHost, fleet: Fleet) -> Iterator[Problem]:
    every = f"A restore stops every node of {fleet.name}, and {host.host}"
    if host.facts is None:
        remedy = "Bring it back, or keep it off and take it out of the inventory."
        yield Problem(
            "host_unreachable", f"{every} did not answer: {host.why_unreachable.rstrip('.')}.", remedy, host.host
        )
    elif not host.managed:
        yield Problem("outside_limit", f"{every} is not in this run.", "Include it.", host.host)
    elif (
        host.installation
        and host.membership is not Membership.NOT_INSTALLED
        and host.installation.role is not host.role
    ):
        message = f"{host.host} is a {host.installation.role.value}, but the inventory makes it a {host.role.value}."
        yield Problem("fixed_option", message, "Correct the inventory.", host.name)


def _check_all_listed(fleet: Fleet) -> None:
    """Refuses if a working node is not in the inventory.

    Left running, a control plane would go on serving the data that is being replaced.
    """
    listed = {key for host in fleet.hosts for key in (host.name, host.address)}
    working = [(m.node or m.name, *m.hosts) for m in fleet.store.members if m.healthy and m.node not in listed]
    nodes = fleet.view.api.nodes.values() if fleet.view.api else ()
    working += [(node.name, node.address) for node in nodes if not node.not_ready]
    names = sorted({known[0] for known in working if listed.isdisjoint(filter(None, known))})
    if names:
        message = f"A restore stops every node of {fleet.name}, and the inventory lacks {', '.join(names)}."
        raise refusal("unknown_node", message, "List them, or switch them off first.")


def _begin(fleet: Fleet, provider: Provider, snapshot: Snapshot, path: str, attempt: int, *, file: str) -> FleetPlan:
    """Plans a new attempt: it unpacks the archive, stops every node, and starts them on the archive's data."""
    nodes = [host for host in fleet.hosts if host.membership in (Membership.MEMBER, Membership.REMOVED)]
    first = next((host for host in (*nodes, *fleet.hosts) if host.is_control_plane), None)
    if first is None:
        raise refusal("no_cluster", f"The inventory gives {fleet.name} no control plane.", "Include one.")
    if not any(host.restoring for host in fleet.hosts):
        _check_all_listed(fleet)
    not_installed = first.membership is Membership.NOT_INSTALLED
    plan = plan_preflight(fleet, provider.needs(fleet)) if not_installed else FleetPlan()
    if plan.refusal:
        return plan
    servers = [host for host in nodes if host.is_control_plane] or [first]
    plan.together(step_for(host, backup_steps.CheckSpace(snapshot.room_needed)) for host in servers)
    if not_installed:
        nodes.insert(0, first)
        install = steps.Install(
            package=first.package, settings=first.settings, phase=Phase.BOOTSTRAPPING, may_be_joining=False
        )
        plan.then(step_for(first, install))
    plan.then(step_for(first, backup_steps.Unpack(file, snapshot.id), why=[path]))

    def needs_new_keys(host: FleetHost) -> bool:
        trusted = host.installation.ca_digest if host.installation and not host.is_new else ""
        return trusted != snapshot.origin.fixed.get(CA_DIGEST) or bool(host.restoring and host.restoring.rekey)

    def paths_with_data(host: FleetHost) -> tuple[str, ...] | None:
        if host.restoring and host.restoring.archive == snapshot.id:
            # An attempt that was cut short has looked before its pods wrote anything.
            return host.restoring.paths_with_data
        # Without the archive's list, a host is looked at only once pods run. On a new one, the files are theirs.
        return () if snapshot.volumes is None and host.membership is Membership.NOT_INSTALLED else None

    progress = {
        host.host: RestoreProgress(
            cluster=fleet.name,
            archive=snapshot.id,
            path=path,
            attempt=attempt,
            address=host.address,
            founder=host is first,
            paths_with_data=paths_with_data(host),
            volumes_without_data=_missed_before(fleet, snapshot),
            rekey=needs_new_keys(host) or (needs_new_keys(first) and not host.is_control_plane),
        )
        for host in nodes
    }
    paths = paths_of(snapshot.volumes or ())
    plan.together(step_for(host, backup_steps.Halt(progress[host.host], paths), critical=True) for host in nodes)
    # One that never finished joining may have a copy of the old data, and even its only vote.
    half_joined = [h for h in fleet.hosts if h.host not in progress and h.running and h.record]
    plan.together(step_for(host, steps.Stop(), critical=True) for host in half_joined)
    _start_nodes(plan, fleet, first, progress)
    return plan


def _missed_before(fleet: Fleet, snapshot: Snapshot) -> tuple[str, ...]:
    """Returns the volumes that an earlier restore of the archive found empty, and that its pods may have written to."""
    progress = (host.restore_progress for host in fleet.hosts if host.restore_progress)
    return tuple(
        sorted({name for noted in progress if noted.archive == snapshot.id for name in noted.volumes_without_data})
    )


def _start_nodes(plan: FleetPlan, fleet: Fleet, first: FleetHost, progress: dict[str, RestoreProgress]) -> None:
    """Adds the waves that restore the first control plane and rejoin the other nodes, as far as they still need it."""
    waiting = [
        h for h in fleet.hosts if h.host in progress and progress[h.host].stage in (Stage.STOPPED, Stage.REPLACED)
    ]
    servers = [host for host in waiting if host.is_control_plane and host is not first]
    workers = [host for host in waiting if not host.is_control_plane]
    if any(host is first for host in waiting):
        addresses = {host.name: host.address for host in fleet.hosts}
        plan.then(step_for(first, backup_steps.Restore(addresses, others_follow=bool(servers))))
    else:
        plan.then(step_for(first, steps.AwaitService()))
    with_token = [host for host in workers if fleet.capabilities.workers_keep_token or progress[host.host].rekey]
    groups = (
        [with_token] if fleet.capabilities.workers_join_together and with_token else [[host] for host in with_token]
    )
    for group in (*([host] for host in servers), *groups):
        names = [host.name for host in group]
        token = steps.CreateJoinToken(first.address, names, group[0].is_control_plane, after_restore=True)
        plan.then(step_for(first if group[1:] else group[0], token, first, critical=True))
        _rejoin(plan, fleet, group, first, needs_token=True)
    _rejoin(plan, fleet, [host for host in workers if host not in with_token], first, needs_token=False)
    plan.continues = True


def _rejoin(plan: FleetPlan, fleet: Fleet, hosts: Sequence[FleetHost], first: FleetHost, *, needs_token: bool) -> None:
    plan.together(
        step_for(host, backup_steps.Rejoin(labels_and_taints_for(host, fleet), needs_token, (first.address,)))
        for host in hosts
    )


def _finish(fleet: Fleet, provider: Provider, snapshot: Snapshot, first: FleetHost) -> FleetPlan:
    """Plans what `site` would, looks for the volumes' data, and notes on each host that the restore is done."""
    dns = provider.expects_dns(fleet)
    plan = plan_site(fleet, provider.needs(fleet), expects_dns=dns)
    if not plan.refusal:
        # It ends before the last wait: a fault that is in the archive must not keep `site` from mending it.
        plan.waves = [wave for wave in plan.waves if wave[0].action not in (Action.AWAIT_READY, Action.AWAIT_DNS)]
        volumes = bound_volumes(fleet) if snapshot.volumes is None else snapshot.volumes
        sought = backup_steps.SoughtVolumes(volumes, snapshot.volumes is not None, _missed_before(fleet, snapshot))
        if volumes:
            # Before new hosts join, and pods start on them.
            plan.waves.insert(0, tuple(find_volumes(fleet.hosts, volumes, sought)))
        finish = backup_steps.FinishRestore(
            [host.name for host in fleet.hosts], accepted=MISSING in fleet.ignore_problems
        )
        restoring = (host for host in fleet.hosts if host.restoring)
        plan.together(step_for(host, finish, critical=True) for host in restoring)
        await_ready(plan, fleet, fleet.hosts, first, dns=dns)
    return plan
