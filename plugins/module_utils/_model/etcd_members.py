"""The planner for one etcd member."""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import Enum
from urllib.parse import urlsplit

from .._core.errors import KubeError, refusal
from .datastore import Datastore, Member
from .policy import check_addition, check_downtime, check_quorum, check_removal

# Before these releases, updating a learner's peer URLs also made it a voter.
_SAFE_LEARNER_UPDATE = {(3, 4): None, (3, 5): 31, (3, 6): 12}


class MemberState(str, Enum):
    PRESENT = "present"
    VOTER = "voter"
    ABSENT = "absent"


class Change(str, Enum):
    """A change to one member. Results show these values as step names."""

    ADD = "add_learner"
    UPDATE = "update_peer_urls"
    PROMOTE = "promote"
    REMOVE = "remove_member"


@dataclass(frozen=True)
class MemberSpec:
    """The member that the module `etcd_member` asks for, by name or by id."""

    state: MemberState
    name: str | None = None
    id: int | None = None
    peer_urls: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.name or f"{self.id:x}"


def parse_id(text: str) -> int:
    if not re.fullmatch(r"(0x)?[0-9a-f]{1,16}", text.strip().lower()):
        raise KubeError(f"The id {text!r} is not valid: give up to 16 hexadecimal digits, in quotes, as etcdctl shows.")
    return int(text, 16)


def parse_url(text: str, what: str) -> str:
    try:
        parts = urlsplit(text.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port and parts.path in ("", "/")
        # As the resolver will, which fails on an empty or overlong label.
        (parts.hostname or "").encode("idna")
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s,=@?#]", text.strip()):
        raise KubeError(f"The {what} {text!r} is not valid: write http://HOST:PORT or https://HOST:PORT.")
    return text.strip().rstrip("/").lower()


def find_member(spec: MemberSpec, store: Datastore) -> Member | None:
    """Returns the member with the given id or name, or the one with its peer URLs that has not started yet."""
    if spec.id is not None:
        return next((member for member in store.members if member.id == spec.id), None)
    named = [member for member in store.members if spec.name in (member.name, member.node)]
    if len(named) > 1:
        ids = ", ".join(member.hex_id for member in named)
        raise refusal("ambiguous_member", f"Several members are named {spec.name} ({ids}).", "Give the id instead.")
    # A member has no name until it first starts, so until then its peer URLs identify it.
    unnamed = [m for m in store.members if not m.started and set(m.peer_urls) & set(spec.peer_urls)]
    return next(iter(named + unnamed), None)


def plan_member(spec: MemberSpec, store: Datastore) -> list[Change]:
    """Returns the changes that bring the member to its state, or refuses if they would endanger quorum."""
    member = find_member(spec, store)
    if spec.state is MemberState.ABSENT:
        if member is None:
            return []
        check_removal(store, member)
        return [Change.REMOVE]
    _check_urls_are_free(spec, member, store)
    changes = []
    if member is None:
        _check_addable(spec, store)
        changes.append(Change.ADD)
    elif spec.peer_urls and set(spec.peer_urls) != set(member.peer_urls):
        _check_updatable(member, store)
        changes.append(Change.UPDATE)
    if spec.state is MemberState.VOTER and (member is None or member.learner):
        check_quorum(store, f"promote {spec}")
        changes.append(Change.PROMOTE)
    return changes


def initial_cluster(store: Datastore, member: Member, name: str) -> str:
    """Returns the value of --initial-cluster for a member that is about to start."""
    names = {other.id: name if other.id == member.id else other.name or other.hex_id for other in store.members}
    return ",".join(f"{names[other.id]}={url}" for other in store.members for url in other.peer_urls)


def _check_urls_are_free(spec: MemberSpec, member: Member | None, store: Datastore) -> None:
    for other in store.members:
        shared = set(other.peer_urls) & set(spec.peer_urls)
        if shared and other != member:
            raise refusal(
                "peer_url_taken", f"{min(shared)} belongs to the member {other}.", "Remove that member first."
            )


def _check_addable(spec: MemberSpec, store: Datastore) -> None:
    if spec.id is not None:
        raise refusal("no_member", f"No member has the id {spec}.", "To add one, give name and peer_urls.")
    if not spec.peer_urls:
        raise refusal("no_member", f"No started member is named {spec}.", "Give peer_urls to add or find it.")
    check_addition(store, str(spec))


def _check_updatable(member: Member, store: Datastore) -> None:
    check_quorum(store, f"change the peer URLs of {member}")
    if len(store.voters) > 1:
        check_downtime(store, member, "Cutting off, by changing its peer URLs,")
    if member.learner and not all(_updates_learners_safely(voter.version) for voter in store.healthy_voters):
        raise refusal(
            "learner_update",
            f"This etcd release would make the learner {member} a voter when its peer URLs change.",
            "Remove it and add it again.",
        )


def _updates_learners_safely(version: str) -> bool:
    major, minor, patch = map(int, re.findall(r"[0-9]+", version)[:3])
    fixed_in = _SAFE_LEARNER_UPDATE.get((major, minor), 0)
    return fixed_in is not None and patch >= fixed_in
