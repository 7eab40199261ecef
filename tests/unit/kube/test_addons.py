"""An add-on's deleted objects come back with the host records, and nothing of the user's is touched."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from itertools import count
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.job import Job
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import addon_repair
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.addons import (
    COREDNS,
    HOST_RECORDS,
    KINDNET,
    KUBE_PROXY_ADDON,
    deleted_objects,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import api_error, system_path
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.coredns import CoreDns
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.edit import RecordsEdit, RecordsSpec
from support.corefiles import K3S, KUBEADM
from support.fake_api import Objects

ADDONS = (COREDNS, KUBE_PROXY_ADDON, KINDNET)
RECORDS = {"a.example.com": ("192.0.2.1",), "b.example.com": ("192.0.2.2",)}
HOLDERS = [(KUBEADM, "ConfigMap/coredns"), (K3S, "ConfigMap/coredns-custom")]


class Api(Objects):
    """Gives each new object a UID."""

    uids = count()

    def send(self, method, path, body, deadline):
        if method == "POST":
            body = {**body, "metadata": {**body["metadata"], "uid": str(next(self.uids)), "namespace": "kube-system"}}
        return super().send(method, path, body, deadline)

    def add(self, *items):
        for item in items:
            path = system_path(f"{item['kind']}/{item['metadata']['name']}")
            self.create(path.rpartition("/")[0], deepcopy(item), Deadline(5))

    def remove(self, *references):
        for reference in references:
            del self.objects[system_path(reference)]


def thing(reference, **parts):
    kind, _slash, name = reference.partition("/")
    return {"kind": kind, "metadata": {"name": name}, **parts}


def workload(reference, app, **spec):
    return thing(reference, spec={"template": {"metadata": {"labels": {"k8s-app": app}}, "spec": spec}})


def manifest(addon, corefile=KUBEADM):
    name = addon.workload.partition("/")[2]
    mounts = [{"name": name, "mountPath": "/etc/coredns"}, {"name": "custom", "mountPath": "/etc/coredns/custom"}]
    volumes = [{"name": name, "configMap": {"name": name}}, {"name": "custom", "configMap": {"name": "coredns-custom"}}]
    container = {"args": ["-conf", "/etc/coredns/Corefile"], "volumeMounts": mounts}
    app = "kube-dns" if addon is COREDNS else name
    service = {"selector": {"k8s-app": app}, "ports": [{"port": 53, "protocol": "UDP"}]}
    special = {"Service/kube-dns": {"spec": service}, "ConfigMap/coredns": {"data": {"Corefile": corefile}}}
    return [
        *(thing(reference, **special.get(reference, {})) for reference in (*addon.parts, *addon.access)),
        workload(addon.workload, app, serviceAccountName=name, volumes=volumes, containers=[container]),
    ]


def cluster(corefile=KUBEADM, records=None):
    status = {"addresses": [{"type": "InternalIP", "address": "192.0.2.9"}]}
    kube = Api({"/api/v1/nodes/s1": {"metadata": {"name": "s1"}, "status": status}})
    kube.add(*(item for addon in ADDONS for item in manifest(addon, corefile)))
    if records:
        task(kube, records)
    return kube


def task(kube, hosts, *, present=True, check_mode=False):
    job = Job(Deadline(5), check_mode)
    RecordsEdit(job, Mock(coredns=CoreDns(kube))).apply(RecordsSpec(hosts, present, False, frozenset(), False))
    return job


def deleted(kube, addons=ADDONS):
    return deleted_objects(kube, addons, Deadline(5))


def restore(kube, addon, corefile=KUBEADM, *rest):
    addon_repair.restore(kube, addon, manifest(addon, corefile), Deadline(5), *rest)


def records_of(kube):
    return CoreDns(kube).read(Deadline(5)).records


@pytest.fixture(autouse=True)
def _no_rollouts(monkeypatch):
    monkeypatch.setattr(addon_repair, "await_rollouts", Mock())


@pytest.mark.parametrize(("addon", "reference"), [(addon, each) for addon in ADDONS for each in addon.objects])
def test_each_object_is_missed_and_created_again_and_the_others_stay(addon, reference):
    kube = cluster()
    kube.remove(reference)
    before = deepcopy(kube.objects)
    assert deleted(kube) == {addon.name: (reference,)}
    restore(kube, addon)
    assert deleted(kube) == {}
    # New pods are needed unless only the Service was gone.
    restarted = [] if reference in (addon.workload, "Service/kube-dns") else [system_path(addon.workload)]
    assert [path for path, item in before.items() if kube.objects[path] != item] == restarted


@pytest.mark.parametrize(
    ("addon", "other"),
    [
        (COREDNS, workload("DaemonSet/unbound", "kube-dns")),
        (COREDNS, workload("Deployment/dns-coredns", "coredns")),
        (KUBE_PROXY_ADDON, workload("DaemonSet/own-proxy", "kube-proxy")),
        (KINDNET, workload("DaemonSet/cilium", "cilium")),
        (KINDNET, workload("DaemonSet/own-net", "own", volumes=[{"hostPath": {"path": "/etc/cni/net.d"}}])),
    ],
)
def test_an_addon_that_the_user_has_replaced_stays_deleted(addon, other):
    kube = cluster()
    kube.remove(addon.workload)
    kube.add(other)
    assert deleted(kube) == {}


def test_a_dns_cache_and_a_chained_plugin_replace_nothing():
    kube = cluster()
    kube.remove(COREDNS.workload, KINDNET.workload)
    kube.add(workload("DaemonSet/node-local-dns", "node-local-dns"))
    kube.add(workload("DaemonSet/istio-cni-node", "istio", volumes=[{"hostPath": {"path": "/etc/cni/net.d"}}]))
    assert set(deleted(kube)) == {"CoreDNS", "kindnet"}


def test_what_the_pods_no_longer_use_is_not_missed():
    kube = cluster()
    kube.remove(COREDNS.workload, "ConfigMap/coredns", *COREDNS.access)
    kube.add(workload(COREDNS.workload, "kube-dns", serviceAccountName="own", volumes=[{"configMap": {"name": "x"}}]))
    assert deleted(kube) == {}


def test_another_tools_cluster_is_missing_an_addon_only_if_some_of_it_is_left():
    kube, unsure = cluster(), [replace(KINDNET, known_installed=False)]
    kube.remove(KINDNET.workload)
    assert deleted(kube, unsure) == {"kindnet": (KINDNET.workload,)}
    kube.remove(*KINDNET.access)
    assert (deleted(kube, unsure), deleted(kube)) == ({}, {"kindnet": KINDNET.objects})


def test_without_a_manifest_the_object_is_named():
    kube = cluster()
    kube.remove(KINDNET.workload)
    with pytest.raises(RefusalError, match="kindnet lacks DaemonSet/kindnet"):
        addon_repair.restore(kube, KINDNET, [], Deadline(5))


def test_k3s_corefile_comes_back_with_the_nodes_addresses():
    kube = cluster(K3S)
    kube.remove("ConfigMap/coredns")
    restore(kube, COREDNS, K3S)
    assert kube.objects[system_path("ConfigMap/coredns")]["data"]["NodeHosts"] == "192.0.2.9 s1\n"


@pytest.mark.parametrize(("corefile", "holder"), HOLDERS)
def test_records_come_back_except_for_one_that_was_removed(corefile, holder):
    kube = cluster(corefile, RECORDS)
    task(kube, {"b.example.com": ()}, present=False)
    kube.remove(holder)
    assert HOST_RECORDS in deleted(kube)["CoreDNS"]
    restore(kube, COREDNS, corefile)
    assert (records_of(kube), deleted(kube)) == ({"a.example.com": ("192.0.2.1",)}, {})


@pytest.mark.parametrize(("corefile", "holder"), HOLDERS)
def test_a_record_that_is_removed_while_it_is_lost_does_not_come_back(corefile, holder):
    kube = cluster(corefile, RECORDS)
    kube.remove(holder)
    kube.add(*manifest(COREDNS, corefile))
    before = deepcopy(kube.objects)
    assert (task(kube, RECORDS, check_mode=True).changed, kube.objects) == (True, before)
    assert task(kube, {"b.example.com": ()}, present=False).changed
    assert (list(records_of(kube)), deleted(kube)) == (["a.example.com"], {})


def test_records_that_were_taken_out_by_hand_are_not_lost():
    kube = cluster(records=RECORDS)
    kube.objects[system_path("ConfigMap/coredns")]["data"]["Corefile"] = KUBEADM
    assert deleted(kube) == {}


@pytest.mark.parametrize("has_copy", [True, False])
def test_our_names_are_added_to_a_new_corefile_only_if_there_is_no_copy(has_copy):
    kube, add = cluster(records=RECORDS if has_copy else None), Mock()
    task(kube, RECORDS, present=False)
    kube.remove("ConfigMap/coredns")
    restore(kube, COREDNS, KUBEADM, add)
    assert (add.called, records_of(kube)) == (not has_copy, {})


@pytest.mark.parametrize("forbidden", [("GET", "PUT"), ("PUT",), ("GET", "PUT", "POST")])
def test_a_user_without_rights_to_the_copy_still_changes_records(forbidden, monkeypatch):
    kube = cluster(records=RECORDS)
    send = kube.send

    def limited(method, path, body, deadline):
        if method in forbidden and "evenkeel-host-records" in f"{path} {body}":
            raise api_error("Forbidden", path)
        return send(method, path, body, deadline)

    monkeypatch.setattr(kube, "send", limited)
    assert task(kube, {"c.example.com": ("192.0.2.3",)}).changed
    assert list(records_of(kube)) == [*RECORDS, "c.example.com"]


@pytest.mark.parametrize(("corefile", "holder"), HOLDERS)
def test_a_task_that_changes_nothing_reads_each_config_map_once(corefile, holder, monkeypatch):
    kube = cluster(corefile, RECORDS)
    monkeypatch.setattr(kube, "send", Mock(wraps=kube.send))
    assert not task(kube, RECORDS).changed
    paths = [call.args[1] for call in kube.send.call_args_list if "/configmaps/" in call.args[1]]
    assert system_path(holder) in paths
    assert sorted(paths) == sorted(set(paths))
