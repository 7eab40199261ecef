"""Copying many files or large ones from and to a container, which may be stopped."""

from __future__ import annotations

import io
import tarfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from tempfile import TemporaryFile
from typing import Any, NamedTuple

from ..._core.deadline import Deadline, attempt
from .machine import Machine

_CHUNK = 1 << 20
_TAR_SECONDS = 5


class File(NamedTuple):
    content: bytes
    written: float


def read_files(machine: Machine, path: str, deadline: Deadline) -> dict[str, File]:
    """Returns a file, or all below a folder, by their paths from its parent. Links within a folder are followed."""

    def read(api: Any) -> dict[str, File]:
        return _unpacked(b"".join(api.get_archive(machine.name, path)[0]))

    machine.check_mounts()
    return machine.engine.find(f"read {path} from {machine.name}", read, deadline) or {}


def read_all(machine: Machine, paths: Sequence[str], deadline: Deadline) -> dict[str, File]:
    """Reads several paths as `read_files` does. An open shell is faster: the engine mounts all volumes for each."""
    if machine.engine.shells.has(machine.name):
        members = [word for path in map(PurePosixPath, paths) for word in ("-C", str(path.parent), path.name)]
        # It fails if a path is missing, and BusyBox's tar takes only one folder.
        packed = attempt(lambda: machine.run(["tar", "-cf", "-", *members], deadline.within(_TAR_SECONDS)))
        if packed:
            return _unpacked(packed.stdout)
    return {name: file for path in paths for name, file in read_files(machine, path, deadline).items()}


def _unpacked(packed: bytes) -> dict[str, File]:
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        members = {member.name: member for member in archive}
        files = {name: archive.extractfile(member) for name, member in members.items() if member.isreg()}
        found = {name: File(file.read(), members[name].mtime) for name, file in files.items() if file}
    links = {name: str(Path(name).with_name(Path(m.linkname).name)) for name, m in members.items() if m.issym()}
    return {**found, **{name: found[target] for name, target in links.items() if target in found}}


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
        yield bytes(-header.size % tarfile.BLOCKSIZE + 2 * tarfile.BLOCKSIZE)

    machine.check_mounts()
    what = f"copy {source.name} to {machine.name}"
    machine.engine.call(what, lambda api: api.put_archive(machine.name, folder, packed()), deadline)


def free_space(machine: Machine, path: str, deadline: Deadline) -> int:
    """Returns the free bytes at a path. The container must be running."""
    return int(machine.run(["df", "-Pk", path], deadline).text.splitlines()[-1].split()[3]) * 1024
