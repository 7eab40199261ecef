"""A change that all control planes must go through together, such as a new token. `site` does it before all else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from ..._core.errors import refusal
from ..._model import policy
from ..._model.datastore import SQLITE
from ..model.fleet import Fleet, unlisted_control_planes
from ..model.host import FleetHost, Membership
from ..model.step import Step


class Obstacle(Enum):
    """What a plan must first clear away, so that the next one can hold the procedure."""

    SERVERS_DOWN = auto()
    SERVERS_TO_REJOIN = auto()


@dataclass(frozen=True)
class Procedure:
    # A wave that needs no API, and that a stopped control plane may need in order to start.
    preparation: Sequence[Step] = ()
    waves: Sequence[Sequence[Step]] = ()
    # The hosts that the waves restart.
    restarted: Sequence[FleetHost] = ()
    obstacle: Obstacle | None = None


def obstacle_to(fleet: Fleet, doing: str, *, begun: bool) -> Obstacle | None:
    """Returns why the control planes cannot go through a procedure yet, or refuses if this run cannot change that."""
    for host in fleet.servers:
        if not host.managed:
            raise refusal(
                "outside_limit", f"{doing} takes a restart of {host.host}.", "Include it in the run.", host.name
            )
    works = fleet.answers and all(host.running for host in fleet.servers)
    if works and fleet.store.type != SQLITE:
        works = all(member.healthy for host in fleet.servers if (member := fleet.store.member_of(host.node)))
    rejoining = [host for host in fleet.control_planes if host.managed and host.is_new]
    if not begun and any(host.installation or fleet.store.member_of(host.node) for host in rejoining):
        return Obstacle.SERVERS_TO_REJOIN
    if not works:
        return Obstacle.SERVERS_DOWN
    present = {fleet.store.member_of(host.node) for host in fleet.servers}
    absent = [host.host for host in fleet.control_planes if host.membership is Membership.UNREACHABLE]
    absent += [member.node or str(member) for member in fleet.store.members if member not in present]
    absent += unlisted_control_planes(fleet)
    if absent:
        message = f"{doing} takes every control plane of {fleet.name}, and {absent[0]} is not there."
        raise refusal("servers_unreachable", message, "Bring it back, or remove it with evenkeel.kube.remove_node.")
    return None


def in_rolling_order(fleet: Fleet, servers: Sequence[FleetHost]) -> list[FleetHost]:
    """Returns the control planes in the order of their restarts, or refuses if those would cost quorum."""
    ordered = policy.rolling_order(servers, fleet.view_of)
    policy.check_rolling(fleet.store, map(fleet.view_of, ordered), "Restarting")
    return list(ordered)
