"""Copying many files or large ones from and to a container, which may be stopped."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import partial
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from ..._archives.tar_entries import padding
from ..._core.deadline import Deadline, attempt
from ..._core.streams import Sink
from .machine import Machine

_CHUNK = 1 << 20
_TAR_SECONDS = 5
# tar fails on a path that does not exist.
_PACK = 'cd /; for path; do shift; [ ! -e "$path" ] || set -- "$@" "$path"; done; exec tar -cf - "$@"'
_SIZES = '[ -d "$1" ] || exit 0; cd "$1"; shift; for file in $*; do [ ! -f "$file" ] || stat -c "%s %n" "$file"; done'


class File(NamedTuple):
    content: bytes
    written: float


# By their absolute paths.
Files = Mapping[str, File]


def read_all(machine: Machine, paths: Sequence[str], deadline: Deadline) -> Files:
    """Returns the files that exist at or below these paths. Links within a folder are followed.

    An open shell is faster than the engine, which mounts all volumes for each path.
    """
    if machine.engine.shells.has(machine.name):
        relative = [path.lstrip("/") for path in paths]
        packed = attempt(lambda: machine.shell(_PACK, deadline.within(_TAR_SECONDS), *relative))
        if packed:
            return _unpacked(packed.stdout, "/")

    def read(path: str, api: Any) -> dict[str, File]:
        return _unpacked(b"".join(api.get_archive(machine.name, path)[0]), str(PurePosixPath(path).parent))

    machine.check_mounts()
    found = (machine.engine.find(f"read {path} from {machine.name}", partial(read, path), deadline) for path in paths)
    return {name: file for part in found for name, file in (part or {}).items()}


def _unpacked(packed: bytes, folder: str) -> dict[str, File]:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        members = {str(PurePosixPath(folder, member.name)): member for member in archive}
        files = {name: archive.extractfile(one) for name, one in members.items() if one.isreg() or one.islnk()}
        found = {name: File(file.read(), members[name].mtime) for name, file in files.items() if file}
    links = {name: str(Path(name).with_name(Path(m.linkname).name)) for name, m in members.items() if m.issym()}
    return {**found, **{name: found[target] for name, target in links.items() if target in found}}


def sizes(machine: Machine, folder: str, patterns: Sequence[str], deadline: Deadline) -> dict[str, int]:
    """Returns the sizes of files by their paths below a folder. A pattern may have a * in its last part.

    The engine sends a folder with all its content, so without an open shell only a pattern's first match is returned.
    """
    if machine.engine.shells.has(machine.name):
        listed = attempt(lambda: machine.shell(_SIZES, deadline.within(_TAR_SECONDS), folder, *patterns))
        if listed:
            return {line.partition(" ")[2]: int(line.partition(" ")[0]) for line in listed.text.splitlines()}

    def first(pattern: PurePosixPath, api: Any) -> dict[str, int]:
        with streamed(api, machine, f"{folder}/{pattern.parent if '*' in pattern.name else pattern}") as archive:
            for member in archive or ():
                name = PurePosixPath(member.name).name
                if member.isreg() and fnmatchcase(name, pattern.name):
                    return {str(pattern.with_name(name)): member.size}
        return {}

    machine.check_mounts()
    what = f"look into {folder} on {machine.name}"
    found = (machine.engine.call(what, partial(first, PurePosixPath(pattern)), deadline) for pattern in patterns)
    return {name: size for part in found for name, size in part.items()}


@contextmanager
def streamed(api: Any, machine: Machine, path: str) -> Iterator[tarfile.TarFile | None]:
    """Yields a path as an archive that is read in order and can be left early, or None if there is no such path."""
    url = f"{api.base_url}/v{api.api_version}/containers/{machine.name}/archive"
    with api.get(url, params={"path": path}, headers={"Accept-Encoding": "identity"}, stream=True) as reply:
        if reply.status_code == HTTPStatus.NOT_FOUND:
            yield None
            return
        reply.raise_for_status()
        with tarfile.open(fileobj=reply.raw, mode="r|") as archive:
            yield archive


def holds_files(machine: Machine, path: str, deadline: Deadline) -> bool:
    """Returns whether the path is a file with content, or a folder with a file or a link below it."""

    def search(api: Any) -> bool:
        with streamed(api, machine, path) as archive:
            return any(one.size or one.issym() or (one.isreg() and "/" in one.name) for one in archive or ())

    # With a mount's source gone, the engine says of every path that it does not exist.
    machine.check_mounts()
    return machine.engine.call(f"look into {path} on {machine.name}", search, deadline)


def send_tar(machine: Machine, path: str, deadline: Deadline, sink: Sink) -> None:
    """Passes a tar file of a path to the sink. Its entries begin with the path's last part."""

    def copy(api: Any) -> None:
        for block in api.get_archive(machine.name, path, chunk_size=_CHUNK)[0]:
            sink(block)

    machine.check_mounts()
    machine.engine.call(f"read {path} from {machine.name}", copy, deadline)


def download(machine: Machine, path: str, target: Path, deadline: Deadline) -> None:
    """Copies a file out of the container. If there is no such file, it creates no target."""

    def copy(api: Any) -> None:
        with TemporaryFile(dir=target.parent) as packed:
            packed.writelines(api.get_archive(machine.name, path)[0])
            packed.seek(0)
            with tarfile.open(fileobj=packed) as archive, target.open("wb") as output:
                content = archive.extractfile(archive.getmembers()[0]) or io.BytesIO()
                output.writelines(iter(lambda: content.read(_CHUNK), b""))

    machine.check_mounts()
    machine.engine.find(f"read {path} from {machine.name}", copy, deadline)


def upload(machine: Machine, source: Path, folder: str, deadline: Deadline) -> None:
    """Copies a file into an existing folder of the container, under the same name."""

    def packed() -> Iterator[bytes]:
        header = tarfile.TarInfo(source.name)
        header.size, header.mode = source.stat().st_size, 0o600
        yield header.tobuf()
        with source.open("rb") as file:
            yield from iter(lambda: file.read(_CHUNK), b"")
        yield padding(header.size) + bytes(2 * tarfile.BLOCKSIZE)

    machine.check_mounts()
    what = f"copy {source.name} to {machine.name}"
    machine.engine.call(what, lambda api: api.put_archive(machine.name, folder, packed()), deadline)


def free_space(machine: Machine, path: str, deadline: Deadline) -> int:
    """Returns the free bytes at a path. The container must be running."""
    return int(machine.run(["df", "-Pk", path], deadline).text.splitlines()[-1].split()[3]) * 1024
