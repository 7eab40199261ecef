"""The snapshot archive: a gzipped tar whose first member, manifest.json, lists the others with their checksums."""

from __future__ import annotations

import gzip
import hashlib
import json
import os
import posixpath
import re
import secrets
import tarfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any

from .._core.codec import decode
from .._core.deadline import Deadline
from .._core.errors import KubeError, RefusalError, refusal
from .._core.streams import Sink
from .._core.times import format_time
from .._model.snapshot_contents import Contents
from .._model.snapshots import Origin, Snapshot, check_room
from .._model.volumes import Volume, parse_volume
from .archive_path import free_space, replacing_exclusively
from .spool import Stream
from .tar_entries import BoundedEntry, EntryError, padding

# The newest. An archive without volumes, images and workloads, as of a cluster on hosts, is written in format 1.
FORMAT = 2
_KIND = "evenkeel.kube snapshot"
_MANIFEST = "manifest.json"
_LONGEST_MANIFEST = 1 << 20
_LONGEST_PATH = 255
_MOST_BYTES = 256 << 30
_CHUNK = 1 << 20
# No part starts with a dot, so none leads out of the folder.
_MEMBER = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
_GZIP_MAGIC = b"\x1f\x8b"
_UNREADABLE = (OSError, EOFError, StopIteration, zlib.error, tarfile.TarError)


@dataclass(frozen=True)
class Attachments:
    """What makes an archive one of format 2: its contents, and the files that those name."""

    contents: Contents
    files: Mapping[str, Stream] = field(default_factory=dict)


def write(  # noqa: PLR0913 - the last four are optional
    path: Path,
    origin: Origin,
    folder: Path,
    deadline: Deadline,
    *,
    volumes: Sequence[Volume] | None = (),
    attachments: Attachments | None = None,
    before_replacing: Callable[[Path], object] = lambda _target: None,
    created: str = "",
) -> Snapshot:
    """Packs the files below the folder. What was at the path stays until the new archive has been read back.

    `created` is the time of a snapshot that was taken earlier. Each archive of it then has the same id.
    """
    found = (file for file in sorted(folder.rglob("*")) if file.is_file())
    files = {file.relative_to(folder).as_posix(): _stream_of(file, deadline) for file in found}
    files.update(attachments.files if attachments else {})
    manifest = {
        "kind": _KIND,
        "format": FORMAT if attachments else 1,
        "created": created or format_time(time.time()),
        # So that two backups of an idle cluster are two archives.
        "nonce": "" if created else secrets.token_hex(8),
        "origin": asdict(origin),
        "volumes": None if volumes is None else list(map(asdict, volumes)),
        **({"contents": asdict(attachments.contents)} if attachments else {}),
        "files": {name: {"size": file.size, "sha256": file.sha256} for name, file in files.items()},
    }
    try:
        with replacing_exclusively(path, before_replacing) as (unfinished, output):
            check_room(str(path.parent), free_space(path), sum(file.size for file in files.values()))
            _pack({_MANIFEST: Stream.of(json.dumps(manifest, indent=1).encode()), **files}, output, deadline)
            output.flush()
            return read(unfinished, deadline)
    except OSError as error:
        raise KubeError(f"The archive {path} cannot be written: {error.strerror}.") from error


def _pack(files: Mapping[str, Stream], output: IO[bytes], deadline: Deadline) -> None:
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=output) as archive:

        def write_block(block: bytes) -> None:
            deadline.check("the archive to be written")
            archive.write(block)

        for name, file in files.items():
            archive.write(_header(name, file.size).tobuf())
            file.send(write_block)
            archive.write(padding(file.size))
        archive.write(bytes(2 * tarfile.BLOCKSIZE))


