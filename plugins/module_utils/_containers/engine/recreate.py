"""Replacing a container by a new one, which keeps its files, volumes and networks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from ..._core.deadline import Deadline
from ..model.observed import SUCCESSOR
from .api_objects import image_reference
from .client import Engine
from .machine import Machine

_ADDED = 1


def replace(
    machine: Machine, old: Mapping[str, Any], network: str, create: Callable[[Machine], None], deadline: Deadline
) -> None:
    """Replaces a stopped container, which the engine describes as `old`, by the one that `create` makes on `network`.

    The old one goes only once its successor has everything, so a run that is killed loses nothing.
    """
    successor = Machine(machine.engine, machine.name + SUCCESSOR)
    successor.remove(deadline)
    create(successor)
    _copy_files(machine, successor, [PurePosixPath(mount["Destination"]) for mount in old["Mounts"]], deadline)
    for name, endpoint in old["NetworkSettings"]["Networks"].items():
        if name != network:
            successor.enter(name, endpoint.get("Aliases") or (), deadline)
    # Volumes that another container uses stay.
    machine.remove(deadline)
    take_name(machine, deadline)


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


def _copy_files(source: Machine, target: Machine, mounts: Collection[PurePosixPath], deadline: Deadline) -> None:
    """Copies what was added to the source's image, as streams, with owners and modes."""
    engine = source.engine
    changes = engine.call(f"list the files of {source.name}", lambda api: api.diff(source.name) or (), deadline)
    added = {PurePosixPath(change["Path"]) for change in changes if change["Kind"] == _ADDED}

    def copy(path: PurePosixPath, api: Any) -> None:
        api.put_archive(target.name, str(path.parent), api.get_archive(source.name, str(path))[0])

    for path in own_files(added, mounts):
        if not target.has(str(path.parent), deadline):
            # The new image lacks a folder that the old one had.
            target.make_folder(str(path.parent), deadline)
        engine.call(f"copy {path} of {source.name}", partial(copy, path), deadline)


def take_name(machine: Machine, deadline: Deadline) -> None:
    """Renames the new container to the name of the one that it replaces, which must be gone."""
    successor = machine.name + SUCCESSOR
    machine.engine.call(f"rename {successor}", lambda api: api.rename(successor, machine.name), deadline)


def own_files(added: Collection[PurePosixPath], mounts: Collection[PurePosixPath]) -> Iterator[PurePosixPath]:
    """Returns the fewest paths that cover what was added to the image, and nothing that is mounted."""
    plain = {path for path in added if not any(path.is_relative_to(m) or m.is_relative_to(path) for m in mounts)}
    return (path for path in sorted(plain) if path.parent not in plain)
