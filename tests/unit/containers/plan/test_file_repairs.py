"""Plans and problems for damaged files, and for members whose data is damaged."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Damage, Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe.disks import (
    Disk,
    with_crashes,
    with_disks,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.damaged_files import DamagedFile
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program
from support.observations import A0, CP1, CP2, CP3, K3S, S0, S1, W1, cluster, down, healthy, node, refused, waves

LEAF = DamagedFile("/pki/apiserver.crt", "is empty")
CA = DamagedFile("/pki/ca.key", "is missing", shared=True)


def with_files(observed, file, *names):
    return with_disks(observed, {name: Disk((), [file]) for name in names})


def with_data(observed, *names):
    return with_disks(observed, {name: Disk((), damaged_data="its WAL is empty") for name in names})


def steps(plan):
    return [(step.action.value, step.node) for step in plan.steps]


def codes(observed):
    return [(problem.code, problem.node) for problem in health.problems(observed)]


def test_running_control_planes_are_repaired_one_at_a_time_and_before_the_workers():
    observed = with_files(healthy(3, 1), LEAF, W1, CP1, CP2)
    plan = cluster(observed)
    assert steps(plan)[:4] == [
        ("repair_files", CP2),
        ("await_datastore", None),
        ("repair_files", CP1),
        ("repair_files", W1),
    ]
    assert plan.steps[0].subject == LEAF.path
    assert ("file_damaged", W1) in codes(observed)


def test_a_stopped_cluster_is_repaired_before_any_wait():
    plan = cluster(with_files(down(healthy(3, 0)), LEAF, CP1, CP2))
    assert [wave[0].action.value for wave in plan.waves][:3] == ["start", "repair_files", "await_datastore"]


def test_a_k3s_node_is_stopped_for_its_repair():
    own = [action for action, name in steps(cluster(with_files(healthy(3, 1, K3S), LEAF, S1))) if name == S1]
    assert own == ["hand_over", "stop", "repair_files", "reconfigure", "start"]


def test_a_k3s_server_that_cannot_be_asked_is_repaired_before_any_wait():
    actions = [action for action, _name in steps(cluster(with_files(replace(healthy(1, 0, K3S), api=None), LEAF, S0)))]
    assert actions.index("repair_files") < actions.index("await_datastore")


@pytest.mark.parametrize(("observed", "name", "other"), [(healthy(1, 1), W1, CP1), (healthy(1, 1, K3S), A0, S0)])
def test_the_module_node_repairs_only_its_node(observed, name, other):
    plan = node(with_files(observed, LEAF, name, other), name)
    assert [one for action, one in steps(plan) if action == "repair_files"] == [name]


def test_a_damaged_copy_of_the_record_is_written_again():
    observed = with_disks(healthy(1, 1), {W1: Disk((), damaged_record=True)})
    assert steps(cluster(observed)) == [("record", None)]
    assert codes(observed) == [("file_damaged", W1)]


def test_a_ca_is_repaired_only_from_another_control_plane():
    assert ("repair_files", CP2) in steps(cluster(with_files(healthy(3, 0), CA, CP1, CP2)))
    running = with_files(healthy(1, 0), CA, CP1)
    assert (waves(cluster(running)), codes(running)) == ([], [("key_lost", CP1)])


def test_a_lost_file_keeps_a_cluster_stopped_only_if_the_api_needs_it():
    stopped = down(healthy(1, 0))
    assert ("start", CP1) in steps(cluster(with_files(stopped, CA, CP1)))
    assert "sa.key is missing" in refused(
        "key_lost", cluster, with_files(stopped, replace(CA, path="/pki/sa.key"), CP1)
    )


@pytest.mark.parametrize("observed", [healthy(3, 0), down(healthy(3, 0), CP2), down(healthy(3, 0))])
def test_one_damaged_member_of_three_joins_again(observed):
    observed = with_data(observed, CP2)
    assert [action for action, name in steps(cluster(observed)) if name == CP2][-3:] == [
        "remove_member",
        "remove_node",
        "join",
    ]
    assert ("data_damaged", CP2) in codes(observed)


def test_a_damaged_member_that_the_quorum_needs_is_left_running():
    assert "snapshot now" in refused("data_damaged", cluster, with_data(down(healthy(3, 0), CP3), CP2))
    assert "snapshot now" in refused("data_lost", cluster, with_data(healthy(1, 0), CP1))
    refused("data_lost", node, with_data(healthy(1, 0), CP1), CP1)


def test_the_only_members_damage_is_named_with_the_way_to_restore():
    observed = with_data(down(healthy(1, 0)), CP1)
    assert "its WAL is empty" in refused("data_lost", cluster, observed, recover=True)
    assert "state: restored" in health.problems(observed)[0].remedy


def test_a_damaged_majority_needs_a_recovery():
    observed = with_data(down(healthy(3, 0)), CP1, CP2)
    refused("majority_lost", cluster, observed)
    assert ("recover", None) in steps(cluster(observed, recover=True))


@pytest.mark.parametrize(
    ("name", "line", "member_down", "damaged"),
    [
        ("etcd", "fatal error: fault", True, True),
        ("k3s", "panic: cannot use none as id", True, True),
        ("k3s", "fatal error: fault", True, False),
        ("k3s", "fatal error: fault (in bbolt)", True, True),
        ("etcd", "fatal error: fault", False, False),
        ("containerd", "panic: freepages: failed to get all reachable pages", True, False),
        ("kube-apiserver", "fatal error: fault", True, False),
        ("etcd", "bind: address already in use", True, False),
    ],
)
def test_a_fatal_line_counts_only_for_etcd_and_while_its_member_is_down(name, line, member_down, damaged):
    observed = down(healthy(3, 0), CP2, power=Power.STARTED) if member_down else healthy(3, 0)
    found = with_crashes(observed, [Program(name, CP2, running=False, fatal_line=line)])
    assert found.damage == ({CP2: Damage.WIPED} if damaged else {})
