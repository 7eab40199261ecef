"""A host of the inventory, as the planners see it."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum

from ..._core.codec import Data
from ..._core.errors import Problem
from ..._model.node import Node, Phase, Role
from .facts import HostFacts, Installation
from .keepalived import Keepalived
from .record import HostRecord, RestoreProgress, Stage, UpgradeProgress
from .spec import HostSpec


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
    # Whether its kubelet needs a new certificate from a control plane, as it does for a new address.
    reissue: bool = False


@dataclass(frozen=True)
class FleetHost:
    """A host of the inventory, with its spec, its facts and what the planners have worked out about it."""

    # Its name in the inventory.
    host: str
    role: Role
    # None for a host that we must not change, as one outside --limit.
    spec: HostSpec | None = None
    facts: HostFacts | None = None
    # Why it has no facts.
    why_unreachable: str = ""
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
    # For a control plane on an external datastore: its addresses as HOST:PORT, as far as they are known.
    datastore_addresses: tuple[str, ...] | None = None
    # The user whose context for kubectl is to be written, "" for the one who logs in. None leaves it as it is.
    kubectl_user: str | None = None
    loses_kubectl: bool = False

    @property
    def is_control_plane(self) -> bool:
        return self.role is Role.CONTROL_PLANE

    @property
    def managed(self) -> bool:
        """Whether the run may change it: it is in the play, and it has answered."""
        return self.spec is not None and self.facts is not None

    @property
    def is_new(self) -> bool:
        """Whether it has to be installed and joined in order to be a node."""
        return self.membership in (Membership.NOT_INSTALLED, Membership.REMOVED)

    @property
    def record(self) -> HostRecord | None:
        return self.facts.record if self.facts else None

    @property
    def installation(self) -> Installation | None:
        return self.facts.installation if self.facts else None

    @property
    def keepalived(self) -> Keepalived | None:
        return self.facts.keepalived if self.facts else None

    @property
    def restore_progress(self) -> RestoreProgress | None:
        """The progress of its last restore. That says nothing once the distribution has been uninstalled by hand."""
        return self.facts.restore if self.facts and self.installation else None

    @property
    def restoring(self) -> RestoreProgress | None:
        """The progress of its restore, if that is unfinished."""
        progress = self.restore_progress
        return progress if progress and progress.stage is not Stage.DONE else None

    @property
    def upgrading(self) -> UpgradeProgress | None:
        return self.facts.upgrade if self.facts and self.installation else None

    @property
    def running(self) -> bool:
        return self.installation is not None and self.installation.service.running

    @property
    def ignores_rbac(self) -> bool:
        return self.facts is not None and self.facts.view is not None and self.facts.view.ignores_rbac

    @property
    def damage(self) -> str:
        return self.installation.damage if self.installation else ""

    @property
    def working_settings(self) -> Data | None:
        """The settings that its node was last seen to work with, if they are known."""
        record = self.record
        if record and record.phase is Phase.MEMBER and not record.unproven:
            return record.settings
        return self.facts.working_settings if self.facts else None

    @property
    def node(self) -> Node:
        return Node(self.name, self.role, self.address)
