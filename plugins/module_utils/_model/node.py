"""A node of any cluster: its name, role, address and phase."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Role(str, Enum):
    CONTROL_PLANE = "control_plane"
    WORKER = "worker"


class Phase(str, Enum):
    """Where a node is in its life. Records store these values."""

    # A first control plane, which is starting a new cluster.
    # Records store these values.
    BOOTSTRAPPING = "founding"
    JOINING = "joining"
    MEMBER = "member"
    LEAVING = "leaving"


@dataclass(frozen=True)
class Node:
    name: str
    role: Role
    address: str

    @property
    def is_control_plane(self) -> bool:
        return self.role is Role.CONTROL_PLANE
