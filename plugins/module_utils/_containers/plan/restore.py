"""The planner for a restore. A run that is cut short begins again, so every step can be repeated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_address

from ..._core.errors import refusal
from ..._model.actions import Action
from ..._model.datastore import SQLITE
from ..._model.node import Phase, Role
from ..._model.snapshots import Snapshot
from ..model.capabilities import Capabilities
from ..model.observed import Observed
from ..model.record import Record, Task
from ..model.spec import ClusterSpec, Defaults
from . import adoption, healing, registry_steps
from .builder import PlanBuilder
from .cluster import plan_cluster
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


def cluster_like(source: Record, name: str, balancer_image: str, capabilities: Capabilities) -> ClusterSpec:
    """Returns the spec of a new cluster to restore an archive into.

    A copy under another name must not take the original's ports, or write to its mounts.
    """
    same = name == source.name
    by_role = {role: [node.name for node in source.nodes if node.role is role] for role in Role}
    names = {old: new for role in Role for old, new in zip(by_role[role], capabilities.numbered_names(name, role))}
    mounts = [mount for mount in source.mounts if same or mount.read_only]
    config, registries = source.config.renamed(names), dict(source.registries)
    if not same and "local" in registries:
        registries["local"] = {k: v for k, v in registries["local"].items() if k not in ("name", "port", "volumes")}
    return ClusterSpec(
        name,
        counts={role: len(nodes) for role, nodes in by_role.items()},
        image=source.image,
        # The address may be another machine's, except loopback in either family.
        api_address=source.api_address if ip_address(source.api_address).is_loopback else None,
        extra_network=source.extra_network,
        tls_sans=source.tls_sans,
        ports=tuple(replace(port, node=names.get(port.node, port.node)) for port in source.ports if same),
        mounts=tuple(replace(mount, node=names.get(mount.node, mount.node)) for mount in mounts),
        env=source.env,
        settings={role.value: source.settings_of(role) for role in Role if source.settings_of(role)},
        registries=registries,
        config=config if same else replace(config, port_targets={}),
        wait=False,
        defaults=Defaults(source.image, balancer_image),
    )


def plan_restore(
    snapshot: Snapshot,
    path: str,
    source: Record,
    observed: Observed,
    capabilities: Capabilities,
    *,
    created: bool = False,
) -> Plan:
    """Returns the steps that replace a cluster's data with a snapshot's.

    `source` is the record of the snapshot's cluster. `created` says that the task has just made the target.
    """
    record = _restoring(snapshot, path, observed, capabilities)
    if snapshot.volumes is None:
        made = {node.name for node in record.nodes if created or node.phase is Phase.JOINING}
        record = replace(record, made_by_restore=tuple(sorted({*record.made_by_restore, *made})))
    if record.registries or source.registries:
        # The restored objects tell of the archive's registry.
        record = record.beginning(Task.CONFIGURE_REGISTRIES)
    members = record.members
    names = [node.name for node in members]
    control_planes = record.control_plane_members
    workers = [node.name for node in members if not node.is_control_plane]
    builder = PlanBuilder(record, observed, capabilities)
    plan = builder.plan
    plan.then(Step(Action.SAVE_RECORD))
    builder.network()
    builder.balancer()
    halted = [node.name for node in record.nodes if node.name in builder.power]
    companions = [name for name in (*record.companions, *registry_steps.provide(builder)) if name in builder.power]
    # Kubernetes stays down where an earlier run halted it.
    builder.acted_on.update(halted)
    builder.start([record.balancer, *companions, *halted])
    plan.each(Action.HALT, halted)
    if snapshot.volumes:
        plan.then(Step(Action.FIND_VOLUMES))
    if capabilities.bootstraps_together:
        plan.each(Action.RESTORE, [node.name for node in control_planes])
        plan.each(Action.RESTORE, workers)
        # Nothing of the old pods and their network rules may be left.
        builder.stop(halted)
        builder.start(names)
        builder.await_datastore(control_planes)
        plan.then(Step(Action.ADAPT_RESTORED_DATA))
    else:
        plan.then(Step(Action.RESTORE, control_planes[0].name))
        builder.await_datastore(control_planes[:1])
        plan.then(Step(Action.ADAPT_RESTORED_DATA))
        for node in control_planes[1:]:
            plan.then(Step(Action.REJOIN, node.name))
        plan.each(Action.REJOIN, workers)
    if len(record.control_planes) == len(record.nodes) and len(source.control_planes) < len(source.nodes):
        plan.then(Step(Action.OPEN_CONTROL_PLANES))
    registry_steps.announce(builder)
    paths = dict.fromkeys((*observed.stale_kubeconfigs, *observed.held_kubeconfigs))
    plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in paths)
    # Before the last wait: if the archive's own objects fail it, restoring them again would not help.
    plan.then(Step(Action.FINISH_RESTORE, subject=path))
    if len(members) == len(record.nodes):
        builder.await_ready(names)
    return plan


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


def _restoring(snapshot: Snapshot, path: str, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record for a restore that begins. Nodes that cannot take part are set to join afterwards."""
    record = observed.record
    if record is None or record.in_phase(Phase.BOOTSTRAPPING) or record.upgrading_to:
        message = "The cluster is only half made or half upgraded."
        raise refusal(
            "unfinished", message, "To finish that, run cluster with state: started. Or destroy it and restore it anew."
        )
    on_sqlite = snapshot.origin.datastore == SQLITE
    if on_sqlite and record.adopted and record.datastore != SQLITE:
        message = f"The archive holds SQLite, and {record.name} was made by another tool to start on etcd."
        raise refusal("archive_mismatch", message, "Restore it into a new cluster.")
    if not record.pinned:
        record = adoption.pinned_record(record, observed, capabilities)
    for node in record.members:
        # SQLite serves one control plane, and is moved to etcd for the others.
        if node.name not in observed.containers or (on_sqlite and node in record.control_planes[1:]):
            record = healing.rejoining(record, node, observed)
    if not record.control_plane_members:
        message = f"{record.name} has no control plane left to restore into."
        raise refusal("data_lost", message, "Run cluster with state: absent, and restore again.")
    # The restored members are new, with the addresses that they have now.
    record = healing.with_network(record, observed).finishing(Task.REPAIR_ADDRESSES).finishing(Task.MIGRATE_DATASTORE)
    again = record.restoring == path if record.restoring else record.restored == snapshot.id
    if not again:
        record = replace(record, volumes_without_data=(), made_by_restore=())
    record = replace(record, restoring=path, finishing_restore=True)
    return replace(record, recovering_on=None, datastore=snapshot.origin.datastore)
