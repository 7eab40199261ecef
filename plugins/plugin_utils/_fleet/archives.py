"""The archives of clusters of hosts, on the controller."""

from __future__ import annotations

import time
from collections.abc import Iterable
from pathlib import Path

from ...module_utils._archives import rotation, snapshot_archive
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import Problem
from ...module_utils._hosts.model.state import Data
from ...module_utils._model import volumes
from ...module_utils._model.snapshots import Snapshot
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch


def existing(cluster_inventory: ClusterInventory) -> Snapshot | None:
    """Returns the cluster's archive that a backup would replace, and refuses any other file."""
    choices = cluster_inventory.choices
    path, deadline = Path(choices.snapshot), Deadline(choices.timeout)
    return rotation.replaceable(path, cluster_inventory.name, "host", deadline, force=bool(choices.force))


def read(cluster_inventory: ClusterInventory) -> Snapshot:
    return snapshot_archive.read(Path(cluster_inventory.choices.snapshot), Deadline(cluster_inventory.choices.timeout))


def before_upgrade(cluster_inventory: ClusterInventory) -> str:
    """A new name each time: an older archive must neither be replaced nor pass for this one."""
    given = cluster_inventory.choices.snapshot
    folder = Path(given).parent if given else Path.home() / ".kube" / "evenkeel" / "snapshots"
    return str(
        folder / f"{cluster_inventory.name}-before-upgrade-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz"
    )


def keep(fetched: Path, data: Data, dispatch: Dispatch, deadline: Deadline) -> Data:
    """Stores the archive that a host made for the order with this `data`.

    It is checked and packed again, so that nothing but a whole archive ever takes the path's place.
    """
    folder = fetched.with_name("content")
    origin = snapshot_archive.read(fetched, deadline, into=folder).origin
    bound = list(map(volumes.parse_volume, data["volumes"]))
    held = volumes.with_data(bound, _disks(dispatch, {node for volume in bound for node in volume.nodes}))
    return rotation.write(Path(data["path"]), origin, folder, deadline, volumes=held, keep=data["keep"])


def missing_data(dispatch: Dispatch, nodes: Iterable[str]) -> list[Problem]:
    """Returns the problem of a restore whose steps have found volumes without their data, if they have."""
    return volumes.missing_data(_without_data(dispatch, nodes))


def to_remember(data: Data, dispatch: Dispatch) -> list[str]:
    """Returns the volumes without data that a host notes when it ends a restore by the order with this `data`."""
    return [] if data["accepted"] else _without_data(dispatch, data["nodes"])


def _without_data(dispatch: Dispatch, nodes: Iterable[str]) -> list[str]:
    sought = dispatch.learned("volumes")
    if not sought:
        return []
    judge = volumes.without_data if sought["archived"] else volumes.empty
    found = judge(map(volumes.parse_volume, sought["volumes"]), _disks(dispatch, nodes))
    return sorted({*sought["missed"], *map(str, found)})


def _disks(dispatch: Dispatch, nodes: Iterable[str]) -> volumes.Disks:
    found = {node: dispatch.learned(f"paths with data on {node}") for node in nodes}
    return {node: paths for node, paths in found.items() if paths is not None}
