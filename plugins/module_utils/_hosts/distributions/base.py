"""What a distribution must be able to do on the host that runs the task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..._kube.api import Kube
from ..._kube.datastore_client import DatastoreClient
from ..._model.labels import LabelsAndTaints
from ..._model.node import Node
from ..model.state import Data, Installation
from ..system.host import Host
from ..system.systemd import Unit

if TYPE_CHECKING:
    from ..._diagnostics.evidence import LogSources

STATE = "/var/lib/evenkeel"
# Where the files of a package arrive from the controller, under their names.
STAGED = f"{STATE}/files"


class Backups(Protocol):
    """The datastore and the keys as the files of an archive."""

    def folders(self) -> Sequence[str]:
        """Those that need room. Work is done in the first."""

    def size(self) -> int:
        """The datastore's, in bytes."""

    def save(self, folder: Path) -> None: ...

    def check(self, folder: Path) -> None:
        """Refuses files that `load` could not use."""

    def halt(self) -> None:
        """Stops the node and its pods, also over a reboot."""

    def clear(self) -> None:
        """Sets a halted node's datastore and keys aside."""

    def load(self, node: Node, folder: Path, *, others_follow: bool, new_credentials: bool) -> None:
        """Makes a cleared node the only member of the saved cluster. With `shared`, more control planes will come."""


class HostDistribution(ABC):
    """Every method can be repeated after being cut short. None waits for readiness; the steps that call them do."""

    name: ClassVar[str]
    # As in its traits on the controller.
    workers_keep_token: ClassVar[bool] = False
    # The DaemonSets that it installs for the network of pods.
    network_agents: ClassVar[tuple[str, ...]] = ()

    def __init__(self, host: Host, deadline: Deadline) -> None:
        self.host = host
        self.deadline = deadline

    @abstractmethod
    def installation(self) -> Installation | None:
        """Changes nothing, and asks no other host."""

    @abstractmethod
    def unit(self) -> Unit:
        """The one that runs the kubelet."""

    @abstractmethod
    def admin_kubeconfig(self) -> str:
        """Its path on a control plane."""

    def has_admin_kubeconfig(self) -> bool:
        """Whether that kubeconfig is there, and is its cluster's."""
        return self.host.has(self.admin_kubeconfig())

    @abstractmethod
    def ctr(self) -> Sequence[str]:
        """The command, which chooses the socket and the namespace."""

    @abstractmethod
    def log_sources(self) -> LogSources: ...

    @abstractmethod
    def kubelet_kubeconfig(self) -> str:
        """Its path."""

    @abstractmethod
    def store(self) -> DatastoreClient: ...

    @abstractmethod
    def backups(self) -> Backups: ...

    def brings_network(self) -> bool:
        """False where the user has chosen to install a network plugin of their own."""
        return True

    def addons(self, kube: Kube) -> Mapping[str, str]:
        return {}

    def resolve_version(self, package: Data, settings: Data) -> str:
        return ""

    @abstractmethod
    def install(self, node: Node, package: Data, settings: Data) -> None:
        """Leaves the host ready to found or join, also if it has the remains of the node that it once was."""

    @abstractmethod
    def bootstrap(self, node: Node, settings: Data, labels: LabelsAndTaints) -> None: ...

    @abstractmethod
    def create_join_token(self, address: str, *, control_plane: bool) -> Data:
        """On a control plane with the address `address`: what `join` needs."""

    @abstractmethod
    def join(self, node: Node, settings: Data, labels: LabelsAndTaints, join_token: Data) -> None: ...

    def create_rejoin_token(self, address: str, *, control_plane: bool) -> Data:
        """On a restored control plane: what `rejoin` needs."""
        return self.create_join_token(address, control_plane=control_plane)

    @abstractmethod
    def rejoin(self, node: Node, labels: LabelsAndTaints, join_token: Data, *, new_credentials: bool) -> None:
        """Starts a cleared node in the restored cluster. A worker whose credentials hold may have no invitation."""

    @abstractmethod
    def channel_version(self, inquiry: Data, kept: Data) -> str:
        """The version that its channel names now; empty if it follows none."""

    @abstractmethod
    def stage(self, package: Data, kept: Data) -> str:
        """Gets ready for `upgrade` without touching what runs. Returns the version that it would then have."""

    @abstractmethod
    def upgrade(self, package: Data) -> None:
        """Installs what was staged, and starts it."""

    def renew(self, names: Sequence[str]) -> None:
        """Issues these certificates anew, unless the start that follows does."""

    def finish_setup(self, node: Node, settings: Data) -> bool:
        """Called once the node has been seen to work. True if it restarted the node, which is then awaited again."""
        return False

    @abstractmethod
    def configure(self, node: Node, package: Data, settings: Data) -> None:
        """Applies what needs no restart."""

    @abstractmethod
    def reconfigure(self, node: Node, settings: Data) -> None:
        """Applies what needs a restart, which follows."""

    @abstractmethod
    def start(self, servers: Sequence[str], *, restart: bool) -> None:
        """Mends the installation's faults and starts it for good; with `restart` anew. `servers` are addresses."""

    @abstractmethod
    def stop(self) -> None:
        """It stays stopped over a reboot."""

    def prepare_removal(self) -> None:
        """Keeps a control plane that is about to lose its membership from joining again by itself."""

    def forget_node(self, kube: Kube, name: str) -> None:
        """Deletes what the cluster keeps of a node besides its Node."""

    @abstractmethod
    def uninstall(self) -> None: ...

    def migrate_datastore(self) -> None:
        raise KubeError(f"{self.name} has only one kind of datastore.")

    def set_addon(self, kube: Kube, name: str, arguments: Sequence[str] | None) -> bool:
        """False if it already was as wanted."""
        raise KubeError(f"{self.name} has no add-ons.")
