"""Steps for hosts, and the waves that order them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._core.errors import Problem
from ..._model.actions import Action
from ..._model.labels import LabelsAndTaints
from ..._model.plan import Plan
from ..model.fleet import Fleet
from ..model.state import Data, FleetHost

CHANGES_NOTHING = frozenset(
    {
        *(
            Action.OBSERVE,
            Action.TAKE_TURN,
            Action.LISTEN,
            Action.PROBE_PORTS,
            Action.STOP_LISTENING,
            Action.RESOLVE_VERSION,
        ),
        *(Action.CHECK_SPACE, Action.FIND_VOLUMES, Action.AWAIT_SERVICE, Action.AWAIT_READY, Action.AWAIT_DNS),
    }
)
# These run in check mode too.
PORT_CHECKS = frozenset({Action.LISTEN, Action.PROBE_PORTS, Action.STOP_LISTENING})
# These run after a failure too.
CLEAN_UPS = frozenset({Action.STOP_LISTENING, Action.TAKE_TURN, Action.OBSERVE})


@dataclass(frozen=True)
class Order:
    act: Action
    # The inventory name of the host that it is about, and that of the host that carries it out.
    host: str
    on: str
    node: str
    data: Data = field(default_factory=dict, repr=False)
    # Whether its failure ends the cluster's waves, as opposed to only those of its host.
    critical: bool = True
    why: tuple[str, ...] = ()


@dataclass
class FleetPlan(Plan[Order]):
    # Why nothing will be changed. Its waves then only look for more reasons.
    refusal: list[Problem] = field(default_factory=list)
    # Whether another plan follows once all its steps have succeeded.
    continues: bool = False
    # The archive that the run is about, as results show it.
    snapshot: Data | None = None

    @property
    def orders(self) -> list[Order]:
        return [order for wave in self.waves for order in wave]


def order(
    act: Action,
    subject: FleetHost,
    on: FleetHost | None = None,
    *,
    critical: bool | None = None,
    why: Sequence[str] = (),
    **data: Any,
) -> Order:
    """Unless told otherwise, only a control plane's failure holds up the others."""
    about = {"role": subject.role.value, "address": subject.address, **data}
    ends_all = subject.is_control_plane if critical is None else critical
    return Order(act, subject.host, (on or subject).host, subject.name, about, ends_all, tuple(why))


def marks_data(marks: LabelsAndTaints) -> Data:
    return vars(marks)


def await_ready(plan: FleetPlan, fleet: Fleet, hosts: Sequence[FleetHost], delegate: FleetHost, **data: Any) -> None:
    """The Nodes and DNS as the API tells of them, then an answer from DNS on each of the hosts."""
    starts = {
        host.name: [host.sighting.survey.booted_at, host.installation.service.started_at]
        for host in fleet.members
        if host.sighting and host.installation and host.running
    }
    awaited = {host.host: host.name for host in hosts}
    plan.then(order(Action.AWAIT_READY, delegate, awaited=awaited, starts=starts, **data))
    plan.together(order(Action.AWAIT_DNS, host, critical=False) for host in hosts)
