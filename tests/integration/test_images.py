"""Images reach pods by loading and through real registries. k3s and MicroK8s are the lab's stand-ins."""

from __future__ import annotations

import gzip
import json
import os
import re
import uuid
from contextlib import contextmanager

import pytest
import yaml

from support import modules
from support.live.clusters import K3sCluster, attempt, docker, eventually, free_port, run, scratch_cluster, served
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

PASSWORD = 'pa$$ "word"'  # noqa: S105 - of a registry that lives for one test
HTPASSWD = "ci:$2b$04$DPwP6cJMPK42vVrhe4Gkc.EwbS1TOCEEx9M6gQI2EKueFxTFv0ABm\n"
PEAK = """
import atexit, pathlib
atexit.register(lambda: pathlib.Path({path!r}).write_text(pathlib.Path("/proc/self/status").read_text()))
"""


@pytest.fixture(scope="module")
def cluster():
    with scratch_cluster("images") as cluster:
        cluster.created = cluster.ensure(workers=1, registries={"local": True})
        yield cluster
    assert cluster.name not in docker("ps", "--all") + docker("volume", "ls")


@pytest.fixture
def build():
    """Makes an image whose /version holds the text that it returns."""
    made = []

    def build(*names, megabytes=0):
        text = uuid.uuid4().hex
        script = f"echo {text} > /version; dd if=/dev/urandom of=/ballast bs=1M count={megabytes}"
        docker("run", "--network=none", f"--name=images-{text}", "lab/busybox", "busybox", "sh", "-c", script)
        made.append(docker("commit", f"images-{text}", names[0]).strip())
        docker("rm", f"images-{text}")
        for name in names[1:]:
            docker("tag", names[0], name)
        return text

    yield build
    attempt("docker", "rmi", "--force", *made)


def start(cluster, image, node, policy):
    name = f"p{uuid.uuid4().hex[:6]}"
    container = {"name": "main", "image": image, "imagePullPolicy": policy, "command": ["busybox", "cat", "/version"]}
    cluster.start_pod(name, "", containers=[container], nodeName=node)
    return name


def version_in(cluster, image, node, policy="Always"):
    """What a pod from the image prints, or why it does not start."""
    pod = start(cluster, image, node, policy)

    def outcome():
        (status,) = cluster.get("pod", pod)["status"].get("containerStatuses") or [{"state": {}}]
        if "terminated" in status["state"]:
            return cluster.kubectl("logs", pod).strip()
        # The status soon says only that it backs off.
        events = cluster.get("events", f"--field-selector=involvedObject.name={pod},type=Warning")["items"]
        return " ".join(
            event["message"]
            for event in events
            if event["reason"] in ("Failed", "ErrImageNeverPull") and image in event["message"]
        )

    found = eventually(outcome, 90)
    cluster.kubectl("delete", "pod", pod, "--wait=false")
    return found


def programs_of(cluster):
    return docker("exec", cluster.control_plane(), "pgrep", "^(etcd|kube-)")


def held(*nodes):
    return [docker("exec", node, "ctr", "--namespace=k8s.io", "images", "list", "--quiet").split() for node in nodes]


@contextmanager
def second_registry(cluster, suffix, *options, files=None):
    """It shares the images of the cluster's own."""
    name = f"{cluster.name}-{suffix}"
    storage = f"--volume={cluster.name}-registry-images:/var/lib/registry"
    docker("create", f"--name={name}", storage, *options, os.environ["EVENKEEL_REGISTRY_IMAGE"])
    try:
        if files:
            docker("cp", str(files), f"{name}:/secrets")
        docker("start", name)
        yield name
    finally:
        docker("rm", "--force", name)


