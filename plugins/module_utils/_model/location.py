"""Where a task finds its cluster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .._core.errors import KubeError


@dataclass(frozen=True)
class Location:
    """On the task's own host, behind a kubeconfig or etcd's endpoints, or by its name on a container engine."""

    on_host: bool
    cluster: str | None
    kubeconfig: str | None
    context: str | None
    endpoints: tuple[str, ...]


def parse_location(params: Mapping[str, Any]) -> Location:
    """Reads `runtime` and `cluster`, and `kubeconfig`, `context` and `endpoints` for the modules that have them."""
    on_host = params["runtime"] == "host"
    for option in ("kubeconfig", "endpoints"):
        if on_host and params.get(option) is not None:
            raise KubeError(f"runtime: host acts on this host's own cluster, so it takes no {option}.")
    endpoints = tuple(params.get("endpoints") or ())
    return Location(on_host, params["cluster"], params.get("kubeconfig"), params.get("context"), endpoints)
