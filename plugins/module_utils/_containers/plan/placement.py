"""Which nodes of a cluster get the volumes and the images of an archive's nodes."""

from __future__ import annotations

from ..._core.errors import refusal
from ..._model.snapshot_contents import Contents, SavedImage, VolumeCopy, counterparts, is_replaceable
from ..model.record import ContainerNode, Record


class Placement:
    """Pairs the nodes of `source`, the cluster that an archive was taken of, with those of `target`."""

    def __init__(self, contents: Contents, source: Record, target: Record) -> None:
        self._contents, self._source, self._target = contents, source, target
        # For each node of the source that has one, the node that takes its place.
        self.names = counterparts(source.nodes, target.nodes, contents.nodes_with_data)

    @property
    def renamed(self) -> dict[str, str]:
        return {old: new for old, new in self.names.items() if old != new}

    def copies_for(self, node: ContainerNode) -> list[VolumeCopy]:
        mounts = self._target.mount_targets(node)
        own = (copy for copy in self._contents.copies if self.names.get(copy.node) == node.name)
        return [copy for copy in own if is_replaceable(copy.path, mounts)]

    def images_for(self, node: ContainerNode) -> list[SavedImage]:
        """Returns the images of the node whose place it takes, and of those whose pods may be scheduled to it."""
        roles = {one.role for one in self._source.nodes}.intersection(one.role for one in self._target.nodes)
        peers = {one.name for one in self._source.nodes if one.role is node.role or not {one.role, node.role} <= roles}
        found = [image for image in self._contents.images if not peers.isdisjoint(image.nodes)]
        # Nodes may have had different images under one name.
        found.sort(key=lambda image: node.name in map(self.names.get, image.nodes))
        return list({image.name: image for image in found}.values())

    def check(self) -> None:
        """Refuses a cluster in which the files of a volume would have no place."""
        target, instead = self._target, "To restore without the volumes' data, set volumes: false."
        for copy in (copy for copy in self._contents.copies if copy.has_files):
            if copy.node not in self.names:
                role = self._source.node(copy.node).role
                needed = sum(
                    one.role is role and one.name in self._contents.nodes_with_data for one in self._source.nodes
                )
                kind = role.value.replace("_", " ")
                message = (
                    f"The archive has volumes on {needed} {kind}{'s' if needed > 1 else ''}, and {target.name} has "
                    f"no {kind} left to take those of {copy.node}, such as {copy.path}."
                )
                raise refusal("too_few_nodes", message, f"Add a {kind}, or restore into a new cluster. {instead}")
            node = target.node(self.names[copy.node])
            if copy not in self.copies_for(node):
                message = f"The archive has files for {copy.path}, where {node.name} has a mount or its own files."
                remedy = f"Restore into a cluster without that mount. {instead}"
                raise refusal("archive_mismatch", message, remedy, node.name)
