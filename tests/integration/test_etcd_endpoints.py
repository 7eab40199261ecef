"""etcd_member on any etcd, given by its endpoints."""

from __future__ import annotations

from support.live.etcds import issue, until
from support.modules import actions, codes, cycle, fail, refuse, succeed

MODULE = "etcd_member"
LIMIT = 40


def test_a_member_joins_as_a_learner_and_is_promoted_over_mutual_tls(etcds):
    tls = etcds.require_certificates()
    reach = {"endpoints": etcds.found("a"), "timeout": LIMIT, **tls}
    new = {"name": "b", "peer_urls": etcds.reserve("b"), **reach}

    added = cycle(MODULE, witness=lambda: etcds.members("a"), **new)
    assert actions(added) == ["add_learner"]
    assert set(added["initial_cluster"].split(",")) == {f"a={etcds.peer['a']}", f"b={etcds.peer['b']}"}
    assert etcds.members("a")[""] == (added["member"]["id"], False, new["peer_urls"])

    etcds.start("b", added["initial_cluster"])
    until(lambda: "b" in etcds.members("a"), "the learner to start")
    promoted = cycle(MODULE, witness=lambda: etcds.members("a"), state="voter", **new)
    assert actions(promoted) == ["promote"]
    assert promoted["problems"] == []
    assert etcds.voters("a") == ["a", "b"]
    assert etcds.kept("b") == "from before"


def test_wrong_certificates_give_the_reason(etcds):
    tls = etcds.require_certificates()
    ask = {"endpoints": etcds.found("a"), "name": "a", "timeout": LIMIT}
    issue(etcds.folder, "stranger")

    assert (
        "certificate verify failed" in fail(MODULE, **ask, **{**tls, "ca_cert": f"{etcds.folder}/stranger.crt"})["msg"]
    )
    assert codes(fail(MODULE, **ask, ca_cert=tls["ca_cert"])) == {"etcd_down"}
    mismatched = fail(MODULE, **ask, **{**tls, "client_key": f"{etcds.folder}/stranger.key"})
    assert "stranger.key cannot be loaded" in mismatched["msg"]


def test_a_learner_that_never_started_is_named_blocks_others_and_can_go(etcds):
    reach = {"endpoints": etcds.found("a"), "timeout": LIMIT}
    new = {"name": "b", "peer_urls": etcds.reserve("b"), **reach}

    waited = fail(MODULE, state="voter", **{**new, "timeout": 4})
    assert "has never started" in waited["msg"]
    assert "behind" not in waited["msg"]
    assert waited["changed"]
    assert [(step["action"], step.get("failed")) for step in waited["steps"]] == [
        ("add_learner", None),
        ("promote", True),
    ]
    assert f"b={etcds.peer['b']}" in waited["initial_cluster"].split(",")

    blocked = refuse(MODULE, "learner_present", name="c", peer_urls=etcds.reserve("c"), **reach)
    assert waited["member"]["id"] in blocked["msg"]
    cycle(MODULE, witness=lambda: etcds.members("a"), state="absent", **new)
    assert list(etcds.members("a")) == ["a"]


def test_a_learner_that_is_behind_is_told_from_one_that_never_started(etcds):
    reach = {"endpoints": etcds.found("a", "b", "c"), "timeout": LIMIT}
    # etcd refuses new members for five seconds after its own have connected, which the module must sit out.
    added = succeed(MODULE, name="d", peer_urls=etcds.reserve("d"), **reach)
    etcds.start("d", added["initial_cluster"])
    until(lambda: "d" in etcds.members("a"), "the learner to start")
    etcds.kill("d")
    for number in range(10):
        etcds.ctl("a", "put", "missed", str(number))

    waited = fail(MODULE, name="d", state="voter", **{**reach, "timeout": 3})
    assert "d has started but is behind, and does not answer" in waited["msg"]
    assert not waited["changed"]

    etcds.start("d", added["initial_cluster"])
    succeed(MODULE, name="d", state="voter", **reach)
    assert etcds.voters("a") == ["a", "b", "c", "d"]


