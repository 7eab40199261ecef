"""Keeps users' data in the snap's folders, which a purge would delete, while MicroK8s is installed anew."""

from __future__ import annotations

import shutil
from pathlib import Path

from ....system.host import Host
from ..layout import COMMON

# Where hostpath-storage keeps its volumes by default, and where they wait.
_DEFAULT_STORAGE = f"{COMMON}/default-storage"
_KEPT_STORAGE = "/var/snap/evenkeel-microk8s-volumes"
# Where all else waits that users and add-ons have stored in COMMON.
_KEPT_OTHERS = "/var/snap/evenkeel-microk8s-data"
# The snap's own folders, and the one in var that holds volumes.
_SNAPS_OWN = ("addons", "etc", "hooks", "opt", "plugins", "run", "var")
_OPENEBS = "var/openebs"


def set_aside(host: Host) -> None:
    """Moves the data out of the snap's folders."""
    _move(host.path(_DEFAULT_STORAGE), host.path(_KEPT_STORAGE))
    _move_others(host.path(COMMON), host.path(_KEPT_OTHERS))


def put_back(host: Host) -> None:
    """Moves the data that was set aside into the new snap's folders."""
    _move(host.path(_KEPT_STORAGE), host.path(_DEFAULT_STORAGE))
    _move_others(host.path(_KEPT_OTHERS), host.path(COMMON))


def discard(host: Host) -> None:
    for folder in (_KEPT_STORAGE, _KEPT_OTHERS):
        shutil.rmtree(host.path(folder), ignore_errors=True)


def _move_others(source: Path, target: Path) -> None:
    for name in (*(entry.name for entry in source.glob("*") if entry.name not in _SNAPS_OWN), _OPENEBS):
        # A folder that the new snap has made for itself stays, and the old one with it.
        if not (target / name).exists():
            _move(source / name, target / name)


def _move(source: Path, target: Path) -> None:
    """Renames a folder, so that the data is always whole in one place. It fails if the target holds any."""
    if source.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
