"""Reading the archives of `docker save` and of OCI, and streaming to each node an archive of the images it lacks."""

from __future__ import annotations

import hashlib
import json
import lzma
import posixpath
import subprocess
import tarfile
import uuid
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from .._core.deadline import Deadline
from .._core.errors import refusal
from .._core.streams import BLOCK, FanOut
from .._model.images import CONFIG_TYPE, LAYER_TYPE, MANIFEST_TYPE, Document, Image, manifest_of
from .image_contents import NAME_ANNOTATION, Contents, DamagedError, blob_path
from .tar_entries import BoundedEntry, padding

# The most that registries accept for a manifest.
_LARGEST_DOCUMENT = 4 << 20
# What is known of an archive stays in memory.
_MOST_ENTRIES = 100_000
_MOST_KEPT = 256 << 20
_LISTS = ("index.json", "manifest.json", "oci-layout")
_ZSTD = b"\x28\xb5\x2f\xfd"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", _ZSTD: "+zstd"}


@contextmanager
def from_file(path: str) -> Iterator[tarfile.TarFile]:
    """Opens an image archive, compressed or not. Any failure to read it becomes a refusal that names the file."""
    try:
        with ExitStack() as stack:
            yield stack.enter_context(_unpacked(stack.enter_context(Path(path).open("rb"))))
    except (OSError, EOFError, tarfile.TarError, zlib.error, lzma.LZMAError, DamagedError) as error:
        reason = getattr(error, "strerror", None) or str(error)
        if reason.startswith("file could not be opened"):
            reason = "it is not a tar archive, or it is cut short"
        message = f"The archive {path} cannot be used: {reason.rstrip('.')}."
        raise refusal("image_archive", message, "Give a whole archive of `docker save`, or an OCI archive.") from error


