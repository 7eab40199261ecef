"""Deleted Nodes and add-ons come back in one run, and a webhook without a backend is named."""

from __future__ import annotations

from ipaddress import ip_address, ip_network

import pytest

from support import modules
from support.live.clusters import Cluster, K3sCluster, eventually, scratch_cluster
from support.live.damage import add_webhook

pytestmark = pytest.mark.extended
SYSTEM = "--namespace=kube-system"
REMOVED = "removed.example.test"
WORKLOADS = {
    "kind": ("deployment/coredns", "daemonset/kube-proxy", "daemonset/kindnet"),
    "k3s": ("deployment/coredns",),
}
DNS_PARTS = (
    *("service/kube-dns", "configmap/coredns", "serviceaccount/coredns"),
    *("clusterrole/system:coredns", "clusterrolebinding/system:coredns"),
)
PARTS = {
    "kind": (
        *DNS_PARTS,
        *(f"{kind}/kube-proxy" for kind in ("configmap", "serviceaccount", "role", "rolebinding")),
        "clusterrolebinding/kubeadm:node-proxier",
        *(f"{kind}/kindnet" for kind in ("serviceaccount", "clusterrole", "clusterrolebinding")),
    ),
    "k3s": (*DNS_PARTS, "configmap/coredns-custom"),
}


@pytest.fixture(scope="module", params=[pytest.param(Cluster, id="kind"), pytest.param(K3sCluster, id="k3s")])
def cluster(request):
    with scratch_cluster("mended", request.param) as cluster:
        cluster.ensure(workers=1)
        cluster.seed(wait=False)
        modules.succeed("coredns_hosts", cluster=cluster.name, hosts={REMOVED: "192.0.2.78"}, wait=False)
        modules.succeed("coredns_hosts", cluster=cluster.name, hosts={REMOVED: None}, state="absent", wait=False)
        given = {"labels": {"disk": "ssd"}, "taints": ["only=db:PreferNoSchedule"]}
        modules.succeed("node", cluster=cluster.name, name=cluster.worker(), **given)
        yield cluster


def described(cluster):
    """What each Node must get back."""
    return {
        node["metadata"]["name"]: (
            node["metadata"]["labels"],
            sorted(node["metadata"]["annotations"]),
            node["spec"].get("taints"),
        )
        for node in cluster.get("nodes")["items"]
    }


def check_mended(cluster, result, before):
    assert described(cluster) == before
    cluster.check_whole(result, 1, 1)
    host, removed = cluster.resolve("host.evenkeel.internal", REMOVED)
    assert (bool(host), removed) == (True, [])
    assert not cluster.ensure()["changed"]


def has_address_in_range(cluster, name):
    pod = cluster.get("pod", name)
    pod_range = cluster.get("node", pod["spec"]["nodeName"])["spec"]["podCIDR"]
    return "podIP" in pod["status"] and ip_address(pod["status"]["podIP"]) in ip_network(pod_range)


def test_every_object_of_the_addons_comes_back_unless_the_problem_is_ignored(cluster):
    before, objects = described(cluster), (*WORKLOADS[cluster.distribution], *PARTS[cluster.distribution])
    cluster.kubectl("delete", SYSTEM, *objects)
    assert not cluster.ensure(ignore_problems=["component_missing"], wait=False)["changed"]
    assert "component_missing" in modules.codes(cluster.info())

    result = cluster.cycle(timeout=100)

    assert set(modules.actions(result)) == {"restore_addon", "await_ready"}
    assert len(cluster.get(SYSTEM, *objects)["items"]) == len(objects)
    check_mended(cluster, result, before)


def test_nodes_come_back_and_a_pod_moves_into_the_new_range(cluster):
    before = described(cluster)
    cluster.start_pod("stays", "busybox sleep 3600", nodeName=cluster.worker(), restartPolicy="Always")
    cluster.kubectl("wait", "--for=condition=Ready", "pod/stays", "--timeout=60s")
    # k3s never lets the Node of its only server go.
    cluster.kubectl("delete", "node", cluster.control_plane(), "--wait=false")
    cluster.kubectl("delete", "node", cluster.worker())
    cluster.kubectl("delete", SYSTEM, "serviceaccount/coredns", "configmap/coredns")

    result = cluster.cycle(timeout=120)

    assert modules.actions(result).count("register_node") == 2
    assert not [node for node in cluster.get("nodes")["items"] if "deletionTimestamp" in node["metadata"]]
    eventually(lambda: has_address_in_range(cluster, "stays"), 30)
    check_mended(cluster, result, before)


def test_all_that_comes_back_after_a_restart_too(cluster):
    before = described(cluster)
    nodes = [cluster.worker(), *([cluster.control_plane()] if cluster.distribution == "kind" else [])]
    cluster.kubectl("delete", "node", *nodes)
    cluster.kubectl("delete", SYSTEM, *PARTS[cluster.distribution])
    cluster.ensure(state="stopped")
    check_mended(cluster, cluster.ensure(timeout=120), before)


def webhook_problems(result):
    return [problem for problem in result["problems"] if problem["code"] == "webhook_down"]


def test_a_webhook_without_a_backend_is_named_and_its_remedy_works(cluster, tmp_path):
    add_webhook(cluster, "own", "cert-manager.io", "*/*")
    assert cluster.ensure()["cluster"]["healthy"]
    add_webhook(cluster, "policy", "", "pods")

    (problem,) = eventually(lambda: webhook_problems(cluster.info()), 20)
    assert ("policy.example.test" in problem["message"], 'service "gone" not found' in problem["message"]) == (1, 1)
    assert webhook_problems(modules.fail("cluster", name=cluster.name)) == [problem]
    assert webhook_problems(modules.succeed("diagnostics", cluster=cluster.name, dest=str(tmp_path))) == [problem]
    joining = modules.fail("cluster", name=cluster.name, workers=2, timeout=120)
    assert webhook_problems(joining) == [problem]
    assert max(step["seconds"] for step in joining["steps"]) < 60

    cluster.kubectl(*problem["remedy"].split("`")[1].split()[1:])
    assert cluster.ensure(timeout=120)["cluster"]["healthy"]
