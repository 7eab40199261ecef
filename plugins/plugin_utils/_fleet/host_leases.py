"""Keeps the runs of different controllers and users apart, with leases on the hosts, which are all that they share.

Each step renews a lease on its host. A run that is alive thus holds one somewhere, and a run that observes every host
finds it. A plan then begins by taking the leases of the control planes, which fails if another run has done so since
they were observed. Observing the hosts after a plan ends the leases.
"""

from __future__ import annotations

import os
import random
import socket
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.step import Step
from ...module_utils._hosts.plan.backup_steps import SaveSnapshot
from ...module_utils._hosts.plan.fleet_plan import step_for
from ...module_utils._hosts.plan.steps import Reboot, TakeLease
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._locking.leases import LEASE_SECONDS, holder
from .controller_lock import playbook_process
from .dispatch import HostStatus

# Two runs that took leases at once both give way, and must not come back at once.
_MOST_BACK_OFF = 3
# Each round nests Ansible's includes deeper, so rounds get rarer as a wait gets long.
_PAUSE_PER_SECOND_WAITED = 1 / 3


def own_lease() -> LeaseHolder:
    """Returns this run as a lease holder. Runs that share the controller's lock files count as one controller."""
    locks = Path(tempfile.gettempdir()).stat()
    controller = f"{socket.gethostname()} {os.getuid()} {locks.st_dev} {locks.st_ino}"
    return LeaseHolder(controller, holder(playbook_process()))


def other_holder(statuses: Iterable[HostStatus]) -> LeaseHolder | None:
    """Returns another controller's run that holds a lease on one of these hosts, if there is one.

    A lease counts if it was valid when the first host was asked, since its run may have moved on to that host.
    """
    answers, own = [status for status in statuses if status.facts], own_lease().controller
    began = min((status.asked_at for status in answers), default=0)
    leases = ((status.lease, status.answered_at) for status in answers if status.lease)
    valid = [lease for lease, read_at in leases if lease.controller != own and read_at + lease.seconds_left > began]
    return max(valid, key=lambda lease: lease.seconds_left, default=None)


def pause(other: LeaseHolder | None, waiting_since: float, timeout: float) -> float:
    """Returns the seconds until a run that waits for a lease observes the hosts again."""
    waited = time.time() - waiting_since
    seconds = max(min(other.seconds_left, LEASE_SECONDS) if other else 0, waited * _PAUSE_PER_SECOND_WAITED)
    return max(0, min(seconds + random.uniform(0, _MOST_BACK_OFF), timeout - waited))  # noqa: S311 - no secret


def lease_steps(fleet: Fleet, before: Sequence[Step] | None, wave: Sequence[Step], timeout: float) -> list[Step]:
    """Returns the steps that must take leases between these two waves. The first of a plan has none `before` it."""
    unrenewed = _renews_no_lease(wave)
    if before is not None and not _renews_no_lease(before) and not unrenewed:
        return []
    args = TakeLease(max(timeout, LEASE_SECONDS) if unrenewed else LEASE_SECONDS)
    return [step_for(host, args, critical=False) for host in fleet.control_planes if host.facts]


def _renews_no_lease(wave: Sequence[Step]) -> bool:
    """Returns whether the controller does some of the wave's work, during which no host hears of the run."""
    return any(isinstance(step.args, (Reboot, SaveSnapshot)) or step.args.files() for step in wave)
