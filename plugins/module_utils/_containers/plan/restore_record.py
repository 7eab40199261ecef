"""The spec and the record of a cluster that an archive is restored into."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from itertools import islice

from ..._core.errors import refusal
from ..._model.datastore import SQLITE
from ..._model.node import Node, Phase, Role
from ..._model.snapshot_contents import Contents, counterparts
from ..._model.snapshots import Snapshot
from ..model.capabilities import Capabilities
from ..model.observed import Observed
from ..model.record import Record, Task
from ..model.spec import ClusterSpec, Defaults
from . import adoption, healing


@dataclass(frozen=True)
class Restore:
    """What a restore is to load."""

    snapshot: Snapshot
    path: str
    # The record of the snapshot's cluster.
    source: Record
    # Without the parts that the task does not load.
    contents: Contents = field(default_factory=Contents)


def cluster_like(source: Record, name: str, balancer_image: str, capabilities: Capabilities) -> ClusterSpec:
    """Returns the spec of a new cluster to restore an archive into.

    A copy under another name must not take the original's ports, or write to its mounts.
    """
    same = name == source.name
    counts = {role: sum(node.role is role for node in source.nodes) for role in Role}
    new = [
        Node(one, role, "") for role in Role for one in islice(capabilities.numbered_names(name, role), counts[role])
    ]
    names = counterparts(source.nodes, new)
    mounts = [mount for mount in source.mounts if same or mount.read_only]
    config, given = source.config.renamed(names), dict(source.registries)
    if not same and "local" in given:
        given["local"] = {k: v for k, v in given["local"].items() if k not in ("name", "port", "volumes")}
    return ClusterSpec(
        name,
        counts=counts,
        image=source.image,
        # The address may be another machine's, except loopback in either family.
        api_address=source.api_address if ip_address(source.api_address).is_loopback else None,
        extra_network=source.extra_network,
        tls_sans=source.tls_sans,
        ports=tuple(replace(port, node=names.get(port.node, port.node)) for port in source.ports if same),
        mounts=tuple(replace(mount, node=names.get(mount.node, mount.node)) for mount in mounts),
        env=source.env,
        settings={role.value: source.settings_of(role) for role in Role if source.settings_of(role)},
        registries=given,
        config=config if same else replace(config, port_targets={}),
        defaults=Defaults(source.image, balancer_image),
    )


def with_new_nodes(record: Record) -> Record:
    """Returns the record with all its nodes as members that the restore sets up."""
    nodes = tuple(replace(node, phase=Phase.MEMBER) for node in record.nodes)
    return replace(record, nodes=nodes, made_by_restore=tuple(sorted(node.name for node in nodes)))


def restoring(restore: Restore, record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record for a restore that begins. Nodes that cannot take part are set to join afterwards."""
    snapshot = restore.snapshot
    if record.upgrading_to:
        message = "The cluster is only half upgraded."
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
        lost = node.name not in observed.containers and not record.is_new_from_restore
        # SQLite serves one control plane, and is moved to etcd for the others.
        if lost or (on_sqlite and node in record.control_planes[1:]):
            record = healing.rejoining(record, node, observed)
    if not record.control_plane_members:
        message = f"{record.name} has no control plane left to restore into."
        raise refusal("data_lost", message, "Run cluster with state: absent, and restore again.")
    # The restored members are new, with the addresses that they have now.
    record = healing.with_network(record, observed).finishing(Task.REPAIR_ADDRESSES).finishing(Task.MIGRATE_DATASTORE)
    again = record.restoring == restore.path if record.restoring else record.restored == snapshot.id
    if not again:
        made = record.made_by_restore if record.is_new_from_restore else ()
        record = replace(record, volumes_without_data=(), made_by_restore=made)
    return beginning(restore, record)


def beginning(restore: Restore, record: Record) -> Record:
    """Returns the record marked as half restored from this archive."""
    snapshot = restore.snapshot
    if record.registries or restore.source.registries:
        # The restored objects tell of the archive's registry.
        record = record.beginning(Task.CONFIGURE_REGISTRIES)
    # It stays only while the same archive is restored again.
    restored = record.restored if record.restored == snapshot.id else ""
    record = replace(record, restoring=restore.path, restored=restored, finishing_restore=True)
    return replace(record, recovering_on=None, datastore=snapshot.origin.datastore)
