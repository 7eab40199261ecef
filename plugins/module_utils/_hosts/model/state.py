"""What a host reports, and what its variables ask for."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

from ..._core.errors import Problem, refusal
from ..._model.certificates import Certificate
from ..._model.datastore import Datastore
from ..._model.labels import LabelsAndTaints
from ..._model.node import Node, Phase, Role
from ..._model.status import Api, Service
from .system_facts import SystemFacts

FORMAT = 1
Data = Mapping[str, Any]


@dataclass(frozen=True)
class FleetCapabilities:
    """What the planners need to know about a distribution on hosts."""

    name: str
    api_port: int
    workers_join_together: bool
    # Whether a channel must first be turned into one version for all hosts.
    resolves_version: bool
    # False for hosts that only run a container engine.
    makes_nodes: bool = True
    # Whether a worker has the cluster's token, with which it fetches its certificates anew at each start.
    workers_keep_token: bool = False
    # One of DATA_FOLDERS in system_facts.py.
    data_folder: str = "/var/lib"


@dataclass(frozen=True)
class HostRecord:
    """What a host stores about itself in host.json. The names of the fields are that file's keys."""

    cluster: str
    distribution: str
    role: Role
    phase: Phase
    settings: Data = field(default_factory=dict, repr=False)
    # Whether these settings are unverified: the node has yet to be seen working with them.
    unproven: bool = False

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1)


def parse_host_record(text: str) -> HostRecord | None:
    """Parses host.json.

    For a damaged one it returns None, and the host is then taken over like one that another tool installed.
    """
    try:
        data = json.loads(text)
        found = data.pop("format")
        if found > FORMAT:
            message = f"This host's record has format {found}, and this release reads up to format {FORMAT}."
            raise refusal("record_format", message, "Upgrade evenkeel.kube.")
        return HostRecord(**{**data, "role": Role(data["role"]), "phase": Phase(data["phase"])})
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


class Stage(str, Enum):
    """How far a restore has got on a host."""

    STOPPED = "stopped"
    # Its own data is aside, and on the first control plane the archive's is in its place.
    REPLACED = "replaced"
    WORKING = "working"
    DONE = "done"


@dataclass(frozen=True)
class RestoreProgress:
    """The progress of the last restore on a host. The names of the fields are the keys of restore.json."""

    cluster: str
    # The archive's id, and where the controller had it.
    archive: str
    path: str
    # The same on all hosts of one restore, and higher for a later one.
    attempt: int
    # A node forgets it with its data.
    address: str
    # Whether it is the first control plane, which loads the archive.
    founder: bool = False
    # Whether its credentials are of no use in the restored cluster.
    rekey: bool = False
    stage: Stage = Stage.STOPPED
    # The paths of the archive's volumes that held files here before the restored pods could write any.
    paths_with_data: tuple[str, ...] | None = None
    # The volumes whose files a restore of this archive did not find, as messages name them, until the user accepts it.
    volumes_without_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class UpgradeProgress:
    """upgrade.json, which a host has from when an upgrade is staged until its node is back in service."""

    version: str = ""
    begun: bool = False


@dataclass(frozen=True)
class Offer:
    """The version that a host's channel names now, or why that is not known."""

    version: str = ""
    failure: str = ""


@dataclass(frozen=True)
class Target:
    """What an upgrade is to give a host."""

    # Empty if only its files can tell.
    version: str
    package: Data
    differs: bool
    # False if no variable and no channel has chosen it.
    asked: bool = True


@dataclass(frozen=True)
class Installation:
    """The distribution that is installed on a host, and the state of its node."""

    distribution: str
    role: Role
    version: str = ""
    # The Node's name and address, where its settings give them.
    name: str = ""
    address: str = ""
    api_port: int = 0
    # A digest of the certificate authority that it trusts, which tells clusters apart.
    authority: str = ""
    # Whether it has the data and the identity that it needs to run as the node it was.
    whole: bool = False
    # Whether it has ever been part of a cluster with others.
    joined: bool = False
    # A join has begun that may have brought it a copy of the cluster's data.
    joining: bool = False
    service: Service = field(default_factory=lambda: Service(running=False))
    # What starting it will mend.
    faults: tuple[str, ...] = ()
    # Why we cannot manage it at all.
    unsupported: str = ""
    # Its settings as text, by path, and whatever else only its distribution understands.
    files: Mapping[str, str] = field(default_factory=dict, repr=False)
    facts: Data = field(default_factory=dict, repr=False)
    certificates: tuple[Certificate, ...] = ()


@dataclass(frozen=True)
class View:
    """The cluster as one control plane sees it."""

    datastore: Datastore = field(default_factory=Datastore)
    api: Api | None = None
    # When each kubelet last renewed its Lease, by its own host's clock.
    leases: Mapping[str, float] = field(default_factory=dict)
    kubeconfig: str = field(default="", repr=False)
    # The enabled ones, each with a digest of the arguments that we gave it, or "" if somebody else enabled it.
    addons: Mapping[str, str] = field(default_factory=dict)
    # The labels and taints of the nodes that are joining again, whose Nodes have been deleted for that.
    saved_marks: Mapping[str, LabelsAndTaints] = field(default_factory=dict)


