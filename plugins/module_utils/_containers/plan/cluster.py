"""The planner for a whole cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._core.errors import RefusalError, refusal, warning
from ..._model import policy
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.spec import Removal, State
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task
from ..model.spec import ClusterSpec, Upgrade
from . import adoption, deleted_objects, desired_record, file_repairs, healing, registry_steps, renewal, upgrade
from .builder import PlanBuilder
from .steps import WAITS, Plan, Step

# What may be done to an adopted cluster without first pinning its addresses.
_LEAVES_ADDRESSES_ALONE = WAITS | {
    Action.WRITE_KUBECONFIG,
    Action.RESTART_SERVICE,
    Action.UNPAUSE,
    Action.CLEAR_ALARM,
    Action.RENEW,
    Action.REPAIR_FILES,
    Action.UNCORDON,
    Action.RESTART_PODS,
    Action.LABEL,
    Action.REGISTER_NODE,
    Action.RESTORE_ADDON,
    Action.APPLY_MANIFESTS,
}


def plan_cluster(spec: ClusterSpec, observed: Observed, capabilities: Capabilities) -> Plan:
    """Returns the steps that bring a cluster to its spec, or raises a refusal that says why they cannot."""
    if spec.state is State.ABSENT:
        return _destroy(observed)
    record = observed.record
    if record is None:
        check_nothing_is_left(spec, observed)
        return _converge(spec, desired_record.new_record(spec, observed, capabilities), observed, capabilities)
    if record.restoring:
        raise RefusalError(*record.unfinished_restore())
    if renaming := upgrade.finish_replacing(record, observed):
        return renaming
    for name in upgrade.to_roll_back(spec.upgrade, record, observed):
        return Plan([(Step(Action.ROLL_BACK, name),)], record=record)
    if spec.upgrade.image:
        upgrade.check(spec.upgrade, record, observed)
    plan = _converge(spec, desired_record.revised_record(spec, record, observed, capabilities), observed, capabilities)
    if needs_pinning(record, plan, observed, capabilities):
        pinned = adoption.pinned_record(record, observed, capabilities)
        plan = _converge(
            spec, desired_record.revised_record(spec, pinned, observed, capabilities), observed, capabilities
        )
    return plan


def needs_pinning(record: Record, plan: Plan, observed: Observed, capabilities: Capabilities) -> bool:
    """Returns whether an adopted cluster's addresses must be pinned before this plan can run."""
    changing = any(step.action not in _LEAVES_ADDRESSES_ALONE for step in plan.steps)
    return adoption.is_misplaced(record, observed, capabilities) or (changing and not record.pinned)


def _destroy(observed: Observed) -> Plan:
    plan = Plan(record=None)
    plan.together(Step(Action.REMOVE_KUBECONFIG, subject=path) for path in observed.held_kubeconfigs)
    plan.each(Action.REMOVE_CONTAINER, sorted(observed.containers))
    plan.together(Step(Action.REMOVE_VOLUME, subject=name) for name in sorted(observed.volumes))
    plan.together(Step(Action.REMOVE_NETWORK, subject=name) for name in sorted(observed.our_networks))
    return plan


def check_nothing_is_left(spec: ClusterSpec, observed: Observed) -> None:
    """Refuses to create a cluster over the remains of another, or to stop or restart one that does not exist."""
    if observed.volumes or any(container.role for container in observed.containers.values()):
        left = ", ".join(sorted(observed.volumes or observed.containers))
        raise refusal(
            "orphaned_data",
            f"An earlier cluster named {spec.name} left its data behind ({left}).",
            "To bring it back, run cluster with recover: true. To clear it away, run cluster with state: absent.",
        )
    if spec.state in (State.STOPPED, State.RESTARTED):
        raise refusal(
            "no_cluster", f"There is no cluster named {spec.name}.", "To create it, run cluster with state: started."
        )


