"""Replacing a container by a new one, which keeps its files, volumes and networks."""

from __future__ import annotations

import posixpath
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from pathlib import PurePosixPath
from typing import Any

from ..._core.deadline import Deadline
from ..model.observed import SUCCESSOR
from .api_objects import image_reference
from .client import Engine
from .machine import Machine

_MODIFIED, _ADDED = 0, 1
# Go's bit for a folder, in the mode that an engine gives for a path.
_FOLDER = 1 << 31
# Where a new container has the files that one of its mounts would cover.
COVERED = PurePosixPath("/evenkeel-covered")


def replace(
    machine: Machine, old: Mapping[str, Any], network: str, create: Callable[[Machine], None], deadline: Deadline
) -> list[PurePosixPath]:
    """Replaces a stopped container, which the engine describes as `old`, by the one that `create` makes on `network`.

    The old one goes only once its successor has everything, so a run that is killed loses nothing.
    Returns the new mounts whose earlier files are now below COVERED.
    """
    successor = Machine(machine.engine, machine.name + SUCCESSOR)
    successor.remove(deadline)
    create(successor)
    covered = _copy_files(machine, old, successor, deadline)
    for name, endpoint in old["NetworkSettings"]["Networks"].items():
        if name != network:
            successor.enter(name, endpoint.get("Aliases") or (), deadline)
    # Volumes that another container uses stay.
    machine.remove(deadline)
    take_name(machine, deadline)
    return covered


def image_of(old: Mapping[str, Any], engine: Engine, deadline: Deadline) -> str:
    """Returns the image of an inspected container: by its name, unless that has been given to another since."""
    named = engine.image(old["Config"]["Image"], deadline) or {}
    same = named.get("Id", "").removeprefix("sha256:") == old["Image"].removeprefix("sha256:")
    return str(old["Config"]["Image"] if same else old["Image"])


def has_unnamed_volume(old: Mapping[str, Any]) -> bool:
    named = {bind.split(":")[1] for bind in old["HostConfig"].get("Binds") or ()}
    return any(mount.get("Name") and mount["Destination"] not in named for mount in old["Mounts"])


def body_like(old: Mapping[str, Any], network: str, image: str, engine: Engine, deadline: Deadline) -> dict[str, Any]:
    """Returns the settings and volumes of an inspected container, for a new one with another image."""
    config = old["Config"]
    inherited = ((engine.image(old["Image"], deadline) or {}).get("Config") or {}).get("Env") or ()
    endpoint = {"IPAMConfig": old["NetworkSettings"]["Networks"][network].get("IPAMConfig")}
    return {
        **config,
        "Image": image_reference(image, engine.facts),
        "Env": [entry for entry in config.get("Env") or () if entry not in inherited],
        "HostConfig": {**old["HostConfig"], "NetworkMode": network, "VolumesFrom": [old["Id"]]},
        "NetworkingConfig": {"EndpointsConfig": {network: endpoint}},
    }


def _copy_files(source: Machine, old: Mapping[str, Any], target: Machine, deadline: Deadline) -> list[PurePosixPath]:
    """Copies what was added to the source's image, and to a container of the same image also what was changed.

    Files go as streams, with owners and modes. Returns the target's mounts that would have covered any.
    """
    engine, new = source.engine, target.inspect(deadline) or {}
    changes = engine.call(f"list the files of {source.name}", lambda api: api.diff(source.name) or (), deadline)
    added, modified = ({PurePosixPath(c["Path"]) for c in changes if c["Kind"] == kind} for kind in (_ADDED, _MODIFIED))
    had, has = _mount_points(source, old, deadline), _mount_points(target, new, deadline)

    def copy(path: PurePosixPath, folder: PurePosixPath, api: Any) -> None:
        api.put_archive(target.name, str(folder), api.get_archive(source.name, str(path))[0])

    def carry(path: PurePosixPath, folder: PurePosixPath) -> None:
        if not target.has(str(folder), deadline):
            target.make_folder(str(folder), deadline)
        # Podman would copy what the link leads to.
        if engine.facts.podman and (leads_to := _followed(source, path, deadline)) != path:
            target.make_link(str(folder / path.name), str(leads_to), deadline)
        else:
            engine.call(f"copy {path} of {source.name}", partial(copy, path, folder), deadline)

    if new["Image"] == old["Image"]:
        # The engine lists a folder as changed for any change in it.
        leaves = modified.difference(PurePosixPath(change["Path"]).parent for change in changes)
        added.update(path for path in leaves if not source.stat(str(path), deadline).get("mode", _FOLDER) & _FOLDER)
    for path in own_files(added, [*had, *has]):
        carry(path, path.parent)
    # Copied to their own paths, these would end up in the user's folder.
    covered = []
    for mount in has:
        below = {path for path in added if path.is_relative_to(mount)}
        if below == {mount} and source.stat(str(mount), deadline).get("mode", _FOLDER) & _FOLDER:
            continue
        for path in own_files(below, had):
            carry(path, COVERED / path.parent.relative_to("/"))
            covered.append(mount)
    return list(dict.fromkeys(covered))


def _mount_points(machine: Machine, data: Mapping[str, Any], deadline: Deadline) -> list[PurePosixPath]:
    """Returns where an inspected container's mounts really are, as /usr/lib/modules is for /lib/modules."""

    @cache
    def resolved(path: PurePosixPath) -> PurePosixPath:
        return path if path == path.parent else _followed(machine, resolved(path.parent) / path.name, deadline)

    return [resolved(PurePosixPath(mount["Destination"])) for mount in data["Mounts"]]


def _followed(machine: Machine, path: PurePosixPath, deadline: Deadline) -> PurePosixPath:
    """Returns where a link leads, or the path itself if it is none."""
    target = machine.stat(str(path), deadline).get("linkTarget") or path
    return PurePosixPath(posixpath.normpath(path.parent / target))


def take_name(machine: Machine, deadline: Deadline) -> None:
    """Renames the new container to the name of the one that it replaces, which must be gone."""
    successor = machine.name + SUCCESSOR
    machine.engine.call(f"rename {successor}", lambda api: api.rename(successor, machine.name), deadline)


def own_files(added: Collection[PurePosixPath], mounts: Collection[PurePosixPath]) -> Iterator[PurePosixPath]:
    """Returns the fewest paths that cover what was added to the image, and nothing that is mounted."""
    plain = {path for path in added if not any(path.is_relative_to(m) or m.is_relative_to(path) for m in mounts)}
    return (path for path in sorted(plain) if path.parent not in plain)
