"""The decisions about quorum, order, readiness and versions that containers and hosts share.

Each planner describes its nodes as `NodeView`s and asks here. Steps call the quorum checks again just before they act,
because the datastore may have changed since the plan was made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar

from .._core.errors import Problem, RefusalError, refusal
from .datastore import Datastore, Member, majority
from .health import datastore_unreachable
from .node import Role
from .versions import numbers

T = TypeVar("T")

# With fewer voters, no member can go down without an outage.
FEWEST_VOTERS_FOR_ROLLING = 3


@dataclass(frozen=True)
class NodeView:
    """What the policy needs to know about a node, whatever runs it."""

    name: str
    role: Role
    # Why its Node cannot take pods; empty if it can.
    not_ready: str = ""
    # Its datastore member, if it has one.
    member: Member | None = None
    # Whether an earlier run began the operation on this node and did not finish it.
    interrupted: bool = False

    @property
    def is_control_plane(self) -> bool:
        return self.role is Role.CONTROL_PLANE

    @property
    def is_leader(self) -> bool:
        return self.member is not None and self.member.leader

    @property
    def member_is_down(self) -> bool:
        return self.member is not None and not self.member.healthy


# May a control plane go down, leave or join?


def can_roll(store: Datastore) -> bool:
    """Returns whether the datastore has quorum and enough voters to stay up while they restart one at a time."""
    return store.quorum and len(store.voters) >= FEWEST_VOTERS_FOR_ROLLING


def has_shared_quorum(store: Datastore) -> bool:
    """Returns whether the datastore has a quorum of several voters, which one of them going down could cost."""
    return store.quorum and len(store.voters) > 1


def holds_quorum(store: Datastore, member: Member | None) -> bool:
    """Returns whether the member works in a quorum of several voters, and so may go down only after a check."""
    return member is not None and member.healthy and has_shared_quorum(store)


def check_quorum(store: Datastore, change: str) -> None:
    """Refuses a change, such as "take a snapshot", while the datastore has no quorum."""
    if store.unreachable:
        raise RefusalError(datastore_unreachable(store.unreachable))
    if not store.quorum:
        state = store.describe_quorum() if store.members else "no member answers"
        raise refusal(
            "no_quorum",
            f"Cannot {change}: {store.type} has no quorum; {state}.",
            "Start the members that are down. If they are gone for good, the cluster must be recovered.",
        )


def check_downtime(store: Datastore, member: Member | None, doing: str) -> None:
    """Refuses to take a member down if that would cost quorum. Where quorum is already lost, any member may go down."""
    if member and member.healthy and not member.learner and store.quorum:
        _check_without(store, member, f"{doing} {member}", len(store.voters))


def check_restart(store: Datastore, member: Member | None, doing: str) -> None:
    """Refuses to take a member down for a while if that would cost quorum.

    With one or two voters every restart is an outage. It is allowed, or such a cluster could never be upgraded.
    """
    if can_roll(store):
        check_downtime(store, member, doing)


def check_rolling(store: Datastore, nodes: Iterable[NodeView], doing: str) -> None:
    """Refuses to restart the nodes in this order if one would cost quorum. Each is expected to come back healthy."""
    for node in nodes:
        if node.member:
            check_restart(store, node.member, doing)
            store = store.with_healthy(node.member)


def check_removal(store: Datastore, member: Member) -> None:
    """Refuses to remove a member without quorum, or if the remaining voters would have none."""
    check_quorum(store, f"remove {member}")
    if member.learner:
        return
    if len(store.voters) == 1:
        raise refusal("last_voter", f"Cannot remove {member}: it is the only voter.", "Add another first.", member.node)
    _check_without(store, member, f"Removing {member}", len(store.voters) - 1)


def check_addition(store: Datastore, name: str) -> None:
    """Refuses to add a member unless every voter is healthy and no other member is still joining."""
    check_quorum(store, f"add {name}")
    if len(store.healthy_voters) < len(store.voters):
        raise refusal(
            "member_unhealthy",
            f"Cannot add {name} while a voter is down: {store.describe_quorum()}; "
            f"with one more voter it would need {majority(len(store.voters) + 1)}.",
            "Start the member that is down, or remove it first.",
        )
    for learner in store.unpromoted:
        raise refusal(
            "learner_present",
            f"Cannot add {name}: {learner} is still a learner, and members join one at a time.",
            f"Promote or remove it with the module evenkeel.kube.etcd_member (id {learner.hex_id}).",
        )


def may_rejoin_damaged(intact: int, voters: int) -> bool:
    """Returns whether damaged members may join again as new ones, when this many of the voters have their data.

    Those must be a quorum. They then have every acknowledged write, and can remove the damaged members.
    """
    return intact >= majority(voters)


def may_set_aside(store: Datastore, member: Member | None) -> bool:
    """Returns whether a damaged member's data may be set aside now, counting only the other voters that work."""
    others = [other for other in store.healthy_voters if member is None or other.id != member.id]
    return may_rejoin_damaged(len(others), len(store.voters))


