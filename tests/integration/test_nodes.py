"""One small cluster, on the oldest kubeadm API, gains and loses nodes, ports and control planes."""

from __future__ import annotations

import json

import pytest

from support import modules
from support.live.clusters import (
    LAB,
    docker,
    eventually,
    free_port,
    identities,
    on_engine,
    run,
    scratch_cluster,
    served,
)

SECRET = "hunter2-of-the-proxy"  # noqa: S105
PROXY = f"http://me:{SECRET}@192.0.2.99:3128"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    image = run(LAB / "node-image", "1.30.3", timeout=600).strip()
    shared = tmp_path_factory.mktemp("shared")
    (shared / "greeting").write_text("hello")
    with scratch_cluster("small") as cluster:
        cluster.shared = shared
        cluster.created = cluster.ensure(
            image=image, mounts=[f"{shared}:/shared:ro"], env={"COLOUR": "1"}, environment={"https_proxy": PROXY}
        )
        cluster.seed()
        yield cluster
    assert (shared / "greeting").read_text() == "hello"


def marks(cluster, name):
    node = cluster.get("node", name)
    labels = {key: value for key, value in node["metadata"]["labels"].items() if "kubernetes.io" not in key}
    return labels, sorted(f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in node["spec"].get("taints", ()))


def test_creation_options_take_effect_and_secrets_stay_out_of_results(cluster):
    assert cluster.created["cluster"]["nodes"][0]["version"] == "v1.30.3"
    assert "v1beta3" in docker("exec", cluster.control_plane(), "cat", "/kind/kubeadm.conf")
    assert SECRET not in json.dumps(cluster.created)
    assert SECRET not in cluster.kubectl("get", "pods,daemonsets", "--namespace=kube-system", "--output=json")
    for option in ({"subnet": "10.77.0.0/24"}, {"api_port": 1}):
        assert next(iter(option)) in modules.refuse("cluster", "fixed_option", name=cluster.name, **option)["msg"]
    assert (
        "Upgrade to 1.31 first" in modules.refuse("cluster", "skipped_minor", name=cluster.name, version="1.32")["msg"]
    )
    modules.refuse("node", "last_control_plane", cluster=cluster.name, name=cluster.control_plane(), state="absent")


def test_ports_and_names_change_without_touching_nodes(cluster):
    cluster.serve(30080)
    port, node = free_port(), [line for line in on_engine() if f"/{cluster.control_plane()} " in line]

    cluster.cycle(ports=[f"{port}:30080"], tls_sans=["API.example.test"])

    assert eventually(lambda: served(port), 30) == b"served\n"
    assert cluster.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz") == "ok"
    cluster.cycle(ports=[])
    assert served(port) is None
    assert node[0] in on_engine()
    cluster.kubectl("delete", "pod/web", "service/web")


def test_named_worker_lives_and_leaves_under_guards(cluster):
    name = f"{cluster.name}-batch"
    node = {"cluster": cluster.name, "name": name}
    added = cluster.cycle_node(name, labels={"pool": "batch", "tier": 1}, taints=["pool=batch:NoSchedule"])
    assert (added["node"]["ready"], added["node"]["role"], added["node"]["version"]) == (True, "worker", "v1.30.3")
    assert marks(cluster, name) == ({"pool": "batch", "tier": "1"}, ["pool=batch:NoSchedule"])
    assert docker("exec", name, "sh", "-c", "cat /shared/greeting; echo $COLOUR") == "hello1\n"
    assert f"HTTPS_PROXY={PROXY}\0" in docker("exec", name, "sh", "-c", "cat /proc/$(pgrep -x containerd)/environ")
    assert SECRET not in docker("inspect", name)
    assert added["cluster"]["subnet"] in docker("exec", cluster.control_plane(), "printenv", "NO_PROXY")
    assert not cluster.ensure(workers=0)["changed"]

    cluster.kubectl("label", "node", name, "theirs=yes")
    cluster.kubectl("taint", "node", name, "theirs=yes:PreferNoSchedule")
    cluster.cycle_node(name, labels={"pool": "web"}, taints=[])
    assert marks(cluster, name) == ({"pool": "web", "theirs": "yes"}, ["theirs=yes:PreferNoSchedule"])
    assert cluster.cycle_node(name, state="restarted", repeat=False)["node"]["ready"]

    terms = [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [name]}]}]
    spec = {"capacity": {"storage": "1Mi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/data"}}
    spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    cluster.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "precious"}, "spec": spec})
    assert "precious" in modules.refuse("node", "local_data", state="absent", **node)["msg"]

    cluster.start_pod("guarded", "busybox sleep 600", {"app": "guarded"}, nodeName=name)
    cluster.kubectl("wait", "--for=condition=Ready", "pod/guarded", "--timeout=100s")
    cluster.kubectl("create", "poddisruptionbudget", "guard", "--selector=app=guarded", "--min-available=1")
    blocked = modules.fail("node", state="absent", delete_local_data=True, timeout=15, **node)
    assert "the PodDisruptionBudget default/guard protects default/guarded" in blocked["msg"]
    assert cluster.get("pod", "guarded")["status"]["phase"] == "Running"
    assert not cluster.get("node", name)["spec"].get("unschedulable")

    removed = cluster.cycle_node(name, state="absent", delete_local_data=True, ignore_disruption_budgets=True)
    assert removed["node"] is None
    assert name not in " ".join(on_engine()) + cluster.kubectl("get", "nodes")
    cluster.kubectl("delete", "persistentvolume/precious", "poddisruptionbudget/guard")


def test_failed_join_names_the_kubelets_error_and_leaves_no_learner(cluster):
    name = cluster.control_plane(1)
    joining = modules.Running("cluster", {"name": cluster.name, "control_planes": 2})
    eventually(lambda: name in docker("ps", "--format={{.Names}}"))
    docker("exec", name, "sh", "-c", "echo KUBELET_EXTRA_ARGS=--no-such-flag > /etc/default/kubelet")

    result = joining.result()

    assert result["failed"]
    assert f"The step join on {name} failed" in result["msg"]
    assert "unknown flag: --no-such-flag" in result["msg"]
    assert joining.seconds < 120
    assert [member["name"] for member in cluster.info()["cluster"]["datastore"]["members"]] == [cluster.control_plane()]
    docker("rm", "--force", name)


@pytest.mark.extended
def test_grows_to_three_and_shrinks_to_one(cluster):
    url = cluster.info()["cluster"]["api_url"]

    cluster.check_whole(cluster.cycle(control_planes=3), 3, 0)
    shrunk = cluster.cycle(control_planes=1)

    cluster.check_whole(shrunk, 1, 0)
    assert shrunk["cluster"]["api_url"] == url
    assert cluster.control_plane(1) not in " ".join(on_engine())


@pytest.mark.extended
def test_volumes_that_outlive_a_prune_are_never_replaced_in_silence(cluster):
    before = identities(cluster.info())
    docker("rm", "--force", *cluster.containers())
    docker("network", "rm", f"evenkeel-{cluster.name}")
    modules.refuse("cluster", "orphaned_data", name=cluster.name)

    result = cluster.cycle(recover=True)

    cluster.check_whole(result, 1, 0)
    assert identities(result) == before
