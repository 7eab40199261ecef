"""Which pods a drain evicts, and what a node keeps when it joins again."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import saved_labels
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from support.fake_api import Objects
from support.host_requests import run_on
from support.inventories import Inventory

PODS, NODE = "/api/v1/namespaces/app/pods", "/api/v1/nodes/w1"
OWNERS = {
    "bare": [],
    "owned-only": [{"kind": "ConfigMap"}],
    "replica": [{"kind": "ReplicaSet", "controller": True}],
    "daemon": [{"kind": "DaemonSet", "controller": True}],
    "mirror": [{"kind": "Node", "controller": True}],
}


def node(labels=(), taints=()):
    return {"metadata": {"name": "w1", "labels": dict(labels)}, "spec": {"taints": list(taints)}, "status": {}}


@pytest.fixture
def kube():
    pods = {
        f"{PODS}/{name}": {"metadata": {"namespace": "app", "name": name, "ownerReferences": owners}, "spec": {}}
        for name, owners in OWNERS.items()
    }
    return Objects({NODE: node(), **pods})


def carry_out(kube, step):
    return run_on(Mock(admin=kube, deadline=Deadline(10)), step)


@pytest.mark.parametrize("operation", ["reboot", "upgrade"])
def test_a_host_that_comes_back_keeps_the_pods_that_no_controller_would_make_again(kube, operation):
    carry_out(kube, Inventory("s1 w1").ask(version="v1.32.1+k3s1").steps("drain", operation)["w1"])
    assert kube.names("pods") == ["bare", "daemon", "mirror", "owned-only"]
    assert nodes.labels_and_taints_of(kube.objects[NODE]).our_cordon


def test_a_node_that_leaves_keeps_only_the_pods_that_belong_to_it(kube):
    nodes.drain(kube, "w1", Deadline(10), ignore_budgets=False, alive=True, staying=False)
    assert kube.names("pods") == ["daemon", "mirror"]


def test_a_disruption_budget_holds_unless_it_is_ignored(kube):
    kube.protected.add(f"{PODS}/replica")
    with pytest.raises(DeadlineError, match="a disruption budget protects app/replica"):
        nodes.drain(kube, "w1", Deadline(0.5), ignore_budgets=False, alive=True, staying=True)
    nodes.drain(kube, "w1", Deadline(10), ignore_budgets=True, alive=True, staying=True)
    assert "replica" not in kube.names("pods")


@pytest.mark.parametrize(("rejoining", "left"), [(True, ["bare", "owned-only"]), (False, [])])
def test_deleting_the_node_of_one_that_joins_again_spares_pods_without_a_controller(kube, rejoining, left):
    nodes.delete_node(kube, "w1", Deadline(10), rejoining=rejoining)
    assert (kube.names("nodes"), kube.names("pods")) == ([], left)


def test_a_plan_made_without_the_api_keeps_the_labels_that_it_could_not_see(kube):
    kube.objects[NODE] = node({"pool": "db"})
    inventory = Inventory("s1 w1").wipe("w1").stop("s1").ask("w1", {"labels": {"ours": "1"}})
    carry_out(kube, inventory.steps("remove_node")["w1"])
    kube.objects[NODE] = node()
    carry_out(kube, inventory.steps("mark")["w1"])
    assert kube.objects[NODE]["metadata"]["labels"] == {"pool": "db", "ours": "1"}


@pytest.mark.parametrize(("value", "changed"), [("1", False), ("2", True)])
def test_labels_that_were_planned_without_the_api_are_a_change_only_if_they_differ(kube, value, changed):
    kube.objects[NODE] = node({"ours": "1"})
    inventory = Inventory("s1 w1").stop("s1 w1").ask("w1", {"labels": {"ours": value}})
    assert carry_out(kube, inventory.steps("mark")["w1"]).changed is changed


def test_a_wiped_host_is_said_to_have_lost_a_volume_that_nothing_ties_to_another_node(kube):
    kube.objects["/api/v1/persistentvolumes/db"] = {"metadata": {"name": "db"}, "spec": {"hostPath": {"path": "/db"}}}
    (warning,) = carry_out(kube, Inventory("s1 w1").wipe("w1").steps("remove_node")["w1"]).warnings
    assert (warning.code, "db (/db)" in warning.message) == ("local_data_lost", True)


def test_a_host_gets_its_labels_and_taints_back_although_the_run_that_deleted_its_node_was_killed(kube):
    labels = {"pool": "db", "node-role.kubernetes.io/worker": "", "kubernetes.io/arch": "arm64"}
    taints = [{"key": key, "effect": "NoSchedule"} for key in ("db", "node.kubernetes.io/unreachable")]
    kube.objects[NODE] = node(labels, taints)
    inventory = Inventory("s1 w1").wipe("w1")
    remove_node = inventory.steps("remove_node")["w1"]
    carry_out(kube, remove_node)

    del inventory.nodes["w1"]
    inventory.saved_marks = saved_labels.read(kube, Deadline(10))
    assert inventory.steps("join")["w1"].args.marks.registration_taints == {"db:NoSchedule": ""}
    kube.objects[NODE] = node({"kubernetes.io/arch": "amd64"})
    carry_out(kube, inventory.steps("mark")["w1"])
    assert nodes.labels_and_taints_of(kube.objects[NODE]) == LabelsAndTaints(
        {**labels, "kubernetes.io/arch": "amd64"}, {"db:NoSchedule": ""}
    )
    assert saved_labels.read(kube, Deadline(10)) == {}
