"""One k3s cluster grows from three servers to five and shrinks to one. Its k3s is the lab's stand-in."""

from __future__ import annotations

import json

import pytest

from support import modules
from support.live.clusters import RECORD, K3sCluster, docker, eventually, identities, on_engine, scratch_cluster

DATA = "/var/lib/rancher/k3s"
# The first is for servers only, and would stop an agent.
SETTINGS = {"disable": ["traefik"], "kubelet-arg": ["max-pods=77"], "agent-token": "for-agents-only"}


@pytest.fixture(scope="module")
def cluster():
    before = on_engine()
    with scratch_cluster("edge", K3sCluster) as cluster:
        cluster.created = cluster.cycle(servers=3, agents=2, k3s_config=SETTINGS)
        cluster.first_answers = cluster.resolve("host.k3d.internal", "host.evenkeel.internal")
        cluster.seed()
        yield cluster
    assert on_engine() == before


def max_pods(cluster):
    return {node["metadata"]["name"]: node["status"]["capacity"]["pods"] for node in cluster.get("nodes")["items"]}


def members(result):
    return {member["name"].rpartition("-")[0]: member for member in result["cluster"]["datastore"]["members"]}


def destroy(node):
    docker("rm", "--force", node)
    docker("volume", "rm", *docker("volume", "ls", "--quiet", f"--filter=name={node}-").split())


def test_is_made_as_k3d_would_name_it_and_keeps_its_token(cluster):
    gateway = docker("network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", f"k3d-{cluster.name}").strip()
    assert cluster.first_answers == [[gateway], [gateway]]
    assert cluster.containers() == sorted(
        [*map(cluster.control_plane, range(3)), *map(cluster.worker, range(2)), cluster.balancer]
    )
    assert cluster.kubectl("config", "current-context").strip() == f"k3d-{cluster.name}"
    assert set(max_pods(cluster).values()) == {"77"}
    password = docker("exec", cluster.control_plane(), "cat", f"{DATA}/server/token").strip().rpartition(":")[2]
    assert password not in docker("inspect", *cluster.containers()) + json.dumps(cluster.created)
    corefile = cluster.get("--namespace=kube-system", "configmap", "coredns")["data"]["Corefile"]
    assert next(iter(RECORD)) not in corefile
    fixed = modules.refuse("cluster", "fixed_option", name=cluster.name, k3s_config={"cluster-cidr": "10.50.0.0/16"})
    assert "cluster-cidr" in fixed["msg"]


def test_comes_back_alone_in_reverse_order_with_its_record_and_a_cordon(cluster):
    before, containers = identities(cluster.info()), cluster.containers()
    cluster.kubectl("cordon", cluster.control_plane(2))
    docker("stop", *containers)
    for container in reversed(containers):
        docker("start", container)

    result = cluster.await_health()

    eventually(lambda: cluster.resolve("kubernetes.default.svc.cluster.local") != [[]])
    cluster.check_whole(result, 3, 2)
    assert identities(result) == before
    assert cluster.get("node", cluster.control_plane(2))["spec"]["unschedulable"]
    cluster.kubectl("uncordon", cluster.control_plane(2))


@pytest.mark.extended
def test_wiped_first_server_and_wiped_agent_rejoin(cluster):
    server, agent, before = cluster.control_plane(), cluster.worker(), members(cluster.info())
    destroy(server)
    docker("exec", agent, "rm", "-r", "/etc/rancher/node")
    docker("restart", agent)
    assert {"node_missing", "node_wiped"} <= modules.codes(cluster.info())

    # The agent keeps restarting by itself meanwhile.
    result = modules.cycle("cluster", name=cluster.name, witness=lambda: [x for x in on_engine() if agent not in x])

    cluster.check_whole(result, 3, 2)
    assert [name for name, member in members(result).items() if member["id"] != before[name]["id"]] == [server]


@pytest.mark.extended
def test_a_bad_setting_stops_at_the_first_node_and_a_good_one_rolls(cluster):
    untouched = [line for line in on_engine() if f"/{cluster.worker(1)} " in line or "-server-" in line]

    result = modules.fail("cluster", name=cluster.name, k3s_config={**SETTINGS, "agents": {"no-such-flag": True}})

    assert cluster.worker() in result["msg"]
    assert "no-such-flag" in result["msg"]
    assert set(untouched) <= set(on_engine())
    assert [problem["code"] for problem in result["problems"]] == ["bad_setting"]
    assert not cluster.ensure()["changed"]

    result = cluster.ensure(k3s_config={**SETTINGS, "agents": {"kubelet-arg": "max-pods=55"}})

    stops = [step["node"] for step in result["steps"] if step["action"] in ("stop", "start")]
    assert stops == [cluster.worker(), cluster.worker(), cluster.worker(1), cluster.worker(1)]
    assert [max_pods(cluster)[cluster.worker(index)] for index in (0, 1)] == ["55", "55"]


@pytest.mark.extended
def test_five_servers_keep_the_record_and_survive_stop_and_start(cluster):
    grown = cluster.cycle(servers=5, agents=0)
    cluster.check_whole(grown, 5, 0)

    cluster.cycle(state="stopped")
    result = cluster.cycle(state="started")

    cluster.check_whole(result, 5, 0)
    assert identities(result) == identities(grown)


@pytest.mark.extended
def test_shrinks_to_one_server_losing_the_leader_each_time(cluster):
    result = cluster.ensure(servers=3, agents=0)
    for left in (2, 1):
        (leader,) = [name for name, member in members(result).items() if member["leader"]]

        result = cluster.cycle_node(leader, state="absent")

        cluster.check_whole(result, left, 0)
        assert leader not in " ".join(on_engine()) + cluster.kubectl("get", "secrets", "--namespace=kube-system")


@pytest.mark.extended
def test_recover_resets_etcd_on_the_server_that_is_left(cluster):
    (first,) = members(cluster.info())
    (second,) = set(members(cluster.ensure(servers=2))) - {first}
    destroy(first)
    modules.refuse("cluster", "majority_lost", name=cluster.name)

    result = cluster.ensure(recover=True, tls_sans=["api.example.test"])

    cluster.check_whole(result, 2, 0)
    assert docker("exec", second, "sh", "-c", f"ls {DATA}/evenkeel/db-*/db/etcd/member/snap/db")
    # A member that had replayed the rebuilt one's log could hold other data than it does.
    (joined,) = set(members(result)) - {second}
    assert docker("exec", joined, "sh", "-c", f"ls {DATA}/server/db/etcd/member/snap/*.snap")
    assert cluster.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz") == "ok"


@pytest.mark.extended
def test_the_only_server_gets_its_last_working_setting_back():
    good, bad = {"kubelet-arg": ["max-pods=77"]}, {"kubelet-arg": ["no-such-flag=1"]}
    with scratch_cluster("alone", K3sCluster) as cluster:
        cluster.ensure(k3s_config=good)
        result = modules.fail("cluster", name=cluster.name, k3s_config=bad, timeout=150)
        assert [problem["code"] for problem in result["problems"]] == ["bad_setting"], result["msg"]
        assert ("kubelet-arg" in result["msg"], "no-such-flag" in result["msg"]) == (True, True)
        assert not cluster.ensure(k3s_config=good)["changed"]

        # A stopped cluster stores the setting untried, as a task that is killed does.
        cluster.ensure(state="stopped")
        cluster.ensure(state="stopped", k3s_config=bad)
        assert "bad_setting" in [problem["code"] for problem in cluster.ensure(timeout=150)["problems"]]
        assert list(max_pods(cluster).values()) == ["77"]
        assert not cluster.ensure(k3s_config=good)["changed"]