@contextmanager
def private_registry(cluster, folder, network=None):
    """Behind a password, with a certificate from an authority of its own. Gives its address and that authority."""
    name, key = f"{cluster.name}-private", ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes")
    ca = ("-keyout", f"{folder}/ca.key", "-out", f"{folder}/ca.crt", "-subj", "/CN=ca")
    run("openssl", "req", "-x509", *key, *ca)
    own = ("-keyout", f"{folder}/key", "-out", f"{folder}/crt", "-subj", f"/CN={name}")
    signed = ("-CA", f"{folder}/ca.crt", "-CAkey", f"{folder}/ca.key", "-addext", f"subjectAltName=DNS:{name}")
    run("openssl", "req", "-x509", *key, *own, *signed)
    (folder / "htpasswd").write_text(HTPASSWD)
    settings = {"HTTP_TLS_CERTIFICATE": "/secrets/crt", "HTTP_TLS_KEY": "/secrets/key"}
    settings.update(AUTH_HTPASSWD_REALM="test", AUTH_HTPASSWD_PATH="/secrets/htpasswd")
    options = [f"--network={network or cluster.created['cluster']['network']}"]
    options += [f"--env=REGISTRY_{setting}={value}" for setting, value in settings.items()]
    with second_registry(cluster, "private", *options, files=folder):
        yield f"{name}:5000", (folder / "ca.crt").read_text()


def test_a_pod_runs_from_a_loaded_image_and_loading_again_changes_nothing(cluster, build):
    nodes = (cluster.control_plane(), cluster.worker())
    first = build("images-app:1")
    result = modules.cycle("image", cluster=cluster.name, name="images-app:1", nodes=["worker"])
    assert modules.steps(result) == [("load_image", nodes[1])]
    assert version_in(cluster, "images-app:1", nodes[1], "Never") == first
    assert "not present" in version_in(cluster, "images-app:1", nodes[0], "Never")

    docker("tag", "images-app:1", "images-app:also")
    result = modules.cycle("image", cluster=cluster.name, name=["images-app:1", "images-app:also"])
    assert modules.steps(result) == [("load_image", nodes[0]), ("tag_image", nodes[1])]
    assert [version_in(cluster, "images-app:also", node, "Never") for node in nodes] == [first, first]

    second = build("images-app:1")
    modules.cycle("image", cluster=cluster.name, name="images-app:1")
    assert version_in(cluster, "images-app:1", nodes[1], "Never") == second

    modules.cycle("image", witness=lambda: held(*nodes), cluster=cluster.name, name="images-app:also", state="absent")
    assert "not present" in version_in(cluster, "images-app:also", nodes[1], "Never")
    modules.refuse("image", "image_missing", cluster=cluster.name, name="images-app:none")
    modules.refuse("image", "no_node", cluster=cluster.name, name="images-app:1", nodes=["elsewhere"])


def test_an_archive_loads_and_a_damaged_one_names_nothing(cluster, build, tmp_path):
    text, plain, packed = build("example.test/images-archived:1"), tmp_path / "a.tar", tmp_path / "a.tar.gz"
    docker("save", "--output", str(plain), "example.test/images-archived:1")
    packed.write_bytes(gzip.compress(plain.read_bytes(), 1))
    plain.write_bytes(plain.read_bytes().replace(f"{text}\n".encode(), b"x" * 33))

    assert "does not match its checksum" in modules.fail("image", cluster=cluster.name, archive=str(plain))["msg"]
    assert "example.test/images-archived:1" not in held(cluster.worker())[0]

    modules.cycle("image", cluster=cluster.name, archive=str(packed))
    assert version_in(cluster, "example.test/images-archived:1", cluster.worker(), "Never") == text
    assert not modules.succeed("image", cluster=cluster.name, name="example.test/images-archived:1")["changed"]


