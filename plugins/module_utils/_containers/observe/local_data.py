"""Local data on the disks of nodes in containers, whether these run, are stopped or have been deleted."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ..._core.deadline import Deadline, attempt
from ..._core.errors import Problem
from ..._kube import local_data as on_cluster
from ..._model import local_data
from ..._model.local_data import LocalData, is_below
from ..._model.node import Phase
from ..distributions.base import Cluster
from ..engine import files, host_probe
from ..engine.machine import Machine
from ..model.observed import Observed
from ..model.record import ContainerNode

_OBSERVE_SECONDS = 20


def paths_with_files(cluster: Cluster, node: ContainerNode, data: Sequence[LocalData]) -> tuple[str, ...]:
    """Returns the paths of `data` that hold files on the node, and would be deleted with it."""
    mounted = cluster.record.mount_targets(node)
    paths = [path for path in local_data.paths_of(data) if not is_below(path, mounted)]
    found = in_container(cluster.machine(node.name), paths, cluster.deadline)
    return _in_volumes(cluster, node, paths) if found is None else found


def in_container(machine: Machine, paths: Sequence[str], deadline: Deadline) -> tuple[str, ...] | None:
    """Returns the paths that hold files in a container, which need not run, or None if it has been deleted."""
    status = machine.status(deadline) if paths else ""
    if status == "gone":
        return None
    if status == "running":
        # The engine does not show what the node has mounted by itself, such as /tmp.
        found = attempt(lambda: on_cluster.with_files(machine.run, paths, deadline.within(_OBSERVE_SECONDS)))
        if found is not None:
            return found
    return _through_engine(machine, paths, deadline)


def _in_volumes(cluster: Cluster, node: ContainerNode, paths: Sequence[str]) -> tuple[str, ...]:
    """Searches the volumes that a deleted container has left, through a container that is never started."""
    engine, record, deadline = cluster.engine, cluster.record, cluster.deadline
    existing = {volume["Name"] for volume in engine.volumes(deadline)}
    left = {
        name: at for name, at in cluster.distribution.capabilities.volume_names(node.name).items() if name in existing
    }
    kept = [path for path in paths if is_below(path, left.values())]
    if not kept:
        return ()
    binds = [f"{name}:{at}:ro" for name, at in left.items()]
    with host_probe.probe(
        engine, record.name, record.image_of(node), deadline, unique=True, HostConfig={"Binds": binds}
    ) as probe:
        return _through_engine(probe, kept, deadline)


def _through_engine(machine: Machine, paths: Sequence[str], deadline: Deadline) -> tuple[str, ...]:
    return tuple(path for path in paths if files.holds_files(machine, path, deadline))


class LostData:
    """Names the local data that went with the deleted containers of nodes that are being healed."""

    def __init__(self, cluster: Cluster, observed: Observed, warnings: list[Problem]) -> None:
        self._cluster = cluster
        self._observed = observed
        self._warnings = warnings
        # One that a killed run had begun to heal is joining, and still has its Node.
        nodes = (
            node for node in (observed.record.nodes if observed.record else ()) if node.name not in observed.containers
        )
        self._deleted = [node for node in nodes if node.phase is Phase.MEMBER or observed.kube_node(node.name)]
        self._lock = threading.Lock()

    def report(self) -> None:
        """Adds the warnings, once. It needs the API, and must come before the pods of those nodes are deleted."""
        cluster = self._cluster
        with self._lock:
            deleted, self._deleted = [node for node in self._deleted if cluster.record.has_node(node.name)], []
            if not deleted:
                return
            data = on_cluster.in_cluster(cluster.api(), cluster.deadline)
            # What no pod uses now, and another node has, was not on a deleted one.
            unplaced = [item for item in data if not item.nodes]
            others = (node for node in cluster.record.nodes if node.name in self._observed.containers)
            elsewhere = {path for node in others for path in paths_with_files(cluster, node, unplaced)}
            for node in deleted:
                kept = self._surviving_folders(node)
                held = (
                    item for item in local_data.may_be_on(node.name, data) if item.nodes or item.path not in elsewhere
                )
                gone = [item for item in held if item.path and not is_below(item.path, kept)]
                self._warnings += local_data.lost(node.name, "has lost its container", gone)

    def _surviving_folders(self, node: ContainerNode) -> list[str]:
        volumes = self._cluster.distribution.capabilities.volume_names(node.name)
        own = [folder for name, folder in volumes.items() if name in self._observed.volumes]
        return [*own, *self._cluster.record.mount_targets(node)]
