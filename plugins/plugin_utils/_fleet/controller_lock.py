"""The lock that lets only one of a user's runs on this controller work on a cluster, from its start to its report."""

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
from ...module_utils._locking.leases import Tell, acquire, holder
from ...module_utils._model.node import Role
from .cluster_inventory import ClusterInventory
from .run_directory import RunDirectory

# Each task is a process of its own, so another holds the locks for as long as the playbook runs and wants them.
_KEEPER = 'while kill -0 "$1" && [ -e "$2" ]; do sleep 1; done'
_HELD = "held"


def take(clusters: Sequence[ClusterInventory], address_of: Callable[[str], str], tell: Tell) -> None:
    """Waits for the clusters' locks, and holds them until `release` or the end of the playbook.

    Two runs share a lock if they share the cluster's name and a control plane.
    All runs lock in one order, so none can deadlock.
    """
    # An earlier role of this playbook may have failed before its report.
    release()
    needed = {
        f"fleet {cluster.name} {address_of(host)}": cluster
        for cluster in clusters
        for host, role in cluster.roles.items()
        if role is Role.CONTROL_PLANE
    }
    if not needed:
        return
    playbook = playbook_process()
    deadlines = {cluster.name: Deadline(cluster.options.timeout) for cluster in clusters}
    locks = {key: FileLock(key) for key in sorted(needed)}
    with ExitStack() as undo:
        for key, lock in locks.items():
            name = needed[key].name
            acquire(partial(lock.take, holder(playbook)), f"the cluster {name}", deadlines[name], tell)
            undo.callback(lock.release)
        _lock_list().put(_HELD, [str(lock.path) for lock in locks.values()])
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
    """Returns the id of the ansible-playbook process, of which each task is a child."""
    return (multiprocessing.parent_process() or multiprocessing.current_process()).pid


def release() -> None:
    held = _lock_list().get(_HELD)
    if held:
        _lock_list().put(_HELD, [])
        for path in held:
            Path(path).unlink(missing_ok=True)


def _lock_list() -> RunDirectory:
    return RunDirectory("locks")
