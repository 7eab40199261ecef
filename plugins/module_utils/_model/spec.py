"""What a task asks of a node, in containers or on a host. None always means "as it is"."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum

from .node import Role


class State(str, Enum):
    STARTED = "started"
    PRESENT = "present"
    STOPPED = "stopped"
    RESTARTED = "restarted"
    ABSENT = "absent"


@dataclass(frozen=True)
class Removal:
    """How a node is emptied before it is removed or taken down."""

    drain: bool = True
    delete_local_data: bool = False
    ignore_disruption_budgets: bool = False


@dataclass(frozen=True)
class NodeSpec:
    """The options of the module `node`."""

    cluster: str
    name: str
    role: Role | None = None
    state: State = State.STARTED
    labels: Mapping[str, str] | None = None
    taints: Mapping[str, str] | None = None
    wait: bool = True
    removal: Removal = Removal()

    @property
    def requires_health(self) -> bool:
        """Whether the task fails if it leaves the cluster unhealthy."""
        return self.wait and self.state is not State.STOPPED
