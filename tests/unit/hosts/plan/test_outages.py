"""What a fleet says and plans while hosts are off, programs crash, or etcd takes no writes."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.steps import Start
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program
from support.inventories import Inventory, address_of

FOUR = "s1 s2 s3 w1"


def renamed(inventory, name):
    """The inventory knows the host by a name that is not its Node's, and gives no address."""
    inventory.hosts[name] = replace(inventory.hosts[name], host=f"machine-{name}")
    return inventory


@pytest.mark.parametrize("name", ["s3", "w1"])
def test_a_host_that_is_off_and_has_another_name_than_its_node_is_only_said_to_be_down(name):
    inventory = renamed(Inventory(FOUR).switch_off(name), name)
    fleet = inventory.fleet()
    found = [*inventory.plan().warnings, *health.problems(fleet)]
    assert {problem.code for problem in found} <= {"host_unreachable", "member_unhealthy"}
    assert not any("remove" in problem.remedy.lower() for problem in found)
    assert [problem.node for problem in health.failures(fleet, found)] == [f"machine-{name}"]


def test_a_host_that_is_off_excuses_neither_a_second_member_nor_a_node_of_another_role():
    fleet = renamed(Inventory("s1 s2 s3 s4 s5 w1").switch_off("s4 s5"), "s4").unlist("s5").unlist("w1").fleet()
    found = health.problems(fleet)
    assert [problem.node for problem in found if problem.code == "unknown_node"] == ["w1"]
    assert ("member_unhealthy", "s5") in {(problem.code, problem.node) for problem in health.failures(fleet, found)}


@pytest.mark.parametrize(("servers", "warned"), [("s1 s2 s3", False), ("s1 s2 s3 s4", True)])
def test_a_server_that_is_off_counts_among_the_control_planes(servers, warned):
    codes = {problem.code for problem in Inventory(servers).switch_off("s3").plan().warnings}
    assert ("even_control_planes" in codes) is warned


def test_without_quorum_the_members_of_dqlite_are_named_after_their_hosts():
    inventory = Inventory("s1 s2 s3").switch_off("s2 s3")
    inventory.store_type = DQLITE
    for name in ("s2", "s3"):
        inventory.ask(name, {"contact": address_of(name)})
        inventory.voters[name] = replace(inventory.voters[name], name=f"{address_of(name)}:19001", node="")
    inventory.voters["s1"] = replace(inventory.voters["s1"], name="s1", healthy=False, leaderless=True)
    assert "1 of 3 voters is up (up without a leader: s1; down: s2, s3)" in inventory.refusal()["no_quorum"]


def over_quota(inventory):
    inventory.alarms = ("NOSPACE",)
    return inventory


def test_the_space_alarm_is_cleared_after_each_server_has_freed_space_and_before_anything_else():
    inventory = over_quota(Inventory(FOUR, new="w2").stop("s3"))
    assert inventory.outline()[:7] == [
        "start s3",
        "defragment s3",
        "defragment s2",
        "defragment s1",
        "clear_alarm s1",
        "await_service s3 s2 s1",
        "await_ready s1",
    ]
    assert (inventory.plan().continues, inventory.only("join")) == (True, [])


def test_a_larger_quota_reaches_each_server_in_turn_before_the_alarm_is_cleared():
    inventory = over_quota(Inventory("s1 s2 s3").ask(config={"etcd-arg": ["quota-backend-bytes=4000000000"]}))
    turns = [f"{action} {name}" for name in ("s2", "s3", "s1") for action in ("start", "defragment")]
    assert inventory.outline()[:7] == [*turns, "clear_alarm s1"]
    assert all(step.args.restart and step.args.settings for step in inventory.plan().steps if type(step.args) is Start)


@pytest.mark.parametrize("operation", ["reboot", "upgrade"])
def test_no_host_goes_out_of_service_while_etcd_takes_no_writes(operation):
    assert list(over_quota(Inventory(FOUR).ask(version="v1.32.1+k3s1")).refusal(operation)) == ["etcd_nospace"]


def crashing(name, node, *, running=False, line="unknown flag", pod=""):
    return Program(name, node, running, restarts=3, fatal_line=line, pod=pod)


@pytest.mark.parametrize("hosts", ["s1", FOUR])
def test_a_server_that_keeps_crashing_is_named_first_and_once_also_if_it_is_the_only_one(hosts):
    found = health.problems(Inventory(hosts).stop("s1").with_facts("s1", programs=(crashing("k3s", "s1"),)).fleet())
    assert [problem for problem in found if problem.code == "service_down"] == found[:1]
    assert found[0].message == "k3s keeps crashing on s1: unknown flag."


@pytest.mark.parametrize(
    ("not_ready", "line", "named"),
    [("", "unknown flag", False), ("x", "unknown flag", True), ("x", "timed out", False)],
)
def test_a_unit_seen_running_after_a_crash_is_named_only_for_its_own_error_and_while_it_is_unready(
    not_ready, line, named
):
    inventory = Inventory(FOUR).node("w1", not_ready=not_ready)
    inventory.with_facts("w1", programs=(crashing("k3s", "w1", running=True, line=line),))
    assert ("service_down" in {problem.code for problem in health.problems(inventory.fleet())}) is named


def test_a_crashed_coredns_is_named_and_gets_a_new_pod_unless_that_is_ignored():
    inventory = Inventory(FOUR)
    inventory.programs = (crashing("coredns", "w1", pod="kube-system/coredns-1"),)
    assert [(problem.code, problem.node) for problem in health.problems(inventory.fleet())] == [
        ("component_down", "w1")
    ]
    assert inventory.outline() == ["restart_pods w1", "await_ready s1", "await_dns w1"]
    assert inventory.outline(ignore_problems=("component_down",)) == []


def test_a_pod_on_a_host_that_is_off_is_not_said_to_crash():
    inventory = Inventory(FOUR).switch_off("w1")
    inventory.programs = (crashing("calico-node", "w1", pod="kube-system/calico-node-1"),)
    assert {problem.code for problem in health.problems(inventory.fleet())} == {"host_unreachable"}
