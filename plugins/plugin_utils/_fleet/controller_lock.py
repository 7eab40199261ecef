"""One user's runs on this controller take turns on a cluster, from their first look to their report."""

from __future__ import annotations

import multiprocessing
import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from ...module_utils._core.deadline import Deadline
from ...module_utils._locking.file_lock import FileLock
from ...module_utils._locking.leases import Tell, holder, in_turn
from ...module_utils._model.node import Role
from .cluster_inventory import ClusterInventory
from .run_directory import RunDirectory

# Each task is a process of its own, so another holds the locks for as long as the playbook runs and wants them.
_KEEPER = 'while kill -0 "$1" && [ -e "$2" ]; do sleep 1; done'
_HELD = "held"


def take(rosters: Sequence[ClusterInventory], address_of: Callable[[str], str], tell: Tell) -> None:
    """Runs meet if they share the cluster's name and a control plane. All lock in one order, so none can deadlock."""
    # An earlier role of this playbook may have failed before its report.
    give_back()
    wanted = {
        f"fleet {cluster_inventory.name} {address_of(host)}": cluster_inventory
        for cluster_inventory in rosters
        for host, role in cluster_inventory.roles.items()
        if role is Role.CONTROL_PLANE
    }
    if not wanted:
        return
    playbook = playbook_process()
    deadlines = {cluster_inventory.name: Deadline(cluster_inventory.choices.timeout) for cluster_inventory in rosters}
    locks = {key: FileLock(key) for key in sorted(wanted)}
    with ExitStack() as undo:
        for key, lock in locks.items():
            name = wanted[key].name
            in_turn(partial(lock.take, holder(playbook)), f"the cluster {name}", deadlines[name], tell)
            undo.callback(lock.release)
        _notes().put(_HELD, [str(lock.path) for lock in locks.values()])
        subprocess.Popen(
            ["sh", "-c", _KEEPER, "sh", str(playbook), locks[min(locks)].path],
            pass_fds=[lock.handle for lock in locks.values()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        undo.pop_all()
    for lock in locks.values():
        os.close(lock.handle)


def playbook_process() -> int | None:
    return (multiprocessing.parent_process() or multiprocessing.current_process()).pid


def give_back() -> None:
    held = _notes().get(_HELD)
    if held:
        _notes().put(_HELD, [])
        for path in held:
            Path(path).unlink(missing_ok=True)


def _notes() -> RunDirectory:
    return RunDirectory("turns")
