"""The record that every node holds: what the cluster is meant to be, and what is unfinished."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any

from ..._core.codec import decode
from ..._core.errors import Problem, refusal
from ..._core.names import host_and_port
from ..._core.ports import API_PORT, LOOPBACK, WILDCARDS
from ..._model.dual_stack import ipv6_for
from ..._model.labels import LabelsAndTaints
from ..._model.node import Node, Phase, Role
from ..._model.settings import Settings, merged_settings
from .config import Config
from .mounts import Mount
from .ports import Port
from .selectors import selects

FORMAT = 1
# The fields of a node that format 1 stores under another key.
_STORED_AS = {"labels_and_taints": "marks"}
# Keys that release 0.1 does not know. They are left out while empty, so that it can read a cluster that uses none.
_LATER = frozenset(
    {"registries", "upgrading_to", "upgraded", "restoring", "restored", "other_labels", "other_taints"}
    | {"finishing_restore", "volumes_without_data", "made_by_restore", "working_settings"}
    | {"outdated", "extra_network", "node_hosts"}
)


class Task(str, Enum):
    """Work on the whole cluster that has been decided on and not yet finished."""

    ATTACH = "attach"
    REPAIR_ADDRESSES = "repair_addresses"
    RENEW_CERTIFICATES = "renew_certificates"
    MOVE_ENDPOINT = "move_endpoint"
    MIGRATE_DATASTORE = "migrate_datastore"
    LIFT_CORDONS = "lift_cordons"
    KEEP_HOST_NAMES = "keep_host_names"
    READDRESS_NODES = "readdress_nodes"
    CONFIGURE_REGISTRIES = "configure_registries"


@dataclass(frozen=True)
class ContainerNode(Node):
    """A node as the cluster's record holds it."""

    phase: Phase = Phase.JOINING
    # Whether the cluster's counts govern it, as opposed to having been added by name.
    counted: bool = True
    # The labels and taints that the Node gets when it joins.
    labels_and_taints: LabelsAndTaints = field(default_factory=LabelsAndTaints)
    # What another tool gave an adopted node.
    own_ports: tuple[Port, ...] = ()
    own_mounts: tuple[Mount, ...] = ()
    # Whether it has yet to be started with the record's settings.
    stale: bool = False
    # Whether its container has yet to be made again, with the record's ports, mounts and variables.
    outdated: bool = False
    # The extra network that we have connected it to. Those that users connect it to are not ours to disconnect.
    extra_network: str = ""


