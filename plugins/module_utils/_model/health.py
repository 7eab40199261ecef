"""The problems that any cluster can have: with its API, its datastore and its Nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._core.errors import Problem
from .datastore import SPACE_ALARM, Datastore
from .status import Api

START_REMEDY = "Run cluster with state: started."
RESTART_REMEDY = "Restart its container, then run cluster with state: started."
# A node that started this recently is still expected to become ready by itself.
STARTING_SECONDS = 180
# How long a run waits at its end for the problems below to pass.
GRACE_SECONDS = 45
_TRANSIENT = frozenset(
    {
        *("api_down", "component_down", "member_unhealthy", "no_quorum", "node_not_ready", "node_unresponsive"),
        *("not_usable", "virtual_address_holder"),
    }
)


def grace_left(failing: Sequence[Problem], waited: float, timeout: float) -> float:
    """Returns how many more seconds a run should wait at its end for these problems to pass.

    It waits only if all are of kinds that an election or a starting pod briefly causes.
    """
    transient = bool(failing) and all(problem.code in _TRANSIENT for problem in failing)
    return max(0, min(GRACE_SECONDS, timeout) - waited) if transient else 0


def is_healthy(found: list[Problem]) -> bool:
    return not any(problem.severity == "error" for problem in found)


def api_problems(api: Api | None, start: str = START_REMEDY) -> Iterator[Problem]:
    """Yields what keeps the API or pods from working. `start` is the remedy that starts the cluster."""
    if api is None:
        yield Problem("api_down", "The Kubernetes API does not answer.", start)
        return
    yield from (webhook.problem() for webhook in api.webhooks)
    for name, objects in api.deleted.items():
        remedy = f"{start} To keep it deleted, add this code to ignore_problems."
        yield Problem("component_missing", f"All or part of {name} has been deleted: {', '.join(objects)}.", remedy)
    for name in (name for name in api.missing if name not in api.deleted):
        remedy = "Put it back in kube-system or, if something else does its work, add this code to ignore_problems."
        yield Problem("component_missing", f"Pods cannot work: {name} has been deleted or scaled to 0.", remedy)
    if api.not_usable:
        yield Problem("not_usable", f"Pods cannot work: {api.not_usable}.", "Look at the pods in kube-system.")


def not_ready(name: str, reason: str) -> Problem:
    return Problem("node_not_ready", f"{name} is not ready: {reason}.", "Read its logs, or restart it.", name)


def datastore_unreachable(why: str, node: str | None = None) -> Problem:
    message = f"The external datastore cannot be reached{f' from {node}' if node else ''} ({why})."
    return Problem("datastore_unreachable", message, "Start it, or correct the network or datastore-endpoint.", node)


def no_quorum(store: Datastore, remedy: str) -> Problem:
    if store.unreachable:
        return datastore_unreachable(store.unreachable)
    state_of_voters = store.describe_quorum() if store.members else "no member answers"
    return Problem("no_quorum", f"{store.type} has no quorum: {state_of_voters}.", remedy)


def over_quota(start: str) -> Problem:
    return Problem("etcd_nospace", "etcd is over its space quota and takes no writes.", start)


def datastore_problems(store: Datastore, start: str = START_REMEDY) -> Iterator[Problem]:
    """Yields a lost quorum, or else each member's problem and each alarm. `start` is the remedy that starts them."""
    if not store.quorum:
        yield no_quorum(store, start)
        return
    for member in store.members:
        if member in store.unpromoted:
            message = (
                f"The member {member} is a learner that {'is not promoted' if member.started else 'never started'}."
            )
            yield Problem(
                "learner_present",
                message,
                "Promote or remove it with the module evenkeel.kube.etcd_member.",
                member.node or None,
            )
        elif member.leaderless:
            message = f"The member {member} is up, but does not reach the leader."
            remedy = "Check the network between the control planes."
            yield Problem("member_unhealthy", message, remedy, member.node or None)
        elif not member.healthy:
            remedy = "Start its node. If its data is damaged, remove the node and add it again."
            yield Problem("member_unhealthy", f"The member {member} is down.", remedy, member.node or None)
    for alarm in store.alarms:
        if alarm == SPACE_ALARM:
            yield over_quota(start)
        else:
            yield Problem("etcd_alarm", f"etcd has raised the alarm {alarm}.", "Replace the damaged member.")
