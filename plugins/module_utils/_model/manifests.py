"""How the objects of a task's manifests compare with those in the cluster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Change:
    """An object that is missing or differs."""

    wanted: dict[str, Any]
    # For a diff, without the values of a Secret.
    name: str
    before: Mapping[str, Any] | None
    after: Mapping[str, Any]


@dataclass(frozen=True)
class Comparison:
    changes: tuple[Change, ...] = ()
    # Whether those that exist are ready.
    ready: bool = True