@dataclass(frozen=True)
class Record:
    """A cluster as it is meant to be. Its JSON form is stored on the nodes, so its field names must not change."""

    name: str
    distribution: str
    network: str
    subnet: str
    api_address: str
    api_port: int
    image: str
    nodes: tuple[ContainerNode, ...]
    # Only an adopted cluster can lack a balancer.
    balancer: str | None = None
    balancer_address: str = ""
    balancer_image: str = ""
    # An adopted balancer that loses its configuration when it is restarted.
    balancer_forgets: bool = False
    # The option `network`: a network of the user's, which the nodes join as well.
    extra_network: str = ""
    tls_sans: tuple[str, ...] = ()
    ports: tuple[Port, ...] = ()
    mounts: tuple[Mount, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)
    datastore: str = "etcd"
    kubeconfigs: tuple[str, ...] = ()
    adopted: bool = False
    # What another tool gave all its nodes, and so every new one gets.
    inherited_settings: Settings = field(default_factory=dict)
    inherited_mounts: tuple[Mount, ...] = ()
    inherited_hosts: Mapping[str, str] = field(default_factory=dict)
    # Its other containers that start with the cluster, such as a registry.
    companions: tuple[str, ...] = ()
    # For each port that its balancer sent to some nodes only, their names.
    port_targets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    registries: Mapping[str, Any] = field(default_factory=dict)
    config: Config = field(default_factory=Config)
    unfinished: tuple[Task, ...] = ()
    recovering_on: str | None = None
    # The image of an unfinished upgrade, and the nodes that have it. It becomes `image` with the first of them.
    upgrading_to: str = ""
    upgraded: tuple[str, ...] = ()
    # The path of the archive that is half restored, and the id of the one that was last restored.
    # Both are set only while that same archive is being restored again.
    restoring: str = ""
    restored: str = ""
    # True from the start of a restore until a task has seen the nodes join and has reported on the volumes.
    finishing_restore: bool = False
    # The volumes whose files a restore of that archive did not find, as messages name them, until the user accepts it.
    volumes_without_data: tuple[str, ...] = ()
    # The nodes that a restore makes, until their data is loaded or, if its archive lists no volumes, until it ends.
    made_by_restore: tuple[str, ...] = ()
    # The settings that the nodes last worked with, by role, until a task has seen them all work with `settings`.
    working_settings: Settings = field(default_factory=dict)
    # The host records that the nodes resolve too, with their addresses.
    node_hosts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # How many times the record has been written.
    generation: int = 0

    @property
    def control_planes(self) -> tuple[ContainerNode, ...]:
        return tuple(node for node in self.nodes if node.is_control_plane)

    @property
    def members(self) -> tuple[ContainerNode, ...]:
        """The nodes that have joined and are not leaving."""
        return self.in_phase(Phase.MEMBER)

    @property
    def control_plane_members(self) -> list[ContainerNode]:
        return [node for node in self.members if node.is_control_plane]

    @property
    def pinned(self) -> bool:
        """Whether its addresses are fixed. An adopted cluster gets those, and a record, at its first change."""
        return not self.adopted or self.generation > 0

    @property
    def is_new_from_restore(self) -> bool:
        """Whether a restore is creating the cluster, and has yet to load all its data."""
        return bool(self.restoring) and {node.name for node in self.nodes} <= set(self.made_by_restore)

    @property
    def port_forwarder(self) -> str | None:
        """The container that publishes the balancer's other ports, so that they can change without the API's."""
        return f"{self.balancer}-ports" if self.balancer else None

    @property
    def api_binding(self) -> Port:
        return Port(self.api_port, API_PORT, address=self.api_address)

    def api_host(self, engine_host: str | None) -> str:
        """Returns the host name or address by which clients reach the API."""
        return str(self.config.cluster.get("kubeAPI.host") or self.bound_host(engine_host))

    def bound_host(self, engine_host: str | None) -> str:
        """Returns the address at which the API's port is published, as this machine reaches it."""
        return (engine_host or LOOPBACK) if self.api_address in WILDCARDS else self.api_address

    def api_url(self, engine_host: str | None) -> str:
        return f"https://{host_and_port(self.api_host(engine_host), self.api_port)}"

    def api_names(self, engine_host: str | None) -> list[str]:
        """Returns the names and addresses that the API's certificate must have."""
        names = ["localhost", LOOPBACK, self.api_address, engine_host, self.balancer, *self.tls_sans]
        names.append(self.config.cluster.get("kubeAPI.host"))
        return list(dict.fromkeys(name for name in names if name and name not in WILDCARDS))

    def settings_of(self, role: Role) -> dict[str, Any]:
        return merged_settings(self.inherited_settings.get(role.value, {}), self.settings.get(role.value, {}))

    def node(self, name: str) -> ContainerNode:
        return next(node for node in self.nodes if node.name == name)

    def image_of(self, node: ContainerNode) -> str:
        return str(self.config.of(node.name, node.role).get("image", self.image))

    def addresses_of(self, node: ContainerNode) -> list[str]:
        """Returns the addresses that Kubernetes knows a node by. Every container also has its IPv4 address."""
        both = [node.address, ipv6_for(node.address)] if self.config.has_ipv6 else [node.address]
        ordered = both[::-1] if self.config.ipv6_first else both
        return ordered[:1] if self.config.cluster.get("ipFamily") == "ipv6" else ordered

    def advertised(self, node: ContainerNode) -> str:
        """Returns the address of a node's API server and etcd member."""
        return self.addresses_of(node)[0]

    def has_node(self, name: str) -> bool:
        return any(node.name == name for node in self.nodes)

    def in_phase(self, *phases: Phase) -> tuple[ContainerNode, ...]:
        return tuple(node for node in self.nodes if node.phase in phases)

    def with_node(self, name: str, **changes: Any) -> Record:
        return replace(self, nodes=tuple(replace(n, **changes) if n.name == name else n for n in self.nodes))

    def without_node(self, name: str) -> Record:
        return replace(self, nodes=tuple(node for node in self.nodes if node.name != name))

    def beginning(self, *tasks: Task) -> Record:
        """Returns the record with these tasks noted as unfinished."""
        return replace(self, unfinished=tuple(sorted({*self.unfinished, *tasks})))

    def finishing(self, task: Task) -> Record:
        """Returns the record with this task done."""
        return replace(self, unfinished=tuple(other for other in self.unfinished if other is not task))

    def unfinished_restore(self) -> list[Problem]:
        """Returns the problem of a half-done restore, if there is one. It forbids every other change."""
        message = f"{self.name} is half restored from {self.restoring}."
        remedy = "To finish that, run snapshot with state: restored."
        return [Problem("restore_unfinished", message, remedy)] if self.restoring else []

    def ports_of(self, node: ContainerNode) -> tuple[Port, ...]:
        return node.own_ports + tuple(port for port in self.ports if port.node == node.name)

    def mounts_of(self, node: ContainerNode) -> tuple[Mount, ...]:
        selected = (mount for mount in self.mounts if selects(mount.node, node.name, node.role))
        return (*self.inherited_mounts, *node.own_mounts, *selected)

    def mount_targets(self, node: ContainerNode) -> list[str]:
        """Returns the folders of a node whose files are outside its container, and so outlive it."""
        return [mount.target for mount in self.mounts_of(node)]

    def to_json(self) -> bytes:
        data = asdict(
            self,
            dict_factory=lambda pairs: {
                _STORED_AS.get(key, key): value for key, value in pairs if value or key not in _LATER
            },
        )
        if self.config == Config():
            del data["config"]
        return json.dumps({"format": FORMAT, **data}, indent=1).encode()


def parse_record(content: bytes) -> Record | None:
    """Parses a stored record. Returns None if it is damaged, since the other nodes hold copies."""
    try:
        data = json.loads(content)
        found = data.pop("format")
        if found > FORMAT:
            raise refusal(
                "record_format",
                f"The cluster's record has format {found}, and this release reads up to format {FORMAT}.",
                "Upgrade evenkeel.kube.",
            )
        # With the defaults, a member would be taken for a new node, and be reset to join.
        if not all("phase" in node and "marks" in node for node in data["nodes"]):
            return None
        for node in data["nodes"]:
            node.update({name: node.pop(key) for name, key in _STORED_AS.items() if key in node})
        # The codec would take a null for any type.
        nulls = {key for part in (data, *data["nodes"]) for key, value in part.items() if value is None}
        return decode(Record, data) if nulls <= {"balancer", "recovering_on"} else None
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
