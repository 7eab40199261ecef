"""The steps of a restore that are the same for every distribution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._archives import saved_images
from ..._core.deadline import NotYetError, in_parallel
from ..._core.errors import KubeError
from ..._kube import node_operations, nodes, restored_workloads
from ..._kube.api import Kube, Object
from ..._kube.containerd import Containerd
from ..._kube.dns.coredns import CoreDns
from ..._kube.leaders import release_dead_leaders
from ..._kube.manifests.sources import name_of
from ..._kube.restored_nodes import Renaming
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase
from ..._model.snapshots import check_fits
from ..distributions.base import Cluster
from ..engine import files
from ..engine.containerd import containerd_of
from ..model.record import ContainerNode, Record
from ..observe import tasks, volumes
from ..observe.records import Recorder
from ..plan.placement import Placement
from . import backups, volume_copies
from .node_steps import NodeSteps
from .opened_archive import Archive
from .restore_checks import check_engine_room


class RestoreSteps:
    def __init__(self, cluster: Cluster, recorder: Recorder, node_steps: NodeSteps, archive: Archive) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._node_steps = node_steps
        self._archive = archive
        self._maintenance = cluster.distribution.maintenance
        self._placement = Placement(archive.contents, archive.record, cluster.record)

    def stop_pods(self, name: str) -> None:
        """Stops Kubernetes's own pods on a node, and those that use a volume that is about to be replaced."""
        cluster, node = self._cluster, self._cluster.record.node(name)
        self._maintenance.stop_system_pods(cluster, node)
        paths = [copy.path for copy in self._placement.copies_for(node)]
        volume_copies.kill_users(cluster.machine(name), paths, cluster.deadline)

    def prepare(self, name: str) -> None:
        """Sets up a new node. Only now can the first one show its version and the engine's free space."""
        cluster, node = self._cluster, self._cluster.record.node(name)
        if node == cluster.record.control_planes[0]:
            check_fits(self._archive.snapshot, backups.origin_of(cluster, node))
            free = files.free_space(cluster.machine(name), self._maintenance.data_folder, cluster.deadline)
            check_engine_room(cluster, self._archive, free, new_nodes=True)
        self._maintenance.prepare(cluster, node, self._archive.folder)

    def find_volumes(self) -> None:
        """Records which volumes have no data on the halted nodes, of those that the restore has no copy of."""
        archive = self._archive
        uncopied = [volume for volume in archive.snapshot.volumes or () if not archive.contents.holds(volume)]
        missing = volumes.missing_on_halted_nodes(self._cluster, uncopied, self._placement.names)
        # What an earlier restore of the archive missed stays missing, whatever its pods have written since.
        self._recorder.save(
            lambda old: replace(old, volumes_without_data=tuple(sorted({*old.volumes_without_data, *missing})))
        )

    def load_volumes(self) -> None:
        """Replaces what the nodes have at the volumes' paths by the archive's copies."""
        cluster, archive = self._cluster, self._archive
        copies = {node.name: found for node in cluster.record.nodes if (found := self._placement.copies_for(node))}
        in_parallel(lambda name: volume_copies.set_aside(cluster, name, [copy.path for copy in copies[name]]), copies)
        places = {copy.file: (name, copy.path) for name in copies for copy in copies[name] if copy.file}
        for file, blocks in archive.stream(places):
            name, path = places[file]
            volume_copies.unpack(cluster.machine(name), path, archive.snapshot.sizes[file], blocks, cluster.deadline)

    def restore(self, name: str) -> None:
        cluster, archive = self._cluster, self._archive
        self._maintenance.restore(cluster, cluster.record.node(name), archive.folder, archive.revisions_since)

    def restore_keys(self, name: str) -> None:
        self._maintenance.restore_keys(self._cluster, self._cluster.record.node(name), self._archive.folder)

    def resume(self, name: str) -> None:
        cluster, archive = self._cluster, self._archive
        self._maintenance.resume(cluster, cluster.record.node(name), archive.folder, archive.record)

    def settle(self) -> None:
        """Corrects the addresses in the restored objects, and the DNS records of the user's machine."""
        cluster, deadline = self._cluster, self._cluster.deadline
        kube, record = cluster.api(), cluster.record
        self._maintenance.settle(cluster)
        ours = not record.adopted and cluster.distribution.expectations(record, kube, deadline).dns
        if ours and self._node_steps.add_host_records(kube.machine.name, kube):
            # Those that have started would give the archive's addresses for another minute.
            CoreDns(kube).delete_pods(deadline)

    def move_workloads(self) -> None:
        """Hands the labels, volumes and pods of the archive's nodes to this cluster's, and deletes the old Nodes."""
        cluster, deadline, record = self._cluster, self._cluster.deadline, self._cluster.record
        kube = cluster.api()
        listed, pods = (kube.items(path, deadline) for path in (nodes.NODES, restored_workloads.PODS))
        old = {item["metadata"]["name"]: item for item in listed if not record.has_node(item["metadata"]["name"])}
        renaming = Renaming(kube, self._placement.renamed, deadline)
        moving = self._ended_for_good(pods)
        if old:
            in_parallel(partial(self._hand_over_labels, renaming), old.values())
            claims = renaming.point_volumes()
            renaming.point_templates()
            moving += [pod for pod in pods if pod["spec"].get("nodeName") in old and renaming.must_move(pod, claims)]
            in_parallel(partial(self._delete_node, kube), old)
        # Until now the controllers have waited for the archive's leaders, and so have not acted on the old Nodes.
        began = cluster.engine.facts.now
        release_dead_leaders(kube, {node.name: began for node in self._archive.record.nodes}, deadline)
        renaming.create_again(moving, [node.name for node in record.nodes])

    def finish(self) -> None:
        """Labels and taints the nodes that the archive lacks, waits for kube-proxy, and records the restore."""
        members, snapshot = self._cluster.record.members, self._archive.snapshot
        in_parallel(self._label, [node for node in members if node.labels_and_taints != LabelsAndTaints()])
        if not self._cluster.record.is_new_from_restore:
            in_parallel(partial(self._maintenance.await_service_rules, self._cluster), members)

        def finished(record: Record) -> Record:
            made = record.made_by_restore if snapshot.volumes is None else ()
            return replace(record, restoring="", restored=snapshot.id, made_by_restore=made)

        self._recorder.save(finished)

    def _ended_for_good(self, pods: Sequence[Object]) -> list[Object]:
        """Returns the pods that were ready, no longer run, and would be restarted by no kubelet and no controller."""
        cluster, ready = self._cluster, self._archive.contents.workloads
        once = [pod for pod in pods if pod["spec"].get("restartPolicy") == "Never"]
        once = [pod for pod in once if name_of({**pod, "kind": "Pod"}) in ready]
        once = [pod for pod in once if cluster.record.has_node(pod["spec"]["nodeName"])]
        running = tasks.running(cluster) if once else set()
        return [pod for pod in once if not restored_workloads.container_ids(pod) <= running]

    def _hand_over_labels(self, renaming: Renaming, old: Object) -> None:
        name = self._placement.names.get(old["metadata"]["name"])
        if name and self._cluster.record.node(name).phase is Phase.MEMBER:
            renaming.copy_labels_and_taints(old)
        elif name:
            kept = nodes.labels_and_taints_of(old).kept_for_rejoin()
            self._recorder.save(lambda record: record.with_node(name, labels_and_taints=kept))

    def _delete_node(self, kube: Kube, name: str) -> None:
        node_operations.delete_node(kube, name, self._cluster.deadline)
        self._cluster.distribution.forget_node(kube, name, self._cluster.deadline)

    def _label(self, node: ContainerNode) -> None:
        def unless_restored(now: LabelsAndTaints) -> LabelsAndTaints:
            return (
                now
                if now.our_labels or now.our_taints
                else now.with_ours(node.labels_and_taints.labels, node.labels_and_taints.taints)
            )

        nodes.edit_once_registered(self._cluster.api(), node.name, unless_restored, self._cluster.deadline)


def load_images(cluster: Cluster, archive: Archive, names: Sequence[str]) -> None:
    """Gives these nodes the archive's images that they lack."""
    placement, deadline = Placement(archive.contents, archive.record, cluster.record), cluster.deadline

    def reach(name: str) -> Containerd:
        machine = cluster.machine(name)
        node = containerd_of(machine, cluster.distribution.maintenance.snapshotter(machine, deadline))
        try:
            node.run(["version"], deadline)
        except KubeError as error:
            raise NotYetError(str(error)) from error
        return node

    reached = in_parallel(lambda name: deadline.poll(partial(reach, name), f"containerd on {name}"), names)
    wanted = {node: placement.images_for(cluster.record.node(node.node)) for node in reached}
    saved_images.load(wanted, archive.snapshot.sizes, archive.stream, deadline)