def test_500_megabytes_take_little_memory_and_a_node_that_freezes_holds_nobody_up(cluster, build, tmp_path):
    text, status = build("images-large:1", megabytes=500), tmp_path / "status"
    arguments = {"cluster": cluster.name, "name": "images-large:1", "timeout": 300}
    loading = modules.Running("image", arguments)
    eventually(lambda: "ctr --namespace=k8s.io images import --local" in docker("top", cluster.worker()))
    docker("pause", cluster.worker())
    try:
        result = loading.result()
    finally:
        docker("unpause", cluster.worker())
    assert [problem["node"] for problem in result["problems"]] == [cluster.worker()]
    assert loading.seconds < 150
    assert [
        "docker.io/library/images-large:1" in names for names in held(cluster.control_plane(), cluster.worker())
    ] == [True, False]

    modules.succeed("image", **arguments, state="absent")
    result = modules.Running("image", arguments, prelude=PEAK.format(path=str(status))).result()
    peak = int(re.search(r"VmHWM:\s*([0-9]+) kB", status.read_text())[1]) / 1024
    print(f"Peak memory: {peak:.0f} MB")
    assert modules.actions(result) == ["load_image"] * 2
    assert peak < 150
    assert version_in(cluster, "images-large:1", cluster.worker(), "Never") == text
    assert not modules.succeed("image", **arguments)["changed"]


def test_the_host_and_the_nodes_know_the_local_registry_by_one_name(cluster, build):
    registry = cluster.created["cluster"]["registry"]
    image = f"{registry['host']}/local:1"
    text = build(image)
    docker("push", image)
    assert version_in(cluster, image, cluster.worker()) == text
    assert docker("port", registry["name"]).split()[-1] == registry["host"].replace("localhost", "127.0.0.1")
    hosting = cluster.get("--namespace=kube-public", "configmap", "local-registry-hosting")["data"]
    assert yaml.safe_load(hosting["localRegistryHosting.v1"])["host"] == registry["host"]

    docker("rm", "--force", registry["name"])
    assert "registry_down" in modules.codes(cluster.info())
    assert cluster.cycle()["cluster"]["registry"] == registry
    assert version_in(cluster, image, cluster.control_plane()) == text


def test_a_private_registry_and_a_mirror_reach_old_nodes_and_new_ones(cluster, build, tmp_path):
    host, worker = cluster.created["cluster"]["registry"]["host"], cluster.worker()
    text = build(f"{host}/team/app:1")
    docker("push", f"{host}/team/app:1")
    # As in the node images that came before config_path.
    docker("exec", worker, "sed", "-i", "/registry]/d; /config_path/d", "/etc/containerd/config.toml")
    docker("exec", worker, "systemctl", "restart", "containerd")
    with private_registry(cluster, tmp_path) as (private, ca), second_registry(cluster, "shared") as shared:
        image = f"{private}/team/app:1"
        assert "unknown authority" in version_in(cluster, image, worker)
        running = programs_of(cluster)
        cluster.cycle(registries={"local": True, "configs": {private: {"tls": {"ca": ca}}}})
        assert "no basic auth credentials" in version_in(cluster, image, worker)

        configs = {private: {"tls": {"ca": ca}, "auth": {"username": "ci", "password": PASSWORD}}}
        mirrors = {"docker.io": {"endpoint": [private]}, "prefixed.test": {"endpoint": [f"{private}/v2/team"]}}
        result = cluster.cycle(registries={"local": True, "configs": configs, "mirrors": mirrors, "use": [shared]})
        assert "pa$$" not in json.dumps(result)
        assert programs_of(cluster) == running
        for name in (image, "team/app:1", "prefixed.test/app:1", f"{shared}:5000/team/app:1"):
            assert version_in(cluster, name, worker) == text

        modules.succeed("node", cluster=cluster.name, name=f"{cluster.name}-new")
        assert version_in(cluster, image, f"{cluster.name}-new") == text
        assert not cluster.ensure()["changed"]

        result = cluster.cycle(registries={})
        assert result["cluster"]["registry"] is None
        assert "unknown authority" in version_in(cluster, image, worker)
        assert "pa\\u0024" not in docker("exec", worker, "cat", "/etc/containerd/config.toml")
        assert "local-registry-hosting" not in cluster.kubectl("--namespace=kube-public", "get", "configmaps")


