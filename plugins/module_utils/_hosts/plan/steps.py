"""The kinds of step on hosts, each with its arguments. `agent/runner.py` names the function that runs each.

Those of backups and restores are in `backup_steps.py`.
A field that the controller fills in, from what earlier steps of the run have learned, says so.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._core.codec import Data
from ..._core.errors import Problem
from ..._model.actions import Action
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase
from ..._model.spec import Removal
from ..model.keepalived import KeepalivedSettings
from ..model.record import GivenUp
from ..model.step import DnsQuery, StepArgs
from ..preflight.setup import Setup

# These run in check mode too.
PORT_CHECKS = frozenset({Action.LISTEN, Action.PROBE_PORTS, Action.STOP_LISTENING})
# These run after a failure too.
CLEAN_UPS = frozenset({Action.STOP_LISTENING, Action.LOCK, Action.OBSERVE})
CHANGES_NOTHING = frozenset(
    {
        *PORT_CHECKS,
        *CLEAN_UPS,
        *(Action.RESOLVE_VERSION, Action.CHECK_SPACE, Action.FIND_VOLUMES, Action.ISSUE_CERTIFICATES),
        *(Action.AWAIT_SERVICE, Action.AWAIT_READY, Action.AWAIT_DNS, Action.AWAIT_MEMBER),
        *(Action.AWAIT_ELECTION, Action.AWAIT_VIRTUAL_ADDRESS),
    }
)


@dataclass(frozen=True)
class _WithSettings(StepArgs):
    settings: Data = field(repr=False)

    def secrets(self) -> list[str]:
        return list(self.settings.get("secrets", ()))


@dataclass(frozen=True)
class _WithPackage(StepArgs):
    package: Data = field(repr=False)

    def files(self) -> Data:
        return dict(self.package.get("files", {}))


# Leases and preflight


@dataclass(frozen=True)
class TakeLease(StepArgs):
    """Keeps other controllers' runs off the host for this long."""

    action = Action.LOCK
    seconds: float


@dataclass(frozen=True)
class Listen(StepArgs):
    action = Action.LISTEN
    ports: Sequence[Data]
    seconds: int


@dataclass(frozen=True)
class ProbePorts(StepArgs):
    action = Action.PROBE_PORTS
    targets: Sequence[Data]


@dataclass(frozen=True)
class ProbeDatastore(StepArgs):
    """Refuses unless one of an external datastore's addresses takes a connection."""

    action = Action.PROBE_PORTS
    addresses: tuple[str, ...]


class StopListening(StepArgs):
    action = Action.STOP_LISTENING


@dataclass(frozen=True)
class Prepare(StepArgs):
    action = Action.PREPARE
    setup: Setup
    # Whether a failure is only a warning.
    tolerant: bool


# The host's own node


@dataclass(frozen=True)
class ResolveVersion(_WithSettings):
    """Turns a channel into the one version that all hosts install."""

    action = Action.RESOLVE_VERSION
    package: Data = field(repr=False)


@dataclass(frozen=True)
class Install(_WithSettings, _WithPackage):
    action = Action.INSTALL
    phase: Phase
    # Whether a join that an earlier run began may still finish by itself.
    may_be_joining: bool
    # From ResolveVersion, filled in by the controller. It replaces the package's.
    version: str = ""


@dataclass(frozen=True)
class Bootstrap(_WithSettings):
    """Starts the first control plane of a new cluster."""

    action = Action.BOOTSTRAP
    labels_and_taints: LabelsAndTaints


@dataclass(frozen=True)
class Join(_WithSettings):
    action = Action.JOIN
    labels_and_taints: LabelsAndTaints
    # From CreateJoinToken, filled in by the controller.
    join_token: Data = field(default_factory=dict, repr=False)

    def secrets(self) -> list[str]:
        return [*super().secrets(), self.join_token.get("token", "")]


@dataclass(frozen=True)
class Configure(_WithSettings, _WithPackage):
    """Applies the settings that need no restart."""

    action = Action.CONFIGURE
    # Whether other settings differ too, which a later step applies with a restart.
    restart_follows: bool = False


@dataclass(frozen=True)
class Start(_WithSettings):
    """Starts the node and does not wait for it. With empty settings, it keeps those that it has."""

    action = Action.START
    # The addresses of the control planes.
    servers: Sequence[str]
    # Whether to restart it if it runs.
    restart: bool = False
    # The certificates to renew.
    renew: tuple[str, ...] = ()
    # The names of the settings that differ from those that it has.
    changes: tuple[str, ...] = ()
    # For a node whose Node was deleted: those that it is to get.
    labels_and_taints: LabelsAndTaints | None = None
    # Whether a datastore that is a service of its own is restarted too.
    with_datastore: bool = False
    # The node's name if IssueCertificates has files for it, and those files, filled in by the controller.
    issued_for: str = ""
    issued: Mapping[str, str] = field(default_factory=dict, repr=False)

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self.issued.values()]


