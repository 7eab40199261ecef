"""One cluster of three control planes goes through everything that it must survive. Each test leaves it whole."""

from __future__ import annotations

import base64
import json
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from select import select
from urllib.parse import urlsplit

import pytest

from support import modules
from support.live.clusters import (
    LAB,
    POD_IMAGE,
    attempt,
    docker,
    eventually,
    identities,
    on_engine,
    run,
    scratch_cluster,
)


@pytest.fixture(scope="module")
def cluster():
    before = on_engine()
    with scratch_cluster("big") as cluster:
        cluster.created = cluster.cycle(control_planes=3, workers=3)
        cluster.first_answers = cluster.resolve("kubernetes.default.svc.cluster.local", "host.evenkeel.internal")
        cluster.seed()
        cluster.check_whole(cluster.info(), 3, 3)
        cluster.cycle(workers=2)
        yield cluster
    assert on_engine() == before


def ask_etcd(cluster, path, body):
    pki = "/etc/kubernetes/pki/etcd"
    tls = ("--cacert", f"{pki}/ca.crt", "--cert", f"{pki}/peer.crt", "--key", f"{pki}/peer.key")
    request = ("--data", json.dumps(body), f"https://127.0.0.1:2379{path}")
    return json.loads(docker("exec", cluster.control_plane(), "curl", "-sS", *tls, *request))


def test_is_usable_straight_after_creation(cluster):
    gateway = docker(
        "network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", f"evenkeel-{cluster.name}"
    ).strip()
    assert cluster.first_answers == [["10.96.0.1"], [gateway]]
    assert docker("exec", cluster.worker(), "getent", "hosts", "host.evenkeel.internal").split()[0] == gateway
    assert cluster.kubeconfig.stat().st_mode & 0o777 == 0o600
    assert cluster.created["cluster"]["api_url"].startswith("https://127.0.0.1:")
    assert modules.actions(cluster.created).count("found") == 3
    assert cluster.get("secrets", "--namespace=kube-system")["items"] == []
    assert cluster.worker(2) not in " ".join(on_engine())


def test_haste_leaves_what_kubeadm_would(cluster):
    for index in range(3):
        kubelet = docker("exec", cluster.control_plane(index), "cat", "/etc/kubernetes/kubelet.conf")
        assert "client-key: /var/lib/kubelet/pki/kubelet-client-current.pem" in kubelet
    header = cluster.kubectl("create", "token", "default").split(".")[0]
    assert json.loads(base64.urlsafe_b64decode(header + "=="))["alg"] == "RS256"
    assert len(cluster.get("replicasets", "--namespace=kube-system")["items"]) == 1
    assert len(cluster.get("pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")["items"]) == 2
    leases = cluster.get("leases", "--namespace=kube-node-lease")["items"]
    assert sorted(lease["metadata"]["name"] for lease in leases) == sorted({*cluster.containers()} - {cluster.balancer})
    assert [lease["metadata"]["ownerReferences"][0]["kind"] for lease in leases] == ["Node"] * 5


def test_kind_cli_knows_it(cluster, tmp_path):
    assert cluster.name in run("kind", "get", "clusters").split()
    assert sorted(run("kind", "get", "nodes", f"--name={cluster.name}").split()) == cluster.containers()
    (tmp_path / "config").write_text(run("kind", "get", "kubeconfig", f"--name={cluster.name}"))
    assert cluster.worker(1) in run("kubectl", f"--kubeconfig={tmp_path / 'config'}", "get", "nodes")


@pytest.mark.extended
def test_stop_and_start_keep_identities_and_a_deliberate_cordon(cluster):
    before = identities(cluster.info())
    cluster.kubectl("cordon", cluster.worker(1))

    assert cluster.cycle(state="stopped")["cluster"]["state"] == "stopped"
    assert not cluster.ensure(state="present")["changed"]
    result = cluster.cycle(state="started")

    cluster.check_whole(result, 3, 2)
    assert identities(result) == before
    assert cluster.get("node", cluster.worker(1))["spec"]["unschedulable"]
    cluster.kubectl("uncordon", cluster.worker(1))


@pytest.mark.extended
def test_comes_back_alone_in_reverse_order_beside_a_stranger(cluster):
    before, containers = identities(cluster.info()), cluster.containers()
    docker("stop", *containers)
    stranger = docker(
        "run", "--detach", f"--network=evenkeel-{cluster.name}", POD_IMAGE, "busybox", "sleep", "600"
    ).strip()
    try:
        for container in reversed(containers):
            docker("start", container)
        result = cluster.await_health()
    finally:
        docker("rm", "--force", stranger)

    await_services(cluster)
    cluster.check_whole(result, 3, 2)
    assert identities(result) == before


def await_services(cluster):
    """With no task to wait for them, the workers' Service rules may trail the API's report by a moment."""
    eventually(lambda: cluster.resolve("kubernetes.default.svc.cluster.local") != [[]])


@pytest.mark.extended
def test_nodes_get_new_containers_in_turn_and_keep_their_identities(cluster):
    before = identities(cluster.info())

    result = cluster.ensure(env={"COLOUR": "blue"})

    assert modules.actions(result).count("recreate") == 5
    cluster.check_whole(result, 3, 2)
    assert identities(result) == before


@pytest.mark.extended
def test_started_follows_a_kill_of_everything(cluster):
    docker("kill", *cluster.containers())
    cluster.check_whole(cluster.cycle(state="started"), 3, 2)


