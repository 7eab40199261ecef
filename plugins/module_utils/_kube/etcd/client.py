"""Observing an etcd cluster and changing its members."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ..._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, refusal
from ..._model.datastore import Datastore, Member, majority
from ..datastore_client import DatastoreClient
from .gateways import EtcdError, Gateway, Reply, RetryableEtcdError

# etcd's setting for a start with --force-new-cluster. That start drops log entries which the member may have applied
# but not yet noted as committed, so later members would differ from it if they replayed its log. With this setting they
# get a snapshot of its data instead.
SNAPSHOT_AT_ONCE = "snapshot-count=1"
_ANSWER_SECONDS = 5
_CHANGE_SECONDS = 15
# Long enough for an election, and for the five seconds that etcd wants its members to have been connected.
_SETTLE_SECONDS = 30


@dataclass(frozen=True)
class _Answer:
    """What one gateway said: its member's status and member list, or why it gave none."""

    gateway: Gateway
    status: Reply
    members: Sequence[Reply]
    error: str = ""

    # 64-bit numbers come as decimal strings, and fields that are zero, false or empty are left out.
    @property
    def member_id(self) -> int:
        return int(self.status.get("header", {}).get("member_id", 0))

    @property
    def leader(self) -> int:
        return int(self.status.get("leader", 0))

    @property
    def raft_index(self) -> int:
        return int(self.status.get("raftIndex", 0))

    @property
    def leads_alone(self) -> bool:
        """Whether it leads a cluster of one. Its list alone proves nothing: replaying a log starts from one member."""
        return len(self.members) == 1 and self.member_id == self.leader != 0


