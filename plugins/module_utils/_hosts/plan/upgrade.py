"""The planner that takes a cluster of hosts to another version, node by node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ..._core.errors import Problem, RefusalError, refusal, warning
from ..._model.node import Role
from ..._model.spec import Removal
from ..._model.versions import ETCD_TOO_OLD, check_etcd_upgrade, check_upgrade, numbers
from ..model.fleet import Fleet, has_just_started, other_cluster_problems
from ..model.host import FleetHost, Membership
from . import steps
from .backup import save
from .fleet_plan import FleetPlan, await_nodes, step_for
from .provider import Provider, Target
from .refusals import check_answers
from .rolling import batches, check_others_ready, roll_batch

_AGAIN = "Run evenkeel.kube.upgrade again."


def plan_upgrade(fleet: Fleet, provider: Provider, batch: int, removal: Removal, snapshot_path: str) -> FleetPlan:
    """Plans a snapshot, the staging of the new version on every host, and then their upgrades batch by batch."""
    problems = [*other_cluster_problems(fleet)]
    if problems:
        raise RefusalError(*problems)
    if not fleet.members:
        check_answers(fleet, "upgrade it")
    members = [host for host in fleet.members if host.managed]
    targets = {host.host: provider.target(host, fleet) for host in members}
    _check_agreement(members, targets)
    pending = [host for host in members if _is_pending(host, targets[host.host])]
    plan = FleetPlan()
    plan.together(step_for(h, steps.FinishUpgrade()) for h in members if h.upgrading and h not in pending)
    if not pending:
        if members and not any(target.asked for target in targets.values()):
            message = f"No version is asked for, and the nodes of {fleet.name} have the same one."
            plan.warnings.append(warning("no_version", message, f"Set {provider.version_variables}."))
        return plan
    limits = _limits(fleet, pending)
    check_target(targets[pending[0].host].version, limits)
    broken = [host for host in pending if host.is_control_plane and _has_begun(host)]
    if broken and not fleet.answers:
        # The cluster is down for want of the node at which the last run stopped.
        _stage(plan, broken, targets, limits)
        start = steps.Start(settings={}, servers=())
        plan.together(step_for(host, start) for host in fleet.servers if host.managed and not host.running)
        plan.together(step_for(host, steps.Upgrade(targets[host.host].package)) for host in broken[:1])
        plan.continues = True
        return plan
    check_answers(fleet, "upgrade it")
    _check_servers_answer(fleet)
    pending = _without_ignored(plan, fleet, pending)
    groups = batches(fleet, pending, batch, "Upgrading")
    _await_others(plan, fleet, pending)
    if any(host.is_control_plane for host in pending) and not _is_under_way(fleet):
        _save_first(plan, fleet, provider, snapshot_path)
    _stage(plan, pending, targets, limits)
    for group in groups:
        upgrades = [
            step_for(host, steps.Upgrade(targets[host.host].package), critical=True, why=_why(host, targets))
            for host in group
        ]
        roll_batch(plan, fleet, group, removal, [upgrades])
        plan.together(step_for(host, steps.FinishUpgrade(), critical=True) for host in group)
    return plan


def check_target(version: str, limits: steps.VersionLimits) -> None:
    """Refuses a version that the cluster cannot go to. Hosts check it too, for the version of their files."""
    check_upgrade(limits.running, version)
    check_etcd_upgrade(limits.etcd, version)
    for name, own in limits.ceilings.items():
        if numbers(own) and numbers(own) < numbers(version):
            message = f"The control plane {name} would stay at {own}, and no worker may be newer than that."
            raise refusal("outside_limit", message, "Include it in the run.", name)


def _save_first(plan: FleetPlan, fleet: Fleet, provider: Provider, path: str) -> None:
    if fleet.has_external_datastore:
        message = f"The upgrade takes no snapshot, since the data of {fleet.name} is in an external datastore."
        plan.warnings.append(warning("external_datastore", message, "Back it up with its own tools."))
    else:
        save(plan, fleet, provider, path)


def _without_ignored(plan: FleetPlan, fleet: Fleet, pending: Sequence[FleetHost]) -> list[FleetHost]:
    """Leaves for a later run the workers that are not ready, if that is ignored. They would be awaited in vain."""
    ignored = "node_not_ready" in fleet.ignore_problems
    left = [h.host for h in pending if ignored and not (h.is_control_plane or fleet.is_ready(h) or _has_begun(h))]
    if left:
        message = f"The upgrade leaves out {', '.join(left)}, for not being ready."
        plan.warnings.append(warning("upgrade_unfinished", message, _AGAIN))
    return [host for host in pending if host.host not in left]


def _has_begun(host: FleetHost) -> bool:
    return host.upgrading is not None and host.upgrading.begun


def _await_others(plan: FleetPlan, fleet: Fleet, pending: Sequence[FleetHost]) -> None:
    """Starts stopped nodes and awaits starting ones, and refuses if any other node is not ready."""
    # The node at which the last run stopped goes first, and may need its upgrade to work at all.
    resumed = [host for host in pending if _has_begun(host)]
    unready = [host for host in fleet.members if host.managed and not fleet.is_ready(host) and host not in resumed]
    coming = [host for host in unready if not host.running or has_just_started(host)]
    check_others_ready(fleet, [*resumed, *coming], "An upgrade")
    if coming and "node_not_ready" not in fleet.ignore_problems:
        start = steps.Start(settings={}, servers=[host.address for host in fleet.servers])
        plan.together(step_for(host, start, critical=True) for host in coming if not host.running)
        plan.together(step_for(host, steps.AwaitService(), critical=True) for host in coming)
        await_nodes(plan, coming, fleet.delegates()[0])


def _is_pending(host: FleetHost, target: Target) -> bool:
    """Returns whether the host has yet to be upgraded.

    Staged files look like those that it runs, so only its upgrade.json tells that they are not.
    """
    progress = host.upgrading
    return target.differs or (progress is not None and (progress.begun or not target.version))


def _is_under_way(fleet: Fleet) -> bool:
    """Returns whether an upgrade has begun, so that a snapshot would not be of the cluster as it was before."""
    versions = {host.installation.version for host in fleet.servers if host.installation}
    return len(versions) > 1 or any(_has_begun(host) for host in fleet.members)


def _check_agreement(members: Sequence[FleetHost], targets: Mapping[str, Target]) -> None:
    by_version = {targets[host.host].version or "that of its files": host.host for host in reversed(members)}
    if len(by_version) > 1:
        listed = ", ".join(f"{host} at {version}" for version, host in reversed(by_version.items()))
        raise refusal("fixed_option", f"The hosts would end at different versions: {listed}.", "Give them all one.")


def _check_servers_answer(fleet: Fleet) -> None:
    remedy = f"Bring it back, or remove it with evenkeel.kube.remove_node. {_AGAIN}"
    problems = [
        Problem("host_unreachable", f"{host.host} did not answer, and would be left behind.", remedy, host.host)
        for host in fleet.control_planes
        if host.membership is Membership.UNREACHABLE
    ]
    if problems:
        raise RefusalError(*problems)


def _limits(fleet: Fleet, pending: Sequence[FleetHost]) -> steps.VersionLimits:
    """Returns the versions that limit the upgrade. Nodes that are not in the inventory count too."""
    nodes = fleet.view.api.nodes.values() if fleet.view.api else ()
    known = {node.name: (node.role, node.version) for node in nodes}
    known.update((host.name, (host.role, host.installation.version)) for host in fleet.members if host.installation)
    moving = {host.name for host in pending}
    staying = {name: own for name, (role, own) in known.items() if role is Role.CONTROL_PLANE and name not in moving}
    workers_move = any(not host.is_control_plane for host in pending)
    running = {name: own for name, (_role, own) in known.items()}
    return steps.VersionLimits(running, staying if workers_move else {}, _etcd_versions(fleet))


def _etcd_versions(fleet: Fleet) -> tuple[str, ...]:
    """Returns the version of each member of etcd, or "". A control plane sees only that of its own."""
    if fleet.store.type != "etcd" or ETCD_TOO_OLD in fleet.ignore_problems:
        return ()
    views = (host.facts.view for host in fleet.servers if host.facts and host.facts.view)
    seen = {member.id: member.version for view in views for member in view.datastore.members if member.version}
    return tuple(seen.get(member.id, "") for member in fleet.store.members)


def _stage(
    plan: FleetPlan, hosts: Sequence[FleetHost], targets: Mapping[str, Target], limits: steps.VersionLimits
) -> None:
    # The newest and the oldest decide, and every name in every step would grow with the square of their number.
    ordered = sorted((item for item in limits.running.items() if numbers(item[1])), key=lambda i: numbers(i[1]))
    limits = replace(limits, running=dict(ordered[:1] + ordered[-1:]))
    plan.together(step_for(h, steps.StageUpgrade(targets[h.host].package, limits), critical=True) for h in hosts)


def _why(host: FleetHost, targets: Mapping[str, Target]) -> list[str]:
    own, target = host.installation.version if host.installation else "", targets[host.host].version
    if own != target:
        return [f"from {own} to {target or 'the given files'}"]
    return ["its channel" if targets[host.host].differs else "an earlier run was cut short"]
