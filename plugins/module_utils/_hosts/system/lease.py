"""A host's note of the run that last worked on it, by which runs of different controllers take turns."""

from __future__ import annotations

import fcntl
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..._locking.leases import Lease, LeaseLostError, taken_by
from .host import Host

_NOTE = "/run/evenkeel.turn"


class StalePlanError(LeaseLostError):
    """Another run has worked here since this one looked, so its plan is out of date."""


@dataclass(frozen=True)
class LeaseHolder:
    # Equal for the runs that a lock file on their controller keeps apart.
    controller: str
    holder: str
    # By the host's clock. No two notes have the same.
    written_at: float = 0
    seconds_left: float = 0


def last_turn(host: Host) -> LeaseHolder | None:
    try:
        note = LeaseHolder(**json.loads(host.read(_NOTE) or ""))
        age = time.monotonic() - note.written_at
    except (ValueError, TypeError):
        return None
    # A note from the future is from before a boot.
    return replace(note, seconds_left=note.seconds_left - age) if age >= 0 else None


def end_turn(host: Host, own: LeaseHolder) -> None:
    """The note stays, so that a run which looked before this moment knows that it must look again."""
    _rewrite(
        host, own, lambda last: 0 if last and last.controller == own.controller and last.seconds_left > 0 else None
    )


class HostLease(Lease):
    def __init__(self, host: Host, own: LeaseHolder, seen: float | None, lasting: float | None = None) -> None:
        """`seen` is when the note was written that this run found lapsed. Only `lasting` can shorten one of its own."""
        self._host, self._own, self._seen, self._lasting = host, own, seen, lasting

    def take(self, deadline: Deadline) -> None:  # noqa: ARG002
        _rewrite(self._host, self._own, self._seconds_after)

    renew = take
    # The run's next step may be on another host, so the note is left to lapse.
    release = take

    def _seconds_after(self, last: LeaseHolder | None) -> float:
        if last and last.controller == self._own.controller:
            return self._lasting or max(self.seconds, last.seconds_left)
        if last and last.written_at != self._seen:
            raise StalePlanError(f"This run lost its turn: {taken_by(last.holder)}.")
        return self._lasting or self.seconds


def _rewrite(host: Host, own: LeaseHolder, seconds_after: Callable[[LeaseHolder | None], float | None]) -> None:
    # A host that can keep no note must still be healed.
    with suppress(OSError), host.path(f"{_NOTE}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        seconds = seconds_after(last_turn(host))
        if seconds is not None:
            with suppress(KubeError):
                host.write(_NOTE, json.dumps(asdict(replace(own, written_at=time.monotonic(), seconds_left=seconds))))
