"""The Leases that kubelets renew while they run, which also tell the time by each node's clock."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from .._core.times import parse_time

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def renewal_times(leases: Iterable[Mapping[str, Any]]) -> dict[str, float]:
    """Returns when each node's kubelet last renewed its Lease, if it ever has."""
    times = {lease["metadata"]["name"]: lease.get("spec", {}).get("renewTime") for lease in leases}
    return {name: parse_time(time) for name, time in times.items() if time}
