"""A container cluster's snapshot archive: writing one, and opening one to restore it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..._archives import rotation, snapshot_archive
from ..._core.deadline import Deadline
from ..._model.datastore import SQLITE
from ..._model.policy import check_quorum
from ..._model.snapshots import CA_DIGEST, Origin, Snapshot, check_room
from ..distributions.base import Cluster
from ..model.record import ContainerNode, Record, parse_record
from ..observe import volumes

RUNTIME = "container"
_RECORD_FILE = "record.json"


@dataclass(frozen=True)
class Unpacked:
    """An archive that has been extracted into a temporary folder."""

    snapshot: Snapshot
    folder: Path
    # Of the cluster that it was taken of; None for one on hosts.
    record: Record | None


def origin_of(cluster: Cluster, node: ContainerNode) -> Origin:
    """Returns what an archive says of its cluster, which a restore compares with the target's."""
    record, maintenance = cluster.record, cluster.distribution.maintenance
    version = maintenance.version(cluster.machine(node.name), cluster.deadline)
    fixed = maintenance.fixed_settings(cluster, node)
    return Origin(record.name, record.distribution, RUNTIME, version, record.datastore, fixed)


def ca_digest(cluster: Cluster, node: ContainerNode) -> str:
    """Returns a digest of the certificate authority of a control plane, which may be stopped."""
    certificate = cluster.machine(node.name).read(cluster.distribution.maintenance.ca_file, cluster.deadline)
    return hashlib.sha256(certificate.strip()).hexdigest() if certificate else ""


def back_up(cluster: Cluster, path: Path, keep: int | None = None) -> dict[str, Any]:
    """Writes an archive from the leader, which has every acknowledged write. Without `keep` it deletes no archive."""
    record, deadline = cluster.record, cluster.deadline
    store = cluster.etcd().observe_when_stable(deadline)
    check_quorum(store, f"take a snapshot of {record.name}")
    node = record.node(max(store.healthy_voters, key=lambda member: (record.has_node(member.node), member.leader)).node)
    with _temporary_folder() as folder:
        if record.datastore != SQLITE:
            size = int(cluster.distribution.gateway(cluster.machine(node.name)).status(deadline)["dbSize"])
            check_room(str(folder.parent), snapshot_archive.free_space(folder), size)
        cluster.distribution.maintenance.capture(cluster, node, folder)
        (folder / _RECORD_FILE).write_bytes(replace(record, kubeconfigs=()).to_json())
        origin = origin_of(cluster, node)
        origin = replace(origin, fixed={**origin.fixed, CA_DIGEST: ca_digest(cluster, node)})
        return rotation.write(path, origin, folder, deadline, volumes=volumes.with_data(cluster), keep=keep)


@contextmanager
def unpacked(path: Path, deadline: Deadline) -> Iterator[Unpacked]:
    """Checks and extracts an archive, and removes the files afterwards."""
    with _temporary_folder() as folder:
        snapshot = snapshot_archive.read(path, deadline, folder)
        ours = snapshot.origin.runtime == RUNTIME and _RECORD_FILE in snapshot.sizes
        yield Unpacked(snapshot, folder, parse_record((folder / _RECORD_FILE).read_bytes()) if ours else None)


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="evenkeel-snapshot-") as folder:
        yield Path(folder)
