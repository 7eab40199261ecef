"""The facts that a host reports about its installation and, from a control plane, about its cluster."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._core.codec import Data
from ..._core.errors import Problem
from ..._model.certificates import Certificate
from ..._model.datastore import Datastore
from ..._model.labels import LabelsAndTaints
from ..._model.node import Role
from ..._model.programs import Program
from ..._model.status import Api, Service
from .keepalived import Keepalived
from .record import GivenUp, HostRecord, RestoreProgress, UpgradeProgress
from .system_facts import SystemFacts


@dataclass(frozen=True)
class Offer:
    """The version that a host's channel names now, or why that is not known."""

    version: str = ""
    failure: str = ""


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
    ca_digest: str = ""
    # Whether it has the data and the identity that it needs to run as the node it was.
    whole: bool = False
    # Whether it has ever been part of a cluster with others.
    joined: bool = False
    # Whether it is a control plane whose data is in a datastore outside the cluster.
    external_datastore: bool = False
    # A join has begun that may have brought it a copy of the cluster's data.
    joining: bool = False
    service: Service = field(default_factory=lambda: Service(running=False))
    # What starting it will mend.
    faults: tuple[str, ...] = ()
    # Whether a node that runs must be restarted for that.
    faults_need_restart: bool = False
    # Whether any of them is a file that is missing, empty or cut off.
    has_damaged_files: bool = False
    # Why a former node is not whole, if a crash has damaged its data or its identity, as "its WAL is empty".
    damage: str = ""
    # The damaged files that nothing on the host can replace.
    lost_files: tuple[Problem, ...] = ()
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
    saved_labels: Mapping[str, LabelsAndTaints] = field(default_factory=dict)
    # kube-proxy, the network plugin and CoreDNS. They are read only if a Node is not ready or pods cannot work.
    programs: tuple[Program, ...] = ()
    # Whether this control plane's own API server allows everything, although RBAC is said to be on.
    ignores_rbac: bool = False
    # How far its member's log goes, as a term and an index. It is read only while there is no quorum.
    log_position: tuple[int, ...] = ()


def arguments_digest(arguments: Sequence[str]) -> str:
    """Returns the digest that the cluster keeps in place of an add-on's arguments, which may be secret."""
    return hashlib.sha256(json.dumps(list(arguments)).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class HostFacts:
    """All that the step `observe` gathers on a host."""

    system: SystemFacts
    record: HostRecord | None = None
    installation: Installation | None = None
    view: View | None = None
    # The programs of its systemd units. They are read only if there is a sign of trouble.
    programs: tuple[Program, ...] = ()
    # Another kind of Kubernetes that is installed here.
    conflicting_distribution: str = ""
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
    # The settings that the node last worked with, while those of its record are unverified.
    working_settings: Data | None = field(default=None, repr=False)
    keepalived: Keepalived | None = None
    # The MAC address that answers for a virtual address which this host has yet to be set up for.
    address_owner: str = ""
    # The members that were left out when the datastore was last rebuilt on this host.
    given_up: tuple[GivenUp, ...] = ()
