"""When an applied object is ready, and when its pods show that it never will be."""

from __future__ import annotations

from collections.abc import Sequence
from urllib.parse import quote

from ..._core.commands import last_lines
from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import refusal
from ..api import Kube, Object
from ..pulls import PullWatch, failed_pull
from ..rollouts import is_rolled_out
from .sources import name_of

# The condition that shows that an object is ready, by its API group and kind.
_CONDITIONS = {
    ("", "Pod"): "Ready",
    ("batch", "Job"): "Complete",
    ("apiextensions.k8s.io", "CustomResourceDefinition"): "Established",
    ("apiregistration.k8s.io", "APIService"): "Available",
}
# The kubelet's back-off puts the fourth restart about 70 s after the first start, which leaves a database time to come.
_MOST_RESTARTS = 4
_LOG_SECONDS = 5
_REMEDY = "Correct its manifest. Delete a Job or a Pod to have it made again."


def why_not_ready(item: Object) -> str:
    """Returns what a live object is waiting for, or an empty text. Kinds that it does not know count as ready."""
    group, status = item["apiVersion"].rpartition("/")[0], item.get("status") or {}
    if group == "apps" and item["kind"] in ("Deployment", "DaemonSet", "StatefulSet"):
        return "" if item["spec"].get("paused") or is_rolled_out(item) else f"{name_of(item)} is not rolled out"
    needed = _CONDITIONS.get((group, item["kind"]))
    if needed is None or _condition(item, needed) or status.get("phase") == "Succeeded" or item["spec"].get("suspend"):
        return ""
    return f"{name_of(item)} is not {needed.lower()}"


class PodWatch:
    """Says why objects are not ready, and ends the wait for one that has failed or whose pods keep failing."""

    def __init__(self, kube: Kube, deadline: Deadline, *, from_now: bool = False, remedy: str = _REMEDY) -> None:
        """With `from_now`, only the restarts that it sees count, and not those that a pod has had before."""
        self._kube = kube
        self._deadline = deadline
        self._remedy = remedy
        self._pulls = PullWatch()
        # For each container of each pod, the counts of restarts with which it has been seen to have crashed.
        self._seen: dict[tuple[str, str], set[int]] | None = {} if from_now else None

    def check_ready(self, objects: Sequence[Object]) -> None:
        waiting = [(item, self._newest_pod(item)) for item in objects if why_not_ready(item)]
        self._pulls.check(lambda: [pull for _item, pod in waiting if pod and (pull := failed_pull(pod))])
        for item, pod in waiting:
            self._check_not_failed(item, pod)
        if waiting:
            item, pod = waiting[0]
            reason = obstacle(pod or item)
            raise NotYetError(f"{why_not_ready(item)}{f' ({reason})' if reason else ''}")

    def _newest_pod(self, item: Object) -> Object | None:
        """Returns the newest pod that is not ready. Older ones may be failing on what the manifest has just mended."""
        if item["kind"] == "Pod":
            return item
        labels = (item["spec"].get("selector") or {}).get("matchLabels")
        if not labels or item["status"].get("observedGeneration", 1) < item["metadata"].get("generation", 1):
            return None
        selector = quote(",".join(f"{key}={value}" for key, value in labels.items()))
        path = f"/api/v1/namespaces/{item['metadata']['namespace']}/pods?labelSelector={selector}"
        pods = [pod for pod in self._kube.items(path, self._deadline) if "deletionTimestamp" not in pod["metadata"]]
        newest = max(pods, key=lambda pod: (pod["metadata"]["creationTimestamp"], not _is_ready(pod)), default=None)
        return None if newest is None or _is_ready(newest) else newest

    def _check_not_failed(self, item: Object, pod: Object | None) -> None:
        failed = _condition(item, "Failed") or item["status"].get("phase") == "Failed"
        ended = [status for status in _containers(pod) if _has_crashed(status)] if pod else []
        restarts = [self._restarts(pod, status) for status in ended] if pod else []
        if not (failed or (item["kind"] != "Job" and max(restarts, default=0) >= _MOST_RESTARTS)):
            return
        message = f"{name_of(item)} {'has failed' if failed else 'keeps crashing'}."
        if pod and ended:
            path = "/api/v1/namespaces/{namespace}/pods/{name}/log?tailLines=5".format_map(pod["metadata"])
            path += f"&container={ended[0]['name']}"
            log = attempt(lambda: self._kube.send("GET", path, None, self._deadline.within(_LOG_SECONDS)))
            message += f" The pod {pod['metadata']['name']} last logged:\n{last_lines(log or '', 5) or 'nothing'}"
        raise refusal("workload_failed", message, self._remedy)

    def _restarts(self, pod: Object, container: Object) -> int:
        if self._seen is None:
            return int(container["restartCount"])
        seen = self._seen.setdefault((pod["metadata"]["uid"], container["name"]), set())
        seen.add(container["restartCount"])
        return len(seen)


def _condition(item: Object, name: str) -> bool:
    conditions = (item.get("status") or {}).get("conditions") or ()
    return any((condition["type"], condition["status"]) == (name, "True") for condition in conditions)


def _is_ready(pod: Object) -> bool:
    return _condition(pod, "Ready")


def _containers(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", ()), *pod["status"].get("containerStatuses", ())]


def _has_crashed(container: Object) -> bool:
    state = container["state"]
    return bool(state.get("terminated", {}).get("exitCode")) or (
        state.get("waiting", {}).get("reason") == "CrashLoopBackOff"
    )


def obstacle(item: Object) -> str:
    """Returns what Kubernetes says keeps a pod from starting, or a workload from making pods."""
    for container in _containers(item):
        if waiting := container["state"].get("waiting"):
            return f"{item['metadata']['name']}: {waiting.get('message') or waiting.get('reason')}"
    for condition in item["status"].get("conditions") or ():
        if condition.get("reason") in ("Unschedulable", "FailedCreate"):
            return str(condition.get("message", ""))
    return ""
