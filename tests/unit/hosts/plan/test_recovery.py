"""The plans of `site` with evenkeel_recover."""

from __future__ import annotations

from dataclasses import replace

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import View
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import Membership
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import GivenUp
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE, Datastore
from support.inventories import Inventory, address_of

FIVE, LOST = "s1 s2 s3 s4 s5 w1", ("s3", "s4", "s5")


def leaderless(inventory, **positions):
    """The survivors answer without a leader, and say how far their logs go."""
    for name in positions:
        inventory.voters[name] = replace(inventory.voters[name], healthy=False, leaderless=True)
    for name, index in positions.items():
        inventory.with_facts(name, view=View(Datastore(tuple(inventory.voters.values())), log_position=(index,)))
    return inventory


def rebuilt_on_s1(inventory):
    given_up = tuple(GivenUp(member.id, address_of(name)) for name, member in inventory.voters.items() if name != "s1")
    inventory.voters = {"s1": inventory.voters["s1"]}
    return inventory.with_facts("s1", given_up=given_up)


def test_a_cluster_that_works_or_can_start_is_not_rebuilt():
    assert Inventory("s1 s2 s3").outline(recover=True) == []
    assert Inventory("s1 s2 s3").stop("s1 s2 s3").outline(recover=True)[0] == "start s1 s2 s3"
    two_left = leaderless(Inventory("s1 s2 s3").switch_off("s3"), s1=5, s2=5)
    assert two_left.only("recover", recover=True, remove=("s3",)) == []


def test_the_survivor_with_the_longest_log_is_chosen_once_all_have_stopped():
    inventory = leaderless(Inventory(FIVE).switch_off(" ".join(LOST)), s1=90, s2=100)
    assert inventory.outline(recover=True, remove=LOST) == ["stop s1 s2", "set_data_aside s1", "recover s2"]
    assert [one.id for one in inventory.steps("recover", recover=True, remove=LOST)["s2"].args.given_up] == [1, 3, 4, 5]


def test_without_the_variable_the_refusal_names_it():
    inventory = leaderless(Inventory("s1 s2 s3").switch_off("s2 s3"), s1=1)
    assert list(inventory.refusal(remove=("s2", "s3"))) == ["no_quorum"]


def test_stopped_survivors_are_asked_first():
    inventory = leaderless(Inventory(FIVE).switch_off(" ".join(LOST)).stop("s1"), s2=100)
    assert inventory.outline(recover=True, remove=LOST) == ["start s1", "await_member s1"]


def test_the_voters_are_those_that_the_most_advanced_survivor_lists():
    inventory = Inventory(FIVE).switch_off(" ".join(LOST))
    for survivor, position, spares in (("s1", 90, ("s4", "s5")), ("s2", 100, ("s1", "s5"))):
        inventory.voters = {name: replace(one, learner=name in spares) for name, one in inventory.voters.items()}
        leaderless(inventory, **{survivor: position})
    assert "s3, s4, s5 may still be running" in inventory.refusal(recover=True)["member_unreachable"]


def test_hosts_that_have_lost_their_data_need_not_be_named():
    assert leaderless(Inventory("s1 s2 s3").wipe("s2").wipe("s3"), s1=1).only("recover", recover=True) == ["s1"]


def test_a_silent_host_or_an_unlisted_member_is_given_up_only_by_name():
    inventory = leaderless(Inventory("s1 s2 s3").switch_off("s2 s3").unlist("s3"), s1=1)
    assert "s2, s3 may still be running" in inventory.refusal(recover=True)["member_unreachable"]
    assert "while s3 may" in inventory.refusal(recover=True, remove=("s2",))["member_unreachable"]
    assert inventory.only("recover", recover=True, remove=("s2", address_of("s3"))) == ["s1"]


def test_a_named_host_that_shows_life_is_not_given_up():
    inventory = Inventory(FIVE).switch_off(" ".join(LOST))
    inventory.voters["s3"] = replace(inventory.voters["s3"], leaderless=True)
    leaderless(inventory, s1=1, s2=1)
    assert "s3 still runs" in inventory.refusal(recover=True, remove=LOST)["still_running"]
    assert "s2 is in evenkeel_remove" in inventory.refusal(recover=True, remove=("s2", *LOST))["still_running"]


def test_every_survivor_must_be_in_the_run():
    inventory = leaderless(Inventory(FIVE).switch_off(" ".join(LOST)), s1=1, s2=2).limit("s1")
    assert "s2 is outside" in inventory.refusal(recover=True, remove=LOST)["outside_limit"]


def test_afterwards_the_nodes_that_were_given_up_go_and_the_others_join():
    inventory = rebuilt_on_s1(Inventory("s1 s2 s3 w1").wipe("s2").switch_off("s3"))
    outline = inventory.outline(recover=True, remove=("s3",))
    assert (outline[0], "join s2" in outline, [line for line in outline if "drain" in line]) == (
        "remove_node s3",
        True,
        [],
    )


def test_a_named_host_of_a_working_cluster_is_removed_as_remove_node_would():
    inventory = Inventory("s1 s2 s3").switch_off("s3")
    assert inventory.outline(recover=True, remove=("s3",)) == inventory.outline("remove_node", remove=("s3",))


def test_a_majority_that_has_come_back_with_a_quorum_of_its_own_does_not_outvote_the_rebuilt_cluster():
    inventory = Inventory("s1 s2 s3")
    inventory.voters["s1"] = replace(inventory.voters["s1"], healthy=False)
    old = inventory.fleet().view
    inventory.voters["s1"] = replace(inventory.voters["s1"], healthy=True)
    rebuilt_on_s1(inventory).with_facts("s2", view=old).with_facts("s3", view=old)
    assert [host.membership for host in inventory.fleet().hosts] == [Membership.MEMBER, *[Membership.REMOVED] * 2]
    assert inventory.only("join") == ["s2", "s3"]


def on_dqlite(inventory, **positions):
    leaderless(inventory, **positions)
    for name in positions:
        view = inventory.hosts[name].facts.view
        inventory.with_facts(name, view=replace(view, datastore=replace(view.datastore, type=DQLITE)))
    return inventory


def test_a_spare_of_dqlite_is_never_rebuilt_from():
    inventory = Inventory("s1 s2").switch_off("s1")
    inventory.voters["s2"] = replace(inventory.voters["s2"], learner=True, spare=True)
    assert "spare" in on_dqlite(inventory, s2=7).refusal(recover=True, remove=("s1",))["data_lost"]


def test_dqlites_cached_list_of_voters_is_put_to_an_election():
    inventory = on_dqlite(Inventory("s1 s2 s3").switch_off("s3"), s1=5, s2=6)
    (step,) = inventory.plan(recover=True).steps
    assert (step.action, [one.code for one in step.args.otherwise]) == ("await_election", ["member_unreachable"])
    assert inventory.only("recover", recover=True, remove=("s3",)) == ["s2"]
