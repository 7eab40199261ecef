"""The etcd_member planner's corners; its main paths run against real members in the integration tests."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.etcd_members import (
    Change,
    MemberSpec,
    MemberState,
    parse_id,
    parse_url,
    plan_member,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.policy import check_removal


def voters(count, down=0, version="3.6.14"):
    return tuple(
        Member(n + 1, f"m{n}", (f"http://m{n}:2380",), healthy=n < count - down, version=version) for n in range(count)
    )


@pytest.mark.parametrize(("text", "number"), [("ffffffffffffffff", 2**64 - 1), (" 0X00Ab ", 171), ("10", 16)])
def test_ids_are_hexadecimal(text, number):
    assert parse_id(text) == number


@pytest.mark.parametrize("text", ["", "10276657743932975437", "-1", "1_0", "1.2e+16"])
def test_bad_ids(text):
    with pytest.raises(KubeError, match="16 hexadecimal digits"):
        parse_id(text)


def test_urls_are_normalised():
    assert parse_url(" HTTPS://Etcd_1.Test.:2380/ ", "URL") == "https://etcd_1.test.:2380"
    assert parse_url("http://[::1]:2380", "URL") == "http://[::1]:2380"


@pytest.mark.parametrize(
    "text",
    [
        "a:2380",
        "http://a",
        "http://a:99999",
        "http://a:1/v3",
        "http://a:1,http://b:1",
        "http://[::1:1",
        "http://a..b:1",
    ],
)
def test_bad_urls(text):
    with pytest.raises(KubeError, match="write http://HOST:PORT"):
        parse_url(text, "URL")


@pytest.mark.parametrize(
    ("count", "down", "live", "dead"),
    [
        (1, 0, "last_voter", None),
        (2, 0, "ok", None),
        (2, 1, "no_quorum", "no_quorum"),
        (3, 1, "quorum", "ok"),
        (4, 1, "ok", "ok"),
        (5, 1, "ok", "ok"),
        (5, 2, "quorum", "ok"),
        (5, 3, "no_quorum", "no_quorum"),
    ],
)
def test_which_removals_keep_quorum(count, down, live, dead):
    store = Datastore(voters(count, down))

    def verdict(member):
        try:
            check_removal(store, member)
        except RefusalError as error:
            return error.problems[0].code
        return "ok"

    assert (verdict(store.members[0]), verdict(store.members[-1]) if down else None) == (live, dead)


def test_two_members_of_one_name_need_an_id():
    store = Datastore(tuple(replace(member, name="default") for member in voters(3)))
    with pytest.raises(RefusalError, match=r"Several members are named default \(1, 2, 3\)"):
        plan_member(MemberSpec(MemberState.ABSENT, "default"), store)
    assert plan_member(MemberSpec(MemberState.ABSENT, id=2), store) == [Change.REMOVE]


@pytest.mark.parametrize("who", [{"name": "new"}, {"id": 9, "peer_urls": ("http://new:2380",)}])
def test_adding_takes_a_name_and_peer_urls(who):
    with pytest.raises(RefusalError, match="peer_urls"):
        plan_member(MemberSpec(MemberState.PRESENT, **who), Datastore(voters(1)))


@pytest.mark.parametrize(("unsafe", "safe"), [("3.4.45", "3.7.0"), ("3.5.30", "3.5.31"), ("3.6.11", "3.6.12")])
def test_a_learner_is_not_moved_on_releases_that_would_promote_it(unsafe, safe):
    learner = Member(9, "new", ("http://old:2380",), learner=True)
    wanted = MemberSpec(MemberState.PRESENT, "new", peer_urls=("http://new:2380",))
    assert plan_member(wanted, Datastore((*voters(1, version=safe), learner))) == [Change.UPDATE]
    with pytest.raises(RefusalError, match="would make the learner new a voter"):
        plan_member(wanted, Datastore((*voters(1, version=unsafe), learner)))
