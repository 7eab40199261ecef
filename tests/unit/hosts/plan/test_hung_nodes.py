"""Nodes whose services run, and which stay NotReady."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.host_requests import run_on
from support.inventories import NOW, Inventory, address_of

ALL = "s1 s2 s3 w1 w2"
SILENT = "Kubelet stopped posting node status"


def hung(names, message=SILENT, members=ALL):
    inventory = Inventory(members)
    for name in names.split():
        inventory.node(name, not_ready=f"its Node is not Ready ({message})")
    return inventory


@pytest.mark.parametrize(
    ("message", "restarted"),
    [
        (SILENT, True),
        ("PLEG is not healthy: pleg was last seen active 5m0s ago; threshold is 3m0s", True),
        ("container runtime is down", True),
        ("container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady", False),
    ],
)
def test_a_node_is_restarted_if_its_kubelet_or_its_runtime_hangs(message, restarted):
    assert hung("w1", message).only("start") == ["w1"] * restarted


def test_control_planes_go_first_and_in_turn_after_a_working_one_has_checked_quorum():
    inventory = hung("w1 s1 s2 w2")
    assert inventory.outline()[:-1] == [
        *("hand_over s2", "start s2", "await_service s2"),
        *("hand_over s1", "start s1", "await_service s1"),
        *("start w1 w2", "await_service w1 w2", "await_ready s1"),
    ]
    assert {step.on for step in inventory.steps("hand_over").values()} == {"s3"}
    assert inventory.steps("start")["w1"].args.servers == [address_of(name) for name in ("s1", "s2", "s3")]


def test_a_voter_that_quorum_cannot_spare_is_left_running_and_holds_up_no_other():
    assert hung("s2 w1").switch_off("s3").only("start") == ["w1"]


def test_the_only_control_plane_is_restarted_too():
    assert hung("s1", members="s1").only("start") == ["s1"]


def test_a_node_is_not_restarted_twice_too_soon_or_against_the_users_word():
    assert hung("w1").ask("w1", config={"debug": True}).only("start") == ["w1"]
    fresh = hung("w1").change("w1", "installation", service=Service(running=True, started_at=NOW - 20))
    assert fresh.only("start") == hung("w1").limit("s1").only("start") == []
    assert hung("w1").outline(ignore_problems=("node_not_ready",)) == []


def test_the_datastore_is_restarted_with_the_node(tmp_path):
    local = Mock(host=Host(tmp_path))
    run_on(local, hung("s1").steps("start")["s1"])
    assert [(name, options) for name, _args, options in local.distribution.method_calls] == [
        ("stop_datastore", {}),
        ("start", {"restart": True}),
    ]
