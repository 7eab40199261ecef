"""Which nodes a port or a mount is for."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .errors import KubeError
from .names import checked_name
from .traits import Role

ALL = "all"
ROLES = {"control_plane": Role.CONTROL_PLANE, "server": Role.CONTROL_PLANE, "worker": Role.WORKER, "agent": Role.WORKER}


def parse_selector(value: object) -> str:
    text = ALL if value is None else str(value)
    return ROLES[text].value if text in ROLES else checked_name(text, "node selector")


def names_one_node(selector: str) -> bool:
    return selector != ALL and selector not in ROLES


def selects(selector: str, name: str, role: Role) -> bool:
    return selector in (ALL, role.value, name)


def check_keys(entry: Mapping[str, Any], required: tuple[str, ...], optional: tuple[str, ...]) -> None:
    unknown = sorted(str(key) for key in entry if key not in required + optional)
    if unknown:
        raise KubeError(f"it has no key {', '.join(unknown)}; the keys are {', '.join(required + optional)}.")
    missing = [key for key in required if entry.get(key) is None]
    if missing:
        raise KubeError(f"it needs {' and '.join(missing)}.")
