"""Checking that an archive can be restored into a cluster, before anything is changed."""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.node import Phase
from ..._model.snapshots import Snapshot, check_fits, check_room
from ..distributions.base import Cluster
from ..engine import files, host_probe
from ..job import EngineJob
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record
from . import backups


def check_restorable(job: EngineJob, cluster: Cluster, planned: Record, observed: Observed, snapshot: Snapshot) -> None:
    """Refuses an archive that does not fit the cluster's version and settings, its control planes, or their disk."""
    nodes = [node for node in planned.in_phase(Phase.MEMBER) if node.is_control_plane]
    check_fits(snapshot, backups.origin_of(cluster, nodes[0]))
    for node in nodes:
        cluster.distribution.maintenance.check_restorable(cluster, node)
    free = _free_space(job, cluster, nodes, observed)
    if free is not None:
        # Their volumes are on one disk.
        check_room("The engine's disk", free, snapshot.room_needed * len(nodes))


def _free_space(job: EngineJob, cluster: Cluster, nodes: Sequence[ContainerNode], observed: Observed) -> int | None:
    """Returns the free bytes for the datastore, or None if no node runs in check mode, which starts no container."""
    folder, deadline = cluster.distribution.maintenance.data_folder, job.deadline
    for node in nodes:
        service = observed.services.get(node.name)
        if observed.power(node.name) is Power.STARTED and service and service.running:
            return files.free_space(cluster.machine(node.name), folder, deadline)
    if job.check_mode:
        return None
    name, host = nodes[0].name, {"VolumesFrom": [f"{nodes[0].name}:ro"], "NetworkMode": "none"}
    with host_probe.probe(
        job.engine, cluster.record.name, observed.containers[name].image, deadline, HostConfig=host
    ) as probe:
        probe.start(deadline)
        return files.free_space(probe, folder, deadline)
