"""Looking for the data of persistent volumes on the nodes of a cluster in containers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from .._distributions.base import Cluster
from .._machines.deadline import Deadline, attempt, in_parallel
from .._plan import volumes
from .._plan.errors import Problem
from .._plan.local_data import is_below
from .._plan.record import Phase
from .._plan.snapshots import Snapshot
from .._plan.volumes import Disks, Volume
from .._services import local_data
from .records import Recorder

_LOOK_SECONDS = 20


def with_data(cluster: Cluster) -> tuple[Volume, ...] | None:
    """Returns the volumes for an archive to list, or None if the API is down, which does not prevent a backup."""
    deadline = cluster.deadline.within(_LOOK_SECONDS)
    bound = attempt(lambda: _bound(cluster, deadline))
    return volumes.with_data(bound, _disks(cluster, bound)) if bound else bound


def note_missing(cluster: Cluster, recorder: Recorder, snapshot: Snapshot) -> None:
    """Records which of the archive's volumes have no data on the halted nodes."""
    archived = snapshot.volumes or ()
    disks, record = dict(_disks(cluster, archived)), cluster.record
    for node in record.in_phase(Phase.JOINING):
        # It gets a new container, in which only the folders that are mounted from outside have files.
        mounted = [mount.target for mount in record.mounts_of(node)]
        disks[node.name] = [path for path in volumes.paths_of(archived) if is_below(path, mounted)]
    missing = {volume.name for volume in volumes.without_data(archived, disks)}
    # What an earlier attempt missed stays missing, whatever its pods have written since.
    recorder.save(lambda old: replace(old, volumes_without_data=tuple(sorted({*old.volumes_without_data, *missing}))))


def missing_data(cluster: Cluster, snapshot: Snapshot) -> list[Problem]:
    """Returns the problem of a restored cluster that has volumes without their data, if it has."""
    if snapshot.volumes is None:
        bound = _bound(cluster, cluster.deadline)
        return volumes.missing_data(volumes.empty(bound, _disks(cluster, bound)))
    return volumes.missing_data([one for one in snapshot.volumes if one.name in cluster.record.volumes_without_data])


def _bound(cluster: Cluster, deadline: Deadline) -> tuple[Volume, ...]:
    data = local_data.in_cluster(deadline.poll(cluster.find_api, "the API"), deadline)
    return volumes.bound(data, (node.name for node in cluster.record.nodes))


def _disks(cluster: Cluster, sought: Sequence[Volume]) -> Disks:
    """Leaves out the nodes that do not answer."""
    paths, names = volumes.paths_of(sought), [node.name for node in cluster.record.in_phase(Phase.MEMBER)]

    def look(name: str) -> tuple[str, ...] | None:
        run, deadline = cluster.machine(name).run, cluster.deadline.within(_LOOK_SECONDS)
        return attempt(lambda: local_data.with_files(run, paths, deadline))

    return {name: found for name, found in zip(names, in_parallel(look, names)) if found is not None}
