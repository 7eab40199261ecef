"""Copying the images of nodes into a snapshot archive, each blob once, and loading them from it again."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from .._core.commands import CommandError
from .._core.deadline import Deadline, in_parallel
from .._core.errors import Problem, warning
from .._core.streams import FanOut
from .._kube.containerd import Containerd
from .._model import images
from .._model.images import CONFIG_TYPE, LAYER_TYPE, MANIFEST_TYPE, Document, Image
from .._model.snapshot_contents import SavedImage, blob_file
from .image_archives import blob_header, index_and_end
from .spool import Spool, Stream
from .tar_entries import padding

# Yields the name and the blocks of each of these files in an archive.
Reader = Callable[[Iterable[str]], Iterable[tuple[str, Iterator[bytes]]]]


class ImageSaver:
    """Lists the images of one node after another, and gathers the blobs that an archive needs for them."""

    def __init__(self, spool: Spool, deadline: Deadline) -> None:
        self._spool = spool
        self._deadline = deadline
        # By their names in the archive.
        self.files: dict[str, Stream] = {}
        self.warnings: list[Problem] = []
        self._by_name_and_target: dict[tuple[str, str], SavedImage] = {}
        self._blobs_by_target: dict[str, tuple[str, tuple[str, ...]]] = {}
        self._layers_by_chain: dict[str, Document] = {}

    @property
    def images(self) -> tuple[SavedImage, ...]:
        return tuple(self._by_name_and_target.values())

    def add(self, node: Containerd, in_node_image: Callable[[str], bool]) -> None:
        """Adds a node's images. Of one whose digest is `in_node_image`, only the name is noted."""
        # Kubernetes also keeps each image under its ID, and does so again by itself.
        named = {name: found for name, found in node.descriptors(self._deadline).items() if images.full_name(name)}
        present = node.blobs(self._deadline)
        for name, (media_type, target) in named.items():
            image = self._by_name_and_target.get((name, target), SavedImage(name, (), target))
            if not image.blobs and not in_node_image(target):
                try:
                    if target not in self._blobs_by_target:
                        self._blobs_by_target[target] = self._save(node, media_type, target, present)
                except (CommandError, ValueError, LookupError, TypeError) as error:
                    message = f"The archive lacks the image {name}, which {node.node} does not hold whole: {error}"
                    self.warnings.append(warning("image_skipped", message, "Load or pull it again.", node.node))
                    continue
                saved_type, blobs = self._blobs_by_target[target]
                image = replace(image, media_type=saved_type, blobs=blobs)
            self._by_name_and_target[name, target] = replace(image, nodes=(*image.nodes, node.node))

    def _save(self, node: Containerd, media_type: str, target: str, present: set[str]) -> tuple[str, tuple[str, ...]]:
        """Adds an image's blobs for the node's platform. Returns their digests, and the type of the first."""
        contents: dict[str, bytes] = {}

        def read(digest: str) -> Document:
            contents[digest] = node.content(digest, self._deadline)
            return dict(json.loads(contents[digest]))

        documents = images.digests_of(target, read, node.architecture)
        manifest = json.loads(contents[documents[-2]])
        config, layers = read(manifest["config"]["digest"]), manifest["layers"]
        chains = images.chain_ids(config["rootfs"]["diff_ids"])
        kept = [
            self._copy(node, layer) if self._has(layer, present) else self._pack(node, chain)
            for layer, chain in zip(layers, chains)
        ]
        if kept != layers:
            sums = zip(layers, kept, config["rootfs"]["diff_ids"])
            return self._describe(config, kept, [was if old == new else new["digest"] for old, new, was in sums])
        self.files.update({blob_file(digest): Stream.of(contents[digest]) for digest in documents})
        return media_type, (*documents, *(layer["digest"] for layer in layers))

    def _has(self, layer: Document, present: set[str]) -> bool:
        return layer["digest"] in present or blob_file(layer["digest"]) in self.files

    def _copy(self, node: Containerd, layer: Document) -> Document:
        digest = layer["digest"]
        send = partial(node.send_content, digest, self._deadline)
        self.files.setdefault(blob_file(digest), Stream(layer["size"], digest.removeprefix("sha256:"), send))
        return layer

    def _pack(self, node: Containerd, chain: str) -> Document:
        """Makes a layer from its unpacked files. kind's containerd keeps no other copy of one that it has pulled."""
        if chain not in self._layers_by_chain:
            stream = self._spool.add(partial(node.send_layer, chain, LAYER_TYPE, self._deadline))
            self._layers_by_chain[chain] = self._add(LAYER_TYPE, stream)
        return self._layers_by_chain[chain]

    def _describe(self, config: Document, layers: list[Document], diff_ids: list[str]) -> tuple[str, tuple[str, ...]]:
        """Adds a configuration and a manifest for layers that have new checksums."""
        revised = {**config, "rootfs": {**config["rootfs"], "diff_ids": diff_ids}}
        entry = self._add(CONFIG_TYPE, Stream.of(json.dumps(revised).encode()))
        first = self._add(MANIFEST_TYPE, Stream.of(images.manifest_of(entry, layers)))
        return MANIFEST_TYPE, tuple(blob["digest"] for blob in (first, entry, *layers))

    def _add(self, media_type: str, stream: Stream) -> Document:
        digest = f"sha256:{stream.sha256}"
        self.files[blob_file(digest)] = stream
        return {"mediaType": media_type, "digest": digest, "size": stream.size}


def load(
    wanted: Mapping[Containerd, Sequence[SavedImage]], sizes: Mapping[str, int], read: Reader, deadline: Deadline
) -> None:
    """Gives each node its images. The archive is read once, and only if a node lacks one."""
    lacking = dict(zip(wanted, in_parallel(lambda node: _tag_or_list(node, wanted[node], deadline), wanted)))
    files = {n.node: {name for image in lacking[n] for name in image.files} for n in lacking if lacking[n]}
    if not files:
        return
    fan = FanOut({node.node: partial(node.load, deadline=deadline) for node in lacking if lacking[node]}, deadline)

    def send() -> None:
        for name, blocks in read(set().union(*files.values())):
            receivers = [node for node in files if name in files[node]]
            fan.send(receivers, blob_header(sizes[name]))
            for block in blocks:
                fan.send(receivers, block)
            fan.send(receivers, padding(sizes[name]))
        for node in filter(lacking.get, lacking):
            fan.send([node.node], index_and_end({image.name: _descriptor(image, sizes) for image in lacking[node]}))

    for error in fan.run(send).values():
        raise error


def _tag_or_list(node: Containerd, saved: Sequence[SavedImage], deadline: Deadline) -> list[SavedImage]:
    """Tags the images that a node has under other names, and returns those that it needs from the archive."""
    held = node.held((), deadline)
    targets = {has.target for has in held.values()}
    by_name = {image.name: image for image in saved}
    # One whose layers were packed again has two digests, and a node may have either.
    digests = {one.name: one.blobs[0] if one.blobs and one.target not in targets else one.target for one in saved}
    work = images.plan_loading([Image((name,), digest) for name, digest in digests.items()], held)
    for name, source in work.tag.items():
        node.tag(source, name, deadline)
    return [by_name[image.names[0]] for image in work.load if by_name[image.names[0]].blobs]


def _descriptor(image: SavedImage, sizes: Mapping[str, int]) -> Document:
    return {"mediaType": image.media_type, "digest": image.blobs[0], "size": sizes[image.files[0]]}
