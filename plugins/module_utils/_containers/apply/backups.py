"""Writing a container cluster's snapshot archive."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._archives import rotation
from ..._archives.archive_path import free_space
from ..._archives.saved_images import ImageSaver
from ..._archives.snapshot_archive import Attachments
from ..._archives.spool import Spool, spool_beside
from ..._core.deadline import NotYetError, attempt
from ..._core.errors import KubeError, Problem, warning
from ..._kube import local_data, restored_workloads
from ..._kube.api import Kube
from ..._kube.nodes import NODES
from ..._model.datastore import SQLITE
from ..._model.policy import check_quorum
from ..._model.snapshot_contents import Contents, paths_to_copy
from ..._model.snapshots import CA_DIGEST, Origin, check_room
from ..distributions.base import Cluster
from ..engine import host_probe
from ..engine.containerd import containerd_of
from ..model.record import ContainerNode
from ..observe import tasks, volumes
from .volume_copies import VolumeSaver

RUNTIME = "container"
RECORD_FILE = "record.json"
_API_SECONDS = 20
_MOST_TRIES = 3


@dataclass(frozen=True)
class Parts:
    """Whether a backup saves, or a restore loads, the local volumes and the images."""

    volumes: bool = True
    images: bool = True


def origin_of(cluster: Cluster, node: ContainerNode) -> Origin:
    """Returns what an archive says of its cluster, which a restore compares with the target's."""
    record, maintenance = cluster.record, cluster.distribution.maintenance
    version = maintenance.version(cluster.machine(node.name), cluster.deadline)
    fixed = maintenance.fixed_settings(cluster, node, version)
    return Origin(record.name, record.distribution, RUNTIME, version, record.datastore, fixed)


def ca_digest(cluster: Cluster, node: ContainerNode) -> str:
    """Returns a digest of the certificate authority of a control plane, which may be stopped."""
    certificate = cluster.machine(node.name).read(cluster.distribution.maintenance.ca_file, cluster.deadline)
    return hashlib.sha256(certificate.strip()).hexdigest() if certificate else ""


def back_up(
    cluster: Cluster, path: Path, parts: Parts, warnings: list[Problem], keep: int | None = None
) -> dict[str, Any]:
    """Writes an archive from the leader, which has every acknowledged write. Without `keep` it deletes no archive."""
    record, deadline = cluster.record, cluster.deadline
    store = cluster.etcd().observe_when_stable(deadline)
    check_quorum(store, f"take a snapshot of {record.name}")
    node = record.node(max(store.healthy_voters, key=lambda member: (record.has_node(member.node), member.leader)).node)
    kube = attempt(lambda: deadline.within(_API_SECONDS).poll(cluster.find_api, "the API"))
    if kube is None and parts.volumes:
        message = f"The API of {record.name} is down, so the archive holds no volumes."
        warnings.append(warning("volume_data_missing", message, "Back up again when the API works."))
    running = list(tasks.by_node(cluster))
    with temporary_folder() as folder, spool_beside(path) as spool:
        backup = _Backup(cluster, node, kube, running, spool)
        saved = backup.capture(folder, with_volumes=parts.volumes)
        if parts.images:
            saved = backup.with_images(saved, warnings)
        (folder / RECORD_FILE).write_bytes(replace(record, kubeconfigs=()).to_json())
        origin = origin_of(cluster, node)
        origin = replace(origin, fixed={**origin.fixed, CA_DIGEST: ca_digest(cluster, node)})
        listed = volumes.with_data(cluster) if kube else None
        return rotation.write(path, origin, folder, deadline, volumes=listed, keep=keep, attachments=saved)


@contextmanager
def temporary_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="evenkeel-snapshot-") as folder:
        yield Path(folder)