def test_a_registry_that_does_not_stay_up_is_named_and_a_cache_holds_no_cluster_up(cluster):
    broken = modules.fail("cluster", name=cluster.name, registries={"local": {"image": "lab/busybox"}})
    assert "does not stay up" in broken["msg"]
    cluster.ensure(registries={"local": True})

    with second_registry(cluster, "source", f"--network={cluster.created['cluster']['network']}") as source:
        proxy = {"url": f"http://{source}:5000", "username": "ci", "password": PASSWORD}
        name = cluster.cycle(registries={"local": {"proxy": proxy}})["cluster"]["registry"]["name"]
        cluster.cycle(registries={"local": {"proxy": {**proxy, "password": "another"}}})
        assert 'REGISTRY_PROXY_PASSWORD="another"' in docker("exec", name, "cat", "/proc/1/environ")
        assert "REGISTRY_PROXY_PASSWORD=" not in docker("inspect", name)
    docker("stop", name)
    (said,) = (problem["message"] for problem in cluster.ensure()["problems"] if problem["code"] == "cache_down")
    assert source in said
    cluster.ensure(registries={})


def test_k3s_stand_in(build, tmp_path):
    with scratch_cluster("images", K3sCluster) as cluster:
        cluster.created = cluster.ensure(registries={"local": {"container_port": 5000}})
        node, image = cluster.control_plane(), f"{cluster.created['cluster']['registry']['host']}/app:1"
        text = build(image, "images-k3s:1")
        modules.cycle("image", cluster=cluster.name, name="images-k3s:1")
        assert version_in(cluster, "images-k3s:1", node, "Never") == text
        docker("push", image)
        assert version_in(cluster, image, node) == text

        with private_registry(cluster, tmp_path) as (private, ca):
            configs = {private: {"tls": {"ca": ca}, "auth": {"username": "ci", "password": PASSWORD}}}
            result = cluster.cycle(registries={"local": {"container_port": 5000}, "configs": configs})
            assert ("stop", node) in modules.steps(result)
            assert version_in(cluster, f"{private}/app:1", node) == text

        assert cluster.ensure(state="stopped")["cluster"]["registry"]["state"] == "stopped"
        assert cluster.ensure()["cluster"]["registry"]["state"] == "started"
        assert version_in(cluster, image, node) == text


@pytest.mark.parametrize("distribution", ["microk8s", "k3s"])
def test_a_host_of_a_stand_in(distribution, build, tmp_path):
    port, secrets = free_port(), tmp_path / "secrets"
    secrets.mkdir()
    text = build(f"localhost:{port}/app:1", "images-host:1")
    docker("save", "--output", str(tmp_path / "a.tar"), "images-host:1")
    with hosts_for(distribution, 1, tmp_path) as fleet:
        (host,) = fleet.servers = fleet.hosts
        fleet.play()
        run("ansible", host, "-i", fleet.write_inventory(), "-m", "copy", "-a", f"src={tmp_path}/a.tar dest=/tmp/a.tar")
        fleet.cycle_module(host, "image", archive="/tmp/a.tar")
        assert version_in(fleet, "images-host:1", host, "Never") == text
        assert fleet.module(host, "image", archive="/tmp/a.tar", state="absent")["changed"]

        try:
            with second_registry(fleet, "open", f"--publish=127.0.0.1:{port}:5000"):
                eventually(lambda: served(port) is not None)
                docker("push", f"localhost:{port}/app:1")
            with private_registry(fleet, secrets, f"hosts_{fleet.name}") as (private, ca):
                name = private.partition(":")[0]
                address = docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", name)
                fleet.shell(host, f"echo {address.strip()} {name} >> /etc/hosts; echo '{ca}' > /etc/ca.pem")
                (tmp_path / "ca.pem").write_text(ca)
                # The first is only on the controller, and the second only on the host.
                tls = {"ca_file": str(tmp_path / "ca.pem") if distribution == "microk8s" else "/etc/ca.pem"}
                configs = {private: {"tls": tls, "auth": {"username": "ci", "password": PASSWORD}}}
                fleet.variables[f"{distribution}_registries"] = {"configs": configs}
                played = fleet.play("site", "--diff")
                assert (played.changed, "pa$$" in played.output) == ({host}, False)
                assert version_in(fleet, f"{private}/app:1", host) == text
                assert fleet.play().changed == set()
        finally:
            attempt("docker", "volume", "rm", f"{fleet.name}-registry-images")
