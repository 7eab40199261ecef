"""Image archives as Docker and OCI tools write them."""

from __future__ import annotations

import hashlib
import io
import json
import tarfile
from functools import partial

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import image_archives as archives
from ansible_collections.evenkeel.kube.plugins.module_utils._archives.image_contents import NAME_ANNOTATION, chosen
from ansible_collections.evenkeel.kube.plugins.module_utils._core import streams
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline

OCI = "application/vnd.oci.image"


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def config(layer, architecture="amd64"):
    rootfs = {"type": "layers", "diff_ids": [digest(layer)]}
    return json.dumps({"os": "linux", "architecture": architecture, "rootfs": rootfs}).encode()


class Layout(dict):
    def blob(self, kind, content, **more):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self[f"blobs/sha256/{digest(content)[7:]}"] = content
        return {"mediaType": f"{OCI}.{kind}", "digest": digest(content), "size": len(content), **more}

    def image(self, layer, architecture="amd64"):
        parts = {"config": self.blob("config.v1+json", config(layer, architecture))}
        parts["layers"] = [self.blob("layer.v1.tar", layer)]
        return self.blob("manifest.v1+json", parts, platform={"os": "linux", "architecture": architecture})

    def listing(self, *entries, key=NAME_ANNOTATION):
        named = [{**entry, "annotations": {key: name}} for name, entry in entries]
        return {**self, "index.json": json.dumps({"manifests": named}).encode(), "oci-layout": b"{}"}


def legacy(name="app:1", layer=b"layer"):
    """Docker before 25 and Podman, which reach some layers through links."""
    listed = [{"Config": "c.json", "RepoTags": [name] if name else None, "Layers": ["1/layer.tar"]}]
    return {
        "manifest.json": json.dumps(listed).encode(),
        "c.json": config(layer),
        "l.tar": layer,
        "1/layer.tar": "../l.tar",
    }


def packed(folder, files, mode="w", prefix=""):
    with tarfile.open(folder / "images.tar", mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(prefix + name)
            if isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content) if entry.size else None)
    return str(folder / "images.tar")


def listed(path, *asked):
    with archives.from_file(path) as archive:
        contents = archives.read_contents(archive, Deadline(10))
        return chosen(*contents.images("amd64"), asked, "amd64")


def delivered(path, wanted):
    """For each node, the index of what it got, and the files by digest."""
    received = {node: bytearray() for node in wanted}

    def consume(node, blocks):
        for block in blocks:
            received[node] += block

    fan = streams.FanOut({node: partial(consume, node) for node in wanted}, Deadline(10))
    with archives.from_file(path) as archive:
        assert fan.run(lambda: archives.deliver(archive, wanted, fan, "amd64", Deadline(10))) == {}
    found = {}
    for node, data in received.items():
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            files = {member.name: archive.extractfile(member).read() for member in archive}
        index = {e["annotations"][NAME_ANNOTATION]: e["digest"] for e in json.loads(files["index.json"])["manifests"]}
        found[node] = index, {digest(content): content for content in files.values()}
    return found