def _check_without(store: Datastore, member: Member, change: str, voters: int) -> None:
    """Refuses the change unless the other healthy voters are a majority of `voters`."""
    healthy = len([other for other in store.healthy_voters if other.id != member.id])
    if healthy >= majority(voters):
        return
    down = ", ".join(str(other) for other in store.voters if not other.healthy)
    raise refusal(
        "quorum",
        f"{change} would leave {healthy} healthy of {voters} voters, and quorum needs {majority(voters)}.",
        f"Bring back or remove {down} first." if down else "Add voters first, or stop the whole cluster.",
        member.node or None,
    )


# In which order?


def rolling_order(nodes: Iterable[T], view: Callable[[T], NodeView]) -> list[T]:
    """Orders nodes for a restart, a reboot, a renewal or an upgrade.

    Nodes in trouble come first, so that no working node goes down beside them and a bad change reaches no second node:
    those whose member is down, then the one at which an earlier run stopped, then those that are not ready. Control
    planes come before workers, and the leader is the last of them, so that leadership moves only once.
    """

    def place(item: T) -> tuple[bool, ...]:
        node = view(item)
        return (
            not node.member_is_down,
            not node.interrupted,
            not node.not_ready,
            not node.is_control_plane,
            node.is_leader,
        )

    return sorted(nodes, key=place)


def rolling_batches(nodes: Iterable[T], view: Callable[[T], NodeView], size: int) -> list[list[T]]:
    """Groups nodes in rolling order: every control plane alone, and only then the workers, `size` at a time."""
    ordered = rolling_order(nodes, view)
    control_planes = [[node] for node in ordered if view(node).is_control_plane]
    workers = [node for node in ordered if not view(node).is_control_plane]
    return control_planes + [workers[start : start + size] for start in range(0, len(workers), size)]


def removal_order(nodes: Iterable[T], view: Callable[[T], NodeView]) -> list[T]:
    """Orders nodes for removal: control planes without a working member, workers, other control planes, the leader.

    If any order keeps quorum, this one does. Among equals the highest-numbered name goes first, so the result does not
    depend on the order in which the nodes are given.
    """

    def place(item: T) -> tuple[bool, bool, bool, int, str]:
        node = view(item)
        dead = node.is_control_plane and (node.member is None or node.member_is_down)
        return dead, not node.is_control_plane, not node.is_leader, len(node.name), node.name

    return sorted(nodes, key=place, reverse=True)


# Is the cluster ready to roll?


def check_ready_to_roll(nodes: Iterable[NodeView], operation: str, remedy: str) -> None:
    """Refuses to drain working nodes while any of these could not take their pods.

    An interrupted node is exempt: it goes first, and may need the operation to work at all.
    """
    problems = [
        Problem(
            "node_not_ready",
            f"{operation} needs every node, and {node.name} is not ready: {node.not_ready}.",
            remedy,
            node.name,
        )
        for node in nodes
        if node.not_ready and not node.interrupted
    ]
    if problems:
        raise RefusalError(*problems)


# Which version does a new node get? No kubelet may be newer than any API server.


def version_for_new_node(api_servers: Iterable[str]) -> str:
    """Returns the oldest of the API servers' versions."""
    return min(filter(numbers, api_servers), key=numbers, default="")


def may_join_at_new_version(role: Role, not_upgraded: Iterable[NodeView]) -> bool:
    """Returns whether a node may join at the new version during an upgrade. A worker waits for the control planes."""
    return role is Role.CONTROL_PLANE or not any(node.is_control_plane for node in not_upgraded)


# Do the members agree?


def has_majority_of(store: Datastore, control_planes: int, agreeing_outsiders: int = 0) -> bool:
    """Returns whether most of the control planes stand behind this datastore, so that any other must join it again.

    Quorum alone does not show that, since a member that lost its data and started anew has a quorum of one.
    `agreeing_outsiders` counts the control planes that have no working member and report this same datastore.
    """
    working = [member for member in store.members if member.healthy and member not in store.unpromoted]
    return store.quorum and len(working) + agreeing_outsiders >= majority(control_planes)


def is_outside(node: NodeView, store: Datastore) -> bool:
    """Returns whether a control plane is no part of the datastore: it is not listed, or it runs one of its own."""
    return node.is_control_plane and (node.member is None or node.name in store.split_brain)


def runs_alone(own: Datastore, store: Datastore) -> bool:
    """Returns whether the datastore that a node reports is a new one of one member, beside the cluster's larger one."""
    return own.quorum and len(own.members) == 1 < len(store.members)


def is_split_brain(own: Datastore, store: Datastore) -> bool:
    """Returns whether the datastore that a node reports works and shares no member with the cluster's."""
    ids = {member.id for member in own.members}
    return own.quorum and bool(ids) and ids.isdisjoint(member.id for member in store.members)
