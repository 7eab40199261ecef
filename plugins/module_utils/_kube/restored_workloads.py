"""Noting which workloads are ready at a backup, and waiting until they are ready again after a restore.

A restored API still says what was true at the backup. So a pod counts only if its node runs the containers that its
status names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from .._core.deadline import Deadline, NotYetError
from .._core.errors import refusal
from .api import Kube, Object
from .manifests.sources import name_of
from .manifests.workloads import PodWatch, obstacle, why_not_ready
from .nodes import controller_of, is_ready
from .pulls import failed_pull

PODS = "/api/v1/pods"
_SLICES = "/apis/discovery.k8s.io/v1/endpointslices"
_KINDS = ("Deployment", "StatefulSet", "DaemonSet")
_DIAGNOSIS_SECONDS = 3
_STUCK_SECONDS = 60
_REMEDY = "Look at it with kubectl describe. To go on without it, add workload_failed to ignore_problems."


def ready_counts(pods: Sequence[Object]) -> dict[str, int]:
    """Returns how many of these pods are ready, for each workload that goes on running."""
    return dict(Counter(workload for pod in pods if _is_ready(pod) and (workload := workload_of(pod))))


def workload_of(pod: Object) -> str:
    """Names a pod's controller, or the pod if it has none. A static pod, and one of a job, has no name."""
    metadata, owner = pod["metadata"], controller_of(pod)
    if not owner:
        return name_of({**pod, "kind": "Pod"})
    if owner["kind"] == "Node" or pod["spec"].get("restartPolicy", "Always") != "Always":
        return ""
    kind, name, revision = owner["kind"], owner["name"], metadata.get("labels", {}).get("pod-template-hash")
    if kind == "ReplicaSet" and revision:
        kind, name = "Deployment", name.removesuffix(f"-{revision}")
    return f"{kind} {metadata['namespace']}/{name}"


def container_ids(pod: Object) -> set[str]:
    return {one.get("containerID", "").rpartition("/")[2] for one in pod["status"].get("containerStatuses", ())}


def await_ready(
    kube: Kube, counts: Mapping[str, int], running: Callable[[], Collection[str]], deadline: Deadline
) -> None:
    """Waits until each workload has that many ready pods behind its Services. `running` lists the nodes' containers."""
    deadline.poll(_Check(kube, counts, running, deadline), "the restored workloads", 0.25)


class _Check:
    def __init__(
        self, kube: Kube, counts: Mapping[str, int], running: Callable[[], Collection[str]], deadline: Deadline
    ) -> None:
        self._kube = kube
        self._counts = counts
        self._running = running
        self._deadline = deadline
        self._watch = PodWatch(kube, deadline, from_now=True, remedy=_REMEDY)
        self._quiet = Deadline(_DIAGNOSIS_SECONDS)
        self._stuck: dict[str, Deadline] = {}

    def __call__(self) -> None:
        paths = [PODS, _SLICES, *(f"/apis/apps/v1/{kind.lower()}s" for kind in _KINDS)]
        pods, slices, *lists = (
            (found or {}).get("items") or [] for found in self._kube.get_many(paths, self._deadline)
        )
        objects = [{**pod, "apiVersion": "v1", "kind": "Pod"} for pod in pods]
        objects += [{**one, "apiVersion": "apps/v1", "kind": k} for k, items in zip(_KINDS, lists) for one in items]
        by_name = {name_of(item): item for item in objects}
        awaited = [pod for pod in objects[: len(pods)] if workload_of(pod) in self._counts]
        if not self._quiet.remaining:
            self._quiet = Deadline(_DIAGNOSIS_SECONDS)
            self._check_none_has_failed([pod for pod in awaited if not _is_ready(pod)], by_name)
        # First by the API alone, since asking the nodes costs more.
        self._check_counts(awaited, by_name)
        _check_endpoints(slices, by_name, {name_of(pod) for pod in awaited})
        running = set(self._running())
        self._check_counts([pod for pod in awaited if container_ids(pod) <= running], by_name)

    def _check_counts(self, pods: Sequence[Object], objects: Mapping[str, Object]) -> None:
        ready = ready_counts(pods)
        for name, count in self._counts.items():
            item = objects.get(name)
            if item is None and name.partition(" ")[0] in (*_KINDS, "Pod"):
                # It was being deleted.
                continue
            desired = count if item is None else _desired_pods(item)
            if ready.get(name, 0) < min(count, desired):
                reasons = filter(None, (obstacle(pod) for pod in pods if workload_of(pod) == name))
                said = next((f" ({reason})" for reason in reasons), "")
                raise NotYetError(f"{name} has {ready.get(name, 0)} of {min(count, desired)} pods ready{said}")
            if item and count >= desired and why_not_ready(item):
                raise NotYetError(why_not_ready(item))

    def _check_none_has_failed(self, waiting: Sequence[Object], objects: Mapping[str, Object]) -> None:
        """Ends the wait if a workload that lacks pods has one that keeps crashing, or that cannot start."""
        ready = ready_counts([item for item in objects.values() if item["kind"] == "Pod"])
        pods = [pod for pod in waiting if ready.get(workload_of(pod), 0) < self._counts[workload_of(pod)]]
        # A controller replaces one that has failed for good.
        pods = [pod for pod in pods if pod["status"].get("phase") != "Failed" or workload_of(pod) == name_of(pod)]
        reasons = {name_of(pod): reason for pod in pods if (reason := _why_stuck(pod))}
        self._stuck = {name: self._stuck.get(name) or Deadline(_STUCK_SECONDS) for name in reasons}
        for name in (name for name in reasons if not self._stuck[name].remaining):
            raise refusal("workload_failed", f"{name} cannot start: {reasons[name].rstrip('.')}.", _REMEDY)
        self._watch.check_ready(pods)


def _is_ready(pod: Object) -> bool:
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def _desired_pods(item: Object) -> int:
    if item["kind"] == "Pod":
        return int(item["status"].get("phase") != "Succeeded")
    return int(item["spec"].get("replicas", item["status"].get("desiredNumberScheduled", 0)))


def _why_stuck(pod: Object) -> str:
    """Returns why a pod's image cannot be pulled, or why no node takes it."""
    if pull := failed_pull(pod):
        return f"{pull.image} cannot be pulled: {pull.error}"
    conditions = pod["status"].get("conditions", ())
    return next((one.get("message", "") for one in conditions if one.get("reason") == "Unschedulable"), "")


def _check_endpoints(slices: Sequence[Object], objects: Mapping[str, Object], awaited: Collection[str]) -> None:
    """Waits while a Service leads to a pod that is gone, or does not lead to the address of an awaited one."""
    for part in slices:
        managed = part["metadata"].get("labels", {}).get("endpointslice.kubernetes.io/managed-by", "")
        for endpoint in part.get("endpoints") or () if managed == "endpointslice-controller.k8s.io" else ():
            name = "Pod {namespace}/{name}".format_map(endpoint["targetRef"])
            pod, serves = objects.get(name), endpoint["conditions"].get("ready")
            if pod is None or (name in awaited and _is_ready(pod)):
                addresses = {entry["ip"] for entry in pod["status"].get("podIPs", ())} if pod else set()
                if (pod or serves) and not (serves and addresses.issuperset(endpoint["addresses"])):
                    raise NotYetError(f"the endpoint of {name} is out of date")
