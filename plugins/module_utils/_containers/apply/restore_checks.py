"""What a restore finds out before its first change: whether the archive fits, and what it need not restart."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from ..._core.deadline import attempt
from ..._kube.nodes import NODES
from ..._model.datastore import SQLITE
from ..._model.snapshots import CA_DIGEST, check_fits, check_room
from ..._model.versions import numbers
from ..distributions.base import Cluster
from ..engine import files, host_probe
from ..job import EngineJob
from ..model.observed import Observed, Power
from ..model.record import ContainerNode
from ..plan.placement import Placement
from . import backups
from .opened_archive import Archive

# It can raise the revision, which makes the pods that keep running list their objects again.
_FIRST_ETCD_TO_BUMP = (3, 5, 10)
# An image's blobs, and its layers once they are unpacked.
_IMAGE_COPIES = 2


def check_restorable(job: EngineJob, cluster: Cluster, observed: Observed, archive: Archive) -> None:
    """Refuses an archive that does not fit the cluster's version and settings, its control planes, or their disk."""
    nodes = cluster.record.control_plane_members
    check_fits(archive.snapshot, backups.origin_of(cluster, nodes[0]))
    for node in nodes:
        cluster.distribution.maintenance.check_restorable(cluster, node)
    free = _free_space(job, cluster, nodes, observed)
    if free is not None:
        check_engine_room(cluster, archive, free, new_nodes=False)


def check_engine_room(cluster: Cluster, archive: Archive, free: int, *, new_nodes: bool) -> None:
    """Refuses a disk that is too full for what the nodes get. Only new nodes are sure to lack the images."""
    record, snapshot, contents = cluster.record, archive.snapshot, archive.contents
    needed = snapshot.room_needed * len(record.control_plane_members)
    needed += sum(snapshot.sizes[name] for name in contents.volume_files)
    if new_nodes:
        placement = Placement(contents, archive.record, record)
        for node in record.nodes:
            blobs = {name for image in placement.images_for(node) for name in image.files}
            needed += _IMAGE_COPIES * sum(snapshot.sizes[name] for name in blobs)
    # The volumes of all nodes are on one disk.
    check_room("The engine's disk", free, needed)


def unchanged_nodes(cluster: Cluster, observed: Observed, archive: Archive) -> set[str] | None:
    """Returns the nodes that still have the Node that the archive has, so that their pods' addresses stay right.

    Returns None unless the cluster has the archive's keys and its nodes work, for then every node must restart.
    """
    record, members = cluster.record, observed.datastore.members
    works = members and all(member.healthy and numbers(member.version) >= _FIRST_ETCD_TO_BUMP for member in members)
    if not (works and archive.contents.nodes and observed.api) or observed.damaged_files or observed.damage:
        return None
    if not all(observed.is_ready(node.name) for node in record.nodes):
        return None
    if backups.ca_digest(cluster, record.control_planes[0]) != archive.snapshot.origin.fixed.get(CA_DIGEST):
        return None
    live = {
        item["metadata"]["name"]: item["metadata"].get("uid") for item in cluster.api().items(NODES, cluster.deadline)
    }
    return {name for name, uid in live.items() if archive.contents.nodes.get(name) == uid}


def revisions_since(cluster: Cluster, observed: Observed, archive: Archive) -> int:
    """Returns by how much etcd's revision is now above the archive's, or 0 if etcd does not answer."""
    voters = [one.node for one in observed.datastore.healthy_voters if cluster.record.has_node(one.node)]
    if not voters or cluster.record.datastore == SQLITE:
        return 0
    status = attempt(lambda: cluster.distribution.gateway(cluster.machine(voters[0])).status(cluster.deadline))
    return max(0, int(status["header"].get("revision", 0)) - archive.contents.revision) if status else 0


def _free_space(job: EngineJob, cluster: Cluster, nodes: Sequence[ContainerNode], observed: Observed) -> int | None:
    """Returns the free bytes for the datastore, or None if no node runs in check mode, which starts no container."""
    folder, deadline = cluster.distribution.maintenance.data_folder, job.deadline
    for node in nodes:
        service = observed.services.get(node.name)
        if observed.power(node.name) is Power.STARTED and service and service.running:
            # One that crashes on its damaged data runs for only a few seconds at a time.
            free = attempt(partial(files.free_space, cluster.machine(node.name), folder, deadline))
            if free is not None:
                return free
    if job.check_mode:
        return None
    name, host = nodes[0].name, {"VolumesFrom": [f"{nodes[0].name}:ro"], "NetworkMode": "none"}
    with host_probe.probe(
        job.engine, cluster.record.name, observed.containers[name].image, deadline, HostConfig=host
    ) as probe:
        probe.start(deadline)
        return files.free_space(probe, folder, deadline)
