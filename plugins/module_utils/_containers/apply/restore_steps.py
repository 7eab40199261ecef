"""The checks and steps of a restore that are the same for every distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._core.deadline import attempt, in_parallel
from ..._kube import node_operations, nodes
from ..._kube.dns.coredns import CoreDns
from ..._model.labels import LabelsAndTaints
from ..._model.snapshots import Snapshot, check_fits, check_room
from ..distributions.base import Cluster
from ..engine import files, host_probe
from ..job import EngineJob
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record
from ..observe import volumes
from ..observe.records import Recorder
from . import backups
from .node_steps import NodeSteps


class RestoreSteps:
    def __init__(self, cluster: Cluster, recorder: Recorder, node_steps: NodeSteps, archive: backups.Unpacked) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._node_steps = node_steps
        self._archive = archive

    def find_volumes(self) -> None:
        """Records which of the archive's volumes have no data on the halted nodes."""
        missing = volumes.missing_on_halted_nodes(self._cluster, self._archive.snapshot)
        # What an earlier restore of the archive missed stays missing, whatever its pods have written since.
        self._recorder.save(
            lambda old: replace(old, volumes_without_data=tuple(sorted({*old.volumes_without_data, *missing})))
        )

    def restore(self, name: str) -> None:
        cluster = self._cluster
        cluster.distribution.maintenance.restore(cluster, cluster.record.node(name), self._archive.folder)

    def settle(self) -> None:
        """Deletes the restored Nodes that this cluster lacks, and corrects the DNS records of the user's machine."""
        cluster, distribution, deadline = self._cluster, self._cluster.distribution, self._cluster.deadline
        kube, record = cluster.api(), cluster.record
        listed = [item["metadata"]["name"] for item in kube.items(nodes.NODES, deadline)]
        for unknown in [name for name in listed if not record.has_node(name)]:
            node_operations.delete_node(kube, unknown, deadline)
            distribution.forget_node(kube, unknown, deadline)
        distribution.maintenance.settle(cluster)
        ours = not record.adopted and distribution.expectations(record, kube, deadline).dns
        if ours and self._node_steps.add_host_records(kube.machine.name, kube):
            # Those that have started would give the archive's addresses for another minute.
            CoreDns(kube).delete_pods(deadline)

    def finish(self) -> None:
        """Gives back their labels and taints to the nodes that the archive has none for, and records the restore."""
        members = self._cluster.record.members
        in_parallel(self._label, [node for node in members if node.labels_and_taints != LabelsAndTaints()])
        self._recorder.save(lambda record: replace(record, restoring="", restored=self._archive.snapshot.id))

    def _label(self, node: ContainerNode) -> None:
        def unless_restored(now: LabelsAndTaints) -> LabelsAndTaints:
            return (
                now
                if now.our_labels or now.our_taints
                else now.with_ours(node.labels_and_taints.labels, node.labels_and_taints.taints)
            )

        nodes.edit_once_registered(self._cluster.api(), node.name, unless_restored, self._cluster.deadline)


def check_restorable(job: EngineJob, cluster: Cluster, planned: Record, observed: Observed, snapshot: Snapshot) -> None:
    """Refuses an archive that does not fit the cluster's version and settings, its control planes, or their disk."""
    nodes = planned.control_plane_members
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