def test_comes_back_with_the_engine_while_a_stopped_node_stays_stopped(cluster):
    assert cluster.cycle_node(cluster.worker(1), state="stopped")["node"]["state"] == "stopped"

    run(LAB / "restart-engine", timeout=300)

    def only_that_node_is_down():
        return [(problem["code"], problem["node"]) for problem in cluster.info()["problems"]] == [
            ("node_stopped", cluster.worker(1))
        ]

    eventually(only_that_node_is_down, 300)
    assert not modules.succeed("node", cluster=cluster.name, name=cluster.worker(1), state="present")["changed"]
    cluster.check_whole(cluster.cycle_node(cluster.worker(1), state="started"), 3, 2)


def test_started_heals_a_paused_node_a_failed_kubelet_and_a_lost_balancer(cluster):
    docker("pause", cluster.control_plane(1))
    docker("exec", cluster.worker(), "systemctl", "stop", "kubelet")
    docker("rm", "--force", cluster.balancer)
    assert {"node_paused", "service_down", "balancer_down"} <= modules.codes(cluster.info())

    result = cluster.cycle()

    assert {"unpause", "restart_service", "create_balancer"} <= set(modules.actions(result))
    cluster.check_whole(result, 3, 2)


@pytest.mark.extended
def test_clients_of_an_api_server_that_has_lost_its_etcd_are_sent_on(cluster):
    address = urlsplit(cluster.info()["cluster"]["api_url"]).netloc
    trusting = ssl.create_default_context()
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(HTTPSConnection(address, context=trusting))) for _each in range(9)]
        for client in clients:
            client.request("GET", "/version")
            client.getresponse().read()
        docker("exec", cluster.control_plane(2), "pkill", "-STOP", "-x", "etcd")
        stack.callback(docker, "exec", cluster.control_plane(2), "pkill", "-CONT", "-x", "etcd")

        # An API server itself closes an idle connection after 90 s.
        closed, _writable, _failed = select([client.sock for client in clients], [], [], 45)

    assert closed
    cluster.await_health()


def test_space_alarm_is_diagnosed_and_cleared(cluster):
    member = ask_etcd(cluster, "/v3/maintenance/status", {})["header"]["member_id"]
    ask_etcd(cluster, "/v3/maintenance/alarm", {"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": member})
    write = ("kubectl", f"--kubeconfig={cluster.kubeconfig}", "create", "configmap", "after-alarm")
    assert "space exceeded" in attempt(*write).stderr
    assert "etcd_nospace" in modules.codes(cluster.info())

    assert "clear_alarm" in modules.actions(cluster.cycle())

    run(*write)


def test_first_control_plane_comes_back_under_its_name(cluster):
    name = cluster.control_plane()
    _url, addresses, members = identities(cluster.info())
    docker("rm", "--force", name)

    result = cluster.cycle()

    cluster.check_whole(result, 3, 2)
    _url, new_addresses, new_members = identities(result)
    assert new_addresses == addresses
    for node in (name, cluster.control_plane(1)):
        assert f"server: https://{addresses[node]}:6443" in docker("exec", node, "cat", "/etc/kubernetes/kubelet.conf")
    assert [member for member in members if members[member] != new_members[member]] == [name]
    listed = ask_etcd(cluster, "/v3/cluster/member/list", {})["members"]
    assert sorted((member["name"], "isLearner" in member) for member in listed) == sorted((m, False) for m in members)


def test_with_one_member_down_only_that_one_may_go(cluster):
    live, dead = cluster.control_plane(1), cluster.control_plane(2)
    docker("kill", dead)

    for module in ("etcd_member", "node"):
        refused = modules.refuse(module, "quorum", cluster=cluster.name, name=live, state="absent")
        assert "1 healthy of 2 voters, and quorum needs 2" in refused["msg"]
    modules.refuse("node", "quorum", cluster=cluster.name, name=live, state="stopped")
    modules.refuse("node", "member_unhealthy", cluster=cluster.name, name="fourth", role="control_plane")
    removed = modules.cycle("etcd_member", cluster=cluster.name, name=dead, state="absent")
    assert sorted(member["name"] for member in removed["datastore"]["members"]) == [cluster.control_plane(), live]

    cluster.check_whole(cluster.cycle(), 3, 2)


@pytest.mark.extended
def test_restart_rolls_through_the_control_planes(cluster):
    before = on_engine()

    result = cluster.cycle(state="restarted", repeat=False)

    assert modules.actions(result)[:12] == ["hand_over", "stop", "start", "await_datastore"] * 3
    assert len(set(on_engine()) - set(before)) == 5
    cluster.check_whole(result, 3, 2)


@pytest.mark.extended
def test_recover_rebuilds_a_lost_majority_and_is_harmless_otherwise(cluster):
    lost = [cluster.control_plane(), cluster.control_plane(2)]
    docker("rm", "--force", *lost)
    docker("volume", "rm", *(f"{name}-{volume}" for name in lost for volume in ("var", "kubernetes")))
    refused = modules.refuse("cluster", "majority_lost", name=cluster.name)
    assert "1 of 3 voters are left" in refused["msg"]

    result = cluster.cycle(recover=True)

    cluster.check_whole(result, 3, 2)
    assert docker("exec", cluster.control_plane(1), "sh", "-c", "ls /var/lib/evenkeel/etcd-*/member/snap/db")
    # A member that had replayed the rebuilt one's log could hold other data than it does.
    assert all(docker("exec", name, "sh", "-c", "ls /var/lib/etcd/member/snap/*.snap") for name in lost)
