"""What both runtimes do to a node through the API and the datastore: label it, drain it, and let it go down or leave.

Every operation can be repeated after it was cut short. Those that could cost quorum check the datastore first, because
it may have changed since the plan was made.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from .._core import progress
from .._core.deadline import Deadline, NotYetError, attempt, in_parallel
from .._core.errors import KubeError
from .._model import policy
from .._model.datastore import Datastore
from .._model.labels import LabelsAndTaints
from .._model.node import Node
from .api import ApiError, Kube, Object
from .datastore_client import DatastoreClient
from .disruption_budgets import budgets_of
from .nodes import NODES, controller_of, edit_node, edit_once_registered, is_ready, is_unreachable

_CLEAN_UP_SECONDS = 30
_EVICTIONS_AT_ONCE = 8
_MOST_NAMED = 8
_PROGRESS_SECONDS = 10
_TERMINATING, _EVICTED = "is still terminating", "is being evicted"


def set_labels_and_taints(
    kube: Kube, name: str, labels: Mapping[str, str] | None, taints: Mapping[str, str] | None, deadline: Deadline
) -> bool:
    """Replaces the labels and taints that we set on a Node, and returns whether they differed. None keeps either."""
    changed = False

    def change(current: LabelsAndTaints) -> LabelsAndTaints:
        nonlocal changed
        new = current.with_ours(labels, taints)
        changed = new != current
        return new

    edit_once_registered(kube, name, change, deadline)
    return changed


def label_after_join(kube: Kube, name: str, given: LabelsAndTaints, deadline: Deadline) -> None:
    """Gives a node that has just joined our labels and taints, and those that others had set on its earlier Node."""
    edit_once_registered(kube, name, lambda current: current.after_joining(given), deadline)


def drain(  # noqa: PLR0913 - all but three are options by keyword
    kube: Kube,
    name: str,
    deadline: Deadline,
    *,
    ignore_budgets: bool,
    staying: bool,
    running: bool = True,
    tell: Callable[[str], None] = progress.send,
) -> None:
    """Cordons a node and evicts its pods. If that fails, the cordon is lifted again.

    A node that is `staying` in the cluster keeps the pods that no controller would make again. Only a kubelet can
    confirm that a pod has ended, so that is awaited only while the Node is Ready. Pass `running=False` if the kubelet
    is known to be off: its Node stays Ready for most of a minute. Once the Node is unreachable, its pods serve nobody,
    so a disruption budget is not awaited either. `tell` is given a line of progress about the pods that take long.
    """
    quiet, told = Deadline(_PROGRESS_SECONDS), ""

    def cordon(current: LabelsAndTaints) -> LabelsAndTaints:
        return current if current.cordoned else replace(current, cordoned=True, our_cordon=True)

    def check_empty() -> None:
        nonlocal quiet, told
        pods = [pod for pod in _pods_on(kube, name, deadline) if _must_leave(pod, staying=staying)]
        node = kube.get(f"{NODES}/{name}", deadline) if pods else None
        if not (running and is_ready(node)):
            pods = [pod for pod in pods if not _is_terminating(pod)]
        reasons: list[str] = []
        for start in range(0, len(pods), _EVICTIONS_AT_ONCE):
            batch = pods[start : start + _EVICTIONS_AT_ONCE]
            reasons += filter(None, in_parallel(lambda pod: _evict(kube, pod, deadline, force=ignore_budgets), batch))
        if not reasons or is_unreachable(node):
            return
        waiting = _summary(reasons)
        if not quiet.remaining and waiting != told:
            quiet, told = Deadline(_PROGRESS_SECONDS), waiting
            tell(f"Waiting for the pods to leave {name}: {waiting}")
        raise NotYetError(waiting)

    try:
        if edit_node(kube, name, cordon, deadline):
            deadline.poll(check_empty, f"the pods to leave {name}", 1)
    except KubeError:
        attempt(lambda: uncordon(kube, name, deadline.overtime(_CLEAN_UP_SECONDS)))
        raise


def uncordon(kube: Kube, name: str, deadline: Deadline) -> None:
    """Lifts the cordon that `drain` set. One that somebody else set stays."""

    def lift(current: LabelsAndTaints) -> LabelsAndTaints:
        return replace(current, cordoned=False, our_cordon=False) if current.our_cordon else current

    edit_node(kube, name, lift, deadline)


def check_may_join(datastore: DatastoreClient, name: str, deadline: Deadline) -> None:
    """Refuses a new control plane unless every voter is healthy. One that has just started gets a little time."""
    policy.check_addition(datastore.observe_when_stable(deadline, all_voters=True), name)


def check_may_leave(store: Datastore, node: Node) -> None:
    """Refuses to let a node leave if it has a member without which the datastore would have no quorum."""
    member = store.member_of(node)
    if member:
        policy.check_removal(store, member)


def prepare_to_stop(datastore: DatastoreClient, node: Node, deadline: Deadline) -> None:
    """Refuses to let a control plane go down if that would cost quorum, and otherwise moves leadership away from it."""
    store = datastore.observe(deadline)
    # During an election nobody looks healthy, and the check would let any member go.
    if not store.quorum and len(store.voters) >= policy.FEWEST_VOTERS_FOR_ROLLING:
        store = datastore.observe_when_stable(deadline)
    # The member that was restarted before this one may still be on its way back.
    if store.works_on(node) and store.healthy_voters != store.voters:
        store = datastore.observe_when_stable(deadline, all_voters=True)
    policy.check_restart(store, store.member_of(node), "Stopping")
    move_leadership(datastore, store, node, deadline)


def move_leadership(datastore: DatastoreClient, store: Datastore, node: Node, deadline: Deadline) -> None:
    """Moves leadership away from a node, if it can. Otherwise the others hold an election, which only takes longer."""
    member = store.member_of(node)
    if member:
        attempt(lambda: datastore.transfer_leadership(store, member, deadline))


def remove_member(datastore: DatastoreClient, node: Node, deadline: Deadline) -> None:
    """Removes a node's member from the datastore, if it has one, and refuses if that would cost quorum."""
    datastore.remove(lambda store: store.member_of(node), deadline)


