"""The planner for one node."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import Removal
from support.observations import (
    CP1,
    CP2,
    CP3,
    LB,
    NOTHING,
    W1,
    W2,
    adopted,
    deleted,
    down,
    healthy,
    in_phase,
    node,
    refused,
    waves,
    with_kube_node,
    with_store,
    with_volume,
)

CONTROL_PLANE = Role.CONTROL_PLANE


def test_a_new_node_is_a_worker_outside_the_counts_and_joins_with_its_labels_and_taints():
    plan = node(healthy(), "extra", labels={"disk": "ssd"}, taints={"gpu:NoSchedule": ""})
    assert waves(plan) == [("record",), *((action, "extra") for action in ("create", "start", "join", "await_ready"))]
    added = plan.record.node("extra")
    assert (added.role, added.counted) == (Role.WORKER, False)
    assert added.labels_and_taints == LabelsAndTaints({"disk": "ssd"}, {"gpu:NoSchedule": ""})


def test_a_new_node_avoids_another_containers_address():
    observed = healthy()
    observed = replace(observed, surroundings=replace(observed.surroundings, addresses=frozenset({"172.30.0.11"})))
    assert node(observed, "extra").record.node("extra").address == "172.30.0.12"


def test_a_new_control_plane_goes_behind_the_balancer():
    plan = node(healthy(), "extra", role=CONTROL_PLANE)
    assert waves(plan, "configure_balancer", "join") == [("configure_balancer", LB), ("join", "extra")]


def test_a_second_control_plane_does_not_await_a_worker_whose_container_is_gone():
    plan = node(deleted(adopted(healthy(1, 2), balancer=False), W2), "extra", role=CONTROL_PLANE)
    assert waves(plan, "await_ready") == [("await_ready", CP1, W1, "extra")]


@pytest.mark.parametrize(
    ("name", "state"), [(W1, "started"), (W1, "present"), (W2, "present"), (W2, "stopped"), ("never", "absent")]
)
def test_a_node_that_matches_its_spec_needs_nothing_whatever_else_is_down(name, state):
    assert node(down(healthy(3, 2), W2, CP3), name, state).steps == []


def test_a_node_of_no_cluster_is_already_absent():
    assert node(NOTHING, W1, "absent").steps == []


def test_starting_one_node_leaves_the_others_down():
    assert waves(node(down(healthy(1, 2), W1, W2), W1)) == [("start", W1), ("await_ready", W1)]


def test_leadership_moves_before_a_control_plane_stops():
    assert waves(node(healthy(3), CP1, "stopped")) == [("hand_over", CP1), ("stop", CP1)]


def test_the_only_control_plane_does_not_stop_after_pinning_either():
    observed = healthy()
    refused("quorum", node, replace(observed, record=observed.record.beginning(Task.ATTACH)), CP1, "stopped")


def test_the_only_control_plane_may_restart_but_not_stop():
    assert waves(node(healthy(), CP1, "restarted"), "stop", "start") == [("stop", CP1), ("start", CP1)]
    assert "stop the whole cluster" in refused("quorum", node, healthy(), CP1, "stopped")


@pytest.mark.parametrize(("state", "voters"), [("absent", 2), ("stopped", 3), ("restarted", 3)])
def test_with_one_of_three_down_a_live_one_must_stay(state, voters):
    message = refused("quorum", node, down(healthy(3), CP3), CP2, state)
    assert f"would leave 1 healthy of {voters} voters, and quorum needs 2. Bring back or remove {CP3}" in message


@pytest.mark.parametrize("lose", [down, deleted])
def test_with_one_of_three_down_the_dead_one_may_go(lose):
    plan = node(lose(healthy(3), CP3), CP3, "absent")
    assert waves(plan, "start", "remove_member", "remove") == [("remove_member", CP3), ("remove", CP3)]


def test_with_one_of_five_down_a_live_one_may_go():
    assert ("remove_member", CP2) in waves(node(down(healthy(5), CP3), CP2, "absent"))


def test_a_deleted_control_plane_comes_back_under_its_name():
    plan = node(deleted(healthy(3), CP1), CP1)
    assert waves(plan, "remove_member", "create", "join") == [("remove_member", CP1), ("create", CP1), ("join", CP1)]


def test_the_last_control_plane_always_stays():
    anyhow = Removal(drain=False, delete_local_data=True, ignore_disruption_budgets=True)
    refused("last_control_plane", node, healthy(1, 1), CP1, "absent", removal=anyhow)
    refused("last_control_plane", node, in_phase(healthy(2), Phase.LEAVING, CP2), CP1, "absent")


def test_removal_drains_unless_told_not_to():
    rest = [("release", W2), ("remove_node", W2), ("remove", W2), ("await_ready",)]
    assert waves(node(healthy(1, 2), W2, "absent")) == [("drain", W2), *rest]
    assert waves(node(healthy(1, 2), W2, "absent", removal=Removal(drain=False))) == rest


def test_going_without_a_drain_does_not_give_up_local_data():
    observed = with_volume(healthy(1, 1), "pvc-1", W1)
    refused("local_data", node, observed, W1, "absent", removal=Removal(drain=False))


def test_an_unknown_learner_blocks_a_new_control_plane_but_not_a_worker():
    observed = healthy()
    learner = Member(0xAB, "", ("https://192.0.2.1:2380",), learner=True)
    observed = with_store(observed, members=(*observed.datastore.members, learner))
    assert "id ab" in refused("learner_present", node, observed, "extra", role=CONTROL_PLANE)
    assert ("join", "extra") in waves(node(observed, "extra"))


def test_labels_are_set_only_when_they_differ():
    observed = with_kube_node(
        healthy(), CP1, labels_and_taints=LabelsAndTaints({"disk": "ssd", "zone": "a"}, our_labels=("disk",))
    )
    assert node(observed, CP1, labels={"disk": "ssd"}).steps == []
    assert waves(node(observed, CP1, labels={})) == [("mark", CP1)]


@pytest.mark.parametrize(
    ("code", "observed", "name", "options"),
    [
        ("no_cluster", NOTHING, "extra", {}),
        ("no_node", healthy(), "extra", {"state": "stopped"}),
        ("name_clash", healthy(), LB, {}),
        ("fixed_option", healthy(1, 1), W1, {"role": CONTROL_PLANE}),
        ("unfinished", in_phase(healthy(), Phase.BOOTSTRAPPING, CP1), "extra", {}),
        ("unfinished", in_phase(healthy(1, 1), Phase.LEAVING, W1), W1, {}),
        ("cluster_stopped", down(healthy()), "extra", {}),
        ("cluster_stopped", down(healthy(1, 1)), W1, {}),
        ("cluster_stopped", down(healthy(1, 1)), W1, {"state": "absent"}),
        ("no_quorum", down(healthy(3), CP2, CP3), "extra", {}),
        ("no_quorum", down(healthy(3), CP2, CP3), CP3, {"state": "absent"}),
        ("member_unhealthy", down(healthy(3), CP3), "extra", {"role": CONTROL_PLANE}),
        ("api_down", replace(healthy(), api=None), "extra", {}),
    ],
)
def test_refusals(code, observed, name, options):
    refused(code, node, observed, name, **options)
