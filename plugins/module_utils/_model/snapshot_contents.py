"""What an archive of format 2 holds besides the datastore. The field names are keys in its manifest."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from .local_data import LocalData, is_below, is_system_folder
from .node import Node, Role
from .volumes import Volume

_ABOVE_SYSTEM_FOLDERS = ("/opt", "/usr/local", "/var/lib/rancher", "/var/lib/rancher/k3s")


@dataclass(frozen=True)
class VolumeCopy:
    """What one node had at the path of a local volume."""

    node: str
    path: str
    # The tar file in the archive. Empty if the node had no such path.
    file: str = ""
    # False if there were only folders.
    has_files: bool = False


@dataclass(frozen=True)
class SavedImage:
    """One name of an image, and the nodes that had it."""

    name: str
    nodes: tuple[str, ...]
    # The digest that the name had on those nodes.
    target: str
    # The digests of its blobs in the archive, with its index or manifest first. Empty if the node image holds it.
    blobs: tuple[str, ...] = ()
    # The type of the first blob.
    media_type: str = ""

    @property
    def files(self) -> list[str]:
        """The names of its blobs in the archive."""
        return list(map(blob_file, self.blobs))


@dataclass(frozen=True)
class Contents:
    """The volumes and images in an archive, and what was running when it was taken."""

    copies: tuple[VolumeCopy, ...] = ()
    images: tuple[SavedImage, ...] = ()
    # How many pods of each workload were ready, by a name such as Deployment shop/web.
    workloads: Mapping[str, int] = field(default_factory=dict)
    # The UID of each Node.
    nodes: Mapping[str, str] = field(default_factory=dict)
    # etcd's revision, or 0 on SQLite.
    revision: int = 0

    @property
    def volume_files(self) -> set[str]:
        return {copy.file for copy in self.copies if copy.file}

    @property
    def image_files(self) -> set[str]:
        return {name for image in self.images for name in image.files}

    @property
    def nodes_with_data(self) -> set[str]:
        return {copy.node for copy in self.copies if copy.has_files}

    def holds(self, volume: Volume) -> bool:
        """Returns whether there is a copy of the volume from every node that had its files."""
        copied = {copy.node for copy in self.copies if volume.path and is_below(volume.path, [copy.path])}
        return bool(volume.nodes) and copied.issuperset(volume.nodes)


def blob_file(digest: str) -> str:
    """Returns the name of a blob in an archive."""
    return f"images/{digest.replace(':', '/')}"


def is_replaceable(path: str, mounts: Collection[str]) -> bool:
    """Returns whether a restore may replace all at this path. A node's own files and the user's mounts must stay."""
    touches_mount = is_below(path, mounts) or any(is_below(mount, [path]) for mount in mounts)
    return not touches_mount and not is_system_folder(path) and path not in _ABOVE_SYSTEM_FOLDERS


def paths_to_copy(data: Iterable[LocalData], mounts: Collection[str]) -> list[str]:
    """Returns the paths of local data that a backup copies from a node with these mounts. None is below another."""
    paths = {item.path for item in data if item.path and is_replaceable(item.path, mounts)}
    return sorted(path for path in paths if not is_below(path, paths - {path}))


def counterparts(old: Sequence[Node], new: Sequence[Node], with_data: Collection[str] = ()) -> dict[str, str]:
    """Returns, for each node of an archive that has one, the node of the same role that takes its place.

    A node of the same name does, and the others are paired in order. If there are too few, those with data come first.
    """
    pairs: dict[str, str] = {}
    for role in Role:
        before, after = ([node.name for node in nodes if node.role is role] for nodes in (old, new))
        left, free = [name for name in before if name not in after], [name for name in after if name not in before]
        placed = sorted(left, key=lambda name: name not in with_data)[: len(free)]
        pairs.update({name: name for name in before if name in after})
        pairs.update(zip((name for name in left if name in placed), free))
    return pairs
