"""The interface that kind and k3s implement, and the handle on a cluster that their steps are given."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ..._core.errors import KubeError, Problem
from ..._diagnostics.evidence import LogSources
from ..._kube.addons import Addon
from ..._kube.api import Kube, Object
from ..._kube.dns.client import Lookup
from ..._kube.etcd.client import Etcd
from ..._kube.etcd.gateways import Gateway
from ..._kube.etcd.sqlite import Sqlite
from ..._kube.readiness import Expectations
from ..._model.certificates import Certificate
from ..._model.damaged_files import DamagedFile
from ..._model.datastore import SQLITE
from ..._model.node import Phase, Role
from ..._model.pod_ranges import PodRanges
from ..._model.programs import Program
from ..._model.status import Service
from ..._registries.mirrors import Sources
from ..engine.client import Engine
from ..engine.files import Files
from ..engine.kube import NodeKube
from ..engine.machine import Machine
from ..model.capabilities import Capabilities
from ..model.observed import Container, Damage, EngineFacts
from ..model.record import ContainerNode, Record
from .config_files.reading import Format

_PROBE_SECONDS = 5


@dataclass
class Cluster:
    """A cluster's machines and services, under one deadline."""

    engine: Engine
    distribution: Distribution
    record: Record
    deadline: Deadline

    def machine(self, name: str) -> Machine:
        return Machine(self.engine, name)

    def etcd(self, avoid: str | None = None) -> Etcd:
        """Returns a client of the datastore that asks every control plane except `avoid`."""
        if self.record.datastore == SQLITE:
            name = self.record.control_planes[0].name
            return Sqlite(self.distribution.kube(self.machine(name)), name)
        names = [node.name for node in self.record.control_planes if node.name != avoid]
        gateways = [self.distribution.gateway(self.machine(name)) for name in names]
        return Etcd(gateways, self.distribution.node_of_member)

    def find_api(self, avoid: str | None = None) -> NodeKube:
        """Returns a client of the first control plane whose API server is ready, without waiting."""
        phases = (Phase.MEMBER, Phase.BOOTSTRAPPING)
        names = [node.name for node in self.record.in_phase(*phases) if node.is_control_plane and node.name != avoid]
        reasons = []
        for name in names:
            kube = self.distribution.kube(self.machine(name))
            try:
                kube.check_ready(self.deadline.within(_PROBE_SECONDS))
            except KubeError as error:
                reasons.append(f"{name}: {str(error).rstrip('.')}")
            else:
                return kube
        raise NotYetError("; ".join(reasons) or "there is no other control plane")

    def api(self, avoid: str | None = None) -> NodeKube:
        """Waits for an API server to be ready, on any control plane except `avoid`, and returns its client."""
        return self.deadline.poll(lambda: self.find_api(avoid), "the API")

    def services(self, names: Sequence[str]) -> dict[str, Service]:
        """Returns the state of Kubernetes's service on each of these nodes that answers."""

        def ask(name: str) -> Service | None:
            return attempt(
                lambda: self.distribution.service(self.machine(name), self.deadline.within(2 * _PROBE_SECONDS))
            )

        return {name: service for name, service in zip(names, in_parallel(ask, names)) if service}

    def programs(self, names: Sequence[str]) -> list[Program]:
        """Returns the status of the programs on those of these nodes that answer. It costs more than `services`."""

        def ask(name: str) -> list[Program] | None:
            node, deadline = self.record.node(name), self.deadline.within(2 * _PROBE_SECONDS)
            return attempt(lambda: self.distribution.programs(self.machine(name), node, deadline))

        return [program for found in in_parallel(ask, names) for program in found or ()]


class NodeError(KubeError):
    """A failure that a particular node's log will explain."""

    def __init__(self, node: str, message: str) -> None:
        super().__init__(message)
        self.node = node


