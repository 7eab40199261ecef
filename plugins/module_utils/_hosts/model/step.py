"""A step on a host. Only the step that gathers facts is here, so that an unchanged run need not load the others."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar

from ..._core.codec import Data, Variant
from ..._model.actions import Action
from ..._model.node import Node


@dataclass(frozen=True)
class StepArgs(Variant):
    """What a step does, and with which arguments. `plan/steps.py` and `plan/backup_steps.py` have the kinds."""

    action: ClassVar[Action]

    def secrets(self) -> list[str]:
        """Returns the values that must not show in the step's messages."""
        return []

    def files(self) -> Data:
        """Returns the controller's files that the step needs on its host: by name, each with its path and sha256."""
        return {}


@dataclass(frozen=True)
class Step:
    args: StepArgs = field(repr=False)
    # The inventory name of the host that it is about, and that of the host that runs it.
    host: str
    on: str
    node: Node
    # Whether its failure ends the cluster's waves, as opposed to only those of its host.
    critical: bool = True
    why: tuple[str, ...] = ()

    @property
    def action(self) -> Action:
        return self.args.action

    @property
    def label(self) -> str:
        """The line that Ansible shows for it."""
        why = f" ({'; '.join(self.why)})" if self.why else ""
        return f"{self.action.progress_name.replace('_', ' ')} {self.node.name}{why}"


@dataclass(frozen=True)
class Observe(StepArgs):
    """Gathers a host's facts."""

    action = Action.OBSERVE
    # Where a host with no installation checks whether a cluster already answers.
    endpoint: str
    # Whether a control plane lists the cluster's local data.
    local_data: bool
    # Paths to search for files, and paths that only have to exist.
    data_paths: tuple[str, ...]
    host_paths: tuple[str, ...]
    # For an upgrade: what the distribution needs to look up the version of the host's channel.
    inquiry: Data | None = field(repr=False)
    # The virtual address that a control plane is to share, and checks for another owner.
    virtual_address: str = ""


@dataclass(frozen=True)
class DnsQuery:
    """The cluster's DNS servers, and a name that they must resolve."""

    addresses: tuple[str, ...]
    name: str
