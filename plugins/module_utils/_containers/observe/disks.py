"""Observing the nodes' disks, also of stopped nodes: their certificates, and the damage to their files and data."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ..._core.deadline import attempt, in_parallel
from ..._model.certificates import Certificate
from ..._model.damaged_data import damage_in_line
from ..._model.damaged_files import DamagedFile, is_whole_json
from ..._model.programs import ETCD, Program
from ..distributions.base import Cluster
from ..distributions.node_files import damaged_among
from ..engine.files import read_all
from ..model.observed import Container, Damage, Observed
from ..model.record import ContainerNode

_OBSERVE_SECONDS = 20


@dataclass(frozen=True)
class Disk:
    """What was found on one member's disk."""

    certificates: Sequence[Certificate]
    damaged_files: Sequence[DamagedFile] = ()
    damaged_data: str = ""
    damaged_record: bool = False


def read_disks(cluster: Cluster, containers: Mapping[str, Container]) -> dict[str, Disk]:
    """Returns the disk of each member that can be read."""
    nodes = [node for node in cluster.record.members if node.name in containers]
    disks = in_parallel(lambda node: attempt(partial(_read, cluster, node, containers[node.name])), nodes)
    return {node.name: disk for node, disk in zip(nodes, disks) if disk}


def _read(cluster: Cluster, node: ContainerNode, container: Container) -> Disk:
    distribution, record, machine = cluster.distribution, cluster.record, cluster.machine(node.name)
    deadline, record_path = cluster.deadline.within(_OBSERVE_SECONDS), "/".join(distribution.record_location)
    found = read_all(machine, [*distribution.file_paths(node), record_path], deadline)
    certificates = distribution.maintenance.certificates(node, found)
    # These two operations take files away, and finish by themselves.
    if record.restoring or record.recovering_on:
        return Disk(certificates)
    return Disk(
        certificates,
        distribution.damaged_files(record, node, container, found),
        distribution.damaged_data(machine, record, found, deadline) if node.is_control_plane else "",
        bool(record.generation and damaged_among(found, {record_path: is_whole_json})),
    )


def with_disks(observed: Observed, disks: Mapping[str, Disk]) -> Observed:
    """Adds what the disks show, and the damage that the observed programs' fatal lines show."""
    observed = replace(
        observed,
        certificates={name: tuple(disk.certificates) for name, disk in disks.items() if disk.certificates},
        damaged_files={name: tuple(disk.damaged_files) for name, disk in disks.items() if disk.damaged_files},
        damaged_records=frozenset(name for name, disk in disks.items() if disk.damaged_record),
    )
    observed = _with_damaged_data(observed, {name: disk.damaged_data for name, disk in disks.items()})
    return with_crashes(observed, [program for program in observed.programs if not program.running])


def with_crashes(observed: Observed, crashed: Iterable[Program]) -> Observed:
    """Adds the damaged data that made these programs crash, unless their members work by now."""
    record = observed.record
    if record is None or record.restoring or record.recovering_on:
        return observed
    down = {node.name for node in record.control_plane_members if not observed.datastore.works_on(node)}
    lines = ((one.node, damage_shown_by(one), one.fatal_line) for one in crashed if one.node in down)
    return _with_damaged_data(observed, {name: f"{damage} ({line})" for name, damage, line in lines if damage})


def damage_shown_by(program: Program) -> str:
    """Returns the datastore's damage in a fatal line. containerd's own database fails with the same lines."""
    return damage_in_line(program.fatal_line, embedded=program.name != ETCD) if program.name in (ETCD, "k3s") else ""


def _with_damaged_data(observed: Observed, found: Mapping[str, str]) -> Observed:
    data = {**{name: damage for name, damage in found.items() if damage}, **observed.damaged_data}
    return replace(observed, damaged_data=data, damage={**observed.damage, **dict.fromkeys(data, Damage.WIPED)})