class Maintenance(ABC):
    """What a distribution must provide for certificates, snapshots and upgrades."""

    # On the volume that holds a control plane's datastore.
    data_folder: str
    # On a control plane, the certificate of the cluster's CA.
    ca_file: str
    # Where a restore leaves the files that it has replaced.
    aside_folder: str
    # Where containerd keeps its blobs, and so where a node image has those of its own images.
    content_store: str

    @abstractmethod
    def certificates(self, node: ContainerNode, found: Files) -> list[Certificate]:
        """Returns the certificates among the files of the distribution's `file_paths`."""

    # These two work on a stopped node too.

    @abstractmethod
    def version(self, machine: Machine, deadline: Deadline) -> str:
        """Returns the node's version of Kubernetes, or an empty text if it cannot be told."""

    @abstractmethod
    def fixed_settings(self, cluster: Cluster, node: ContainerNode, version: str) -> Mapping[str, str]:
        """Returns the settings that a cluster must share with a snapshot, since stored objects depend on them."""

    @abstractmethod
    def capture(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Copies the datastore, and the secrets that it is useless without, from a running control plane."""

    @abstractmethod
    def halt(self, cluster: Cluster, node: ContainerNode) -> None:
        """Stops Kubernetes on the node, and leaves its container running."""

    @abstractmethod
    def prepare(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Gives a node that has never run Kubernetes all that `restore` expects, with the keys in the folder."""

    @abstractmethod
    def restore(self, cluster: Cluster, node: ContainerNode, folder: Path, revisions_since: int, /) -> None:
        """Gives a halted control plane the datastore that `capture` copied, after setting its own aside.

        `revisions_since` says by how much etcd's revision had grown since then.
        """

    @abstractmethod
    def settle(self, cluster: Cluster) -> None:
        """Corrects the addresses and names that restored objects have from the cluster they came from."""

    # Steps that not every distribution has anything to do for

    def check_restorable(self, cluster: Cluster, node: ContainerNode) -> None:
        """Refuses a control plane, which may be stopped, that would not read the restored data."""

    def snapshotter(self, machine: Machine, deadline: Deadline) -> str:
        """Returns the snapshotter of the node's pods, if that can be told before it has any."""
        return ""

    def stop_system_pods(self, cluster: Cluster, node: ContainerNode) -> None:
        """Stops the kubelet and the containers of the distribution's own pods, and leaves the other pods running."""

    def restore_keys(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Issues all of a halted node's certificates again, from the CAs that `capture` copied."""

    def resume(self, cluster: Cluster, node: ContainerNode, folder: Path, source: Record) -> None:
        """Starts Kubernetes on a halted node. `source` is the record of the cluster that the folder is from."""

    def await_service_rules(self, cluster: Cluster, node: ContainerNode) -> None:
        """Waits a while until a node that was not restarted has the packet rules of the restored Services."""

    def rejoin(self, cluster: Cluster, node: ContainerNode) -> None:
        """Has a halted node join a restored control plane, as the Node that it was."""

    def renew(self, cluster: Cluster, node: ContainerNode) -> None:
        """Renews a running node's certificates, and has its programs use them."""

    def stage(self, cluster: Cluster, nodes: Sequence[ContainerNode]) -> None:
        """Copies what an upgrade needs into the nodes, and changes nothing that runs."""

    def upgrade(self, cluster: Cluster, node: ContainerNode) -> None:
        """Upgrades a node inside its container."""

    def finish_upgrade(self, cluster: Cluster) -> None:
        """Does the part of an upgrade that has to wait until every node has the new images."""


class Distribution(ABC):
    """What kind and k3s each provide: names and labels, image checks, access to a node, and the steps."""

    capabilities: Capabilities
    image_variable: str
    # The oldest supported version of Kubernetes.
    oldest: tuple[int, int]
    cluster_label: str
    # The label that gives a container's role, and its value for each.
    role_label: str
    role_names: Mapping[Role, str]
    # Where a node keeps the record: the mount point of a volume, and a path below it.
    record_location: tuple[str, str]
    # The same for the file whose lines a node adds to its /etc/hosts at each start.
    hosts_location: tuple[str, str]
    admin_kubeconfig: str
    # Holds the files that `write_registries` makes, and is lost only together with them.
    registries_folder: str
    maintenance: Maintenance
    config_format: Format
    log_sources: LogSources

    # Recognising and describing containers

    def role_of(self, labels: Mapping[str, str]) -> Role | None:
        """Returns the role that a container's labels give it, or None if it is not a node."""
        return next((role for role, name in self.role_names.items() if labels.get(self.role_label) == name), None)

    @abstractmethod
    def balancer_labels(self, record: Record) -> dict[str, str]: ...

    @abstractmethod
    def kubeconfig_names(self, cluster: str) -> tuple[str, str]:
        """Returns the names of the context and of the user."""

    @abstractmethod
    def adopt(self, name: str, containers: Sequence[Container], engine: Engine, deadline: Deadline) -> Record:
        """Returns a record for a cluster that kind or k3d created."""

    @abstractmethod
    def adopted_volume(self, labels: Mapping[str, str], containers: Sequence[Container]) -> bool:
        """Whether a named volume was made for these containers by the distribution's own tool."""

    def adopted_network(self, containers: Sequence[Container]) -> str | None:
        """Returns the network that kind or k3d created for these containers alone, if there is one."""
        return None

    # Images

    @abstractmethod
    def image_for(self, version: str | None) -> str:
        """Returns the official image of a version, or of the default version."""

    def image_of_channel(self, channel: str, deadline: Deadline) -> str:
        raise KubeError(f"{self.capabilities.name} has no channels.")

    @abstractmethod
    def image_problems(self, name: str, image: Mapping[str, Any]) -> list[Problem]:
        """Returns the reasons in an image's metadata why it cannot be a node."""

    @abstractmethod
    def content_problems(self, name: str, probe: Machine, deadline: Deadline) -> list[Problem]:
        """Returns the reasons in an image's files why it cannot be a node. `probe` is an unstarted container of it."""

    def review(self, record: Record, engine: EngineFacts, version: str) -> list[Problem]:
        """Tries the config's patches on a version of Kubernetes, empty if not yet known, and returns warnings."""
        return []

    @abstractmethod
    def pod_ranges(self, cluster: Cluster) -> PodRanges:
        """Returns the ranges that the controller manager divides among the nodes."""

    def check_registries(self, machine: Machine, sources: Sources, deadline: Deadline) -> None:
        """Refuses registries that clash with a node's own settings. The node may be stopped."""

    # One node

    @abstractmethod
    def create_node(self, cluster: Cluster, node: ContainerNode, machine: Machine, body: dict[str, Any]) -> None:
        """Completes the container's settings, and creates it as `machine`, which may not have the node's name yet."""

    @abstractmethod
    def write_environment(self, machine: Machine, variables: bytes, deadline: Deadline) -> None:
        """Gives a stopped node variables that its container lacks."""

    @abstractmethod
    def prepare_for_extra_network(self, machine: Machine, deadline: Deadline) -> None:
        """Makes sure that a running node keeps to its own address when it next boots, with two."""

    @abstractmethod
    def write_registries(
        self, machine: Machine, sources: Sources, before: Mapping[str, Any], deadline: Deadline
    ) -> dict[str, Any]:
        """Writes the node's registry files, and returns what the next call needs as `before`."""

    @abstractmethod
    def await_boot(self, machine: Machine, deadline: Deadline) -> None:
        """Waits until commands can be run in a container that has just started."""

    @abstractmethod
    def service(self, machine: Machine, deadline: Deadline) -> Service:
        """Returns the state of the kubelet or of k3s."""

    @abstractmethod
    def programs(self, machine: Machine, node: ContainerNode, deadline: Deadline) -> list[Program]:
        """Returns the status of the node's services and system pods, with the fatal lines of those that have ended."""

    def damage(self, machine: Machine, node: ContainerNode, deadline: Deadline) -> Damage | None:
        """Returns what a node has lost from its disk, if that is why its service is not running."""
        return None

    @abstractmethod
    def file_paths(self, node: ContainerNode) -> list[str]:
        """Returns the files and folders that each observation reads from a member, which may be stopped."""

    @abstractmethod
    def damaged_files(
        self, record: Record, node: ContainerNode, container: Container, found: Files, /
    ) -> list[DamagedFile]:
        """Returns which of the files that a member needs are gone, empty or cut off."""

    @abstractmethod
    def damaged_data(self, machine: Machine, record: Record, found: Files, deadline: Deadline, /) -> str:
        """Returns the damage that the sizes of a control plane's datastore files show, or an empty text."""

    @abstractmethod
    def repair_files(self, cluster: Cluster, node: ContainerNode) -> None:
        """Sets a node's damaged files aside and replaces them. With `renews_at_start`, it leaves the node stopped."""

    @abstractmethod
    def guard_data(self, machine: Machine, deadline: Deadline, *, damaged: bool) -> None:
        """Keeps a control plane that has had data, and is about to start, from beginning an empty datastore."""

    @abstractmethod
    def restart_service(self, machine: Machine, deadline: Deadline) -> None: ...

    @abstractmethod
    def log(self, machine: Machine, deadline: Deadline) -> str:
        """Returns the last lines of the node's log that are likely to explain a failure."""

    @abstractmethod
    def kube(self, machine: Machine) -> NodeKube:
        """Returns a client of the node's own API server."""

    @abstractmethod
    def gateway(self, machine: Machine) -> Gateway:
        """Returns a client of the JSON gateway of the node's own etcd."""

    @abstractmethod
    def lookup(self, machine: Machine) -> Lookup:
        """Returns a function that asks a DNS server from inside the node."""

    def node_of_member(self, member: str) -> str:
        return member

    @abstractmethod
    def expectations(self, record: Record, kube: Kube, deadline: Deadline) -> Expectations:
        """Returns which of network, DNS and node agents this cluster needs to count as healthy."""

    # Steps

    @abstractmethod
    def create_ca(self, cluster: Cluster, node: ContainerNode) -> None:
        """Creates on the first control plane the secrets that all others get: the CAs, or k3s's token."""

    @abstractmethod
    def bootstrap_node(self, cluster: Cluster, node: ContainerNode) -> None:
        """Starts Kubernetes on a control plane of a new cluster."""

    @abstractmethod
    def configure(self, cluster: Cluster, node: ContainerNode, add_host_records: Callable[[Kube], object]) -> None:
        """Installs a new cluster's add-ons, and calls `add_host_records` once CoreDNS has its configuration."""

    @abstractmethod
    def finish(self, cluster: Cluster, node: ContainerNode) -> None:
        """Waits for a new cluster's control plane to register, and completes its setup."""

    @abstractmethod
    def join(self, cluster: Cluster, node: ContainerNode) -> None:
        """Adds a node to a running cluster, after setting aside what it has from an earlier membership."""

    @abstractmethod
    def abandon_join(self, machine: Machine, deadline: Deadline) -> None:
        """Stops a node whose join failed, so that it does not keep trying."""

    @abstractmethod
    def register_node(self, cluster: Cluster, node: ContainerNode) -> None:
        """Restarts the kubelet of a member whose Node was deleted, since a kubelet registers only when it starts."""

    @abstractmethod
    def addon_manifest(self, cluster: Cluster, machine: Machine, addon: Addon, /) -> list[Object]:
        """Returns the objects that a new cluster would get for an add-on. `machine` is a control plane."""

    @abstractmethod
    def progress(self, machine: Machine, deadline: Deadline) -> int | None:
        """Returns how many entries the node's etcd has committed, also without quorum, or None if it is not running."""

    @abstractmethod
    def rebuild_datastore(self, cluster: Cluster, node: ContainerNode) -> None:
        """Makes the node's member the only one, after stopping the others and copying its data aside."""

    # Steps that not every distribution has anything to do for

    def await_path(self, machine: Machine, path: str, deadline: Deadline) -> None:
        """Waits a few seconds inside the node for its API server to serve the path, if polling it costs more."""

    def add_hosts_at_start(self, machine: Machine, deadline: Deadline) -> None:
        """Makes a node, which may be stopped, read the file at `hosts_location` whenever it starts."""

    def free_connections(self, machine: Machine, deadline: Deadline) -> None:
        """Unblocks the connections that pods opened to a Service before the node had rules for it."""

    def complete_node(self, cluster: Cluster, node: ContainerNode) -> None:
        """Gives a Node that has taken the place of a deleted one what the node was given when it joined."""

    def forget_node(self, kube: Kube, name: str, deadline: Deadline) -> None:
        """Deletes what the cluster keeps about a node besides its Node."""

    def reconfigure(self, cluster: Cluster, node: ContainerNode) -> None:
        """Writes the record's settings into a stopped node."""

    def take_over(self, cluster: Cluster, node: ContainerNode) -> None:
        """Stops a node that kind or k3d created, and makes it start with our entrypoint from now on."""

    def keep_host_names(self, cluster: Cluster) -> None:
        """Stores the host names that k3d gave to pods as host records, which outlast a restart."""

    def readdress_nodes(self, cluster: Cluster) -> None:
        """Gives each Node the address that its container has been pinned to."""

    def renew_certificates(self, cluster: Cluster) -> None:
        """Gives the API's certificates the record's names."""

    def move_endpoint(self, cluster: Cluster) -> None:
        """Points a cluster that was created without a load balancer at the one it now has."""

    def repair_addresses(self, cluster: Cluster) -> None:
        """Updates the datastore's members to their nodes' new addresses."""

    def migrate_datastore(self, cluster: Cluster) -> str:
        """Moves a lone control plane's data into etcd if that is still needed. Returns the datastore's type."""
        return cluster.record.datastore
