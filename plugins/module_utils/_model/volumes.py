"""Which of an archive's persistent volumes have their data on the nodes that it is restored onto.

A restore looks at the disks before the restored pods start, since the files that those write would pass for the data.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._core.errors import Problem
from .local_data import LocalData

MISSING = "volume_data_missing"
# For each node that was looked at, the paths that hold files there.
Disks = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Volume:
    """A Bound persistent volume whose data is on the disk of a node."""

    name: str
    # Empty if its driver does not say where it keeps the files.
    path: str
    # The nodes that it can be used on. In an archive, those of them that had its files, or none if that is not known.
    nodes: tuple[str, ...]
    # Whether it has a node affinity, so that a copy on another node is of no use.
    pinned: bool

    def is_on(self, node: str, disks: Disks) -> bool:
        return node in disks and (not self.path or self.path in disks[node])

    def __str__(self) -> str:
        place = " on ".join(filter(None, (self.path, ", ".join(self.nodes))))
        return f"{self.name} ({place})"


def parse_volume(data: Mapping[str, Any]) -> Volume:
    """Reads a volume from an archive's manifest."""
    return Volume(str(data["name"]), str(data["path"]), tuple(map(str, data["nodes"])), bool(data["pinned"]))


def bound(data: Iterable[LocalData], nodes: Iterable[str]) -> tuple[Volume, ...]:
    """Returns the Bound volumes among the local data of a cluster with these nodes."""
    names, found = tuple(sorted(nodes)), []
    for item in data:
        # An affinity also has values that are no nodes, such as the zone of a network disk.
        allowed = tuple(name for name in names if name in item.affinity)
        if item.bound and (item.path or allowed):
            found.append(Volume(item.volume, item.path, allowed or item.affinity or names, bool(item.affinity)))
    return tuple(found)


def paths_of(volumes: Iterable[Volume]) -> list[str]:
    return sorted({volume.path for volume in volumes if volume.path})


def with_data(volumes: Iterable[Volume], disks: Disks) -> tuple[Volume, ...]:
    """Returns what a backup notes: the volumes that are not empty. A node that was not looked at may have files."""
    noted = []
    for volume in volumes:
        holders = tuple(node for node in volume.nodes if volume.is_on(node, disks))
        unseen = tuple(node for node in volume.nodes if node not in disks)
        if holders or unseen:
            noted.append(replace(volume, nodes=holders or (unseen if len(unseen) == 1 else ())))
    return tuple(noted)


def without_data(archived: Iterable[Volume], disks: Disks) -> list[Volume]:
    """Returns the archive's volumes whose files are gone from a node that had them."""

    def is_kept(volume: Volume) -> bool:
        elsewhere = any(volume.is_on(other, disks) for other in disks if other not in volume.nodes)
        kept = [volume.is_on(node, disks) if node in disks or volume.pinned else elsewhere for node in volume.nodes]
        return all(kept) if kept else elsewhere

    return [volume for volume in archived if not is_kept(volume)]


def empty(volumes: Iterable[Volume], disks: Disks) -> list[Volume]:
    """Returns the volumes with no files on any node that they may use, for an archive that does not list its own."""
    return [volume for volume in volumes if not any(volume.is_on(node, disks) for node in volume.nodes)]


def missing_data(volumes: Sequence[str]) -> list[Problem]:
    """Returns the problem that a restore reports if these volumes came back without their files."""
    message = f"The cluster is restored, but these Bound volumes are without their data: {', '.join(volumes)}."
    remedy = (
        "The restore had no copy of their files. Copy them to the nodes, or delete the claims to start empty. "
        f"Restoring this archive again names the same volumes, until one restore has {MISSING} in ignore_problems."
    )
    return [Problem(MISSING, message, remedy)] if volumes else []
