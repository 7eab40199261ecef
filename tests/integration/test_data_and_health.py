"""A control plane and a worker: no default loses their data, and a task is green only if they work."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import (
    LAB,
    POD_IMAGE,
    Cluster,
    K3sCluster,
    attempt,
    docker,
    eventually,
    on_engine,
    run,
    scratch_cluster,
)

MANIFESTS = "/etc/kubernetes/manifests"
K3S = pytest.param(K3sCluster, id="k3s", marks=pytest.mark.extended)


@pytest.fixture(scope="module", params=[pytest.param(Cluster, id="kind"), K3S])
def cluster(request):
    with scratch_cluster("keeper", request.param) as cluster:
        cluster.ensure(workers=1)
        cluster.seed(wait=False)
        # Below a volume of the node, which outlives its container.
        cluster.folder = "/var/db-data" if cluster.distribution == "kind" else "/var/lib/rancher/k3s/storage/db"
        yield cluster


def write_through_a_volume(cluster):
    """Leaves a Bound volume without node affinity, which no pod uses."""
    size, modes = {"storage": "1Mi"}, {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {"capacity": size, "hostPath": {"path": cluster.folder}, **modes}
    for kind, spec in (
        ("PersistentVolume", volume),
        ("PersistentVolumeClaim", {"resources": {"requests": size}, **modes}),
    ):
        cluster.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "db"}, "spec": spec})
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "persistentvolumeclaim/db", "--timeout=60s")
    start_writer(cluster, "db", {"persistentVolumeClaim": {"claimName": "db"}})
    cluster.kubectl("delete", "pod", "db")


def start_writer(cluster, name, source):
    script = "[ -e /data/rows ] || { echo kept >/data/rows; busybox chown 999:998 /data/rows; }; busybox sleep 3600"
    container = {"name": "main", "image": POD_IMAGE, "command": ["busybox", "sh", "-c", script]}
    container.update(imagePullPolicy="IfNotPresent", volumeMounts=[{"name": "data", "mountPath": "/data"}])
    container["readinessProbe"] = {"exec": {"command": ["busybox", "cat", "/data/rows"]}, "periodSeconds": 1}
    spec = {"containers": [container], "volumes": [{"name": "data", **source}], "restartPolicy": "Always"}
    cluster.start_pod(name, "", nodeName=cluster.worker(), **spec)
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=100s")


def refusal_to_shrink(cluster):
    return modules.refuse("cluster", "local_data", name=cluster.name, workers=0)["msg"]


def test_a_worker_with_data_on_its_disk_is_not_removed_whether_it_runs_or_not(cluster):
    write_through_a_volume(cluster)
    start_writer(cluster, "scribe", {"hostPath": {"path": "/mnt/data"}})
    held = f"the persistent volume db ({cluster.folder}), the pod default/scribe (/mnt/data)"
    assert f"{cluster.worker()} holds the data of {held}" in refusal_to_shrink(cluster)
    docker("stop", cluster.worker())
    assert held in refusal_to_shrink(cluster)


def test_a_deleted_container_gets_its_labels_back_and_its_lost_data_is_named(cluster):
    worker = cluster.worker()
    cluster.kubectl("label", "node", worker, "disk=ssd", "node-role.kubernetes.io/db=")
    cluster.kubectl("taint", "node", worker, "only=db:PreferNoSchedule")
    docker("rm", "--force", worker)
    assert f"the persistent volume db ({cluster.folder})" in refusal_to_shrink(cluster)

    # With the API down, the plan cannot know of the labels.
    cluster.ensure(state="stopped")
    healed = cluster.ensure()
    node = cluster.get("node", worker)
    assert {"disk": "ssd", "node-role.kubernetes.io/db": ""}.items() <= node["metadata"]["labels"].items()
    assert node["spec"]["taints"] == [{"key": "only", "value": "db", "effect": "PreferNoSchedule"}]
    (lost,) = [problem for problem in healed["problems"] if problem["code"] == "local_data_lost"]
    assert ("default/scribe (/mnt/data)" in lost["message"], cluster.folder in lost["message"]) == (True, False)
    assert docker("exec", worker, "cat", f"{cluster.folder}/rows") == "kept\n"
    cluster.kubectl("wait", "--for=condition=Ready", "pod/scribe", "--timeout=100s")
    cluster.check_whole(healed, 1, 1)


def test_a_new_image_keeps_the_files_outside_the_volumes(cluster, tmp_path):
    if cluster.distribution != "k3s":
        pytest.skip("a kind node keeps its container when it is upgraded")
    image, worker = run(LAB / "k3s-image", "v1.31.4+k3s2", timeout=600).strip(), cluster.worker()
    eventually(lambda: attempt("docker", "exec", worker, "cat", "/mnt/data/rows").returncode == 0)
    docker("exec", worker, "sh", "-c", "echo since >>/mnt/data/rows; chmod 640 /mnt/data/rows")
    before = docker("inspect", "--format={{.Id}}", worker)
    cluster.check_whole(cluster.ensure(image=image, upgrade_snapshots=str(tmp_path)), 1, 1)
    assert docker("inspect", "--format={{.Id}}", worker) != before
    assert docker("exec", worker, "sh", "-c", "cat /mnt/data/rows; stat -c %u:%g:%a /mnt/data/rows").split() == [
        *("kept", "since", "999:998:640")
    ]
    assert cluster.get("pod", "scribe")
    assert "-evenkeel-next" not in " ".join(on_engine())


def test_the_old_image_brings_back_a_server_that_the_new_one_cannot_start(cluster, tmp_path):
    if cluster.distribution != "k3s":
        pytest.skip("a kind node keeps its container when it is upgraded")
    old, broken, server = cluster.info()["cluster"]["image"], f"{cluster.name}:v1.31.4-k3s3", cluster.control_plane()
    docker("exec", server, "sh", "-c", "mkdir -p /srv; echo kept >/srv/rows")
    (tmp_path / "k3s").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "k3s").chmod(0o755)
    draft = docker("create", old).strip()
    docker("cp", str(tmp_path / "k3s"), f"{draft}:/bin/k3s")
    docker("commit", draft, broken)
    docker("rm", "--volumes", draft)
    try:
        failed = modules.fail("cluster", name=cluster.name, image=broken, upgrade_snapshots=str(tmp_path), timeout=100)
        assert f"k3s keeps crashing on {server}" in failed["msg"]
        assert docker("inspect", "--format={{.Config.Image}}", server).strip() == broken
        cluster.check_whole(cluster.ensure(image=old), 1, 1)
    finally:
        attempt("docker", "rmi", broken)
    assert docker("exec", server, "cat", "/srv/rows") == "kept\n"


def await_problem(cluster, code):
    def found():
        result = cluster.info()
        messages = [problem["message"] for problem in result["problems"] if problem["code"] == code]
        return not result["cluster"]["healthy"] and " ".join(messages)

    return eventually(found, 90)


def test_a_cluster_without_its_scheduler_controller_manager_or_kube_proxy_is_not_healthy(cluster):
    if cluster.distribution != "kind":
        pytest.skip("k3s has these in its one process")
    node = cluster.control_plane()
    cluster.kubectl("delete", "--namespace=kube-system", "daemonset", "kube-proxy", "--cascade=foreground")
    assert "kube-proxy has been deleted" in await_problem(cluster, "component_missing")
    assert "component_missing" in modules.codes(modules.succeed("cluster_info", kubeconfig=str(cluster.kubeconfig)))
    kept = cluster.ensure(ignore_problems=["component_missing"])
    assert (kept["changed"], kept["cluster"]["healthy"]) == (False, False)
    assert modules.actions(cluster.cycle()) == ["restore_addon", "await_ready"]

    broken = f"sed -i 's/- --leader-elect=true/- --no-such-flag/' {MANIFESTS}/kube-controller-manager.yaml"
    docker("exec", node, "sh", "-ec", f"{broken}; : >{MANIFESTS}/kube-scheduler.yaml")
    crashing = f"kube-controller-manager keeps crashing on {node}: Error: unknown flag: --no-such-flag."
    empty = f"kube-scheduler cannot be started on {node}: {MANIFESTS}/kube-scheduler.yaml is missing or empty."
    eventually(lambda: {crashing, empty} <= {problem["message"] for problem in cluster.info()["problems"]}, 90)
    assert "has renewed its Lease" in await_problem(cluster, "not_usable")


@pytest.mark.extended
def test_started_fails_on_such_a_cluster_well_before_its_timeout(cluster):
    if cluster.distribution != "kind":
        pytest.skip("k3s has these in its one process")
    task = modules.Running("cluster", {"name": cluster.name})
    result = task.result()
    assert (result["failed"], "component_down" in modules.codes(result), task.seconds < 90) == (True, True, True)
