"""Images by name, digest and platform, and which of them a node must load, tag or remove."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from .._core.errors import KubeError, RefusalError, refusal

Document = Mapping[str, Any]
_HUB = "docker.io"
_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    r"(?:(?P<host>localhost|[\w-]+(?:\.[\w-]+)+(?::[0-9]+)?|(?:[\w-]+|\[[0-9a-f:]+\]):[0-9]+)/)?"
    rf"(?P<path>{_PART}(?:/{_PART})*)(?P<tag>:\w[\w.-]{{0,127}})?(?P<digest>@sha256:[0-9a-f]{{64}})?",
    re.ASCII,
)
_ID = re.compile(r"(sha256:)?[0-9a-f]{64}")
# The variant that every machine of an architecture runs.
_BASE_VARIANTS = {"amd64": "v1", "arm64": "v8", "arm": "v7"}


def full_name(text: str) -> str | None:
    """Returns the name that containerd gives the image that a pod calls `text`, or None if that is not a valid name."""
    found = _REFERENCE.fullmatch(text)
    if found is None or _ID.fullmatch(text):
        return None
    host = _HUB if found["host"] in (None, f"index.{_HUB}") else found["host"]
    path = f"library/{found['path']}" if host == _HUB and "/" not in found["path"] else found["path"]
    return f"{host}/{path}{found['digest'] or found['tag'] or ':latest'}"


def full_names(texts: Iterable[str]) -> tuple[str, ...]:
    """Returns the full name of each text that is a valid name."""
    return tuple(filter(None, map(full_name, texts)))


def spellings(text: str) -> tuple[str, ...]:
    """Returns an image's full name and, if it names no registry, the one that Podman gives an image that it builds."""
    name, found = full_name(text), _REFERENCE.fullmatch(text)
    if name is None or found is None:
        raise KubeError(f"{text!r} is not an image's name: write [REGISTRY/]NAME[:TAG][@DIGEST], in lower case.")
    return (name,) if found["host"] else (name, str(full_name(f"localhost/{text}")))


_OCI = "application/vnd.oci.image"
MANIFEST_TYPE, CONFIG_TYPE, LAYER_TYPE = f"{_OCI}.manifest.v1+json", f"{_OCI}.config.v1+json", f"{_OCI}.layer.v1.tar"


@dataclass(frozen=True)
class Image:
    """One image, for the nodes' platform."""

    names: tuple[str, ...]
    # The digest that shows whether a node has it. An engine uses that of its configuration or of its index.
    id: str
    # The digests of its index if it has one, its manifest and its configuration.
    digests: frozenset[str] = frozenset()
    # Where an archive keeps all that it needs. In Docker's older format, the configuration and then the layers.
    paths: tuple[str, ...] = ()
    # Its entry in an OCI index; None in Docker's older format.
    descriptor: Document | None = None


@dataclass(frozen=True)
class Held:
    """What an image name on a node refers to."""

    target: str
    # The digests below the target; empty unless they were looked up.
    digests: frozenset[str] = frozenset()


@dataclass
class Work:
    """The images to load and to tag on one node."""

    load: list[Image] = field(default_factory=list)
    # New names for what it has under another.
    tag: dict[str, str] = field(default_factory=dict)


def plan_loading(images: Sequence[Image], held: Mapping[str, Held]) -> Work:
    """Returns what a node needs to have these images. One that it has under another name is only tagged."""
    work, taken = Work(), {name for image in images for name in image.names}
    for image in images:
        # Kubernetes also keeps each image under its ID.
        holders = [name for name, has in held.items() if image.id in (name, has.target, *has.digests)]
        # A name that another image is about to take is nothing to copy from.
        lasting = [name for name in holders if name in image.names or name not in taken]
        if lasting:
            work.tag.update({name: lasting[0] for name in image.names if name not in holders})
        else:
            work.load.append(image)
    return work


def plan_removal(names: Iterable[str], held: Mapping[str, Held]) -> list[str]:
    """Returns the names to remove from a node.

    With an image's last tag go its names by ID and digest, which would keep its layers on the disk.
    """
    going = [name for name in dict.fromkeys(names) if name in held]
    tags = {name for name in held if "@" not in name and not _ID.fullmatch(name)}
    freed = {held[name].target for name in going} - {held[name].target for name in tags.difference(going)}
    return [*going, *(n for n in held if n not in tags and n not in going and held[n].target in freed)]


def _platform_manifest(index: Document, architecture: str) -> Document | None:
    """Returns the entry of an OCI index that is for this architecture, if there is one."""
    entries = index.get("manifests") or ()
    return next((entry for entry in entries if runs_on(entry.get("platform") or {}, architecture)), None)


def runs_on(platform: Document, architecture: str) -> bool:
    """Returns whether an OCI platform fits Linux on this architecture. A part that it leaves out fits any."""
    variants = (None, "", _BASE_VARIANTS.get(architecture))
    found = (platform.get("os") or "linux", platform.get("architecture") or architecture)
    return found == ("linux", architecture) and platform.get("variant") in variants


def wrong_platform(name: str, architecture: str) -> RefusalError:
    message = f"The image {name} is not there for linux/{architecture}, which the nodes run."
    return refusal("image_platform", message, f"Build or pull it with --platform linux/{architecture}.")


def digests_of(target: str, read: Callable[[str], Document | None], architecture: str) -> list[str]:
    """Returns the digests from an index down to the configuration, as far as `read` has the documents."""
    document = read(target) or {}
    entry = _platform_manifest(document, architecture)
    if entry:
        return [target, *digests_of(entry["digest"], read, architecture)]
    return [target, *([document["config"]["digest"]] if "config" in document else [])]


def manifest_of(config: Document, layers: Sequence[Document]) -> bytes:
    """Returns the OCI manifest of an image with these descriptors."""
    return json.dumps({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers}).encode()


def chain_ids(diff_ids: Sequence[str]) -> list[str]:
    """Returns the name of each unpacked layer of an image, which depends on the layers below it."""
    return list(
        accumulate(diff_ids, lambda below, own: f"sha256:{hashlib.sha256(f'{below} {own}'.encode()).hexdigest()}")
    )


def merged(images: Iterable[Image]) -> list[Image]:
    """Returns one image for each ID, as it was first described, with all its names."""
    by_id: dict[str, Image] = {}
    for image in images:
        first = by_id.get(image.id, image)
        by_id[image.id] = replace(first, names=tuple(dict.fromkeys((*first.names, *image.names))))
    return list(by_id.values())


def renamed(image: Image, names: Sequence[str]) -> Image:
    """Returns the image under the first of a name's spellings, and under the others if it already has them."""
    return replace(image, names=(names[0], *(name for name in names[1:] if name in image.names)))
