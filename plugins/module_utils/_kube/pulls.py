"""What a pod's status says about an image that its node cannot pull, and when to stop waiting for that image."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from .._core.deadline import Deadline, attempt
from .._core.errors import Problem, RefusalError
from .api import Object

_FAILED, _BACKING_OFF = "ErrImagePull", "ImagePullBackOff"
_NEVER_TRIED = ("ErrImageNeverPull", "InvalidImageName")
# The reasons with which the kubelet then lets a container wait.
PULL_FAILURES = (_FAILED, _BACKING_OFF, *_NEVER_TRIED)
PULL_REMEDY = (
    "Check the image's name, and the node's DNS, proxy and registry login; or load it with evenkeel.kube.image."
)
# A registry's answer that it lacks the image or denies it. containerd also says "not found" of its own content.
_REFUSED = re.compile(
    r"failed to resolve (reference|image).*: not found|manifest unknown|no match for platform|pull access denied"
    r"|401 Unauthorized|403 Forbidden|no basic auth credentials"
)
# The kubelet shows each state of a failing pull for about ten seconds, and its second attempt after about 25.
_PAUSE_SECONDS, _PATIENCE_SECONDS = 3, 20


@dataclass(frozen=True)
class FailedPull:
    """A container that waits because its image could not be pulled. `reason` and `error` are the kubelet's."""

    pod: str
    node: str | None
    image: str
    reason: str
    error: str

    def __str__(self) -> str:
        return f"{self.pod} cannot pull {self.image}: {self.error}"


def failed_pull(pod: Object) -> FailedPull | None:
    """Returns the first of a pod's images that cannot be pulled, if there is one."""
    status = pod.get("status", {})
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container["state"].get("waiting", {})
        if waiting.get("reason") in PULL_FAILURES:
            name, node = pod["metadata"]["name"], pod.get("spec", {}).get("nodeName")
            error = waiting.get("message", waiting["reason"]).rstrip(".")
            return FailedPull(name, node, container["image"], waiting["reason"], error)
    return None


def with_pull_failure(reason: str, pods: Iterable[Object]) -> str:
    """Adds the kubelet's error to the reason for a wait, if one of the awaited pods cannot pull an image."""
    pull = next(filter(None, map(failed_pull, pods)), None)
    return f"{reason}; {pull}" if pull else reason


class PullWatch:
    """Ends a wait when an image that it needs has an invalid name, or a registry keeps refusing it.

    A refusal counts only after a back-off, which shows that it is not the first. The error that a back-off quotes
    does not count, because the kubelet goes on showing it during a later attempt that is only slow.
    """

    def __init__(self) -> None:
        self._pause = Deadline(_PAUSE_SECONDS)
        # Both by pod and image.
        self._patience: dict[tuple[str, str], Deadline] = {}
        self._backed_off: set[tuple[str, str]] = set()

    def check(self, blocking: Callable[[], Sequence[FailedPull]]) -> None:
        found = None if self._pause.remaining else attempt(blocking)
        if found is None:
            return
        self._pause = Deadline(_PAUSE_SECONDS)
        pulls = {(pull.pod, pull.image): pull for pull in found}
        self._patience = {key: self._patience.get(key) or Deadline(_PATIENCE_SECONDS) for key in pulls}
        self._backed_off = {key for key in pulls if key in self._backed_off or pulls[key].reason == _BACKING_OFF}
        for key, pull in pulls.items():
            refused = pull.reason == _FAILED and key in self._backed_off and _REFUSED.search(pull.error)
            if (refused or pull.reason in _NEVER_TRIED) and not self._patience[key].remaining:
                raise RefusalError(Problem("image_pull", f"The pod {pull}.", PULL_REMEDY, pull.node))
