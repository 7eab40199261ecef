"""Steps for hosts, and the waves that order them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from ..._core.errors import Problem
from ..._model.labels import LabelsAndTaints
from ..model.fleet import Fleet
from ..model.state import Data, FleetHost


class Act(str, Enum):
    OBSERVE = "observe"
    TAKE_TURN = "take_turn"
    LISTEN = "listen"
    PROBE_PORTS = "probe_ports"
    STOP_LISTENING = "stop_listening"
    PREPARE = "prepare"
    RESOLVE_VERSION = "resolve_version"
    INSTALL = "install"
    FOUND = "found"
    INVITE = "invite"
    JOIN = "join"
    CONFIGURE = "configure"
    START = "start"
    STOP = "stop"
    RESTART = "restart"
    MIGRATE_DATASTORE = "migrate_datastore"
    SET_ADDON = "set_addon"
    MARK = "mark"
    DRAIN = "drain"
    UNCORDON = "uncordon"
    HAND_OVER = "hand_over"
    REBOOT = "reboot"
    RELEASE = "release"
    REMOVE_MEMBER = "remove_member"
    REMOVE_NODE = "remove_node"
    UNINSTALL = "uninstall"
    RENEW_CERTIFICATES = "renew_certificates"
    SNAPSHOT = "snapshot"
    CHECK_SPACE = "check_space"
    UNPACK = "unpack"
    HALT = "halt"
    RESTORE = "restore"
    REJOIN = "rejoin"
    FIND_VOLUMES = "find_volumes"
    FINISH_RESTORE = "finish_restore"
    STAGE = "stage"
    UPGRADE = "upgrade"
    FINISH_UPGRADE = "finish_upgrade"
    AWAIT_SERVICE = "await_service"
    AWAIT_READY = "await_ready"
    AWAIT_DNS = "await_dns"


CHANGES_NOTHING = frozenset(
    {
        *(Act.OBSERVE, Act.TAKE_TURN, Act.LISTEN, Act.PROBE_PORTS, Act.STOP_LISTENING, Act.RESOLVE_VERSION),
        *(Act.CHECK_SPACE, Act.FIND_VOLUMES, Act.AWAIT_SERVICE, Act.AWAIT_READY, Act.AWAIT_DNS),
    }
)
# These run in check mode too.
PORT_CHECKS = frozenset({Act.LISTEN, Act.PROBE_PORTS, Act.STOP_LISTENING})
# These run after a failure too.
CLEAN_UPS = frozenset({Act.STOP_LISTENING, Act.TAKE_TURN, Act.OBSERVE})


@dataclass(frozen=True)
class Order:
    act: Act
    # The inventory name of the host that it is about, and that of the host that carries it out.
    host: str
    on: str
    node: str
    data: Data = field(default_factory=dict, repr=False)
    # Whether its failure ends the cluster's waves, as opposed to only those of its host.
    critical: bool = True
    why: tuple[str, ...] = ()


@dataclass
class FleetPlan:
    waves: list[tuple[Order, ...]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    # Why nothing will be changed. Its waves then only look for more reasons.
    refusal: list[Problem] = field(default_factory=list)
    # Whether another plan follows once all its steps have succeeded.
    continues: bool = False
    # The archive that the run is about, as results show it.
    snapshot: Data | None = None

    def together(self, orders: Iterable[Order]) -> None:
        wave = tuple(orders)
        if wave:
            self.waves.append(wave)

    def then(self, order: Order) -> None:
        self.waves.append((order,))

    @property
    def orders(self) -> list[Order]:
        return [order for wave in self.waves for order in wave]


def order(
    act: Act,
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
    plan.then(order(Act.AWAIT_READY, delegate, awaited=awaited, starts=starts, **data))
    plan.together(order(Act.AWAIT_DNS, host, critical=False) for host in hosts)
