"""What the steps on a control plane keep of a host that goes down or joins again."""

from __future__ import annotations

from unittest.mock import MagicMock, Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import node_steps, saved_labels, snapshot_steps
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.context import StillWaitingError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import node_operations, nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.host_requests import run_on
from support.inventories import Inventory
from support.node_objects import NODE, PODS, node, node_with_pods


@pytest.fixture
def kube():
    return node_with_pods()


def carry_out(kube, step):
    return run_on(Mock(admin=kube, deadline=Deadline(10)), step)


@pytest.mark.parametrize("operation", ["reboot", "upgrade"])
def test_a_host_that_comes_back_keeps_the_pods_that_no_controller_would_make_again(kube, operation):
    carry_out(kube, Inventory("s1 w1").ask(version="v1.32.1+k3s1").steps("drain", operation)["w1"])
    assert kube.names("pods") == ["bare", "daemon", "mirror", "owned-only"]
    assert nodes.labels_and_taints_of(kube.objects[NODE]).our_cordon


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
    inventory.saved_labels = saved_labels.read(kube, {}, Deadline(10))
    assert inventory.steps("join")["w1"].args.labels_and_taints.registration_taints == {"db:NoSchedule": ""}
    kube.objects[NODE] = node({"kubernetes.io/arch": "amd64"})
    carry_out(kube, inventory.steps("mark")["w1"])
    assert nodes.labels_and_taints_of(kube.objects[NODE]) == LabelsAndTaints(
        {**labels, "kubernetes.io/arch": "amd64"}, {"db:NoSchedule": ""}
    )
    assert saved_labels.read(kube, {}, Deadline(10)) == {}


@pytest.fixture
def terminating(kube):
    kube.objects[NODE]["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    kube.objects[f"{PODS}/replica"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    for name in ("bare", "owned-only"):
        del kube.objects[f"{PODS}/{name}"]
    return kube


def removal_drain(inventory):
    return inventory.steps("drain", "remove_node", remove=("w1",))["w1"]


@pytest.mark.parametrize("fault", [Inventory.stop, Inventory.switch_off, Inventory.unlist])
def test_a_drain_does_not_wait_for_pods_on_a_host_that_is_off_but_reads_ready(terminating, fault):
    run_on(Mock(admin=terminating, deadline=Deadline(0.5)), removal_drain(fault(Inventory("s1 w1"), "w1")))
    assert nodes.labels_and_taints_of(terminating.objects[NODE]).our_cordon


def test_a_drain_waits_for_pods_on_a_host_that_only_ansible_cannot_reach(terminating):
    terminating.objects[f"{NODE}/proxy/healthz"] = "ok"
    with pytest.raises(DeadlineError, match="app/replica is still terminating"):
        run_on(Mock(admin=terminating, deadline=Deadline(0.2)), removal_drain(Inventory("s1 w1").cut_off("w1")))


def test_a_drain_that_returns_to_show_progress_leaves_its_cordon(terminating, monkeypatch):
    monkeypatch.setattr(node_operations, "_PROGRESS_SECONDS", 0)
    with pytest.raises(StillWaitingError, match="app/replica is still terminating"):
        run_on(Mock(admin=terminating, deadline=Deadline(5)), removal_drain(Inventory("s1 w1")), shows_progress=True)
    assert nodes.labels_and_taints_of(terminating.objects[NODE]).our_cordon


def moved(inventory, name):
    return inventory.change(name, "system", addresses=("198.18.9.9/16",), default_address="198.18.9.9")


def at_old_address(kube):
    addresses = [{"type": "InternalIP", "address": address} for address in ("198.18.1.1", "2001:db8::1")]
    metadata = {"name": "w1", "annotations": {"k3s.io/internal-ip": "198.18.1.1,2001:db8::1"}}
    for name in ("s1", "w1"):
        kube.objects[f"{nodes.NODES}/{name}/status"] = {"metadata": metadata, "status": {"addresses": addresses}}


def check_readdressed(kube, name):
    found = kube.objects[f"{nodes.NODES}/{name}/status"]
    assert [entry["address"] for entry in found["status"]["addresses"]] == ["198.18.9.9", "2001:db8::1"]
    assert found["metadata"]["annotations"] == {"k3s.io/internal-ip": "198.18.9.9,2001:db8::1"}


def test_a_moved_workers_node_gets_the_new_address_before_k3s_starts_with_it(kube):
    inventory = moved(Inventory("s1 w1"), "w1")
    assert inventory.outline()[:2] == ["readdress_nodes w1", "restart w1"]
    assert inventory.stop("w1").outline()[:2] == ["readdress_nodes w1", "start w1"]
    at_old_address(kube)
    carry_out(kube, inventory.steps("readdress_nodes")["w1"])
    check_readdressed(kube, "w1")


def test_a_moved_worker_is_left_to_the_next_plan_while_the_api_is_down():
    inventory = moved(Inventory("s1 w1"), "w1").stop("s1 w1")
    assert (inventory.only("start"), inventory.plan().continues) == (["s1"], True)


def test_the_only_server_corrects_its_own_node_as_soon_as_its_api_answers(kube, monkeypatch):
    record = Mock(unproven=True, settings={"address": "198.18.9.9"})
    monkeypatch.setattr(node_steps, "read_record", lambda _host: record)
    monkeypatch.setattr(node_steps, "rollback", MagicMock())
    monkeypatch.setattr(node_steps, "booted_at", Mock())
    monkeypatch.setattr(node_steps.waits, "await_service", lambda _local, _node, meanwhile: meanwhile() or Mock())
    at_old_address(kube)
    context = Mock(node=Node("s1", Role.CONTROL_PLANE, "198.18.9.9"), deadline=Deadline(10))
    context.local.admin, context.distribution.finish_setup.return_value = kube, False
    node_steps.await_service(context)
    check_readdressed(kube, "s1")


def test_a_restore_also_replaces_the_address_that_the_cloud_controller_would_put_back(kube):
    at_old_address(kube)
    snapshot_steps._readdress_nodes(Mock(admin=kube, deadline=Deadline(10)), {"w1": "198.18.9.9"})  # noqa: SLF001
    check_readdressed(kube, "w1")
