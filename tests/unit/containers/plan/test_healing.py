"""How the cluster planner brings back what is down, and when it will not."""

from __future__ import annotations

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import (
    Damage,
    Power,
    Surroundings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import healing
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.observations import (
    CP1,
    CP2,
    CP3,
    CP4,
    CP5,
    LB,
    NOTHING,
    W1,
    cluster,
    deleted,
    down,
    healthy,
    in_phase,
    refused,
    waves,
    with_kube_node,
    with_store,
)

MEMBERSHIP = ("remove_member", "join", "recover")


@pytest.mark.parametrize(("power", "action"), [(Power.STOPPED, "start"), (Power.PAUSED, "unpause")])
def test_only_what_is_down_is_touched(power, action):
    assert waves(cluster(down(healthy(3, 1), W1, power=power))) == [(action, W1), ("await_ready", W1)]


def test_a_failed_kubelet_is_restarted_without_its_container():
    observed = healthy(1, 1)
    observed = replace(observed, services={**observed.services, W1: Service(running=False)})
    assert waves(cluster(observed)) == [("restart_service", W1), ("await_ready", W1)]


def test_a_node_is_awaited_only_while_it_may_still_be_starting():
    observed = with_kube_node(healthy(1, 1), W1, not_ready="no lease")
    assert cluster(observed).steps == []
    plan = cluster(replace(observed, services={**observed.services, W1: Service(True, observed.engine.now - 5)}))
    assert (waves(plan), plan.changes) == ([("await_ready", W1)], False)


def test_a_lost_balancer():
    assert waves(cluster(deleted(healthy(), LB))) == [("create_balancer", LB), ("start", LB), ("await_ready",)]


def test_a_pruned_network_is_attached_before_anything_starts():
    observed = replace(down(healthy()), surroundings=Surroundings())
    assert waves(cluster(observed))[:3] == [("record",), ("attach", "evenkeel-demo"), ("start", CP1, LB)]


def test_a_full_disk_is_not_a_dead_member():
    assert waves(cluster(with_store(healthy(3), alarms=("NOSPACE",)), recover=True)) == [("clear_alarm",)]


@pytest.mark.parametrize(("ours", "expected"), [(True, [("uncordon", W1)]), (False, [])])
def test_only_our_own_cordon_is_lifted(ours, expected):
    observed = with_kube_node(healthy(1, 1), W1, labels_and_taints=LabelsAndTaints(cordoned=True, our_cordon=ours))
    assert waves(cluster(observed)) == expected


@pytest.mark.parametrize("keep_volumes", [False, True])
def test_a_dead_member_goes_before_its_replacement_comes(keep_volumes):
    observed = deleted(healthy(3), CP1, keep_volumes=keep_volumes)
    plan = cluster(observed)
    actions = ("remove_member", "remove_node", "create", "start", "join", "await_ready")
    assert waves(plan) == [("record",), *((action, CP1) for action in actions)]
    assert plan.record.node(CP1).address == observed.record.node(CP1).address


def test_both_dead_members_go_before_either_is_replaced():
    plan = cluster(deleted(healthy(5), CP2, CP4))
    assert waves(plan, *MEMBERSHIP) == [("remove_member", CP4), ("remove_member", CP2), ("join", CP2), ("join", CP4)]


def test_stopped_members_make_the_quorum_for_replacing_a_dead_one():
    plan = cluster(deleted(down(healthy(3)), CP3))
    expected = [("await_datastore", CP1, CP2), ("remove_member", CP3), ("join", CP3)]
    assert waves(plan, "await_datastore", *MEMBERSHIP) == expected


def test_shrinking_removes_the_dead_member_first_and_does_not_rebuild_it():
    plan = cluster(deleted(healthy(3), CP2), control_planes=1)
    assert waves(plan, "create", *MEMBERSHIP) == [("remove_member", CP2), ("remove_member", CP3)]


def test_a_rebuilt_node_gets_our_labels_back():
    observed = with_kube_node(
        healthy(1, 1), W1, labels_and_taints=LabelsAndTaints({"ours": "1", "theirs": "2"}, our_labels=("ours",))
    )
    assert cluster(deleted(observed, W1)).record.node(W1).labels_and_taints.labels == {"ours": "1"}


def test_a_control_plane_whose_member_was_removed_joins_again():
    observed = healthy(3)
    assert waves(cluster(with_store(observed, members=observed.datastore.members[:2])), *MEMBERSHIP) == [("join", CP3)]


def test_a_lone_member_cannot_outvote_the_others():
    observed = healthy(3)
    assert waves(cluster(with_store(observed, members=observed.datastore.members[:1])), *MEMBERSHIP) == []


def test_the_learner_of_a_failed_join_goes_before_the_next_try():
    observed = in_phase(healthy(2), Phase.JOINING, CP2)
    first, second = observed.datastore.members
    observed = with_store(observed, members=(first, Member(9, "", second.peer_urls, learner=True)))
    assert waves(cluster(observed), *MEMBERSHIP) == [("remove_member", CP2), ("join", CP2)]


def test_a_removal_that_was_cut_short_is_finished():
    plan = cluster(in_phase(healthy(1, 1), Phase.LEAVING, W1))
    assert waves(plan) == [("remove_node", W1), ("remove", W1), ("await_ready",)]


def test_growing_waits_for_a_member_that_runs_but_is_unhealthy():
    observed = healthy(3)
    *others, last = observed.datastore.members
    observed = with_store(observed, members=(*others, replace(last, healthy=False)))
    assert f"2 of 3 voters are healthy (down: {CP3})" in refused(
        "member_unhealthy", cluster, observed, control_planes=5
    )


def test_a_lost_majority_comes_back_around_its_volumes_without_recover():
    plan = cluster(deleted(healthy(3), CP2, CP3, keep_volumes=True))
    assert waves(plan, "create", "start", *MEMBERSHIP) == [("create", CP2, CP3), ("start", CP2, CP3)]


def test_a_majority_lost_with_its_data_needs_recover():
    observed = deleted(healthy(3), CP2, CP3)
    assert "1 of 3 voters are left, and quorum needs 2" in refused("majority_lost", cluster, observed)
    plan = cluster(observed, recover=True)
    assert waves(plan, "recover", "create", "join") == [
        ("recover",),
        ("create", CP2, CP3),
        ("join", CP2),
        ("join", CP3),
    ]


def test_recover_first_starts_every_member():
    plan = cluster(down(healthy(3), CP2, CP3), recover=True)
    assert waves(plan, "start", *MEMBERSHIP) == [("start", CP2, CP3), ("recover",)]


def test_recover_changes_nothing_about_a_cluster_that_has_quorum():
    observed = deleted(healthy(3), CP3)
    assert waves(cluster(observed, recover=True)) == waves(cluster(observed))


def test_a_recovery_that_was_cut_short_is_finished_without_being_asked_again():
    observed = healthy(3)
    assert ("recover",) in waves(cluster(replace(observed, record=replace(observed.record, recovering_on=CP1))))


@pytest.mark.parametrize("recover", [False, True])
def test_an_empty_cluster_never_takes_the_place_of_a_lost_one(recover):
    refused("data_lost", cluster, deleted(healthy(1, 1), CP1), recover=recover)
    orphaned = replace(NOTHING, volumes=healthy().volumes)
    assert f"{CP1}-var" in refused("orphaned_data", cluster, orphaned, recover=recover)


@given(st.lists(st.sampled_from(["up", "stopped", "deleted"]), min_size=1, max_size=5))
def test_healing_never_removes_a_member_that_still_has_its_container(fates):
    observed = healthy(len(fates))
    names = dict(zip((CP1, CP2, CP3, CP4, CP5), fates))
    for name, fate in names.items():
        observed = {"up": observed, "stopped": down(observed, name), "deleted": deleted(observed, name)}[fate]
    gone = [name for name, fate in names.items() if fate == "deleted"]
    if 2 * len(gone) >= len(fates):
        refused("data_lost" if len(gone) == len(fates) else "majority_lost", cluster, observed)
    else:
        expected = [*(("remove_member", name) for name in reversed(gone)), *(("join", name) for name in gone)]
        assert waves(cluster(observed), "stop", "remove", *MEMBERSHIP) == expected


@pytest.mark.parametrize("running", [True, False])
def test_a_dead_member_that_is_yet_to_be_replaced_still_counts_towards_the_majority(running):
    observed = in_phase(deleted(healthy(4), CP2), Phase.JOINING, CP2)
    observed = deleted(observed if running else down(observed), CP3, keep_volumes=True)
    assert waves(cluster(observed), "create", *MEMBERSHIP)[:2] == [("create", CP3), ("remove_member", CP2)]


def test_such_a_member_can_make_the_difference_to_a_lost_majority():
    observed = deleted(in_phase(deleted(healthy(4), CP2), Phase.JOINING, CP2), CP3)
    assert "2 of 4 voters are left" in refused("majority_lost", cluster, observed)


def test_so_can_one_whose_container_is_there_without_its_data():
    observed = down(in_phase(healthy(3), Phase.JOINING, CP2), CP1, CP2)
    wiped = {node.name: Damage.WIPED for node in healing.nodes_to_examine(observed.record, observed)}
    assert "1 of 3 voters are left" in refused("majority_lost", cluster, replace(observed, damage=wiped))


def test_a_majority_is_not_given_up_while_a_half_joined_member_may_have_a_vote():
    observed = deleted(down(in_phase(healthy(3), Phase.JOINING, CP3)), CP1)
    assert waves(cluster(observed), "start", "recover") == [("start", CP2, CP3, LB), ("start", CP1)]


def test_of_many_that_wait_to_join_only_one_can_have_a_vote():
    observed = deleted(down(in_phase(healthy(4), Phase.JOINING, CP2, CP3, CP4)), CP1)
    assert CP1 in refused("data_lost", cluster, observed)


def test_recovery_uses_a_half_removed_voter_if_no_other_has_data():
    plan = cluster(deleted(in_phase(healthy(2), Phase.LEAVING, CP2), CP1), recover=True)
    assert [node.name for node in plan.record.in_phase(Phase.MEMBER)] == [CP2]
    assert waves(plan, "recover", "remove_member")[0] == ("recover",)


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("control_planes", [1, 2])
def test_a_dead_member_goes_before_a_half_removed_one_that_works(control_planes, running):
    observed = in_phase(healthy(3), Phase.LEAVING, CP3)
    plan = cluster(deleted(observed if running else down(observed), CP2), control_planes=control_planes)
    assert waves(plan, "remove_member") == [("remove_member", CP2), ("remove_member", CP3)]


def test_data_is_not_declared_lost_while_a_stopped_half_removed_member_has_it():
    observed = deleted(down(in_phase(healthy(2), Phase.LEAVING, CP2)), CP1)
    refused("majority_lost", cluster, observed)
    assert [node.name for node in cluster(observed, recover=True).record.in_phase(Phase.MEMBER)] == [CP2]


def test_of_two_control_planes_that_disagree_the_user_picks_one():
    observed = healthy(2)
    observed = with_store(observed, members=observed.datastore.members[:1])
    assert f"does not list {CP2}" in refused("member_missing", cluster, observed)
    assert waves(cluster(observed, control_planes=1), "remove") == [("remove", CP2)]


def test_our_own_nodes_are_examined_while_their_network_is_being_made_again():
    observed = down(healthy(3))
    assert len(healing.nodes_to_examine(observed.record.beginning(Task.ATTACH), observed)) == 3


def test_a_voter_that_waits_for_an_address_repair_does_not_keep_another_from_joining():
    observed = healthy(3)
    members = tuple(replace(member, healthy=member.node != CP3) for member in observed.datastore.members)
    observed = replace(with_store(observed, members=members), record=observed.record.beginning(Task.REPAIR_ADDRESSES))
    plan = cluster(observed, control_planes=4)
    assert [wave[0] for wave in waves(plan, "repair_addresses", "join")] == ["repair_addresses", "join"]


def test_a_control_plane_whose_member_was_removed_does_not_count_towards_the_majority():
    observed = deleted(healthy(3), CP1)
    observed = with_store(observed, members=observed.datastore.members[:2])
    assert "1 of 2 voters are left" in refused("majority_lost", cluster, observed)


def test_a_dead_member_goes_before_one_that_works_but_must_join_again():
    observed = deleted(in_phase(healthy(3), Phase.JOINING, CP1), CP2)
    assert waves(cluster(observed), "remove_member") == [("remove_member", CP2), ("remove_member", CP1)]


def test_a_half_joined_voter_is_not_counted_on_while_a_deleted_one_can_bring_back_quorum():
    observed = in_phase(deleted(healthy(3), CP3, keep_volumes=True), Phase.JOINING, CP1)
    members = tuple(replace(member, healthy=False) for member in observed.datastore.members)
    plan = cluster(replace(with_store(observed, members=members), api=None))
    assert plan.record.node(CP3).phase is Phase.MEMBER
