"""Reading and editing the labels, taints and cordon of a Node."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable

from .._core.deadline import Deadline, NotYetError, attempt
from .._model.labels import LabelsAndTaints
from .api import Kube, Object

NODES = "/api/v1/nodes"
# The annotation that lists which labels, taints and cordon we set, so that those of others are left alone.
_OWNERSHIP = "evenkeel.kube/marks"
_KUBELET_SECONDS = 5


def labels_and_taints_of(node: Object) -> LabelsAndTaints:
    """Returns a Node's labels, taints and cordon, and which of them are ours."""
    ours = json.loads(node["metadata"].get("annotations", {}).get(_OWNERSHIP, "{}"))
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
    return labels_and_taints_of(node).kept_for_rejoin() if node else None


def taint_objects(taints: Iterable[tuple[str, str]]) -> list[Object]:
    """Returns taints, given as pairs of KEY:EFFECT and value, as the API spells them."""
    return [
        dict(zip(("key", "effect"), key.split(":")), **({"value": value} if value else {})) for key, value in taints
    ]


def _taint_key(taint: Object) -> str:
    return f"{taint['key']}:{taint['effect']}"


def edit_node(kube: Kube, name: str, change: Callable[[LabelsAndTaints], LabelsAndTaints], deadline: Deadline) -> bool:
    """Applies a change to a Node's labels, taints and cordon. Returns False if there is no such Node."""

    def edit(node: Object) -> None:
        before = labels_and_taints_of(node)
        after = change(before)
        if after == before:
            return
        # Untouched taints keep the time they were added, which evictions count from.
        kept = [t for t in node["spec"].get("taints", ()) if after.taints.get(_taint_key(t)) == t.get("value", "")]
        added = [(key, value) for key, value in after.taints.items() if before.taints.get(key) != value]
        node["spec"].update(taints=kept + taint_objects(added), unschedulable=after.cordoned)
        node["metadata"]["labels"] = dict(after.labels)
        ours = {"labels": after.our_labels, "taints": after.our_taints, "cordon": after.our_cordon}
        annotations = node["metadata"].setdefault("annotations", {})
        annotations[_OWNERSHIP] = json.dumps({key: value for key, value in ours.items() if value})
        if not any(ours.values()):
            del annotations[_OWNERSHIP]

    return kube.update(f"{NODES}/{name}", edit, deadline)


def edit_once_registered(
    kube: Kube, name: str, change: Callable[[LabelsAndTaints], LabelsAndTaints], deadline: Deadline
) -> None:
    """Waits until the Node exists, and then applies the change as `edit_node` does."""

    def edit() -> None:
        if not edit_node(kube, name, change, deadline):
            raise NotYetError("it has not registered")

    deadline.poll(edit, f"the Node {name}")


def registered(kube: Kube, name: str, deadline: Deadline) -> Object:
    """Returns the Node, or raises NotYetError if its kubelet has not registered it."""
    node = kube.request_once("GET", f"{NODES}/{name}", deadline)
    if node is None:
        raise NotYetError("it has not registered")
    return node


def kubelet_answers(kube: Kube, name: str, deadline: Deadline) -> bool:
    """Returns whether the API server reaches a node's kubelet. A dead node reads Ready for a while."""
    path = f"{NODES}/{name}/proxy/healthz"
    return attempt(lambda: kube.send("GET", path, None, deadline.within(_KUBELET_SECONDS))) is not None


def is_ready(item: Object | None) -> bool:
    """Returns whether a Node or a pod exists and has the condition Ready."""
    return _ready_status(item) == "True"


def controller_of(pod: Object) -> Object:
    """Returns the reference to a pod's controller, or an empty one. An owner that is no controller makes no new pod."""
    return next((owner for owner in pod["metadata"].get("ownerReferences", ()) if owner.get("controller")), {})


def is_unreachable(node: Object | None) -> bool:
    """Returns whether Kubernetes has stopped hearing from a node, and so has taken its pods out of their Services."""
    return _ready_status(node) == "Unknown"


def _ready_status(item: Object | None) -> str:
    conditions = (item or {}).get("status", {}).get("conditions", ())
    return next((condition["status"] for condition in conditions if condition["type"] == "Ready"), "")
