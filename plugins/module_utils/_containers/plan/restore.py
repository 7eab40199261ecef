"""The planner for a restore. A run that is cut short begins again, so every step can be repeated."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import cast

from ..._core.errors import refusal
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.snapshot_contents import Contents
from ..._model.snapshots import Snapshot
from ..model import registries
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task
from ..model.spec import ClusterSpec
from . import desired_record, healing, registry_steps
from .builder import PlanBuilder
from .cluster import check_nothing_is_left, plan_cluster, with_kubeconfigs
from .placement import Placement
from .restore_record import Restore, beginning, restoring, with_new_nodes
from .steps import Plan, Step


def loads_data(snapshot: Snapshot, path: str, record: Record, *, force: bool | None) -> bool:
    """Returns whether the task replaces the cluster's data. Refuses if it already has and `force` is not given."""
    if force or record.restoring or record.restored != snapshot.id:
        return True
    if force is None and not record.finishing_restore:
        message = f"{record.name} was last restored from {path}, and may have been written to since."
        remedy = "Set force: true to restore it again, or force: false to leave the cluster as it is."
        raise refusal("already_restored", message, remedy)
    return False


def plan_creation(restore: Restore, spec: ClusterSpec, observed: Observed, capabilities: Capabilities) -> Plan:
    """Returns the steps that create a cluster whose first start is on a snapshot's data, or finish a half-made one."""
    if observed.record is None:
        check_nothing_is_left(spec, observed)
        record = replace(desired_record.new_record(spec, observed, capabilities), node_hosts=restore.source.node_hosts)
        record = beginning(restore, with_new_nodes(record))
    elif observed.record.is_new_from_restore:
        record = restoring(restore, observed.record, observed, capabilities)
        # Another cluster may have taken the port that was chosen for the registry.
        record = registries.revised(record, spec.registries, observed, capabilities)
    else:
        record = restoring(restore, beginning(restore, with_new_nodes(observed.record)), observed, capabilities)
    return _plan(restore, record, observed, capabilities, None)


def plan_restore(
    restore: Restore, observed: Observed, capabilities: Capabilities, unchanged: Collection[str] | None = None
) -> Plan:
    """Returns the steps that replace an existing cluster's data with a snapshot's.

    Unless `unchanged` is None, the cluster works and has the snapshot's keys, and those nodes have the same Nodes.
    """
    record = restoring(restore, cast("Record", observed.record), observed, capabilities)
    if restore.snapshot.volumes is None:
        joining = (node.name for node in record.in_phase(Phase.JOINING))
        record = replace(record, made_by_restore=tuple(sorted({*record.made_by_restore, *joining})))
    return _plan(restore, record, observed, capabilities, None if Task.ATTACH in record.unfinished else unchanged)


def _plan(
    restore: Restore, record: Record, observed: Observed, capabilities: Capabilities, unchanged: Collection[str] | None
) -> Plan:
    placement = Placement(restore.contents, restore.source, record)
    placement.check()
    builder = PlanBuilder(with_kubeconfigs(record, observed), observed, capabilities)
    plan, names = builder.plan, [node.name for node in record.members]
    new_keys = capabilities.bootstraps_together and unchanged is None and not record.is_new_from_restore
    # A node that joins afterwards must have its volumes before its pods start.
    halted = _start_containers(builder, [n for n in record.nodes if n.name in names or placement.copies_for(n)])
    if new_keys:
        _restart(builder, [name for name in halted if observed.power(name) is not Power.STOPPED])
    plan.together(Step(Action.STOP_PODS if name in (unchanged or ()) else Action.HALT, name) for name in halted)
    if not all(map(restore.contents.holds, restore.snapshot.volumes or ())):
        plan.then(Step(Action.FIND_VOLUMES))
    if record.is_new_from_restore:
        plan.each(Action.PREPARE_NODE, names)
    if capabilities.bootstraps_together:
        _restore_together(builder, restore.contents, new_keys=new_keys)
    else:
        _restore_one_and_rejoin(builder, restore.contents)
    if record.control_planes == record.nodes and restore.source.control_planes != restore.source.nodes:
        plan.then(Step(Action.OPEN_CONTROL_PLANES))
    registry_steps.announce(builder)
    paths = dict.fromkeys((*observed.stale_kubeconfigs, *(observed.held_kubeconfigs if unchanged is None else ())))
    plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in paths)
    # Before the last wait: if the archive's own objects fail it, restoring them again would not help.
    plan.then(Step(Action.FINISH_RESTORE, subject=restore.path))
    if len(names) == len(record.nodes):
        builder.await_ready(names)
    return plan


