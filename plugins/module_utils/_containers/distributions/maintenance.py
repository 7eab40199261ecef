"""What a distribution must provide for certificates, snapshots and upgrades."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..._core.deadline import Deadline
from ..._model.certificates import Certificate
from ..engine.machine import Machine
from ..model.record import ContainerNode

if TYPE_CHECKING:
    from .base import Cluster

# Names in an archive.
ETCD_FILE = "etcd.db"
SQLITE_FILE = "state.db"


class Maintenance(ABC):
    # On the volume that holds a control plane's datastore.
    data_folder: str
    # On a control plane, the certificate of the cluster's authority.
    authority_file: str

    # These three work on a stopped node too.

    @abstractmethod
    def certificates(self, machine: Machine, node: ContainerNode, deadline: Deadline) -> list[Certificate]: ...

    @abstractmethod
    def version(self, machine: Machine, deadline: Deadline) -> str:
        """Of Kubernetes; empty if nothing tells."""

    @abstractmethod
    def fixed_settings(self, cluster: Cluster, node: ContainerNode) -> Mapping[str, str]:
        """Those that a snapshot's objects depend on."""

    @abstractmethod
    def capture(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Copies the datastore, and the secrets that it is useless without, from a running control plane."""

    @abstractmethod
    def halt(self, cluster: Cluster, node: ContainerNode) -> None:
        """Leaves the container running with no Kubernetes in it."""

    @abstractmethod
    def restore(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Gives a halted node what `capture` copied, after setting its own aside."""

    @abstractmethod
    def settle(self, cluster: Cluster) -> None:
        """Corrects what the restored objects say of the cluster that they came from."""

    # Steps that not every distribution has anything to do for

    def check_restorable(self, cluster: Cluster, node: ContainerNode) -> None:
        """Refuses a control plane, which may be stopped, that would not read the restored data."""

    def rejoin(self, cluster: Cluster, node: ContainerNode) -> None:
        """Has a halted node join a restored control plane, as the Node that it was."""

    def renew(self, cluster: Cluster, node: ContainerNode) -> None:
        """Renews a running node's certificates, and has its programs use them."""

    def stage(self, cluster: Cluster, nodes: Sequence[ContainerNode]) -> None:
        """Copies what an upgrade needs into the nodes, and changes nothing that runs."""

    def upgrade(self, cluster: Cluster, node: ContainerNode) -> None:
        """Upgrades a node inside its container."""

    def finish_upgrade(self, cluster: Cluster) -> None:
        """What has to wait until every node has the new images."""
