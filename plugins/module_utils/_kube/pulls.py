"""What a pod's status says about an image that its node cannot pull."""

from __future__ import annotations

from collections.abc import Iterable

from .api import Object

# The reasons with which the kubelet then lets a container wait.
PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


def with_pull_failure(reason: str, pods: Iterable[Object]) -> str:
    """Adds the kubelet's error to the reason for a wait, if one of the awaited pods cannot pull an image."""
    for pod in pods:
        status = pod.get("status", {})
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
            waiting = container["state"].get("waiting", {})
            if waiting.get("reason") in PULL_FAILURES:
                said = waiting.get("message", waiting["reason"]).rstrip(".")
                return f"{reason}; {pod['metadata']['name']} cannot pull {container['image']}: {said}"
    return reason