@contextmanager
def _unpacked(file: IO[bytes]) -> Iterator[tarfile.TarFile]:
    if file.read(len(_ZSTD)) != _ZSTD:
        file.seek(0)
        with tarfile.open(fileobj=file, tarinfo=BoundedEntry) as archive:
            yield archive
        return
    # Python reads this format only from 3.14 on.
    try:
        process = subprocess.Popen(
            ["zstd", "-dcq", "--long=31", "--", file.name], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except FileNotFoundError as error:
        raise DamagedError("it is compressed with zstd, and that program is not installed") from error
    with process, tarfile.open(fileobj=process.stdout, mode="r|", bufsize=BLOCK, tarinfo=BoundedEntry) as archive:
        yield archive


def read_contents(archive: tarfile.TarFile, deadline: Deadline) -> Contents:
    """Returns what an archive holds, without reading its large layers."""
    return _read(archive, deadline, lambda _path: (), lambda _nodes, _block: None)


def deliver(
    archive: tarfile.TarFile,
    images_by_node: Mapping[str, Sequence[Image]],
    fan: FanOut,
    architecture: str,
    deadline: Deadline,
) -> None:
    """Reads the archive once, and sends each node an OCI archive of its `images_by_node`.

    The index goes last, once all checksums have been checked, so a stream that breaks off names no image on a node.
    """
    paths = {node: {path for image in images for path in image.paths} for node, images in images_by_node.items()}

    def receivers(path: str) -> list[str]:
        # An engine says only at the end what its files are.
        return [node for node in images_by_node if path not in _LISTS and (path in paths[node] or not paths[node])]

    contents = _read(archive, deadline, receivers, fan.send)
    found, _foreign = contents.images(architecture)
    endings = {}
    for node, images in images_by_node.items():
        files: dict[str, bytes] = {}
        descriptors = {}
        for image in images:
            source = next((other for other in found if image.id in other.digests), None)
            if source is None:
                raise DamagedError(f"{image.names[0]} is not in it for linux/{architecture}, or has just changed")
            descriptor = _descriptor(replace(source, names=image.names), contents, files)
            descriptors.update(dict.fromkeys(image.names, descriptor))
        endings[node] = _packed(files) + index_and_end(descriptors)
    for node, ending in endings.items():
        fan.send([node], ending)


def blob_header(size: int) -> bytes:
    """Returns the header for a blob in an archive that a node imports.

    containerd goes by content, but would resume an unfinished file of the same name from an earlier load.
    """
    return _header(uuid.uuid4().hex, size)


def index_and_end(descriptors: Mapping[str, Document]) -> bytes:
    """Returns what ends an archive that a node imports. It gives each of these names to its image."""
    entries = [{**descriptor, "annotations": {NAME_ANNOTATION: name}} for name, descriptor in descriptors.items()]
    index = json.dumps({"schemaVersion": 2, "manifests": entries}).encode()
    return _packed({"index.json": index, "oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}) + bytes(
        2 * tarfile.BLOCKSIZE
    )


def _read(
    archive: tarfile.TarFile,
    deadline: Deadline,
    receivers: Callable[[str], Collection[str]],
    send: Callable[[Collection[str], bytes], None],
) -> Contents:
    """Lists and checksums the archive's files, and sends each file to the nodes that `receivers` gives for its path."""
    contents, kept = Contents(), 0
    for number, member in enumerate(archive, 1):
        deadline.check("the archive to be read")
        if number > _MOST_ENTRIES or kept > _MOST_KEPT:
            raise DamagedError(f"it has more than {_MOST_ENTRIES} entries or {_MOST_KEPT >> 20} MiB of JSON")
        path = posixpath.normpath(member.name)
        if member.issym() or member.islnk():
            folder = posixpath.dirname(path) if member.issym() else ""
            contents.links[path] = posixpath.normpath(posixpath.join(folder, member.linkname))
        if not member.isfile():
            continue
        contents.sizes[path], nodes = member.size, receivers(path)
        small = member.size <= _LARGEST_DOCUMENT
        if not (nodes or small):
            continue
        file = cast("IO[bytes]", archive.extractfile(member))
        block, digest = file.read(_LARGEST_DOCUMENT if small else BLOCK), hashlib.sha256()
        if small and block.lstrip()[:1] in (b"{", b"["):
            with suppress(ValueError, RecursionError):
                contents.documents[path], kept = json.loads(block), kept + len(block)
        contents.layer_types[path] = LAYER_TYPE + "".join(
            s for magic, s in _COMPRESSIONS.items() if block.startswith(magic)
        )
        send(nodes, blob_header(member.size))
        while block:
            digest.update(block)
            send(nodes, block)
            block = file.read(BLOCK)
        send(nodes, padding(member.size))
        contents.digests[path] = f"sha256:{digest.hexdigest()}"
    return contents


def _descriptor(image: Image, contents: Contents, files: dict[str, bytes]) -> Document:
    """Checks an image's files and returns its OCI descriptor.

    Docker's older format has no manifest, so one is made and added to `files`.
    """
    contents.check_whole(image)
    expected = {path: path for path in image.paths if path.startswith("blobs/sha256/")}
    if image.descriptor is None:
        try:
            plain = zip(image.paths[1:], contents.documents[image.paths[0]].get("rootfs", {}).get("diff_ids") or ())
            expected.update({path: blob_path(sum_) for path, sum_ in plain if contents.layer_types[path] == LAYER_TYPE})
        except (TypeError, AttributeError) as error:
            raise DamagedError(f"{image.paths[0]} does not list the checksums of its layers") from error
    for path, named in expected.items():
        if blob_path(contents.digests[path]) != named:
            raise DamagedError(f"{path} does not match its checksum")
    if image.descriptor:
        return image.descriptor
    config, *layers = (
        {"mediaType": contents.layer_types[path], "digest": contents.digests[path], "size": contents.sizes[path]}
        for path in image.paths
    )
    manifest = manifest_of({**config, "mediaType": CONFIG_TYPE}, layers)
    digest = f"sha256:{hashlib.sha256(manifest).hexdigest()}"
    files[blob_path(digest)] = manifest
    return {"mediaType": MANIFEST_TYPE, "digest": digest, "size": len(manifest)}


def _header(name: str, size: int) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry.tobuf()


def _packed(files: Mapping[str, bytes]) -> bytes:
    return b"".join(_header(name, len(data)) + data + padding(len(data)) for name, data in files.items())
