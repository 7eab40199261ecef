"""Letting the cluster's own workloads finish replacing their pods, so that it is not called ready in between."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.deadline import Deadline, NotYetError, attempt
from .api import SYSTEM_APPS, Kube, Object

_STALLED_SECONDS = 90


def await_rollouts(kube: Kube, paths: Sequence[str], deadline: Deadline) -> None:
    """Waits for workloads of kube-system while their rollouts make progress.

    A rollout that stalls is no error here: the wait for readiness that follows says what is wrong.
    """
    seen: list[object] = []

    def moved_on() -> bool:
        found = [kube.request_once("GET", f"{SYSTEM_APPS}/{path}", deadline) for path in paths]
        pending = [workload.get("status") for workload in found if workload and not is_rolled_out(workload)]
        if pending and pending in seen:
            raise NotYetError("its pods are being replaced")
        seen.append(pending)
        return bool(pending)

    while attempt(lambda: deadline.within(_STALLED_SECONDS).poll(moved_on, "the rollouts", 1)):
        pass


def is_rolled_out(workload: Object) -> bool:
    """Returns whether a Deployment, a DaemonSet or a StatefulSet has all its pods, up to date and available."""
    status, strategy = workload.get("status", {}), workload.get("spec", {}).get("updateStrategy", {})
    if workload["kind"] == "DaemonSet":
        desired, keys = status.get("desiredNumberScheduled", 0), ["updatedNumberScheduled", "numberAvailable"]
    else:
        desired, keys = workload["spec"]["replicas"], ["replicas", "updatedReplicas", "availableReplicas"]
    if strategy.get("type") == "OnDelete" or strategy.get("rollingUpdate", {}).get("partition"):
        # Some of its pods are meant to stay as they are.
        keys = [key for key in keys if not key.startswith("updated")]
    current = status.get("observedGeneration", 0) >= workload["metadata"]["generation"]
    return current and all(status.get(key, 0) == desired for key in keys)