class Stop(StepArgs):
    action = Action.STOP


@dataclass(frozen=True)
class Restart(_WithSettings):
    """Restarts the node and waits for it. With empty settings, it keeps those that it has."""

    action = Action.RESTART
    renew: tuple[str, ...]
    # The names of the settings that differ from those that it has.
    changes: tuple[str, ...] = ()
    # As in Start.
    issued_for: str = ""
    issued: Mapping[str, str] = field(default_factory=dict, repr=False)

    def secrets(self) -> list[str]:
        return [*super().secrets(), *self.issued.values()]


class RenewCertificates(Restart):
    action = Action.RENEW_CERTIFICATES


class Reboot(StepArgs):
    action = Action.REBOOT


class MigrateDatastore(StepArgs):
    action = Action.MIGRATE_DATASTORE


class Uninstall(StepArgs):
    action = Action.UNINSTALL


@dataclass(frozen=True)
class GiveKubectl(StepArgs):
    """Gives a user of a control plane a context for kubectl. With no name, it is the user who has logged in."""

    action = Action.WRITE_KUBECONFIG
    user: str


class TakeKubectl(StepArgs):
    action = Action.REMOVE_KUBECONFIG


class AwaitService(StepArgs):
    action = Action.AWAIT_SERVICE


@dataclass(frozen=True)
class AwaitDns(StepArgs):
    action = Action.AWAIT_DNS
    # From AwaitReady, filled in by the controller.
    query: DnsQuery | None = None


# The cluster's API and datastore


@dataclass(frozen=True)
class CreateJoinToken(StepArgs):
    action = Action.CREATE_JOIN_TOKEN
    # The address of the control plane that runs the step.
    through: str
    # The nodes that will use it, and whether they are control planes.
    names: Sequence[str]
    control_plane: bool
    after_restore: bool


@dataclass(frozen=True)
class IssueCertificates(StepArgs):
    """Makes certificates and keys for nodes that cannot get them by themselves. It needs only the CA, and no API."""

    action = Action.ISSUE_CERTIFICATES
    # By node name.
    addresses: Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class SetAddon(StepArgs):
    action = Action.SET_ADDON
    addon: str
    # None disables it.
    arguments: tuple[str, ...] | None = field(repr=False)


@dataclass(frozen=True)
class RestoreAddon(StepArgs):
    """Creates the deleted objects of CoreDNS or the network plugin again."""

    action = Action.RESTORE_ADDON
    addon: str
    # Those of MicroK8s's add-on dns.
    dns_arguments: tuple[str, ...]


@dataclass(frozen=True)
class Label(StepArgs):
    """Sets a Node's labels and taints. None leaves them as they are."""

    action = Action.LABEL
    labels: Mapping[str, str] | None
    taints: Mapping[str, str] | None


@dataclass(frozen=True)
class LabelAfterJoin(Label):
    """Also gives a node that has joined again what its old Node had."""

    # All that it is to have, as far as the plan knew the old Node.
    labels_and_taints: LabelsAndTaints


@dataclass(frozen=True)
class Drain(StepArgs):
    action = Action.DRAIN
    removal: Removal
    # Whether the node comes back.
    staying: bool
    # For one that does not: the paths of local data that hold files on it, or None if that is not known.
    paths_with_files: tuple[str, ...] | None
    # Whether its kubelet runs, or None if its host has not said.
    running: bool | None


class ReaddressNode(StepArgs):
    """Gives a Node the address that its host has moved to."""

    action = Action.READDRESS_NODES


class Uncordon(StepArgs):
    action = Action.UNCORDON


class TransferLeadership(StepArgs):
    """Moves the datastore's leadership and the virtual address away from a control plane that is about to stop."""

    action = Action.TRANSFER_LEADERSHIP


class PrepareRemoval(StepArgs):
    """Keeps a control plane whose member is about to be removed from joining again by itself."""

    action = Action.PREPARE_REMOVAL


@dataclass(frozen=True)
class RemoveMember(StepArgs):
    action = Action.REMOVE_MEMBER
    # Whether a new host takes the name, in which case a working member of that name is refused.
    replacing: bool


