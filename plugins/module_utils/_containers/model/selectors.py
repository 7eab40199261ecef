"""Which nodes a port or a mount is for."""

from __future__ import annotations

from ..._core.names import checked_name
from ..._model.node import Role

ALL = "all"
ROLES = {"control_plane": Role.CONTROL_PLANE, "server": Role.CONTROL_PLANE, "worker": Role.WORKER, "agent": Role.WORKER}


def parse_selector(value: object) -> str:
    """Returns a selector in its normal form: all, control_plane, worker, or a node's name."""
    text = ALL if value is None else str(value)
    # kind and Kubernetes spell it control-plane.
    role = ROLES.get(text.replace("-", "_"))
    return role.value if role else checked_name(text, "node selector")


def names_one_node(selector: str) -> bool:
    return selector != ALL and selector not in ROLES


def selects(selector: str, name: str, role: Role) -> bool:
    return selector in (ALL, role.value, name)
