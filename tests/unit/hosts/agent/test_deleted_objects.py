"""What `site` does about a deleted Node or add-on on hosts."""

from __future__ import annotations

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import saved_labels
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host import system_addons
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import ARGS, COMMON
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import addons
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.kube import HostKube
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import nodes
from support.host_requests import run_on
from support.inventories import Inventory
from support.microk8s_hosts import SnapHost
from support.node_objects import NODE, node, node_with_pods

DNS_FOLDER = f"{COMMON}/addons/core/addons/dns"


def test_a_deleted_node_gets_our_labels_and_taints_back_although_their_variables_are_gone():
    kube, given = node_with_pods(), {"labels": {"pool": "db"}, "taints": ["db:NoSchedule"]}
    local = Mock(admin=kube, deadline=Deadline(10))
    run_on(local, Inventory("s1 w1").ask("w1", given).steps("mark")["w1"])
    before = nodes.labels_and_taints_of(kube.objects[NODE])
    assert saved_labels.read(kube, {"w1": before}, Deadline(10)) == {}

    inventory = Inventory("s1 w1")
    del inventory.nodes["w1"]
    inventory.saved_labels = saved_labels.read(kube, {}, Deadline(10))
    assert inventory.steps("start")["w1"].args.labels_and_taints.registration_taints == {"db:NoSchedule": ""}
    kube.objects[NODE] = node()
    run_on(local, inventory.steps("mark")["w1"])
    assert nodes.labels_and_taints_of(kube.objects[NODE]) == before
    assert saved_labels.read_one(kube, "w1", Deadline(10)) is None


def test_only_the_only_members_node_is_released_from_its_finalizers():
    assert Inventory("s1 w1").node("s1", terminating=True).steps("remove_node")["s1"].args.terminating
    assert Inventory("s1 s2 s3").node("s1", terminating=True).outline() == []


def test_the_finalizers_of_other_controllers_stay():
    kube = node_with_pods()
    path = f"{nodes.NODES}/s1"
    kube.objects[path] = node()
    held = ["wrangler.cattle.io/managed-etcd-controller", "example.test/disks"]
    kube.objects[path]["metadata"].update(deletionTimestamp="2026-01-01T00:00:00Z", finalizers=held)
    step = Inventory("s1").node("s1", terminating=True).steps("remove_node")["s1"]
    run_on(Mock(admin=kube, deadline=Deadline(10)), step)
    assert kube.objects[path]["metadata"]["finalizers"] == ["example.test/disks"]


@pytest.mark.parametrize(("ignored", "restored"), [((), ["CoreDNS"]), (("component_missing",), [])])
def test_a_deleted_add_on_is_restored_unless_that_problem_is_ignored(ignored, restored):
    fleet = Inventory("s1 w1").fleet()
    api = replace(fleet.view.api, deleted={"CoreDNS": ("Deployment/coredns",)})
    fleet = replace(fleet, view=replace(fleet.view, api=api), ignore_problems=ignored)
    assert [step.args.addon for step in addons.restoring(fleet, fleet.hosts[0])] == restored


def test_the_manifest_of_dns_is_filled_in_or_not_used_at_all(tmp_path):
    host = SnapHost(tmp_path)
    host.write(f"{DNS_FOLDER}/coredns.yaml", "$NAMESERVERS $DNSIP $CLUSTERDOMAIN $ALLOWESCALATION $COREDNS_IMAGE")
    assert system_addons.manifest(host, "CoreDNS", "10.0.0.10", ()) == ""
    host.write(f"{DNS_FOLDER}/enable", 'COREDNS_IMAGE="coredns:1"\n')
    filled = system_addons.manifest(host, "CoreDNS", "10.0.0.10", ["192.0.2.1,192.0.2.2"])
    assert filled == "192.0.2.1 192.0.2.2 10.0.0.10 cluster.local false coredns:1"


def test_calico_is_expected_only_with_its_manifest_and_comes_back_with_all_of_that(tmp_path, monkeypatch):
    host = SnapHost(tmp_path, "cni-loaded")
    assert host.microk8s.system_addons() == ()
    host.write(f"{ARGS}/cni-network/cni.yaml", "metadata:\n  name: calico-node\n")
    (calico,) = host.microk8s.system_addons()
    objects = [{"kind": "DaemonSet"}, {"kind": "ConfigMap"}]
    host.answers["--dry-run"] = "\n".join(map(json.dumps, objects))
    monkeypatch.setattr(HostKube, "get", lambda *_arguments: None)
    assert host.microk8s.prepare_addon(calico, ()) == objects
    assert host.commands[0].endswith("create --filename=-")