@dataclass(frozen=True)
class RemoveNode(StepArgs):
    action = Action.REMOVE_NODE
    # Whether it joins again, and so keeps its labels and its pods that have no controller.
    rejoining: bool
    # Whether a new host takes the name, in which case a working node of that name is refused.
    replacing: bool
    # Whether the host has lost its installation, and with it any local data.
    wiped: bool
    # Whether it is the only member, whose Node somebody has deleted. It then keeps its member and its pods.
    terminating: bool = False


@dataclass(frozen=True)
class RestartPods(StepArgs):
    """Deletes pods that have crashed, so that new ones start without the kubelet's back-off."""

    action = Action.RESTART_PODS
    # As namespace/name.
    pods: tuple[str, ...]


class Defragment(StepArgs):
    """Waits for the host's own etcd member, compacts etcd's history, and defragments that member."""

    action = Action.DEFRAGMENT


class ClearAlarm(StepArgs):
    """Clears etcd's space alarm."""

    action = Action.CLEAR_ALARM


@dataclass(frozen=True)
class AwaitReady(StepArgs):
    """Waits on a control plane until the API shows these nodes as Ready, and the cluster as usable."""

    action = Action.AWAIT_READY
    # Node names by inventory name. The controller takes out the hosts whose steps have failed.
    awaited: Mapping[str, str]
    # When each node's host booted and when the node started. The controller updates those that the run has started.
    starts: Mapping[str, tuple[float, float]]
    # Whether the cluster has DNS. With None, the step looks.
    dns: bool | None = None
    nodes_only: bool = False
    # Whether a Ready node that is not in `starts` counts as working.
    trust_others: bool = False


# Recovery


class AwaitMember(StepArgs):
    """Waits until the host's member of the datastore answers, with or without quorum."""

    action = Action.AWAIT_MEMBER


@dataclass(frozen=True)
class AwaitElection(StepArgs):
    """Gives the members that answer the time to elect a leader, and fails with these problems if they do not."""

    action = Action.AWAIT_ELECTION
    otherwise: tuple[Problem, ...]


class StopForRecovery(StepArgs):
    """Stops a survivor, unless the datastore elects a leader after all."""

    action = Action.STOP


class SetDataAside(StepArgs):
    """Moves a stopped control plane's datastore aside, so that it has to join again."""

    action = Action.SET_DATA_ASIDE


@dataclass(frozen=True)
class Recover(StepArgs):
    """Makes a stopped control plane the datastore's only member, and starts it."""

    action = Action.RECOVER
    given_up: tuple[GivenUp, ...]


# The virtual address


@dataclass(frozen=True)
class ConfigureKeepalived(StepArgs):
    action = Action.CONFIGURE_KEEPALIVED
    keepalived: KeepalivedSettings
    # That of the host's system, for its package manager.
    family: str


class RemoveKeepalived(StepArgs):
    action = Action.REMOVE_KEEPALIVED


class AwaitVirtualAddress(StepArgs):
    action = Action.AWAIT_VIRTUAL_ADDRESS


# The cluster's secrets


@dataclass(frozen=True)
class _WithToken(StepArgs):
    token: str = field(repr=False)

    def secrets(self) -> list[str]:
        return [self.token]


class StageToken(_WithToken):
    """Lets a control plane start with either its present token or this one."""

    action = Action.STAGE_TOKEN


class RotateToken(_WithToken):
    """Makes the staged token the cluster's."""

    action = Action.ROTATE_TOKEN


class SwitchToken(_WithToken):
    """Restarts the node with this token, and waits for it."""

    action = Action.SWITCH_TOKEN


class PrepareEncryption(StepArgs):
    """Readies the cluster for its control planes to restart with the setting that encrypts Secrets."""

    action = Action.PREPARE_ENCRYPTION


class EncryptSecrets(StepArgs):
    """Makes the cluster's first key, and rewrites every Secret with it."""

    action = Action.ENCRYPT_SECRETS


# Upgrades


@dataclass(frozen=True)
class VersionLimits:
    """The versions that decide which one an upgrade may go to, by node name."""

    running: Mapping[str, str]
    # The control planes that stay as they are, which no worker may overtake.
    ceilings: Mapping[str, str]
    # The version of each member of etcd, unless the user accepts any.
    etcd: tuple[str, ...] = ()


@dataclass(frozen=True)
class StageUpgrade(_WithPackage):
    action = Action.STAGE
    limits: VersionLimits


@dataclass(frozen=True)
class Upgrade(StepArgs):
    action = Action.UPGRADE
    package: Data = field(repr=False)


class FinishUpgrade(StepArgs):
    action = Action.FINISH_UPGRADE
