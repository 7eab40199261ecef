"""Steps, and the plan that orders them into waves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum

from ..._core.errors import Problem
from ..model.record import Record


class Action(str, Enum):
    PULL_IMAGE = "pull_image"
    MAKE_FOLDER = "make_folder"
    RECORD = "record"
    CREATE_NETWORK = "create_network"
    TAKE_OVER = "take_over"
    ATTACH = "attach"
    CREATE_BALANCER = "create_balancer"
    CONFIGURE_BALANCER = "configure_balancer"
    CREATE_REGISTRY = "create_registry"
    REMOVE_REGISTRY = "remove_registry"
    ATTACH_REGISTRY = "attach_registry"
    DETACH_REGISTRY = "detach_registry"
    CONFIGURE_REGISTRIES = "configure_registries"
    ANNOUNCE_REGISTRY = "announce_registry"
    CREATE = "create"
    START = "start"
    UNPAUSE = "unpause"
    RESTART_SERVICE = "restart_service"
    RECONFIGURE = "reconfigure"
    HAND_OVER = "hand_over"
    STOP = "stop"
    MAKE_AUTHORITY = "make_authority"
    FOUND = "found"
    CONFIGURE = "configure"
    FINISH = "finish"
    JOIN = "join"
    MARK = "mark"
    REPAIR_ADDRESSES = "repair_addresses"
    RECOVER = "recover"
    CLEAR_ALARM = "clear_alarm"
    RENEW_CERTIFICATES = "renew_certificates"
    MOVE_ENDPOINT = "move_endpoint"
    MIGRATE_DATASTORE = "migrate_datastore"
    LIFT_CORDONS = "lift_cordons"
    KEEP_HOST_NAMES = "keep_host_names"
    READDRESS_NODES = "readdress_nodes"
    OPEN_CONTROL_PLANES = "open_control_planes"
    DRAIN = "drain"
    UNCORDON = "uncordon"
    RELEASE = "release"
    REMOVE_MEMBER = "remove_member"
    REMOVE_NODE = "remove_node"
    REMOVE = "remove"
    REMOVE_CONTAINER = "remove_container"
    REMOVE_VOLUME = "remove_volume"
    REMOVE_NETWORK = "remove_network"
    WRITE_KUBECONFIG = "write_kubeconfig"
    REMOVE_KUBECONFIG = "remove_kubeconfig"
    RENEW = "renew"
    SNAPSHOT = "snapshot"
    HALT = "halt"
    RESTORE = "restore"
    SETTLE = "settle"
    REJOIN = "rejoin"
    FIND_VOLUMES = "find_volumes"
    FINISH_RESTORE = "finish_restore"
    BEGIN_UPGRADE = "begin_upgrade"
    STAGE = "stage"
    UPGRADE = "upgrade"
    ROLL_BACK = "roll_back"
    TAKE_NAME = "take_name"
    CONFIRM_UPGRADE = "confirm_upgrade"
    FINISH_UPGRADE = "finish_upgrade"
    AWAIT_DATASTORE = "await_datastore"
    AWAIT_READY = "await_ready"


WAITS = frozenset({Action.AWAIT_DATASTORE, Action.AWAIT_READY})


@dataclass(frozen=True)
class Step:
    action: Action
    node: str | None = None
    # An image, volume, network or file, for steps that are not about a node.
    subject: str | None = None
    # The nodes that a wait is for.
    awaited: tuple[str, ...] = ()
    labels: Mapping[str, str] | None = None
    taints: Mapping[str, str] | None = None
    # For a drain: whether the node comes back.
    staying: bool = False


@dataclass
class Plan:
    # What the steps work towards; None when there will be no cluster.
    record: Record | None
    waves: list[tuple[Step, ...]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def together(self, steps: Iterable[Step]) -> None:
        wave = tuple(steps)
        if wave:
            self.waves.append(wave)

    def each(self, action: Action, nodes: Iterable[str]) -> None:
        self.together(Step(action, node) for node in nodes)

    def then(self, action: Action, node: str | None = None, subject: str | None = None) -> None:
        self.waves.append((Step(action, node, subject),))

    @property
    def steps(self) -> list[Step]:
        return [step for wave in self.waves for step in wave]

    @property
    def changes(self) -> bool:
        return any(step.action not in WAITS for step in self.steps)

    def nodes_of(self, *actions: Action) -> list[str]:
        return list(dict.fromkeys(step.node for step in self.steps if step.node and step.action in actions))