def arguments_digest(arguments: Sequence[str]) -> str:
    """Returns the digest that the cluster keeps in place of an add-on's arguments, which may be secret."""
    return hashlib.sha256(json.dumps(list(arguments)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class HostFacts:
    """All that the step `observe` gathers on a host."""

    survey: SystemFacts
    record: HostRecord | None = None
    installation: Installation | None = None
    view: View | None = None
    # Another kind of Kubernetes that is installed here.
    rival: str = ""
    # The checksums of the files that the controller has sent, by name.
    staged: Mapping[str, str] = field(default_factory=dict)
    endpoint_answers: bool = False
    restore: RestoreProgress | None = None
    upgrade: UpgradeProgress | None = None
    offer: Offer | None = None
    # The paths of the cluster's local data that hold files here. None unless the host was asked.
    paths_with_files: tuple[str, ...] | None = None
    # Those of the spec's host_paths that exist.
    present_paths: tuple[str, ...] = ()


@dataclass(frozen=True)
class HostSpec:
    """What a host's variables ask for. None, or a setting that is left out, keeps what the host has."""

    settings: Data = field(default_factory=dict, repr=False)
    # Where the software comes from. The controller adds the "files" of a "folder", in the form of a package's.
    source: Data = field(default_factory=dict, repr=False)
    address: str | None = None
    # The name by which Ansible reaches the host.
    contact: str = ""
    labels: Mapping[str, str] | None = None
    taints: Mapping[str, str] | None = None
    # Each with its arguments, or None to disable it.
    addons: Mapping[str, tuple[str, ...] | None] | None = field(default=None, repr=False)
    preflight: bool = True
    manage_firewall: bool = True
    # Files that its settings name, which the host is asked about.
    host_paths: tuple[str, ...] = ()


class Membership(str, Enum):
    """Whether a host is a node of the cluster that the inventory puts it in."""

    UNREACHABLE = "unreachable"
    NOT_INSTALLED = "not_installed"
    MEMBER = "member"
    # It has the cluster's data, but its datastore no longer counts it.
    REMOVED = "removed"
    OTHER_CLUSTER = "other_cluster"


@dataclass(frozen=True)
class Drift:
    """The settings in which a host differs from its spec, by name only, since values may be secret."""

    needs_restart: tuple[str, ...] = ()
    # Those that need no restart.
    quiet: tuple[str, ...] = ()
    # The certificates to renew, and whether any has run out.
    renew: tuple[str, ...] = ()
    expired: bool = False


@dataclass(frozen=True)
class FleetHost:
    """A host of the inventory, with its spec, its facts and what the planners have worked out about it."""

    # Its name in the inventory.
    host: str
    role: Role
    # None for a host that we must not change, as one outside --limit.
    spec: HostSpec | None = None
    sighting: HostFacts | None = None
    # Why it has no facts.
    silence: str = ""
    # The controller's clock before and after its facts were gathered.
    asked_at: float = 0
    answered_at: float = 0
    membership: Membership = Membership.UNREACHABLE
    name: str = ""
    address: str = ""
    # Filled in by the distribution's provider. Of the settings, "kept" goes into the host's record.
    settings: Data = field(default_factory=dict, repr=False)
    # Its "files" are those to send from the controller: by name, each with its "path" and "sha256".
    package: Data = field(default_factory=dict, repr=False)
    drift: Drift = Drift()
    spec_problems: tuple[Problem, ...] = ()

    @property
    def is_control_plane(self) -> bool:
        return self.role is Role.CONTROL_PLANE

    @property
    def managed(self) -> bool:
        """Whether the run may change it: it is in the play, and it has answered."""
        return self.spec is not None and self.sighting is not None

    @property
    def is_new(self) -> bool:
        """Whether it has to be installed and joined in order to be a node."""
        return self.membership in (Membership.NOT_INSTALLED, Membership.REMOVED)

    @property
    def record(self) -> HostRecord | None:
        return self.sighting.record if self.sighting else None

    @property
    def installation(self) -> Installation | None:
        return self.sighting.installation if self.sighting else None

    @property
    def restore_mark(self) -> RestoreProgress | None:
        """The progress of its last restore. That says nothing once the distribution has been uninstalled by hand."""
        return self.sighting.restore if self.sighting and self.installation else None

    @property
    def restoring(self) -> RestoreProgress | None:
        """The progress of its restore, if that is unfinished."""
        mark = self.restore_mark
        return mark if mark and mark.stage is not Stage.DONE else None

    @property
    def upgrading(self) -> UpgradeProgress | None:
        return self.sighting.upgrade if self.sighting and self.installation else None

    @property
    def running(self) -> bool:
        return self.installation is not None and self.installation.service.running

    @property
    def node(self) -> Node:
        return Node(self.name, self.role, self.address)
