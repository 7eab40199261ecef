"""The interface through which the steps drive a distribution on the host that runs the task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from ..._core.codec import Data
from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..._kube.addons import Addon
from ..._kube.api import Kube, Object
from ..._kube.datastore_client import DatastoreClient
from ..._model.labels import LabelsAndTaints
from ..._model.node import Node
from ..model.facts import Installation
from ..system.host import Host
from ..system.systemd import Unit

if TYPE_CHECKING:
    from ..._diagnostics.evidence import LogSources

STATE = "/var/lib/evenkeel"
# Where the files of a package arrive from the controller, under their names.
STAGED = f"{STATE}/files"


class Backups(Protocol):
    """Saves a control plane's datastore and keys as the files of an archive, and restores them."""

    def folders(self) -> Sequence[str]:
        """Returns the folders that need free space. Temporary files go into the first."""

    def size(self) -> int:
        """Returns the size of the datastore in bytes."""

    def save(self, folder: Path) -> None:
        """Writes the datastore and the keys into `folder`."""

    def check(self, folder: Path) -> None:
        """Refuses an unpacked archive that `load` could not use."""

    def halt(self) -> None:
        """Stops the node and its pods. The node stays stopped after a reboot."""

    def clear(self) -> None:
        """Moves a halted node's datastore and keys aside."""

    def load(self, node: Node, folder: Path, *, others_follow: bool, new_credentials: bool) -> None:
        """Makes a cleared node the only member of the saved cluster.

        With `others_follow`, more control planes will join it. With `new_credentials`, the node's own certificates are
        of no use in that cluster.
        """


class TokenRotation(Protocol):
    """Changes the token that all nodes of a cluster share."""

    def stage(self, token: str) -> None:
        """Lets a control plane start with either its present token or this one."""

    def rotate(self) -> None:
        """Makes the staged token the cluster's."""

    def switch(self, token: str) -> None:
        """Makes this the token with which the node starts. The caller then restarts it."""

    def finish(self) -> None:
        """Checks that the node has started with the new token, and deletes the old one."""


class Recovery(Protocol):
    """Rebuilds a datastore that has lost its majority, from this control plane's member."""

    def log_position(self) -> tuple[int, ...]:
        """Returns how far the member's log goes, as numbers that compare with those of other members, or nothing."""

    def rebuild(self) -> None:
        """Copies a stopped member's data aside, and makes it the only member. The others cannot come back to it."""