def delete_node(kube: Kube, name: str, deadline: Deadline, *, rejoining: bool = False) -> None:
    """Deletes the Node of a node that is off, and its pods, which would stay in Services until garbage collection.

    One that is `rejoining` keeps the pods that no controller would make again.
    """
    pods = [pod for pod in _pods_on(kube, name, deadline) if controller_of(pod) or not rejoining]
    kube.delete(f"{NODES}/{name}", deadline)
    in_parallel(lambda pod: kube.delete(f"{_pod_path(pod)}?gracePeriodSeconds=0", deadline), pods)

    def gone() -> None:
        if kube.request_once("GET", f"{NODES}/{name}", deadline):
            raise NotYetError("a finalizer holds it")

    deadline.poll(gone, f"the Node {name} to go")


def restart_pods(kube: Kube, pods: Sequence[str], deadline: Deadline) -> None:
    """Deletes pods, given as namespace/name, so that their controllers make new ones."""
    paths = [f"/api/v1/namespaces/{pod.replace('/', '/pods/')}" for pod in pods]
    in_parallel(lambda path: kube.delete(path, deadline), paths)


def _evict(kube: Kube, pod: Object, deadline: Deadline, *, force: bool) -> str:
    """Evicts a pod, or with `force` deletes it. Returns why it is still there, or an empty string if it is gone."""
    metadata = pod["metadata"]
    label = f"{metadata['namespace']}/{metadata['name']}"
    if _is_terminating(pod):
        return f"{label} {_TERMINATING}"
    try:
        if force:
            kube.request_once("DELETE", _pod_path(pod), deadline)
        else:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": metadata["name"]}}
            kube.request_once("POST", f"{_pod_path(pod)}/eviction", deadline, eviction)
    except ApiError as error:
        if "disruption" in str(error).lower():
            budgets = " and ".join(attempt(lambda: budgets_of(kube, pod, deadline)) or ())
            blocker = f"the PodDisruptionBudget {budgets}" if budgets else "a PodDisruptionBudget"
            return f"{blocker} protects {label} (relax it, or set ignore_disruption_budgets: true)"
        return "" if error.reason == "NotFound" else f"{label}: {error}"
    return f"{label} {_EVICTED}"


def _summary(reasons: Sequence[str]) -> str:
    """Joins the reasons for which pods are still there. Those that will not pass by themselves come first."""
    ordered = sorted(reasons, key=lambda reason: reason.endswith((_TERMINATING, _EVICTED)))
    more = len(ordered) - _MOST_NAMED
    return "; ".join((*ordered[:_MOST_NAMED], *([f"and {more} more"] if more > 0 else ())))


def _is_terminating(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _pods_on(kube: Kube, name: str, deadline: Deadline) -> list[Object]:
    return kube.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{name}", deadline)


def _pod_path(pod: Object) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _must_leave(pod: Object, *, staying: bool) -> bool:
    controller = controller_of(pod).get("kind")
    return controller not in ("DaemonSet", "Node") and (bool(controller) or not staying)
