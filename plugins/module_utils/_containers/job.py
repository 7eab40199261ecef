"""A run of a module that may use a container engine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._core.errors import KubeError, warning
from .._core.job import Job
from .._core.progress import RUNNING
from .._locking.file_lock import FileLock
from .._locking.leases import acquire, holder, holding
from .._model.actions import Action
from .engine.client import Engine
from .engine.connection import Connection
from .engine.lease import EngineLease
from .engine.pull_progress import PullMeter


@dataclass
class EngineJob(Job):
    connection: Connection = field(default_factory=Connection)
    # The name and the distribution of the task's cluster, once it has been looked for.
    subject: tuple[str, str] | None = None
    # Whether the task may raise the inotify limits of the engine's host.
    raise_limits: bool = False

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.connection, self.deadline)

    def pulling(self, image: str) -> Callable[[Mapping[str, Any]], object]:
        """Returns the function that turns the engine's reports on the pull of an image into progress lines."""
        return PullMeter(lambda text: self.report_step(RUNNING, Action.PULL_IMAGE.value, None, image, text))

    @contextmanager
    def locking(self, cluster: str) -> Iterator[None]:
        """Locks a cluster for this task.

        A file lock, which ends with a killed task, keeps out this user's other tasks. A lease on the engine keeps out
        those of other users and machines.
        """
        if self.check_mode:
            yield
            return

        def warn_unlocked(error: KubeError) -> None:
            message = f"Tasks of other users and machines cannot see that this one is changing {cluster}. {error}"
            self.warnings.append(warning("turn_not_kept", message, "Check the engine's disk."))

        what, lease_name = f"the cluster {cluster}", f"evenkeel-turn-{os.urandom(8).hex()}"
        lock = FileLock(f"{self.engine.url} {cluster}")
        dead = acquire(lambda: lock.take(holder(), lease_name), what, self.deadline, self.report_progress)
        lease = EngineLease(self.engine, cluster, lease_name, dead, warn_unlocked)
        try:
            with holding(lease, what, self.deadline, self.report_progress):
                yield
        finally:
            lock.release(leave_note=lease.on_engine)
