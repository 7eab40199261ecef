"""The datastore's members, and whether they have quorum. The policy decides which changes that allows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from .._core.names import is_address
from .dual_stack import ipv6_for
from .node import Node

DQLITE = "dqlite"
SQLITE = "sqlite"
# One outside the cluster, which has no members among its nodes.
EXTERNAL = "external"
# The alarm of an etcd that is over its quota.
SPACE_ALARM = "NOSPACE"


@dataclass(frozen=True)
class Member:
    """A member of etcd or dqlite."""

    id: int
    name: str
    peer_urls: tuple[str, ...]
    client_urls: tuple[str, ...] = ()
    # The name of the node that runs it; empty if it has never started.
    node: str = ""
    learner: bool = False
    leader: bool = False
    healthy: bool = False
    # It answers but follows no leader, as the survivors of a lost quorum do. Such a member is not down.
    leaderless: bool = False
    # One of dqlite's that is not sent the log, so that it has no data or outdated data.
    spare: bool = False
    raft_index: int = 0
    version: str = ""

    @property
    def hex_id(self) -> str:
        return f"{self.id:x}"

    @property
    def started(self) -> bool:
        return bool(self.name)

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(urlsplit(url).hostname or "" for url in self.peer_urls)

    def __str__(self) -> str:
        return self.name or f"{self.hex_id} ({', '.join(self.peer_urls)})"


def majority(voters: int) -> int:
    return voters // 2 + 1


@dataclass(frozen=True)
class Datastore:
    """The members and alarms of a cluster's datastore. It has no members if none answered."""

    members: tuple[Member, ...] = ()
    alarms: tuple[str, ...] = ()
    # Nodes that lost their data and started a datastore of their own.
    split_brain: tuple[str, ...] = ()
    type: str = "etcd"
    # Why an external one cannot be reached.
    unreachable: str = ""

    @property
    def voters(self) -> tuple[Member, ...]:
        return tuple(member for member in self.members if not member.learner)

    @property
    def healthy_voters(self) -> tuple[Member, ...]:
        return tuple(member for member in self.voters if member.healthy)

    @property
    def quorum(self) -> bool:
        """Whether it can take writes. Of an external one, all that is known is whether it can be reached."""
        if self.type == EXTERNAL:
            return not self.unreachable
        return len(self.healthy_voters) >= majority(len(self.voters))

    @property
    def unpromoted(self) -> tuple[Member, ...]:
        """The learners that are meant to become voters. dqlite keeps all but three members without a vote by design."""
        return () if self.type == DQLITE else tuple(member for member in self.members if member.learner)

    def member_of(self, node: Node) -> Member | None:
        """Returns the node's member. One that has never started has no name yet, and is found by its address."""
        own = (
            {node.address, ipv6_for(node.address)}
            if is_address(node.address) and ":" not in node.address
            else {node.address}
        )
        return next((m for m in self.members if m.node == node.name or (not m.node and own & set(m.hosts))), None)

    def works_on(self, node: Node) -> bool:
        """Returns whether the node has a member, and that member is healthy."""
        member = self.member_of(node)
        return member is not None and member.healthy

    def learner_of(self, node: Node) -> Member | None:
        member = self.member_of(node)
        return member if member and member.learner else None

    def without(self, member: Member) -> Datastore:
        """Returns the datastore as it will be once the member has been removed."""
        return replace(self, members=tuple(other for other in self.members if other != member))

    def with_healthy(self, member: Member) -> Datastore:
        """Returns the datastore as it will be once the member works again."""
        working = replace(member, healthy=True, leaderless=False)
        return replace(self, members=tuple(working if other == member else other for other in self.members))

    def describe_quorum(self) -> str:
        """Says for a message which voters are down, which only lack a leader, and how many quorum needs."""
        voters, needed = self.voters, majority(len(self.voters))
        leaderless = [member for member in voters if member.leaderless]
        down = [member for member in voters if not (member.healthy or member.leaderless)]
        groups = {"up without a leader": leaderless, "down": down}
        named = "; ".join(f"{state}: {', '.join(map(str, group))}" for state, group in groups.items() if group)
        details = f" ({named})" if named else ""
        if self.healthy_voters or not leaderless:
            return f"{len(self.healthy_voters)} of {len(voters)} voters are healthy{details}, and quorum needs {needed}"
        outcome = f"and quorum needs {needed}" if len(leaderless) < needed else "but no leader is elected"
        return f"{len(leaderless)} of {len(voters)} voters {'are' if leaderless[1:] else 'is'} up{details}, {outcome}"
