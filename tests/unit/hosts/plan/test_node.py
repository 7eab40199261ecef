"""The node module with runtime: host, which sees only the host that runs it."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import NodeSpec, State
from support.inventories import RULES, Inventory

FIVE = "s1 s2 s3 w1 w2"


def planned(inventory, on, name, state, **options):
    fleet = assess("demo", RULES.capabilities, [host for host in inventory.fleet().hosts if host.host == on])
    plan = plan_node(fleet, fleet.hosts[0], NodeSpec("", name, state=State(state), **options))
    return [f"{step.action.value} {step.node.name}" for step in plan.steps if not step.action.value.startswith("await")]


@pytest.mark.parametrize(
    ("down", "on", "name", "state", "steps"),
    [
        ("", "s1", "s1", "started", []),
        ("s1", "s1", "s1", "present", []),
        ("s1", "s1", "s1", "started", ["start s1"]),
        ("w1", "w1", "w1", "restarted", ["start w1"]),
        ("", "s1", "s1", "stopped", ["hand_over s1", "stop s1"]),
        ("", "s1", "w9", "absent", []),
        ("s3", "s1", "s3", "absent", ["drain s3", "remove_member s3", "remove_node s3"]),
    ],
)
def test_steps(down, on, name, state, steps):
    assert planned(Inventory(FIVE).stop(down), on, name, state) == steps


def test_marks_are_set_while_the_api_runs():
    labels = {"labels": {"rack": "a"}}
    assert planned(Inventory(FIVE), "s1", "s1", "stopped", **labels)[0] == "mark s1"
    assert planned(Inventory(FIVE).stop("s1"), "s1", "s1", "started", **labels) == ["start s1", "mark s1"]
    assert planned(Inventory(FIVE).stop("w1"), "s1", "w1", "present", **labels) == ["mark w1"]


@pytest.mark.parametrize(
    ("members", "down", "on", "name", "state", "code"),
    [
        (FIVE, "s2", "s1", "s1", "stopped", "quorum"),
        (FIVE, "s2", "s1", "s1", "restarted", "quorum"),
        (FIVE, "s2", "s1", "s3", "absent", "quorum"),
        (FIVE, "", "s1", "s3", "absent", "still_running"),
        (FIVE, "", "s1", "s1", "absent", "other_host"),
        (FIVE, "", "s1", "w1", "stopped", "other_host"),
        (FIVE, "w1", "s1", "w1", "started", "other_host"),
        (FIVE, "", "s1", "w9", "started", "node_missing"),
        (FIVE, "", "w1", "w2", "absent", "not_control_plane"),
        ("s1", "", "s1", "s1", "absent", "last_control_plane"),
    ],
)
def test_refusals(members, down, on, name, state, code):
    with pytest.raises(RefusalError) as caught:
        planned(Inventory(members).stop(down), on, name, state)
    assert [problem.code for problem in caught.value.problems] == [code]


def test_a_server_whose_member_is_down_still_checks_quorum_as_it_stops_since_the_member_may_be_back_by_then():
    inventory = Inventory(FIVE)
    inventory.voters["s2"] = replace(inventory.voters["s2"], healthy=False)
    assert planned(inventory, "s2", "s2", "stopped") == ["hand_over s2", "stop s2"]
