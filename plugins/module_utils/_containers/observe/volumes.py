"""Finding out which persistent volumes have their data on the nodes of a cluster in containers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..._core.deadline import Deadline, attempt, in_parallel
from ..._kube import local_data
from ..._model import volumes
from ..._model.local_data import is_below
from ..._model.node import Phase
from ..._model.volumes import Disks, Volume
from ..distributions.base import Cluster
from ..model.record import ContainerNode
from .local_data import in_container

_API_SECONDS = 20
# For a command in the node, and then for the engine if that does not answer.
_SEARCH_SECONDS = 40


def with_data(cluster: Cluster) -> tuple[Volume, ...] | None:
    """Returns the volumes for an archive to list, or None if the API is down, which does not prevent a backup."""
    deadline = cluster.deadline.within(_API_SECONDS)
    bound = attempt(lambda: _bound(cluster, deadline))
    return volumes.with_data(bound, _disks(cluster, bound)) if bound else bound


def missing_on_halted_nodes(cluster: Cluster, archived: Sequence[Volume], names: Mapping[str, str]) -> list[str]:
    """Returns those of an archive's volumes that have no data on the nodes, before any restored pod has run.

    `names` gives the node that takes the place of each of the archive's. A volume that has a path follows its node.
    """
    disks = dict(_disks(cluster, archived))
    for node in cluster.record.in_phase(Phase.JOINING):
        disks[node.name] = _mounted(cluster, node, volumes.paths_of(archived))
    moved = [replace(one, nodes=tuple(names.get(n, n) for n in one.nodes)) if one.path else one for one in archived]
    missing = {volume.name for volume in volumes.without_data(moved, disks)}
    return [str(volume) for volume in archived if volume.name in missing]


def without_data(cluster: Cluster, *, listed: bool) -> list[str]:
    """Returns the volumes of a restored cluster that lack their data. `listed` says that its archive lists them."""
    record = cluster.record
    if listed:
        return list(record.volumes_without_data)
    bound = _bound(cluster, cluster.deadline)
    disks = dict(_disks(cluster, bound))
    for node in (node for node in record.nodes if node.name in record.made_by_restore):
        # The restored pods have written whatever else is there.
        if kept := _mounted(cluster, node, disks.pop(node.name, ())):
            disks[node.name] = kept
    return sorted({*record.volumes_without_data, *map(str, volumes.empty(bound, disks))})


def _mounted(cluster: Cluster, node: ContainerNode, paths: Iterable[str]) -> list[str]:
    """Returns the paths that are mounted from outside, the only ones that can have files in a new container."""
    targets = cluster.record.mount_targets(node)
    return [path for path in paths if is_below(path, targets)]


def _bound(cluster: Cluster, deadline: Deadline) -> tuple[Volume, ...]:
    data = local_data.in_cluster(deadline.poll(cluster.find_api, "the API"), deadline)
    return volumes.bound(data, (node.name for node in cluster.record.nodes))


def _disks(cluster: Cluster, sought: Sequence[Volume]) -> Disks:
    """Returns the volumes' paths that hold files on each node. A node that is deleted or cannot be read is left out."""
    paths, names = volumes.paths_of(sought), [node.name for node in cluster.record.members]

    def search(name: str) -> tuple[str, ...] | None:
        return attempt(lambda: in_container(cluster.machine(name), paths, cluster.deadline.within(_SEARCH_SECONDS)))

    found = in_parallel(search, names)
    return {name: held for name, held in zip(names, found) if held is not None}