@dataclass(frozen=True)
class _Backup:
    cluster: Cluster
    # The control plane whose datastore is copied.
    node: ContainerNode
    # None if the API is down.
    kube: Kube | None
    # The nodes whose containerd answers.
    running: Sequence[str]
    spool: Spool

    def capture(self, folder: Path, *, with_volumes: bool) -> Attachments:
        """Copies the datastore into the folder and the volumes into the spool, as they are at one moment."""
        reason = ""
        for _try in range(_MOST_TRIES):
            try:
                return self._capture_once(folder, with_volumes=with_volumes)
            except NotYetError as error:
                reason = str(error).rstrip(".")
        raise KubeError(
            f"The datastore and the volumes could not be copied at one moment in {_MOST_TRIES} tries: {reason}. "
            "Back up when the workloads have settled, or set volumes: false."
        )

    def with_images(self, saved: Attachments, warnings: list[Problem]) -> Attachments:
        """Adds the images of the running nodes."""
        record, saver = self.cluster.record, ImageSaver(self.spool, self.cluster.deadline)
        node_images = {name: record.image_of(record.node(name)) for name in self.running}
        for image in sorted(set(node_images.values())):
            with self._blobs_of(image) as in_node_image:
                for name in (name for name in node_images if node_images[name] == image):
                    saver.add(containerd_of(self.cluster.machine(name)), in_node_image)
        warnings += saver.warnings
        for name in (node.name for node in record.members if node.name not in self.running):
            message = f"{name} is not running, so the archive lacks the images that only it has."
            warnings.append(warning("image_skipped", message, "Start it, and back up again.", name))
        return Attachments(replace(saved.contents, images=saver.images), {**saved.files, **saver.files})

    @contextmanager
    def _blobs_of(self, image: str) -> Iterator[Callable[[str], bool]]:
        """Yields a function that says whether a node image holds a blob. One that the engine has lost holds none."""
        cluster, deadline = self.cluster, self.cluster.deadline
        blobs = f"{cluster.distribution.maintenance.content_store}/blobs"
        with ExitStack() as stack:
            probe = host_probe.probe(cluster.engine, cluster.record.name, image, deadline)
            unused = attempt(lambda: stack.enter_context(probe))
            yield cache(lambda digest: bool(unused and unused.has(f"{blobs}/{digest.replace(':', '/')}", deadline)))

    def _capture_once(self, folder: Path, *, with_volumes: bool) -> Attachments:
        cluster, contents = self.cluster, self._describe(folder)
        paths = self._volume_paths() if with_volumes else {}
        saver = VolumeSaver(cluster, paths, self.running)
        with saver.writers_paused():
            cluster.distribution.maintenance.capture(cluster, self.node, folder)
            if with_volumes and self._volume_paths() != paths:
                raise NotYetError("a volume was added or removed meanwhile")
            copies, files = saver.copy(self.spool)
        return Attachments(replace(contents, copies=tuple(copies)), files)

    def _describe(self, folder: Path) -> Contents:
        """Notes what is running, before any of it is paused, and checks that the datastore fits into the folder."""
        cluster, deadline, revision = self.cluster, self.cluster.deadline, 0
        if cluster.record.datastore != SQLITE:
            status = cluster.distribution.gateway(cluster.machine(self.node.name)).status(deadline)
            check_room(str(folder.parent), free_space(folder), int(status["dbSize"]))
            revision = int(status["header"].get("revision", 0))
        pods, nodes = (
            self.kube.items(path, deadline) if self.kube else [] for path in (restored_workloads.PODS, NODES)
        )
        return Contents(
            workloads=restored_workloads.ready_counts([p for p in pods if p["spec"].get("nodeName") in self.running]),
            nodes={item["metadata"]["name"]: item["metadata"].get("uid", "") for item in nodes},
            revision=revision,
        )

    def _volume_paths(self) -> dict[str, list[str]]:
        """Returns the paths to copy from each node that has a container."""
        cluster, record = self.cluster, self.cluster.record
        data = local_data.in_cluster(self.kube, cluster.deadline) if self.kube else ()
        paths = {node.name: paths_to_copy(data, record.mount_targets(node)) for node in record.members}
        return {n: found for n, found in paths.items() if found and cluster.machine(n).inspect(cluster.deadline)}
