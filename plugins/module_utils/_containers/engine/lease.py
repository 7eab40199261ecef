"""The lease on a cluster in containers, which all users of an engine see.

It is kept in empty volumes, which need no image, network or running container. A task creates a volume with the name of
its lease and then lists the others: of two tasks that do so, at least one sees the other. Names are never used twice,
so clearing a lapsed lease cannot hit a live one. Labels cannot change, so each renewal is another volume, dated by the
engine's clock.
"""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.times import parse_time
from ..._locking.leases import Lease, LeaseLostError, holder, taken_by
from .client import Engine, EngineError

# Other releases that share the engine read these labels, so they keep their names.
_CLUSTER_LABEL = "evenkeel.turn"
_HOLDER_LABEL = "evenkeel.holder"
_LEASE_LABEL = "evenkeel.ticket"
# A listing is not of one instant, and must still find a renewal while the next replaces it.
_RENEWALS_KEPT = 2
_MOST_BACK_OFF = 0.2

Volumes = list[Mapping[str, Any]]


class EngineLease(Lease):
    """A task's lease, called `name`.

    `abandoned` names a lease whose task is known to have ended. If the engine cannot create a volume, the task goes on
    without a lease, and `warn` is called with the error.
    """

    def __init__(
        self, engine: Engine, cluster: str, name: str, abandoned: str, warn: Callable[[EngineError], object]
    ) -> None:
        self._engine, self._cluster, self._name, self._abandoned, self._warn = engine, cluster, name, abandoned, warn
        self._made: list[str] = []
        self._waiting = False
        self._renewals = 0
        self._renewed_at = 0.0

    @property
    def on_engine(self) -> bool:
        """Whether the engine may still have volumes of this lease."""
        return bool(self._made)

    def take(self, deadline: Deadline) -> None:
        if self._waiting:
            self._check_free(deadline)
            # Two that come at once both give way.
            time.sleep(random.uniform(0, _MOST_BACK_OFF))  # noqa: S311 - no secret
        self._waiting, refused = True, None
        try:
            self._create(self._name, deadline)
        except EngineError as error:
            # On a full disk, destroying a cluster is the cure.
            refused = error
        try:
            self._check_free(deadline)
        except NotYetError:
            self.release(deadline)
            raise
        if refused:
            attempt(lambda: self.release(deadline))
            self._warn(refused)

    def renew(self, deadline: Deadline) -> None:
        if not self.on_engine:
            return
        if all(volume["Name"] != self._name for volume in self._volumes_by_lease(deadline).get(self._name, ())):
            self._regain(deadline)
        self._renewals += 1
        self._create(f"{self._name}-{self._renewals}", deadline)
        for name in self._made[1:-_RENEWALS_KEPT]:
            self._remove(name, deadline)

    def release(self, deadline: Deadline) -> None:
        for name in self._made.copy():
            self._remove(name, deadline)

    def _regain(self, deadline: Deadline) -> None:
        """Takes the lease again after its volume has gone. No task clears a valid lease, but `volume prune` does."""
        # By the wall clock, which goes on while the machine sleeps.
        if time.time() - self._renewed_at > self.seconds - 1:
            raise LeaseLostError(self._name)
        self._create(self._name, deadline)
        try:
            self._check_free(deadline)
        except NotYetError as error:
            raise LeaseLostError(self._name) from error

    def _check_free(self, deadline: Deadline) -> None:
        for lease, volumes in self._volumes_by_lease(deadline).items():
            if lease == self._name:
                continue
            if lease != self._abandoned and self._is_live(lease, volumes, deadline):
                raise taken_by(volumes[0]["Labels"].get(_HOLDER_LABEL, ""))
            for volume in volumes:
                attempt(partial(self._engine.remove_volume, volume["Name"], deadline))

    def _is_live(self, lease: str, volumes: Volumes, deadline: Deadline) -> bool:
        if all(volume["Name"] != lease for volume in volumes):
            return False
        return self._engine.now(deadline) - max(parse_time(v["CreatedAt"]) for v in volumes) <= self.seconds

    def _volumes_by_lease(self, deadline: Deadline) -> dict[str, Volumes]:
        filters = {"label": f"{_CLUSTER_LABEL}={self._cluster}"}
        leases: dict[str, Volumes] = {}
        for volume in self._engine.call("list volumes", lambda api: api.volumes(filters)["Volumes"] or (), deadline):
            labels = volume.get("Labels") or {}
            if labels.get(_CLUSTER_LABEL) == self._cluster and _LEASE_LABEL in labels:
                leases.setdefault(labels[_LEASE_LABEL], []).append(volume)
        return leases

    def _create(self, name: str, deadline: Deadline) -> None:
        began = time.time()
        # First, since a call that timed out may still have made it.
        self._made += [] if name in self._made else [name]
        labels = {_CLUSTER_LABEL: self._cluster, _LEASE_LABEL: self._name, _HOLDER_LABEL: holder()}
        self._engine.create_volume(name, labels, deadline)
        self._renewed_at = began

    def _remove(self, name: str, deadline: Deadline) -> None:
        self._engine.remove_volume(name, deadline)
        self._made = [other for other in self._made if other != name]
