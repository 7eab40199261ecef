"""The lease on a host: a file that names the run that last worked on it. It keeps different controllers apart."""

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

_LEASE_FILE = "/run/evenkeel.turn"


class StalePlanError(LeaseLostError):
    """Another run has worked on this host since this run gathered its facts, so this run's plan is out of date."""


@dataclass(frozen=True)
class LeaseHolder:
    """The content of the lease file. The names of the fields are its JSON keys."""

    # Equal for the runs that a lock file on their controller keeps apart.
    controller: str
    holder: str
    # By the host's clock. No two leases have the same.
    written_at: float = 0
    seconds_left: float = 0


def read_lease(host: Host) -> LeaseHolder | None:
    """Returns the host's last lease, with the seconds that it has left now, or None if there is none."""
    try:
        lease = LeaseHolder(**json.loads(host.read(_LEASE_FILE) or ""))
        age = time.monotonic() - lease.written_at
    except (ValueError, TypeError):
        return None
    # A lease from the future is from before a boot.
    return replace(lease, seconds_left=lease.seconds_left - age) if age >= 0 else None


def end_lease(host: Host, own: LeaseHolder) -> None:
    """Lets this controller's lease expire now.

    The file stays, so that a run which gathered its facts before this moment knows that it must gather them again.
    """
    _rewrite(
        host, own, lambda last: 0 if last and last.controller == own.controller and last.seconds_left > 0 else None
    )


class HostLease(Lease):
    """This run's lease on this host, which is held while a step runs.

    `seen` is the `written_at` of the expired lease that this run found when it gathered facts. `lasting` sets the
    duration, and is the only way to shorten a lease that this controller holds.
    """

    def __init__(self, host: Host, own: LeaseHolder, seen: float | None, lasting: float | None = None) -> None:
        self._host, self._own, self._seen, self._lasting = host, own, seen, lasting

    def take(self, deadline: Deadline) -> None:  # noqa: ARG002
        _rewrite(self._host, self._own, self._seconds_after)

    renew = take
    # The run's next step may be on another host, so the lease is left to lapse.
    release = take

    def _seconds_after(self, last: LeaseHolder | None) -> float:
        if last and last.controller == self._own.controller:
            return self._lasting or max(self.seconds, last.seconds_left)
        if last and last.written_at != self._seen:
            raise StalePlanError(f"This run lost its lock: {taken_by(last.holder)}.")
        return self._lasting or self.seconds


def _rewrite(host: Host, own: LeaseHolder, seconds_after: Callable[[LeaseHolder | None], float | None]) -> None:
    """Writes our lease for as long as `seconds_after` says, given the last lease. If it says None, writes nothing."""
    # A host that cannot write the file must still be healed.
    with suppress(OSError), host.path(f"{_LEASE_FILE}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        seconds = seconds_after(read_lease(host))
        if seconds is not None:
            with suppress(KubeError):
                host.write(
                    _LEASE_FILE, json.dumps(asdict(replace(own, written_at=time.monotonic(), seconds_left=seconds)))
                )
