"""Taking turns with runs of other controllers and users, which meet only on the hosts.

Each step keeps a note fresh on its host. A run that is alive has thus left one somewhere, and one that looks at every
host finds it. A plan then begins by claiming the control planes, which fails if anybody did so since it looked.
The look after a plan ends the turn.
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
from ...module_utils._hosts.plan.fleet_plan import step_for
from ...module_utils._hosts.plan.steps import Reboot, SaveSnapshot, TakeLease
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._locking.leases import LEASE_SECONDS, holder
from .controller_lock import playbook_process
from .dispatch import HostStatus

# Two that claimed at once both give way, and must not come back at once.
_MOST_BACK_OFF = 3
# Each look nests Ansible's includes deeper, so looks get rarer as a wait gets long.
_PAUSE_PER_SECOND_WAITED = 1 / 3


def own_turn() -> LeaseHolder:
    locks = Path(tempfile.gettempdir()).stat()
    return LeaseHolder(
        f"{socket.gethostname()} {os.getuid()} {locks.st_dev} {locks.st_ino}", holder(playbook_process())
    )


def rival(looks: Iterable[HostStatus]) -> LeaseHolder | None:
    """A note counts if it was in time when the first host was asked, since its run may have moved on to that one."""
    answers, own = [look for look in looks if look.facts], own_turn().controller
    began = min((look.asked_at for look in answers), default=0)
    notes = ((look.lease, look.answered_at) for look in answers if look.lease)
    live = [note for note, read_at in notes if note.controller != own and read_at + note.seconds_left > began]
    return max(live, key=lambda note: note.seconds_left, default=None)


def pause(other: LeaseHolder | None, waiting_since: float, timeout: float) -> float:
    """Until the next look."""
    waited = time.time() - waiting_since
    seconds = max(min(other.seconds_left, LEASE_SECONDS) if other else 0, waited * _PAUSE_PER_SECOND_WAITED)
    return max(0, min(seconds + random.uniform(0, _MOST_BACK_OFF), timeout - waited))  # noqa: S311 - no secret


def claims(fleet: Fleet, before: Sequence[Step] | None, wave: Sequence[Step], timeout: float) -> list[Step]:
    """The wave that must come between these two, if any. The first of a plan has none `before` it."""
    if before is not None and not _is_silent(before) and not _is_silent(wave):
        return []
    args = TakeLease(max(timeout, LEASE_SECONDS) if _is_silent(wave) else LEASE_SECONDS)
    reached = (host for host in fleet.hosts if host.is_control_plane and host.sighting)
    return [step_for(host, args, critical=False) for host in reached]


def _is_silent(wave: Sequence[Step]) -> bool:
    """The controller does the work, so no host would hear of the run for as long as that takes."""
    return any(isinstance(step.args, (Reboot, SaveSnapshot)) or step.args.files() for step in wave)
