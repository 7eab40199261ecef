"""Node objects: their marks, their local data, draining them and deleting them."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from dataclasses import replace

from .._core.deadline import Deadline, NotYetError, in_parallel
from .._model.labels import LabelsAndTaints
from .api import ApiError, Kube, Object

NODES = "/api/v1/nodes"
_OURS = "evenkeel.kube/marks"


def labels_and_taints_of(node: Object) -> LabelsAndTaints:
    ours = json.loads(node["metadata"].get("annotations", {}).get(_OURS, "{}"))
    cordoned = bool(node["spec"].get("unschedulable"))
    return LabelsAndTaints(
        labels=node["metadata"].get("labels", {}),
        taints={_taint_key(taint): taint.get("value", "") for taint in node["spec"].get("taints", ())},
        our_labels=tuple(ours.get("labels", ())),
        our_taints=tuple(ours.get("taints", ())),
        cordoned=cordoned,
        our_cordon=bool(ours.get("cordon")),
    )


def lasting_labels_and_taints(kube: Kube, name: str, deadline: Deadline) -> LabelsAndTaints | None:
    """Returns what a node must get back when it joins again, or None if it has no Node."""
    node = kube.get(f"{NODES}/{name}", deadline)
    return labels_and_taints_of(node).lasting() if node else None


def taint_objects(taints: Iterable[tuple[str, str]]) -> list[Object]:
    return [
        dict(zip(("key", "effect"), key.split(":")), **({"value": value} if value else {})) for key, value in taints
    ]


def _taint_key(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"


def mark(kube: Kube, name: str, change: Callable[[LabelsAndTaints], LabelsAndTaints], deadline: Deadline) -> bool:
    """False if there is no such Node."""

    def edit(node: Object) -> None:
        before = labels_and_taints_of(node)
        marks = change(before)
        if marks == before:
            return
        # Untouched taints keep the time they were added, which evictions count from.
        kept = [t for t in node["spec"].get("taints", ()) if marks.taints.get(_taint_key(t)) == t.get("value", "")]
        added = [(key, value) for key, value in marks.taints.items() if before.taints.get(key) != value]
        node["spec"].update(taints=kept + taint_objects(added), unschedulable=marks.cordoned)
        node["metadata"]["labels"] = dict(marks.labels)
        ours = {"labels": marks.our_labels, "taints": marks.our_taints, "cordon": marks.our_cordon}
        annotations = node["metadata"].setdefault("annotations", {})
        annotations[_OURS] = json.dumps({key: value for key, value in ours.items() if value})
        if not any(ours.values()):
            del annotations[_OURS]

    return kube.update(f"{NODES}/{name}", edit, deadline)


def mark_once_registered(
    kube: Kube, name: str, change: Callable[[LabelsAndTaints], LabelsAndTaints], deadline: Deadline
) -> None:
    def marked() -> None:
        if not mark(kube, name, change, deadline):
            raise NotYetError("it has not registered")

    deadline.poll(marked, f"the Node {name}")


def registered(kube: Kube, name: str, deadline: Deadline) -> Object:
    node = kube.once("GET", f"{NODES}/{name}", deadline)
    if node is None:
        raise NotYetError("it has not registered")
    return node


def uncordon(kube: Kube, name: str, deadline: Deadline) -> None:
    mark(kube, name, lambda m: replace(m, cordoned=False, our_cordon=False) if m.our_cordon else m, deadline)


def drain(kube: Kube, name: str, deadline: Deadline, *, ignore_budgets: bool, alive: bool, staying: bool) -> None:
    """Cordons a node and evicts its pods. One that is `staying` keeps those that no controller would make again."""
    if not mark(kube, name, lambda m: m if m.cordoned else replace(m, cordoned=True, our_cordon=True), deadline):
        return

    def evict(pod: Object) -> str:
        """Returns why the pod is still there."""
        metadata = pod["metadata"]
        label = f"{metadata['namespace']}/{metadata['name']}"
        try:
            if "deletionTimestamp" in metadata:
                # No kubelet is there to confirm its end.
                return f"{label} is still terminating" if alive else ""
            if ignore_budgets:
                kube.once("DELETE", _pod_path(pod), deadline)
            else:
                eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": metadata["name"]}}
                kube.once("POST", f"{_pod_path(pod)}/eviction", deadline, eviction)
        except ApiError as error:
            if "disruption" in str(error).lower():
                return f"a disruption budget protects {label} (relax it, or set ignore_disruption_budgets: true)"
            return "" if error.reason == "NotFound" else f"{label}: {error}"
        return f"{label} is being evicted"

    def empty() -> None:
        pods = [pod for pod in _pods_on(kube, name, deadline) if _must_leave(pod, staying=staying)]
        batch = 8
        reasons = [why for at in range(0, len(pods), batch) for why in in_parallel(evict, pods[at : at + batch]) if why]
        if reasons:
            raise NotYetError("; ".join(reasons[:batch]))

    deadline.poll(empty, f"the pods to leave {name}", 1)


def delete_node(kube: Kube, name: str, deadline: Deadline, *, rejoining: bool = False) -> None:
    """Deletes the Node of a node that is off, and its pods, which would stay in Services until garbage collection.

    One that is `rejoining` keeps the pods that no controller would make again.
    """
    pods = [pod for pod in _pods_on(kube, name, deadline) if _controller(pod) or not rejoining]
    kube.delete(f"{NODES}/{name}", deadline)
    in_parallel(lambda pod: kube.delete(f"{_pod_path(pod)}?gracePeriodSeconds=0", deadline), pods)

    def gone() -> None:
        if kube.once("GET", f"{NODES}/{name}", deadline):
            raise NotYetError("a finalizer holds it")

    deadline.poll(gone, f"the Node {name} to go")


def _pods_on(kube: Kube, name: str, deadline: Deadline) -> list[Object]:
    return kube.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}", deadline)


def _pod_path(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _must_leave(pod: Object, *, staying: bool) -> bool:
    controller = _controller(pod)
    return controller not in ("DaemonSet", "Node") and (bool(controller) or not staying)


def _controller(pod: Object) -> str:
    """Returns the kind of the pod's controller, if it has one. An owner that is no controller makes no new pod."""
    return next((owner["kind"] for owner in pod["metadata"].get("ownerReferences", ()) if owner.get("controller")), "")