def _start_containers(builder: PlanBuilder, needed: Sequence[ContainerNode]) -> list[str]:
    """Starts the cluster's containers, and creates those of the needed nodes. Returns the nodes that had one."""
    record = builder.record
    if builder.observed.record:
        builder.plan.then(Step(Action.SAVE_RECORD))
    builder.network()
    builder.balancer()
    if builder.observed.record is None:
        # Claims the ports before anything holds data, so that losing a race for one costs nothing.
        builder.start([record.balancer])
    existing = [node.name for node in record.nodes if node.name in builder.power]
    builder.create(needed)
    companions = [name for name in (*record.companions, *registry_steps.provide(builder)) if name in builder.power]
    # Kubernetes stays down where an earlier run halted it.
    builder.acted_on.update(existing)
    builder.start([record.balancer, *companions, *(node.name for node in record.nodes if node.name in builder.power)])
    registry_steps.configure(builder)
    return existing


def _restart(builder: PlanBuilder, names: Sequence[str]) -> None:
    """Restarts these containers, so that nothing of the old pods and their network rules is left.

    It comes before any data is loaded, since a restart empties /tmp, where a volume may be.
    """
    # A container with pods would take its whole grace period to stop.
    builder.plan.each(Action.HALT, names)
    builder.stop(names)
    builder.start(names)


def _restore_together(builder: PlanBuilder, contents: Contents, *, new_keys: bool) -> None:
    """Gives every control plane the datastore, and starts all nodes at once."""
    plan, record = builder.plan, builder.record
    control_planes, names = record.control_plane_members, [node.name for node in record.members]
    workers = [node.name for node in record.members if not node.is_control_plane]
    loads = [*_load_volumes(contents), *_load_images(contents, names)]
    plan.together([*(Step(Action.RESTORE, node.name) for node in control_planes), *loads])
    if new_keys:
        plan.each(Action.RESTORE_KEYS, [node.name for node in control_planes])
    if new_keys or record.is_new_from_restore:
        plan.each(Action.RESTORE_KEYS, workers)
    plan.each(Action.RESUME, names)
    builder.await_datastore(control_planes)
    plan.then(Step(Action.ADAPT_RESTORED_DATA))
    plan.then(Step(Action.MOVE_WORKLOADS))


def _restore_one_and_rejoin(builder: PlanBuilder, contents: Contents) -> None:
    """Gives the first control plane the datastore, and has the other nodes join it. Only then do they take images."""
    plan, (first, *others) = builder.plan, builder.record.control_plane_members
    workers = [node.name for node in builder.record.members if not node.is_control_plane]
    plan.together(_load_volumes(contents))
    plan.then(Step(Action.RESTORE, first.name))
    builder.await_datastore([first])
    plan.together(_load_images(contents, [first.name]))
    plan.then(Step(Action.ADAPT_RESTORED_DATA))
    for node in others:
        plan.then(Step(Action.REJOIN, node.name))
    plan.each(Action.REJOIN, workers)
    plan.together(_load_images(contents, [*(node.name for node in others), *workers]))
    plan.then(Step(Action.MOVE_WORKLOADS))


def _load_volumes(contents: Contents) -> list[Step]:
    return [Step(Action.LOAD_VOLUMES)] if contents.copies else []


def _load_images(contents: Contents, names: Sequence[str]) -> list[Step]:
    return [Step(Action.LOAD_IMAGES, awaited=tuple(names))] if contents.images and names else []


def has_work_left(record: Record) -> bool:
    """Returns whether the record has unfinished tasks, or nodes that have yet to join or to get new settings."""
    return bool(record.unfinished) or record.members != record.nodes or any(node.stale for node in record.nodes)


def plan_rest(observed: Observed, capabilities: Capabilities) -> Plan:
    """Returns the steps that join and await the remaining nodes.

    A restore counts as done before all nodes have joined and are ready, and may have been killed then.
    """
    if observed.record and has_work_left(observed.record) and not observed.stopped:
        return plan_cluster(ClusterSpec(observed.record.name), observed, capabilities)
    awaited = healing.not_up_yet(observed)
    if observed.record is None or not awaited:
        return Plan(record=observed.record)
    builder = PlanBuilder(observed.record, observed, capabilities)
    builder.await_ready(awaited)
    return builder.plan


def plan_end(observed: Observed, without_data: Sequence[str]) -> Plan:
    """Records that nothing is left of the restore, after which the same archive counts as already restored."""
    if observed.record is None or not observed.record.finishing_restore:
        return Plan(record=observed.record)
    ended = replace(observed.record, finishing_restore=False, made_by_restore=())
    plan = Plan(record=replace(ended, volumes_without_data=tuple(without_data)))
    plan.then(Step(Action.SAVE_RECORD))
    return plan
