"""A turn on one cluster among all users of an engine.

It is kept in empty volumes, which need no image, network or running container. A task creates a ticket and then lists
them: of two that do so, at least one sees the other. Names are never used twice, so clearing a lapsed ticket cannot hit
a live one. Labels cannot change, so each renewal is another volume, dated by the engine's clock.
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

_TURN_LABEL = "evenkeel.turn"
_HOLDER_LABEL = "evenkeel.holder"
_TICKET_LABEL = "evenkeel.ticket"
# A listing is not of one instant, and must still find a renewal while the next replaces it.
_RENEWALS_KEPT = 2
_MOST_BACK_OFF = 0.2

Volumes = list[Mapping[str, Any]]


class EngineLease(Lease):
    def __init__(
        self, engine: Engine, cluster: str, ticket: str, dead: str, unkept: Callable[[EngineError], object]
    ) -> None:
        """`dead` is a ticket whose task is known to have ended. `unkept` is told if the engine can keep no ticket."""
        self._engine, self._cluster, self._ticket, self._dead, self._unkept = engine, cluster, ticket, dead, unkept
        self._made: list[str] = []
        self._waiting = False
        self._renewals = 0
        self._renewed_at = 0.0

    @property
    def on_engine(self) -> bool:
        return bool(self._made)

    def take(self, deadline: Deadline) -> None:
        if self._waiting:
            self._check_free(deadline)
            # Two that come at once both give way.
            time.sleep(random.uniform(0, _MOST_BACK_OFF))  # noqa: S311 - no secret
        self._waiting, refused = True, None
        try:
            self._create(self._ticket, deadline)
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
            self._unkept(refused)

    def renew(self, deadline: Deadline) -> None:
        if not self.on_engine:
            return
        if all(volume["Name"] != self._ticket for volume in self._tickets(deadline).get(self._ticket, ())):
            self._regain(deadline)
        self._renewals += 1
        self._create(f"{self._ticket}-{self._renewals}", deadline)
        for name in self._made[1:-_RENEWALS_KEPT]:
            self._remove(name, deadline)

    def release(self, deadline: Deadline) -> None:
        for name in self._made.copy():
            self._remove(name, deadline)

    def _regain(self, deadline: Deadline) -> None:
        """No task clears a ticket that is in time, but `volume prune` does."""
        # By the wall clock, which goes on while the machine sleeps.
        if time.time() - self._renewed_at > self.seconds - 1:
            raise LeaseLostError(self._ticket)
        self._create(self._ticket, deadline)
        try:
            self._check_free(deadline)
        except NotYetError as error:
            raise LeaseLostError(self._ticket) from error

    def _check_free(self, deadline: Deadline) -> None:
        for ticket, volumes in self._tickets(deadline).items():
            if ticket == self._ticket:
                continue
            if ticket != self._dead and self._is_live(ticket, volumes, deadline):
                raise taken_by(volumes[0]["Labels"].get(_HOLDER_LABEL, ""))
            for volume in volumes:
                attempt(partial(self._engine.remove_volume, volume["Name"], deadline))

    def _is_live(self, ticket: str, volumes: Volumes, deadline: Deadline) -> bool:
        if all(volume["Name"] != ticket for volume in volumes):
            return False
        return self._engine.now(deadline) - max(parse_time(v["CreatedAt"]) for v in volumes) <= self.seconds

    def _tickets(self, deadline: Deadline) -> dict[str, Volumes]:
        filters = {"label": f"{_TURN_LABEL}={self._cluster}"}
        tickets: dict[str, Volumes] = {}
        for volume in self._engine.call("list volumes", lambda api: api.volumes(filters)["Volumes"] or (), deadline):
            labels = volume.get("Labels") or {}
            if labels.get(_TURN_LABEL) == self._cluster and _TICKET_LABEL in labels:
                tickets.setdefault(labels[_TICKET_LABEL], []).append(volume)
        return tickets

    def _create(self, name: str, deadline: Deadline) -> None:
        began = time.time()
        # First, since a call that timed out may still have made it.
        self._made += [] if name in self._made else [name]
        labels = {_TURN_LABEL: self._cluster, _TICKET_LABEL: self._ticket, _HOLDER_LABEL: holder()}
        self._engine.create_volume(name, labels, deadline)
        self._renewed_at = began

    def _remove(self, name: str, deadline: Deadline) -> None:
        self._engine.remove_volume(name, deadline)
        self._made = [other for other in self._made if other != name]