class Etcd(DatastoreClient):
    """A client that asks every gateway it has, and sends each change through a healthy voter."""

    name = "etcd"

    def __init__(
        self,
        gateways: Sequence[Gateway],
        node_of: Callable[[str], str] = str,
        reach: Callable[[str], Gateway] | None = None,
    ) -> None:
        """`node_of` maps a member's name to its node's. `reach` makes a gateway for a client URL that etcd lists."""
        self._gateways = gateways
        self._node_of = node_of
        self._reach = reach
        self._answers: dict[int, _Answer] = {}

    def observe(self, deadline: Deadline) -> Datastore:
        answers = in_parallel(lambda gateway: _ask(gateway, deadline), self._gateways)
        self.last_error = "; ".join(answer.error for answer in answers if answer.error)
        view = max(answers, key=lambda a: (bool(a.leader and a.members), len(a.members), a.raft_index), default=None)
        if view is None or not view.members:
            return Datastore()
        members = [self._member(entry) for entry in view.members]
        answers += self._ask_the_rest(members, answers, deadline)
        if len({answer.status["header"]["cluster_id"] for answer in answers if answer.status}) > 1 and self._reach:
            raise KubeError("The endpoints belong to different etcd clusters.")
        split_brain = [a for a in answers if a.leads_alone and len(members) > 1 and a.leader != view.leader]
        self._answers = {answer.member_id: answer for answer in answers if answer.status and answer not in split_brain}
        # A status lists the alarms among its errors, which saves asking for them.
        errors = " ".join(view.status.get("errors", ()))
        # A member that has had no quorum since it started answers only on its peer port, which does not say who it is.
        waiting = {answer.gateway.name for answer in answers if answer.members and not answer.status}
        members = [replace(member, leaderless=member.node in waiting) for member in members]
        return Datastore(
            tuple(self._with_status(member, view.leader) for member in members),
            alarms=tuple(alarm for alarm in ("NOSPACE", "CORRUPT") if alarm in errors),
            split_brain=tuple(answer.gateway.name for answer in split_brain),
        )

    def observe_when_stable(self, deadline: Deadline, *, all_voters: bool = False) -> Datastore:
        seen = Datastore()

        def check() -> None:
            nonlocal seen
            store = self.observe(deadline)
            # An observation that the deadline cut short says nothing about etcd.
            seen = store if deadline.remaining else seen
            if not store.quorum or (all_voters and store.healthy_voters != store.voters):
                raise NotYetError("no quorum")

        attempt(lambda: deadline.within(_SETTLE_SECONDS).poll(check, "etcd"))
        return seen

    def await_change(self, is_applied: Callable[[Datastore], bool], deadline: Deadline) -> Datastore:
        """Observes etcd until its member list shows a change, which the member that answers may apply late."""

        def check() -> Datastore:
            store = self.observe(deadline)
            if not store.members or not is_applied(store):
                raise NotYetError("its member list does not show it")
            return store

        return deadline.poll(check, "etcd to apply the change", 0.2)

    def check_alone(self, deadline: Deadline) -> None:
        """Raises NotYetError unless etcd works and has exactly one voter.

        Learners do not count: before 3.5.25 and 3.6.6, a forced new cluster may keep them.
        """
        store = self.observe(deadline)
        if not store.quorum or len(store.voters) != 1:
            raise NotYetError(self.last_error or "it still lists other voters")

    def add_learner(self, peer_urls: Sequence[str], deadline: Deadline) -> None:
        """Adds a learner with these peer URLs, unless a member has them already."""

        def add() -> None:
            store = self.observe(deadline)
            if not any(set(member.peer_urls) == set(peer_urls) for member in store.members):
                self._change(store, "add", {"peerURLs": list(peer_urls), "isLearner": True}, deadline)

        deadline.poll(add, "etcd to add the learner")

    def promote(self, member_id: int, deadline: Deadline) -> None:
        """Waits until a learner has started and caught up, and makes it a voter."""

        def promote() -> None:
            store = self.observe(deadline)
            member = _find(store, member_id)
            if member is None:
                raise (KubeError if store.quorum else NotYetError)(f"The member {member_id:x} is no longer listed.")
            if not member.learner:
                return
            if not member.started:
                raise NotYetError(f"{member} has never started. Start it with the initial_cluster of this result")
            if not member.healthy and len(store.healthy_voters) < majority(len(store.voters) + 1):
                raise NotYetError(f"{member} has started but does not answer, and as a voter it would cost quorum")
            try:
                self._change(store, "promote", {"ID": str(member_id)}, deadline)
            except EtcdError as error:
                if "can only promote" not in str(error):
                    raise
                lead = max(other.raft_index for other in store.members)
                place = f"at entry {member.raft_index} of {lead}" if member.raft_index else "and does not answer"
                raise NotYetError(f"{member} has started but is behind, {place}") from error

        deadline.poll(promote, "the learner to become a voter")

    def update(self, member_id: int, peer_urls: Sequence[str], deadline: Deadline) -> None:
        """Changes a member's peer URLs."""
        body = {"ID": str(member_id), "peerURLs": list(peer_urls)}
        deadline.poll(
            lambda: self._change(self.observe(deadline), "update", body, deadline), "etcd to update the member"
        )

    def transfer_leadership(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        others = [other for other in store.healthy_voters if other.id != member.id]
        if member.leader and others and member.id in self._answers:
            body = {"targetID": str(max(others, key=lambda other: other.raft_index).id)}
            gateway = self._answers[member.id].gateway
            gateway.post("/v3/maintenance/transfer-leadership", body, deadline.within(_CHANGE_SECONDS))

    def clear_space_alarm(self, deadline: Deadline) -> None:
        """Compacts and defragments etcd and clears its NOSPACE alarm. Refuses if it is still over its quota."""
        self.defragment(deadline)
        self.disarm_space_alarm(deadline)

    def defragment(self, deadline: Deadline) -> None:
        """Compacts etcd's history, and defragments the members that this client has a gateway to."""
        store = self.observe_when_stable(deadline)
        gateway = self._voter(store)
        reached = [member for member in store.members if member.healthy and member.id in self._answers]
        revision = min((self._answers[member.id].status["header"]["revision"] for member in reached), key=int)
        try:
            gateway.post("/v3/kv/compaction", {"revision": revision, "physical": True}, deadline)
        except EtcdError as error:
            if "has been compacted" not in str(error):
                raise
        # One at a time and the leader last, since a member serves nothing meanwhile.
        for member in sorted(reached, key=lambda member: member.leader):
            self._answers[member.id].gateway.post("/v3/maintenance/defragment", {}, deadline)

    def disarm_space_alarm(self, deadline: Deadline) -> None:
        """Clears the NOSPACE alarm of every member. Refuses if etcd is still over its quota."""
        gateway = self._voter(self.observe_when_stable(deadline))
        for alarm in gateway.post("/v3/maintenance/alarm", {"action": "GET"}, deadline).get("alarms", ()):
            if alarm["alarm"] == "NOSPACE":
                gateway.post("/v3/maintenance/alarm", {**alarm, "action": "DEACTIVATE"}, deadline)
        try:
            # The smallest write that is held to the quota.
            gateway.post("/v3/lease/grant", {"TTL": "1"}, deadline)
        except EtcdError as error:
            if "space exceeded" not in str(error):
                raise
            size = int(gateway.status(deadline)["dbSize"]) >> 20
            message = f"etcd holds {size} MiB after compacting and defragmenting, which is still over its quota."
            raise refusal("etcd_nospace", message, "Delete objects, or raise etcd's --quota-backend-bytes.") from error

    def gateways_of_voters(self, store: Datastore) -> list[Gateway]:
        return [self._answers[member.id].gateway for member in store.healthy_voters if member.id in self._answers]

    def _request_removal(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        self.transfer_leadership(store, member, deadline)
        try:
            self._change(store, "remove", {"ID": str(member.id)}, deadline, avoid=member.id)
        except EtcdError as error:
            if "member not found" not in str(error):
                raise

    def _change(self, store: Datastore, verb: str, body: Reply, deadline: Deadline, avoid: int = 0) -> None:
        self._voter(store, avoid).post(f"/v3/cluster/member/{verb}", body, deadline.within(_CHANGE_SECONDS))

    def _voter(self, store: Datastore, avoid: int = 0) -> Gateway:
        for member in store.healthy_voters:
            if member.id != avoid and member.id in self._answers:
                return self._answers[member.id].gateway
        raise RetryableEtcdError(f"no voter answers ({self.last_error})")

    def _member(self, entry: Reply) -> Member:
        name = entry.get("name", "")
        return Member(
            # The peer port spells it in lower case.
            id=int(entry.get("ID") or entry["id"]),
            name=name,
            node=self._node_of(name) if name else "",
            peer_urls=tuple(entry.get("peerURLs") or ()),
            client_urls=tuple(entry.get("clientURLs") or ()),
            learner=bool(entry.get("isLearner")),
        )

    def _with_status(self, member: Member, leader: int) -> Member:
        member, answer = replace(member, leader=member.id == leader), self._answers.get(member.id)
        if answer is None:
            return member
        led, version = bool(answer.leader), answer.status.get("version", "")
        return replace(member, healthy=led, leaderless=not led, raft_index=answer.raft_index, version=version)

    def _ask_the_rest(self, members: Sequence[Member], answers: Sequence[_Answer], deadline: Deadline) -> list[_Answer]:
        """Asks the members that none of our gateways leads to, at the client URLs that they advertise."""
        reach = self._reach
        if reach is None:
            return []
        heard, asked = {answer.member_id for answer in answers}, {answer.gateway.name for answer in answers}
        urls = {url for member in members if member.id not in heard for url in member.client_urls} - asked
        more = in_parallel(lambda url: _ask(reach(url), deadline), sorted(urls))
        # A member may advertise a URL, such as localhost, that leads somewhere else from here.
        found = [answer for answer in more if answer.member_id in {member.id for member in members}]
        # Kept, since the member that we were given may be the one to go.
        self._gateways = [*self._gateways, *(answer.gateway for answer in found)]
        return found


def committed_entries(metrics: str) -> int | None:
    """Returns how many log entries a member has committed, from its metrics, which it serves without quorum."""
    committed = re.search(r"(?m)^etcd_server_proposals_committed_total (\S+)", metrics)
    return int(float(committed[1])) if committed else None


def _ask(gateway: Gateway, deadline: Deadline) -> _Answer:
    try:
        status = gateway.status(deadline.within(_ANSWER_SECONDS))
        if status.get("isLearner"):
            return _Answer(gateway, status, (), f"{gateway.name} is a learner, which does not list members")
        return _Answer(gateway, status, gateway.members(deadline.within(_ANSWER_SECONDS)))
    except KubeError as error:
        members = attempt(lambda: gateway.members_without_quorum(deadline.within(_ANSWER_SECONDS)))
        said = f"{gateway.name} does not answer" if isinstance(error, DeadlineError) else str(error)
        return _Answer(gateway, {}, members or (), said.rstrip("."))


def _find(store: Datastore, member_id: int) -> Member | None:
    return next((member for member in store.members if member.id == member_id), None)