def _converge(spec: ClusterSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Plan:
    record = healing.with_network(adoption.with_etcd_and_balancer(record, observed, capabilities), observed)
    going = [*record.in_phase(Phase.LEAVING), *desired_record.surplus(record, spec.counts)]
    half_made = bool(record.in_phase(Phase.BOOTSTRAPPING))
    if spec.state is State.STOPPED or (spec.state is State.PRESENT and observed.stopped and not half_made):
        builder = _keep_stopped(spec, record, going, observed, capabilities)
    else:
        builder = _keep_started(spec, with_kubeconfigs(record, observed), going, observed, capabilities)
    builder.plan.warnings += desired_record.unknown_node_warnings(builder.record)
    return builder.plan


def with_kubeconfigs(record: Record, observed: Observed) -> Record:
    """Returns the record with the kubeconfig files that are about to be written, so that later tasks find them."""
    if not (record.pinned and observed.kubeconfig and observed.stale_kubeconfigs):
        return record
    known = dict.fromkeys((observed.kubeconfig, *observed.stale_kubeconfigs, *record.kubeconfigs))
    return replace(record, kubeconfigs=tuple(known))


def _keep_stopped(
    spec: ClusterSpec, record: Record, going: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> PlanBuilder:
    """Plans a cluster that is to be stopped, and refuses the changes that need it running."""
    before = observed.record or record
    if len(record.nodes) != len(before.nodes) or any(node.phase is not Phase.LEAVING for node in going):
        raise refusal(
            "cluster_stopped",
            f"The number of nodes of {spec.name} cannot change while it is stopped.",
            "Give that change when you run cluster with state: started.",
        )
    if spec.upgrade.image != record.upgrading_to:
        raise refusal(
            "cluster_stopped",
            f"{spec.name} cannot be upgraded while it is stopped.",
            "Give that version when you run cluster with state: started.",
        )
    builder = PlanBuilder(record, observed, capabilities)
    builder.save_record()
    # Pinned and repaired now, so that it also comes back when started by hand.
    if record.adopted and not observed.stopped:
        builder.network()
    if Task.REPAIR_ADDRESSES in record.unfinished and not observed.stopped:
        builder.start(list(builder.power))
        builder.plan.then(Step(Action.REPAIR_ADDRESSES))
    builder.stop(list(builder.power))
    if spec.manifests:
        message = f"The manifests are not applied, since {spec.name} stays stopped."
        builder.plan.warnings.append(warning("cluster_stopped", message, "Run cluster with state: started."))
    if record.ports != before.ports or record.balancer_image != before.balancer_image:
        builder.balancer()
    return builder


@dataclass(frozen=True)
class _Nodes:
    """The nodes of a started cluster, by what the plan does with them."""

    # The control planes that start a new cluster.
    bootstrapping: Sequence[ContainerNode]
    # Those that are new, or lost and about to join again.
    joining: Sequence[ContainerNode]
    # The joining workers that must wait until the control planes are upgraded.
    late: Sequence[ContainerNode]
    staying: Sequence[ContainerNode]
    going: Sequence[ContainerNode]

    @classmethod
    def of(cls, record: Record, going: Sequence[ContainerNode], *, upgrading: bool) -> _Nodes:
        going = [record.node(node.name) for node in going]
        joining = [node for node in record.in_phase(Phase.JOINING) if node not in going]
        return cls(
            bootstrapping=record.in_phase(Phase.BOOTSTRAPPING),
            joining=joining,
            late=[node for node in joining if upgrading and upgrade.would_be_too_new(record, node)],
            staying=[node for node in record.members if node not in going],
            going=going,
        )


def _keep_started(
    spec: ClusterSpec, record: Record, going: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> PlanBuilder:
    """Plans a cluster that is to run. Each case adds steps only if it finds something to do."""
    diagnosis = healing.diagnose(record, observed, capabilities, recover=spec.recover)
    record = renewal.with_restarts(diagnosis.record, observed, capabilities)
    file_repairs.check_keys(record, observed)
    damaged_files = file_repairs.repairable(record, observed)
    record = file_repairs.with_restarts(record, damaged_files, capabilities)
    nodes = _Nodes.of(record, going, upgrading=bool(spec.upgrade.image))
    healing.check_agreement(record, observed, nodes.going)
    restarting = spec.state is State.RESTARTED
    rolling = policy.can_roll(observed.datastore) and not record.unfinished

    builder = PlanBuilder(record, observed, capabilities)
    builder.damaged_files = dict(damaged_files)
    builder.programs = observed.programs if spec.restart_crashed else ()
    builder.save_record()
    if restarting and not rolling:
        builder.stop(list(builder.power))
    _start_containers(builder, nodes, diagnosis)
    restarted: set[str] = set()
    if nodes.bootstrapping:
        _bootstrap(builder, nodes)
    else:
        file_repairs.repair_running(builder, capabilities)
        renewal.renew(builder, capabilities)
        _repair_datastore(builder, recover=spec.recover, majority_lost=diagnosis.majority_lost)
        builder.finish_take_over()
        _clear_half_joined_and_half_removed(builder, nodes, spec.removal)
        finish_tasks(builder)
        replaced = _replace_lost_voters(builder, nodes)
        deleted_objects.register_nodes(builder, nodes.staying, capabilities)
        if spec.restore_addons:
            deleted_objects.restore_addons(builder)
        restarted = _restart_stale(builder, nodes.staying)
        builder.restart_crashed_pods(nodes.staying)
        builder.join([node for node in nodes.joining if node not in (*replaced, *nodes.late)])
    if restarting and rolling:
        _rolling_restart(builder, [node for node in nodes.staying if node.name not in restarted])
    builder.remove([node for node in nodes.going if node.name not in builder.removed], spec.removal)
    _lift_cordons(builder, spec.upgrade)
    registry_steps.announce(builder)
    if spec.upgrade.image:
        upgrade.upgrade(builder, spec.upgrade, capabilities, nodes.late)
    _write_kubeconfigs(builder)
    if not builder.plan.continues:
        _apply_manifests_and_wait(builder, spec)
    return builder


def _start_containers(builder: PlanBuilder, nodes: _Nodes, diagnosis: healing.Diagnosis) -> None:
    """Provides the network, the balancer and the registries, and starts them with the nodes that have a container."""
    record = builder.record
    builder.network()
    builder.stop_failed_stale()
    builder.balancer(shrinking=any(node.is_control_plane for node in nodes.going))
    if builder.observed.record is None:
        # Claims the ports before anything holds data, so that losing a race for one costs nothing.
        builder.start([record.balancer])
    # Nodes that wait for a new cluster boot meanwhile.
    builder.create([*nodes.bootstrapping, *(nodes.joining if nodes.bootstrapping else ()), *diagnosis.reattached])
    # A half-joined or half-removed control plane may still be a voter that the quorum needs.
    booted = [
        n for n in record.nodes if n.name in builder.power and (n.is_control_plane or n.phase is not Phase.LEAVING)
    ]
    companions = [*registry_steps.provide(builder), *(name for name in record.companions if name in builder.power)]
    builder.start([record.balancer, *companions, *(node.name for node in booted)])
    registry_steps.configure(builder)


def _bootstrap(builder: PlanBuilder, nodes: _Nodes) -> None:
    """Starts a new cluster on its first control planes, and joins the other nodes to it."""
    builder.bootstrap()
    builder.join(nodes.joining, alongside=[Step(Action.FINISH, node.name) for node in nodes.bootstrapping])


def _repair_datastore(builder: PlanBuilder, *, recover: bool, majority_lost: bool) -> None:
    """Corrects the members' addresses, rebuilds or awaits the datastore, and clears a full disk's alarm."""
    record, observed = builder.record, builder.observed
    repair = [Step(Action.REPAIR_ADDRESSES)] if Task.REPAIR_ADDRESSES in record.unfinished else []
    # Repairing addresses takes a majority, and may be all that a cluster with one needs.
    rebuild_first = bool(record.recovering_on) or majority_lost
    builder.plan.together([] if rebuild_first else repair)
    if repair:
        builder.datastore = None
    members = record.control_plane_members
    if rebuild_first or (recover and not observed.datastore.quorum):
        builder.plan.then(Step(Action.RECOVER))
        builder.plan.together(repair if rebuild_first else [])
        builder.datastore = None
    elif any(node.name in builder.acted_on for node in members) or not (observed.datastore.quorum and observed.api):
        builder.await_datastore(node for node in members if node.name in builder.acted_on)
    if "NOSPACE" in observed.datastore.alarms:
        builder.plan.then(Step(Action.CLEAR_ALARM))


def _clear_half_joined_and_half_removed(builder: PlanBuilder, nodes: _Nodes, removal: Removal) -> None:
    """Removes the going nodes that are no longer members, and what is left of those that will join again.

    The dead go first, since quorum may not allow a working member to go before them.
    """
    observed, store = builder.observed, builder.observed.datastore
    going = [node for node in nodes.going if node.phase is not Phase.MEMBER]
    dead = [node for node in going if observed.is_lost(node.name) or (store.quorum and not store.works_on(node))]
    builder.remove(dead, removal)
    builder.forget(nodes.joining)
    builder.remove([node for node in going if node not in dead], removal)


def finish_tasks(builder: PlanBuilder) -> None:
    """Adds the unfinished work on the whole cluster that must be done before a node joins."""
    unfinished = builder.record.unfinished
    if Task.MIGRATE_DATASTORE in unfinished:
        builder.plan.then(Step(Action.MIGRATE_DATASTORE))
        builder.acted_on.update(node.name for node in builder.record.members)
        builder.datastore = None
    if Task.RENEW_CERTIFICATES in unfinished:
        builder.plan.then(Step(Action.RENEW_CERTIFICATES))
    if Task.MOVE_ENDPOINT in unfinished:
        builder.plan.then(Step(Action.MOVE_ENDPOINT))
        builder.acted_on.update(node.name for node in builder.record.members)


def _replace_lost_voters(builder: PlanBuilder, nodes: _Nodes) -> list[ContainerNode]:
    """Joins and returns the nodes that replace a lost voter, if others must restart. They may be too few until then."""
    store = builder.observed.datastore
    replacements = [node for node in nodes.joining if builder.stale and store.member_of(node) in store.voters]
    builder.join(replacements)
    return replacements


def _restart_stale(builder: PlanBuilder, nodes: Sequence[ContainerNode]) -> set[str]:
    """Restarts the nodes that lack a new setting, one at a time so that a bad one takes down only the first.

    Returns their names.
    """
    stale = [node for node in nodes if node.name in builder.stale]
    done = [node.name for node in nodes if not node.is_control_plane and node not in stale]
    unverified = [name for name in done if name in builder.acted_on or not builder.observed.is_ready(name)]
    if stale and unverified:
        # An earlier run may have given them the setting, and failed on it.
        builder.await_ready(unverified)
    for node in policy.rolling_order(stale, builder.observed.view_of):
        builder.restart(node)
        if not node.is_control_plane:
            builder.await_ready([node.name])
    return {node.name for node in stale}


def _rolling_restart(builder: PlanBuilder, nodes: Sequence[ContainerNode]) -> None:
    """Restarts the control planes one at a time, then all workers together."""
    for node in policy.rolling_order((node for node in nodes if node.is_control_plane), builder.observed.view_of):
        builder.restart(node)
    workers = [node.name for node in nodes if not node.is_control_plane]
    builder.stop(workers)
    builder.start(workers)


def _lift_cordons(builder: PlanBuilder, spec: Upgrade) -> None:
    """Uncordons the nodes whose drain was cut short. On a node yet to be upgraded, the cordon shows where to go on."""
    outdated = upgrade.pending(spec, builder.record)
    builder.uncordon(node for node in builder.record.nodes if node not in outdated)


def _write_kubeconfigs(builder: PlanBuilder) -> None:
    """Writes the kubeconfig files that are out of date, before the last wait so that its failure can be looked into."""
    observed, record = builder.observed, builder.record
    moved = observed.record is None or observed.record.api_port != record.api_port
    paths = observed.stale_kubeconfigs
    repaired = [node for node in record.members if node.name in observed.damaged_files]
    if moved or any(node.is_control_plane for node in (*renewal.due_nodes(record, observed), *repaired)):
        paths = tuple(dict.fromkeys((*paths, *observed.held_kubeconfigs)))
    builder.plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in paths)


def _apply_manifests_and_wait(builder: PlanBuilder, spec: ClusterSpec) -> None:
    """Applies the manifests before the cluster is awaited, since they may hold its network plugin."""
    plan, changes = builder.plan, spec.compared.changes
    if changes:
        plan.together([Step(Action.APPLY_MANIFESTS, objects=spec.manifests)])
        # A cluster whose API is down may well have them all.
        plan.changed_objects = changes if builder.observed.api or builder.observed.record is None else ()
    if not spec.wait:
        return
    _await_cluster(builder)
    if spec.manifests and (changes or builder.acted_on or not spec.compared.ready):
        plan.together([Step(Action.AWAIT_MANIFESTS, objects=spec.manifests)])


def _await_cluster(builder: PlanBuilder) -> None:
    """Awaits the nodes that the plan acts on or that are still starting, if it leaves anything to wait for."""
    starting = {name for name in healing.not_up_yet(builder.observed) if builder.power.get(name) is Power.STARTED}
    if builder.acted_on or builder.removed or starting or builder.observed.api is None:
        builder.await_ready(builder.acted_on | starting)