class HostDistribution(ABC):
    """What the steps ask of a distribution.

    Every method can be repeated after it was cut short. None waits for readiness; the steps that call them do.
    `package` and `settings` are those that the distribution's provider made on the controller, and `kept` is the part
    of the settings that the host's record keeps.
    """

    name: ClassVar[str]
    # The same as in its FleetCapabilities on the controller.
    needs_readdressing: ClassVar[bool] = False
    # The DaemonSets that it installs for the network of pods.
    network_agents: ClassVar[tuple[str, ...]] = ()

    def __init__(self, host: Host, deadline: Deadline) -> None:
        self.host = host
        self.deadline = deadline
        deadline.allow_for_slowness(host.slowness())

    @abstractmethod
    def installation(self) -> Installation | None:
        """Returns what is installed, or None. It changes nothing, and asks no other host."""

    @abstractmethod
    def unit(self) -> Unit:
        """Returns the systemd unit that runs the kubelet."""

    def units(self) -> Mapping[str, Unit]:
        """Returns the units without which the node cannot work, by the names of their programs."""
        return {self.name: self.unit()}

    @abstractmethod
    def admin_kubeconfig(self) -> str:
        """Returns the path of the administrator's kubeconfig on a control plane."""

    def has_admin_kubeconfig(self) -> bool:
        """Returns whether that kubeconfig exists, and is for the cluster that the node is in."""
        return self.host.has(self.admin_kubeconfig())

    @abstractmethod
    def api_credentials(self) -> tuple[str, str, str]:
        """Returns the paths of the API's CA, and of a certificate and key that a control plane's API accepts."""

    @abstractmethod
    def ctr(self) -> Sequence[str]:
        """Returns the command that runs containerd's ctr with the node's socket and namespace."""

    @abstractmethod
    def log_sources(self) -> LogSources:
        """Returns the logs that a diagnosis collects, and the secrets to hide in them."""

    @abstractmethod
    def kubelet_kubeconfig(self) -> str:
        """Returns the path of the kubelet's kubeconfig."""

    @abstractmethod
    def store(self) -> DatastoreClient:
        """Returns a client of the datastore, on a control plane."""

    @abstractmethod
    def backups(self) -> Backups: ...

    @abstractmethod
    def recovery(self) -> Recovery: ...

    def brings_network(self) -> bool:
        """Returns whether it installs a network plugin. The user may have chosen to bring their own."""
        return True

    def addons(self, kube: Kube) -> Mapping[str, str]:
        """Returns the enabled add-ons, each with the digest of its arguments."""
        return {}

    def ignores_rbac(self, kube: Kube, addons: Mapping[str, str]) -> bool:
        """Returns whether this host's API server allows everything, although the add-ons or its flags say otherwise."""
        return False

    @abstractmethod
    def system_addons(self) -> tuple[Addon, ...]:
        """Returns the DNS and network add-ons that this control plane's settings give the cluster."""

    @abstractmethod
    def prepare_addon(self, addon: Addon, dns_arguments: Sequence[str]) -> list[Object]:
        """Returns the objects of one of those add-ons' manifests, once all that they depend on is in the cluster."""

    def resolve_version(self, package: Data, settings: Data) -> str:
        """Returns the version that the package's channel names, so that all new hosts can get the same one."""
        return ""

    @abstractmethod
    def install(self, node: Node, package: Data, settings: Data) -> None:
        """Makes the host ready to bootstrap or join, also if it has the remains of an earlier node."""

    @abstractmethod
    def bootstrap(self, node: Node, settings: Data, labels: LabelsAndTaints) -> None:
        """Starts a new cluster with this node as its first control plane."""

    @abstractmethod
    def create_join_token(self, address: str, *, control_plane: bool) -> Data:
        """Returns what another node needs to `join` through this control plane, which has this address."""

    @abstractmethod
    def join(self, node: Node, settings: Data, labels: LabelsAndTaints, join_token: Data) -> None:
        """Starts this node in the cluster that gave the token."""

    def create_rejoin_token(self, address: str, *, control_plane: bool) -> Data:
        """Returns what another node needs to `rejoin` through this restored control plane."""
        return self.create_join_token(address, control_plane=control_plane)

    @abstractmethod
    def rejoin(
        self, node: Node, labels: LabelsAndTaints, join_token: Data, servers: Sequence[str], *, new_credentials: bool
    ) -> None:
        """Starts a cleared node in the restored cluster, whose control planes are at `servers`.

        A worker whose credentials are valid may get no token.
        """

    @abstractmethod
    def channel_version(self, inquiry: Data, kept: Data) -> str:
        """Returns the version that the node's channel names now, or "" if it follows no channel."""

    @abstractmethod
    def stage(self, package: Data, kept: Data) -> str:
        """Prepares for `upgrade` without touching what runs, and returns the version that it would install."""

    @abstractmethod
    def upgrade(self, package: Data) -> None:
        """Installs what was staged, and starts it."""

    def renew(self, names: Sequence[str]) -> None:
        """Renews these certificates, unless the restart that follows does that by itself."""

    def issue_certificates(self, name: str, addresses: Sequence[str]) -> Mapping[str, str]:
        """Returns new certificates and keys for the node of this name, by file name. It runs on a control plane."""
        raise KubeError(f"The nodes of {self.name} fetch their own certificates.")

    def install_certificates(self, files: Mapping[str, str]) -> None:
        """Puts what `issue_certificates` has returned in place. The caller then restarts the node."""

    def finish_setup(self, node: Node, settings: Data) -> bool:
        """Applies what has to wait until the node works. Returns True if that has restarted the node."""
        return False

    @abstractmethod
    def configure(self, node: Node, package: Data, settings: Data) -> None:
        """Applies the settings that need no restart."""

    @abstractmethod
    def reconfigure(self, node: Node, settings: Data) -> None:
        """Applies the settings that need a restart. The caller then restarts the node."""

    @abstractmethod
    def current_settings(self, settings: Data, kept: Data) -> Data:
        """Returns the settings with which `reconfigure` would undo these. `kept` is what the record holds now."""

    def prepare_registration(self, labels: LabelsAndTaints) -> None:
        """Sets the taints with which a node whose Node was deleted registers again at its next start."""

    @abstractmethod
    def start(self, servers: Sequence[str], *, restart: bool) -> None:
        """Repairs the installation's faults, starts the node and enables it at boot.

        With `restart`, a node that runs is stopped first. `servers` are the addresses of the control planes.
        """

    @abstractmethod
    def stop(self) -> None:
        """Stops the node, which stays stopped after a reboot."""

    def stop_datastore(self) -> None:
        """Stops a datastore that a restart would leave running. `start` starts it again."""

    def prepare_removal(self) -> None:
        """Keeps a control plane that is about to leave the datastore from joining it again by itself."""

    def forget_node(self, kube: Kube, name: str) -> None:
        """Deletes what the cluster keeps of a node besides its Node."""

    @abstractmethod
    def uninstall(self) -> None: ...

    def migrate_datastore(self) -> None:
        """Moves a lone control plane's data from SQLite to etcd, so that others can join it."""
        raise KubeError(f"{self.name} has only one kind of datastore.")

    def give_kubectl(self, user: str, cluster: str) -> None:
        """Gives a user of this control plane a context for kubectl. With no name, it is the user who has logged in."""
        raise KubeError(f"{self.name} cannot give users a context for kubectl.")

    def take_kubectl(self) -> None:
        """Takes back what `give_kubectl` has given."""

    def token_rotation(self) -> TokenRotation:
        raise KubeError(f"{self.name} has no token to rotate.")

    def prepare_encryption(self) -> None:
        """Readies the cluster for its control planes to restart with the setting that encrypts Secrets."""
        raise KubeError(f"{self.name} cannot turn on the encryption of Secrets.")

    def encrypt_secrets(self) -> None:
        """Makes the cluster's first key, and rewrites every Secret with it."""
        raise KubeError(f"{self.name} cannot turn on the encryption of Secrets.")

    def set_addon(self, kube: Kube, name: str, arguments: Sequence[str] | None) -> bool:
        """Enables an add-on, or disables it if `arguments` is None. Returns whether that was a change."""
        raise KubeError(f"{self.name} has no add-ons.")
