"""The snapshot archive: a gzipped tar whose first member, manifest.json, lists the others with their checksums."""

from __future__ import annotations

import fcntl
import gzip
import hashlib
import io
import json
import os
import re
import secrets
import shutil
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from .._core.deadline import Deadline
from .._core.errors import KubeError, RefusalError, refusal
from .._core.times import format_time
from .._model.snapshots import Origin, Snapshot, check_room
from .._model.volumes import Volume, parse_volume
from .tar_entries import BoundedEntry, EntryError

FORMAT = 1
_KIND = "evenkeel.kube snapshot"
_MANIFEST = "manifest.json"
_LONGEST_MANIFEST = 1 << 20
_LONGEST_PATH = 255
_MOST_BYTES = 256 << 30
_CHUNK = 1 << 20
# No part starts with a dot, so none leads out of the folder.
_MEMBER = re.compile(r"[\w-][\w.-]*(/[\w-][\w.-]*)*", re.ASCII)
_GZIP_MAGIC = b"\x1f\x8b"


def write(  # noqa: PLR0913 - the last three are optional
    path: Path,
    origin: Origin,
    folder: Path,
    deadline: Deadline,
    *,
    volumes: Sequence[Volume] | None = (),
    before_replacing: Callable[[Path], object] = lambda _target: None,
    created: str = "",
) -> Snapshot:
    """Packs the files below the folder. What was at the path stays until the new archive has been read back.

    `created` is the time of a snapshot that was taken earlier. Each archive of it then has the same id.
    """
    files = {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()}
    manifest = {
        "kind": _KIND,
        "format": FORMAT,
        "created": created or format_time(time.time()),
        # So that two backups of an idle cluster are two archives.
        "nonce": "" if created else secrets.token_hex(8),
        "origin": asdict(origin),
        "volumes": None if volumes is None else list(map(asdict, volumes)),
        "files": {name: _entry(file, deadline) for name, file in files.items()},
    }
    content = json.dumps(manifest, indent=1).encode()
    try:
        with _replacing_exclusively(path, before_replacing) as (partial, output):
            check_room(str(path.parent), free_space(path), sum(file.stat().st_size for file in files.values()))
            with tarfile.open(fileobj=output, mode="w:gz", compresslevel=1) as archive:
                archive.addfile(_header(_MANIFEST, len(content)), io.BytesIO(content))
                for name, file in files.items():
                    deadline.check(f"{path} to be written")
                    with file.open("rb") as source:
                        archive.addfile(_header(name, file.stat().st_size), source)
            output.flush()
            return read(partial, deadline)
    except OSError as error:
        raise KubeError(f"The archive {path} cannot be written: {error.strerror}.") from error


def read(path: Path, deadline: Deadline, into: Path | None = None) -> Snapshot:
    """Verifies every byte of an archive and returns its description. With `into`, unpacks it into that folder."""
    if not path.is_file():
        raise refusal("no_archive", f"There is no file at {path}.", "Correct the path.")
    try:
        with path.open("rb") as file:
            if file.read(len(_GZIP_MAGIC)) != _GZIP_MAGIC:
                raise _foreign(path)
        with gzip.open(path) as stream:
            snapshot = _read_members(path, stream, deadline, into)
            # gzip's own checksum, which also covers the manifest, comes last.
            while stream.read(_CHUNK):
                deadline.check(f"{path} to be read")
            return snapshot
    except EntryError as error:
        raise _damaged(path, str(error)) from error
    except (EOFError, zlib.error, gzip.BadGzipFile, tarfile.TarError) as error:
        raise _damaged(path, "it is cut off or its content is corrupt") from error
    except OSError as error:
        raise KubeError(f"The archive {path} cannot be {'unpacked' if into else 'read'}: {error.strerror}.") from error


def peek(path: Path) -> Snapshot | None:
    """Returns an archive's description from its manifest alone, or None if the file is no archive that we can read."""
    if not path.is_file():
        return None
    try:
        with gzip.open(path) as stream, tarfile.open(fileobj=stream, mode="r|", tarinfo=BoundedEntry) as archive:
            return _read_manifest(path, archive, next(iter(archive)))[0]
    except (KubeError, EntryError, OSError, EOFError, StopIteration, zlib.error, tarfile.TarError):
        return None


def check_writable(path: Path) -> None:
    folder = _nearest_folder(path)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise refusal("archive_path", f"An archive cannot be written at {path}.", "Name a file in a writable folder.")


def free_space(path: Path) -> int:
    """Returns how many bytes are free for a file at this path, whose folder may not exist yet."""
    return shutil.disk_usage(_nearest_folder(path)).free


def _nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.resolve().parents if parent.exists())


def _read_members(path: Path, stream: gzip.GzipFile, deadline: Deadline, into: Path | None) -> Snapshot:
    header = stream.read(tarfile.BLOCKSIZE)
    if not header.startswith(f"{_MANIFEST}\0".encode()):
        raise _foreign(path)
    stream.seek(0)
    with tarfile.open(fileobj=stream, mode="r|", tarinfo=BoundedEntry) as archive:
        members = iter(archive)
        snapshot, sums = _read_manifest(path, archive, next(members))
        _check_limits(path, snapshot)
        if into:
            check_room(str(into), free_space(into / _MANIFEST), sum(snapshot.sizes.values()))
        for member in members:
            if member.name not in sums or member.size != snapshot.sizes[member.name]:
                raise _damaged(path, f"its manifest does not list {member.name!r} as it is")
            with _output(into, member.name) as output:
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
        )
        return snapshot, {name: entry["sha256"] for name, entry in files.items()}
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise _foreign(path) from error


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


def _entry(file: Path, deadline: Deadline) -> dict[str, Any]:
    with file.open("rb") as source:
        return {"size": file.stat().st_size, "sha256": _checksum(source, deadline)}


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


@contextmanager
def _replacing_exclusively(path: Path, before_replacing: Callable[[Path], object]) -> Iterator[tuple[Path, IO[bytes]]]:
    """Opens a locked file that takes the path's place if the block ends well, and yields its path too.

    Unlike `files.replacing`, it refuses a second writer, and syncs the folder because older backups are deleted next.
    The file's name is fixed, so killed runs leave only one behind.
    """
    target = path.resolve()
    target.parent.mkdir(0o700, parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.partial")
    with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as output:
        try:
            fcntl.flock(output, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # Between the two calls, another task may have made it the archive.
            ours = os.path.samestat(os.fstat(output.fileno()), partial.stat())
        except (BlockingIOError, FileNotFoundError):
            ours = False
        if not ours:
            raise refusal("archive_path", f"Another task is writing {path}.", "Give each backup a path of its own.")
        try:
            os.fchmod(output.fileno(), 0o600)
            output.truncate()
            yield partial, output
            os.fsync(output.fileno())
            before_replacing(target)
        except BaseException:
            partial.unlink()
            raise
        partial.replace(target)
    folder = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _foreign(path: Path) -> RefusalError:
    return refusal("foreign_archive", f"{path} is not a snapshot archive of evenkeel.kube.", "Correct the path.")


def _beyond_limits(path: Path, reason: str) -> RefusalError:
    return refusal("foreign_archive", f"{path} is no snapshot that we can use: {reason}.", "Use another backup.")


def _damaged(path: Path, reason: str) -> RefusalError:
    return refusal("damaged_archive", f"The archive {path} is damaged: {reason}.", "Use another copy or backup.")