def read(path: Path, deadline: Deadline, into: Path | None = None) -> Snapshot:
    """Verifies every byte of an archive and returns its description.

    With `into`, it unpacks into that folder all but the files of volumes and images, which `stream` reads.
    """
    if not path.is_file():
        raise refusal("no_archive", f"There is no file at {path}.", "Correct the path.")
    try:
        with path.open("rb") as file:
            if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
                raise _foreign(path)
        with gzip.open(path) as packed:
            snapshot = _read_members(path, packed, deadline, into)
            # gzip's own checksum, which also covers the manifest, comes last.
            while packed.read(_CHUNK):
                deadline.check(f"{path} to be read")
            return snapshot
    except EntryError as error:
        raise _damaged(path, str(error)) from error
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise _damaged(path, "it is cut off or its content is corrupt") from error
    except OSError as error:
        raise KubeError(f"The archive {path} cannot be {'unpacked' if into else 'read'}: {error.strerror}.") from error


def stream(path: Path, snapshot: Snapshot, names: Iterable[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Yields the name and the blocks of these files, in the order of an archive that `read` has verified."""
    left = set(names)
    try:
        with gzip.open(path) as packed, _entries(packed) as archive:
            for number, member in enumerate(archive):
                if not number and _read_manifest(path, archive, member)[0].id != snapshot.id:
                    raise KubeError(f"The archive {path} was replaced during the restore. Run the restore again.")
                if member.name in left:
                    left.remove(member.name)
                    yield member.name, _blocks(path, _content(path, archive, member))
                if not left:
                    return
    except _UNREADABLE as error:
        raise _changed(path) from error
    raise _changed(path)


def _blocks(path: Path, content: IO[bytes]) -> Iterator[bytes]:
    try:
        yield from iter(partial(content.read, _CHUNK), b"")
    except _UNREADABLE as error:
        raise _changed(path) from error


def peek(path: Path) -> Snapshot | None:
    """Returns an archive's description from its manifest alone, or None if the file is no archive that we can read."""
    if not path.is_file():
        return None
    try:
        with gzip.open(path) as packed, _entries(packed) as archive:
            return _read_manifest(path, archive, next(iter(archive)))[0]
    except (KubeError, *_UNREADABLE):
        return None


def _entries(packed: gzip.GzipFile) -> tarfile.TarFile:
    # Unlike "r|", this mode copies no data through a small buffer. Read in order, it never seeks back.
    return tarfile.open(fileobj=packed, mode="r:", tarinfo=BoundedEntry)


def _read_members(path: Path, packed: gzip.GzipFile, deadline: Deadline, into: Path | None) -> Snapshot:
    header = packed.read(tarfile.BLOCKSIZE)
    if not header.startswith(f"{_MANIFEST}\0".encode()):
        raise _foreign(path)
    packed.seek(0)
    with _entries(packed) as archive:
        members = iter(archive)
        snapshot, sums = _read_manifest(path, archive, next(members))
        _check_limits(path, snapshot)
        unpacked = snapshot.unpacked_sizes
        if into:
            check_room(str(into), free_space(into / _MANIFEST), sum(unpacked.values()))
        for member in members:
            if member.name not in sums or member.size != snapshot.sizes[member.name]:
                raise _damaged(path, f"its manifest does not list {member.name!r} as it is")
            with _output(into if member.name in unpacked else None, member.name) as output:
                if _checksum(_content(path, archive, member), deadline, output) != sums.pop(member.name):
                    raise _damaged(path, f"the checksum of {member.name} is wrong")
    if sums:
        raise _damaged(path, f"it lacks {', '.join(sums)}")
    return snapshot


def _read_manifest(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> tuple[Snapshot, dict[str, str]]:
    content = _content(path, archive, member).read(_LONGEST_MANIFEST + 1)
    if len(content) > _LONGEST_MANIFEST:
        raise _beyond_limits(path, f"its manifest is larger than {_LONGEST_MANIFEST >> 20} MiB")
    return _parse_manifest(path, content)


def _parse_manifest(path: Path, content: bytes) -> tuple[Snapshot, dict[str, str]]:
    try:
        manifest = json.loads(content)
        if manifest["kind"] != _KIND:
            raise _foreign(path)
        if manifest["format"] > FORMAT:
            message = f"The archive {path} has format {manifest['format']}, and this release reads up to {FORMAT}."
            raise refusal("archive_format", message, "Upgrade evenkeel.kube.")
        files, origin = manifest["files"], manifest["origin"]
        if not all(map(_MEMBER.fullmatch, files)):
            raise _damaged(path, "its manifest names a file outside the archive")
        texts = [str(origin[key]) for key in ("cluster", "distribution", "runtime", "version", "datastore")]
        listed = manifest.get("volumes")
        snapshot = Snapshot(
            id=hashlib.sha256(content).hexdigest(),
            created=str(manifest["created"]),
            origin=Origin(texts[0], texts[1], texts[2], texts[3], texts[4], dict(origin["fixed"])),
            sizes={name: int(entry["size"]) for name, entry in files.items()},
            volumes=None if listed is None else tuple(map(parse_volume, listed)),
            contents=_parse_contents(path, manifest) if manifest["format"] > 1 else None,
        )
        return snapshot, {name: entry["sha256"] for name, entry in files.items()}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise _foreign(path) from error


def _parse_contents(path: Path, manifest: Mapping[str, Any]) -> Contents:
    contents = decode(Contents, dict(manifest["contents"]))
    if not (contents.volume_files | contents.image_files).issubset(manifest["files"]):
        raise _damaged(path, "its manifest names a volume or an image whose file it does not list")
    if any(not copy.path.startswith("/") or copy.path != posixpath.normpath(copy.path) for copy in contents.copies):
        raise _damaged(path, "its manifest has a volume whose path is not absolute")
    return contents


def _check_limits(path: Path, snapshot: Snapshot) -> None:
    # It would hide another file's size from the checks of free space.
    if any(size < 0 for size in snapshot.sizes.values()):
        raise _damaged(path, "its manifest has a size below zero")
    if sum(snapshot.sizes.values()) > _MOST_BYTES:
        raise _beyond_limits(path, f"it unpacks to more than {_MOST_BYTES >> 30} GiB")
    if any(len(name) > _LONGEST_PATH for name in snapshot.sizes):
        raise _beyond_limits(path, f"it has a path of more than {_LONGEST_PATH} characters")


def _content(path: Path, archive: tarfile.TarFile, member: tarfile.TarInfo) -> IO[bytes]:
    content = archive.extractfile(member) if member.isreg() else None
    if content is None:
        raise _damaged(path, f"{member.name!r} is not a plain file")
    return content


def _output(folder: Path | None, name: str) -> IO[bytes]:
    if folder is None:
        return Path(os.devnull).open("wb")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    return (folder / name).open("wb")


def _stream_of(file: Path, deadline: Deadline) -> Stream:
    def send(sink: Sink) -> None:
        with file.open("rb") as source:
            while block := source.read(_CHUNK):
                sink(block)

    with file.open("rb") as source:
        return Stream(file.stat().st_size, _checksum(source, deadline), send)


def _checksum(source: IO[bytes], deadline: Deadline, copy: IO[bytes] | None = None) -> str:
    digest = hashlib.sha256()
    while chunk := source.read(_CHUNK):
        deadline.check("the archive's checksums")
        digest.update(chunk)
        if copy:
            copy.write(chunk)
    return digest.hexdigest()


def _header(name: str, size: int) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mode, header.mtime = size, 0o600, int(time.time())
    return header


def _foreign(path: Path) -> RefusalError:
    return refusal("foreign_archive", f"{path} is not a snapshot archive of evenkeel.kube.", "Correct the path.")


def _beyond_limits(path: Path, reason: str) -> RefusalError:
    return refusal("foreign_archive", f"{path} is no snapshot that we can use: {reason}.", "Use another backup.")


def _changed(path: Path) -> KubeError:
    return KubeError(f"The archive {path} was changed or removed during the restore. Run the restore again.")


def _damaged(path: Path, reason: str) -> RefusalError:
    return refusal("damaged_archive", f"The archive {path} is damaged: {reason}.", "Use another copy or backup.")
