"""The archives of clusters of hosts, on the controller."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ...module_utils._archives import rotation, snapshot_archive
from ...module_utils._core.codec import Data
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import Problem
from ...module_utils._hosts.plan.backup_steps import FinishRestore, SaveSnapshot
from ...module_utils._model import volumes
from ...module_utils._model.actions import Action
from ...module_utils._model.snapshots import Snapshot
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch


def existing(cluster: ClusterInventory) -> Snapshot | None:
    """Returns the cluster's archive that a backup would replace, and refuses any other file."""
    options = cluster.options
    path, deadline = Path(options.snapshot), Deadline(options.timeout)
    return rotation.replaceable(path, cluster.name, "host", deadline, force=bool(options.force))


def read(cluster: ClusterInventory) -> Snapshot:
    options = cluster.options
    return snapshot_archive.read(Path(cluster.made_archive or options.snapshot), Deadline(options.timeout))


def before_upgrade(cluster: ClusterInventory) -> str:
    """Returns a new path for the snapshot before an upgrade, so that no older one is replaced or passes for it."""
    given = cluster.options.snapshot
    folder = Path(given).parent if given else Path.home() / ".kube" / "evenkeel" / "snapshots"
    return str(folder / f"{cluster.name}-before-upgrade-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz")


def keep(fetched: Path, args: SaveSnapshot, dispatch: Dispatch, deadline: Deadline) -> Data:
    """Stores the archive that a host has made, and returns it as results show it.

    It is checked and packed again, so that nothing but a whole archive ever takes the path's place.
    """
    folder = fetched.with_name("content")
    origin = snapshot_archive.read(fetched, deadline, into=folder).origin
    held = volumes.with_data(args.volumes, _disks(dispatch, {node for volume in args.volumes for node in volume.nodes}))
    return rotation.write(Path(args.path), origin, folder, deadline, volumes=held, keep=args.keep)


def missing_data(dispatch: Dispatch, nodes: Iterable[str]) -> list[Problem]:
    """Returns the problem of a restore whose steps have found volumes without their data, if they have."""
    return volumes.missing_data(_without_data(dispatch, nodes))


def with_missing_volumes(args: FinishRestore, dispatch: Dispatch) -> FinishRestore:
    """Fills in the volumes without data, which each host notes at the end of a restore until the user accepts that."""
    return args if args.accepted else replace(args, volumes_without_data=tuple(_without_data(dispatch, args.nodes)))


def _without_data(dispatch: Dispatch, nodes: Iterable[str]) -> list[str]:
    sought = dispatch.sought_volumes()
    if not sought:
        return []
    judge = volumes.without_data if sought.archived else volumes.empty
    found = judge(sought.volumes, _disks(dispatch, nodes))
    return sorted({*sought.missed, *map(str, found)})


def _disks(dispatch: Dispatch, nodes: Iterable[str]) -> volumes.Disks:
    found = {node: dispatch.learned(Action.FIND_VOLUMES, node).paths_with_data for node in nodes}
    return {node: paths for node, paths in found.items() if paths is not None}