def test_the_leader_goes_by_name_even_as_the_only_endpoint_and_then_another_by_id(etcds):
    etcds.found("a", "b", "c")
    leader = etcds.leader("a")
    stays, second = sorted({"a", "b", "c"} - {leader})
    removal = {"state": "absent", "timeout": LIMIT, "witness": lambda: etcds.members(stays)}

    removed = cycle(MODULE, endpoints=[etcds.client[leader]], name=leader, repeat=False, **removal)
    assert sorted(member["name"] for member in removed["datastore"]["members"]) == [stays, second]
    assert removed["datastore"]["quorum"]
    assert "leadership transfer finished" in (etcds.folder / f"{leader}.log").read_text()
    assert not succeed(MODULE, endpoints=list(etcds.client.values()), name=leader, state="absent")["changed"]

    hex_id = etcds.members(stays)[second][0]
    assert int(hex_id, 16) > 2**32
    cycle(MODULE, endpoints=[etcds.client[stays]], id=hex_id.upper(), **removal)
    assert etcds.voters(stays) == [stays]
    assert etcds.kept(stays) == "from before"
    refuse(MODULE, "last_voter", endpoints=[etcds.client[stays]], name=stays, state="absent")


def test_with_the_leader_dead_only_its_removal_is_allowed(etcds):
    reach = {"endpoints": etcds.found("a", "b", "c"), "timeout": LIMIT}
    dead = etcds.leader("a")
    live, other = sorted({"a", "b", "c"} - {dead})
    etcds.kill(dead)
    until(lambda: etcds.leader(live) != dead, "an election")

    assert refuse(MODULE, "quorum", name=live, state="absent", **reach)["msg"] == (
        f"Removing {live} would leave 1 healthy of 2 voters, and quorum needs 2. Bring back or remove {dead} first."
    )
    added = refuse(MODULE, "member_unhealthy", name="d", peer_urls=etcds.reserve("d"), **reach)
    assert f"2 of 3 voters are healthy (down: {dead}), and quorum needs 2" in added["msg"]
    assert "with one more voter it would need 3" in added["msg"]
    moved = refuse(MODULE, "quorum", name=live, peer_urls=[etcds.free_url()], **reach)
    assert "would leave 1 healthy of 3 voters, and quorum needs 2" in moved["msg"]

    cycle(MODULE, witness=lambda: etcds.members(live), name=dead, state="absent", **reach)
    assert etcds.voters(live) == [live, other]
    assert etcds.kept(live) == "from before"


def test_without_quorum_the_refusal_has_the_arithmetic_even_when_time_is_short(etcds):
    endpoints = etcds.found("a", "b", "c")
    etcds.kill("b", "c")
    until(lambda: not etcds.status("a").get("leader"), "the survivor to notice")

    refused = refuse(MODULE, "no_quorum", endpoints=endpoints, name="b", state="absent", timeout=4)
    assert "1 of 3 voters is up (up without a leader: a; down: " in refused["msg"]
    assert "quorum needs 2" in refused["msg"]


def test_a_member_moves_to_another_peer_url(etcds):
    reach = {"endpoints": etcds.found("a", "b", "c")[:1], "timeout": LIMIT}
    refuse(MODULE, "peer_url_taken", name="c", peer_urls=[etcds.peer["b"]], **reach)
    hex_id, etcds.peer["c"] = etcds.members("a")["c"][0], etcds.free_url()

    moved = cycle(MODULE, witness=lambda: etcds.members("a"), name="c", peer_urls=[etcds.peer["c"]], **reach)
    assert actions(moved) == ["update_peer_urls"]
    assert etcds.members("a")["c"] == (hex_id, True, [etcds.peer["c"]])
    etcds.kill("c")
    etcds.start("c", moved["initial_cluster"])
    until(lambda: etcds.ctl("c", "endpoint", "health", check=False), "the member to come back")
    assert etcds.kept("c") == "from before"


def test_endpoints_of_two_clusters_are_refused(etcds):
    mixed = fail(MODULE, endpoints=etcds.found("a") + etcds.found("z"), name="z", state="absent")
    assert mixed["msg"] == "The endpoints belong to different etcd clusters."
