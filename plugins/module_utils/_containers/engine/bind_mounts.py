"""Mounting paths of the engine's host, without the engine making a root-owned folder for one that is missing."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..._core.deadline import Deadline
from ..model.mounts import PROPAGATIONS, Mount
from ..model.observed import Container
from ..plan.mount_sources import missing_problem
from . import host_probe
from .api_objects import CLUSTER_LABEL
from .client import Engine

# The engine provides these for every kind node, whether its host has them or not.
_STANDARD = ("/lib/modules", "/dev/mapper")
_HOST = "/evenkeel-host"


def add_mounts(host_config: dict[str, Any], mounts: Iterable[Mount], engine: Engine, deadline: Deadline) -> None:
    """Adds mounts to a container's HostConfig.

    Docker makes a missing source in `Binds` at every start, and refuses one in `Mounts`. Podman makes one only when
    it creates the container, and its `Mounts` cannot hold a comma.
    """
    for mount in mounts:
        if not mount.is_path or mount.source in _STANDARD or engine.facts.podman or _relabels(mount, engine, deadline):
            host_config.setdefault("Binds", []).append(str(mount))
            continue
        entry = {"Type": "bind", "Source": mount.source, "Target": mount.target, "ReadOnly": mount.read_only}
        for option in mount.options.split(","):
            if option in PROPAGATIONS:
                entry["BindOptions"] = {"Propagation": option}
            elif option in ("cached", "delegated"):
                entry["Consistency"] = option
        host_config.setdefault("Mounts", []).append(entry)


def _relabels(mount: Mount, engine: Engine, deadline: Deadline) -> bool:
    """Returns whether the mount asks an engine with SELinux for a label, which only `Binds` can do."""
    if not {"z", "Z"}.intersection(mount.options.split(",")):
        return False
    return "name=selinux" in (engine.call("describe itself", lambda api: api.info(), deadline)["SecurityOptions"] or ())


def missing(engine: Engine, paths: Iterable[str], cluster: str, image: str, deadline: Deadline) -> list[str]:
    """Returns the paths that the engine's host lacks. A Podman elsewhere can only be asked if it has the image."""
    asked = sorted(set(paths).difference(_STANDARD))
    if not engine.facts.podman:
        return _refused_by_docker(engine, asked, deadline)
    if engine.facts.local:
        return [path for path in asked if _is_missing_here(path)]
    if not asked or not host_probe.has_image(engine, image, deadline):
        return []
    with host_probe.probe(
        engine, cluster, image, deadline, unique=True, HostConfig={"Binds": [f"/:{_HOST}:ro"]}
    ) as probe:
        return [path for path in asked if not probe.has(_HOST + path, deadline)]


def _is_missing_here(path: str) -> bool:
    try:
        os.stat(path)  # noqa: PTH116 - Path.exists hides which error it was
    except OSError as error:
        # The engine may see into a folder that this user cannot.
        return not isinstance(error, PermissionError)
    return False


def _refused_by_docker(engine: Engine, paths: Sequence[str], deadline: Deadline) -> list[str]:
    """Returns the paths that Docker will not mount. It names only the first, so a refused list is tried in halves."""
    mounts = [{"Type": "bind", "Source": path, "Target": f"/{index}"} for index, path in enumerate(paths)]
    if not paths or "invalid mount config" not in host_probe.objection(engine, deadline, HostConfig={"Mounts": mounts}):
        return []
    if len(paths) == 1:
        return list(paths)
    half = len(paths) // 2
    return _refused_by_docker(engine, paths[:half], deadline) + _refused_by_docker(engine, paths[half:], deadline)


def with_missing_sources(engine: Engine, containers: Sequence[Container], deadline: Deadline) -> list[Container]:
    """Returns the containers with their missing mount sources, and notes those for `Machine.check_mounts`."""
    if not containers:
        return []
    sources = {c.name: sorted({mount.source for mount in c.mounts if mount.is_path}) for c in containers}
    paths = (path for own in sources.values() for path in own)
    first = containers[0]
    gone = set(missing(engine, paths, first.labels.get(CLUSTER_LABEL, first.name), first.image, deadline))
    found = [replace(c, missing_sources=tuple(path for path in sources[c.name] if path in gone)) for c in containers]
    for container in found:
        engine.missing_mounts[container.name] = [missing_problem(p, container.name) for p in container.missing_sources]
    return found
