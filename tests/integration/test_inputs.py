"""Input that cannot work is refused before anything is stored, and what is stored keeps working."""

from __future__ import annotations

import io
import json
import os
import shutil
import ssl
import subprocess
import tarfile
import uuid
from contextlib import contextmanager

import pytest

from support import modules
from support.live.clusters import (
    POD_IMAGE,
    Cluster,
    K3sCluster,
    attempt,
    docker,
    free_port,
    on_engine,
    run,
    scratch_cluster,
)

KIND = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4"}
K3D = {"kind": "Simple", "apiVersion": "k3d.io/v1alpha5"}
PODMAN = os.environ.get("LAB_ENGINE") == "podman"
# Has the module take the engine for one in a VM, whose files and addresses are not this machine's.
ELSEWHERE = "import platform; platform.release = lambda: 'another'"
DISTRIBUTIONS = pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"])


@pytest.fixture(autouse=True)
def _nothing_is_left():
    before = on_engine()
    yield
    assert on_engine() == before


@pytest.fixture
def authority(tmp_path):
    path = tmp_path / "ca.pem"
    key = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", tmp_path / "ca.key")
    run("openssl", "req", "-x509", *key, "-subj", "/CN=test", "-out", path)
    return path


def refused(code, **options):
    return modules.refuse("cluster", code, name="never", timeout=30, **options)["msg"]


def with_ca(path):
    return {"configs": {"r.example.test": {"tls": {"ca_file": str(path)}}}}


def has_ca(node, authority):
    line = authority.read_text().splitlines()[-2]
    folder = "/etc/rancher/k3s" if node.startswith("k3d-") else "/etc/containerd/certs.d"
    return attempt("docker", "exec", node, "grep", "-rqF", line, folder).returncode == 0


@contextmanager
def image_with(base, files):
    name, source = f"lab/altered:{uuid.uuid4().hex[:6]}", docker("create", base).strip()
    put(source, files)
    docker("commit", source, name)
    docker("rm", "--volumes", source)
    try:
        yield name
    finally:
        docker("rmi", name)


def put(container, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size = len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    subprocess.run([shutil.which("docker"), "cp", "-", f"{container}:/"], input=packed.getvalue(), check=True)


def test_a_missing_read_only_source_is_refused(tmp_path):
    path = tmp_path / "policy.yaml"
    mount = {"hostPath": str(path), "containerPath": "/etc/kubernetes/policies/policy.yaml", "readOnly": True}
    for options in (
        {"config": {**KIND, "nodes": [{"extraMounts": [mount]}]}},
        {"distribution": "k3s", "preflight": False, "mounts": [f"{path}:/policy.yaml:ro"]},
        {"registries": {"local": {"volumes": [f"{path}:/etc/policy.yaml:ro"]}}},
    ):
        assert str(path) in refused("missing_mount", **options)
    assert not path.exists()


def test_an_engine_elsewhere_is_asked_for_sources_and_addresses(tmp_path):
    mounts = [f"{tmp_path}:/there:ro", f"{tmp_path}/gone:/gone:ro"]
    result = modules.Running("cluster", {"name": "never", "timeout": 30, "mounts": mounts}, prelude=ELSEWHERE).result()
    assert [problem["message"].split(",")[0] for problem in result["problems"]] == [f"{tmp_path}/gone"]
    assert not (tmp_path / "gone").exists()
    options = {"name": "never", "timeout": 30, "api_address": "192.0.2.200"}
    assert "foreign_address" in modules.codes(modules.Running("cluster", options, prelude=ELSEWHERE).result())


def test_a_source_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "link").symlink_to("unmounted/disk")
    said = refused("missing_mount", mounts=[f"{tmp_path}/file/below:/a", f"{tmp_path}/link:/b"])
    assert f"cannot make a folder in {tmp_path}/file" in said
    assert "link is a link to nothing" in said


def test_a_certificate_that_is_missing_or_is_none_is_refused(tmp_path, authority):
    assert "does not exist" in refused("registry_file", registries=with_ca(tmp_path / "other.pem"))
    (tmp_path / "ca.der").write_bytes(ssl.PEM_cert_to_DER_cert(authority.read_text()))
    assert "ca.der holds no certificate" in refused("registry_file", registries=with_ca(tmp_path / "ca.der"))


def test_a_pod_range_without_room_is_refused():
    small = {**KIND, "networking": {"podSubnet": "10.77.0.0/24"}}
    assert "room for 1 node(s)" in refused("pod_range", config=small, workers=1)
    refused("pod_range", distribution="k3s", workers=1, k3s_config={"cluster-cidr": "10.77.0.0/24"})
    patch = "kind: ClusterConfiguration\ncontrollerManager: {extraArgs: {node-cidr-mask-size: '25'}}"
    halved = {**small, "kubeadmConfigPatches": [patch]}
    modules.succeed("cluster", check=True, name="never", config=halved, workers=1)
    assert "room for 2 node(s)" in refused("pod_range", config=halved, workers=2)


def test_too_old_a_k3s_is_refused():
    assert "v1.21.7" in refused("image_too_old", distribution="k3s", version="1.21.7")
    release = {"/etc/os-release": 'PRETTY_NAME="K3s v1.26.1+k3s1"\n'}
    with image_with(os.environ["EVENKEEL_K3S_IMAGE"], release) as image:
        assert "v1.26.1" in refused("image_too_old", distribution="k3s", image=image)


@pytest.mark.skipif(PODMAN, reason="Podman takes fixed addresses on any network")
def test_a_network_without_a_subnet_is_joined_but_cannot_hold_the_nodes_own_addresses():
    docker("network", "create", "no-subnet")
    try:
        config = {**K3D, "network": "no-subnet"}
        assert "connect_network" in modules.actions(modules.succeed("cluster", check=True, config=config))
        subnet = docker("network", "inspect", "--format={{(index .IPAM.Config 0).Subnet}}", "no-subnet").strip()
        assert "without a subnet" in refused("unsupported_field", config={**config, "subnet": subnet})
    finally:
        docker("network", "rm", "no-subnet")


def test_an_address_or_an_image_that_cannot_serve_is_refused():
    refused("foreign_address", ports=["192.0.2.200:18080:80"])
    assert "kubeAPI.hostIP" in refused("foreign_address", config={**K3D, "kubeAPI": {"host": "192.0.2.200"}})
    assert "kubeAPI.hostIP" in refused("bad_config", config={**K3D, "kubeAPI": {"host": "outside.example.test"}})
    refused("wrong_image", balancer_image=POD_IMAGE)
    result = modules.fail("cluster", name="never", timeout=90, registries={"local": {"image": POD_IMAGE}})
    assert (modules.codes(result) & {"wrong_image"}, result["changed"]) == ({"wrong_image"}, False)


@pytest.mark.extended
@DISTRIBUTIONS
def test_a_source_is_made_once_and_never_again(kind, tmp_path, authority):
    source, images, own = tmp_path / "new/src", tmp_path / "images", tmp_path / "own"
    with scratch_cluster("mounts", kind) as cluster:
        node = cluster.control_plane()
        options = {
            "mounts": [f"{source}:/src:z", {"source": str(own), "target": "/own", "node": "extra"}],
            "registries": {**with_ca(authority), "local": {"volumes": [f"{images}:/var/lib/registry"]}},
            "kubeconfig": str(tmp_path / "kubeconfig"),
        }
        planned = cluster.ensure(check=True, **options)
        assert [s["subject"] for s in planned["steps"] if s["action"] == "make_folder"] == [str(images), str(source)]
        assert not source.parent.exists()
        cluster.cycle(**options)
        docker("exec", node, "touch", "/src/note")
        assert has_ca(node, authority)
        authority.unlink()
        added = modules.succeed("node", check=True, cluster=cluster.name, name="extra")
        assert [s["subject"] for s in added["steps"] if s["action"] == "make_folder"] == [str(own)]

        source.rename(tmp_path / "away")
        modules.refuse("cluster", "missing_mount", name=cluster.name)
        modules.refuse("node", "missing_mount", cluster=cluster.name, name="extra")
        assert "missing_mount" in modules.codes(cluster.info())
        cluster.ensure(state="stopped")
        assert str(source) in modules.refuse("cluster", "missing_mount", name=cluster.name, preflight=False)["msg"]
        unpulled = {"local": {"image": "registry.example.test/none"}}
        failed = modules.fail("cluster", name=cluster.name, state="stopped", registries=unpulled)
        assert ("image_missing" in modules.codes(failed), failed["changed"]) == (True, False)
        assert attempt("docker", "start", node).returncode
        assert not source.exists()

        (tmp_path / "away").rename(source)
        assert cluster.ensure()["cluster"]["healthy"]
        assert docker("exec", node, "ls", "/src") == "note\n"
        shutil.rmtree(source)
    assert not source.exists()
    assert not (tmp_path / "kubeconfig").exists()


@pytest.mark.extended
@DISTRIBUTIONS
def test_a_record_with_paths_that_no_node_has_works_again(kind, tmp_path, authority):
    with scratch_cluster("paths", kind) as cluster:
        node = cluster.control_plane()
        if kind is Cluster:
            cluster.ensure(config={**KIND, "networking": {"podSubnet": "10.77.0.0/24"}})
        else:
            cluster.ensure(k3s_config={"cluster-cidr": "10.77.0.0/24"})
        modules.refuse("cluster", "pod_range", name=cluster.name, workers=1)
        modules.refuse("node", "pod_range", cluster=cluster.name, name="extra")
        modules.refuse("cluster", "foreign_address", name=cluster.name, ports=["192.0.2.200:18080:80"])

        path = "/var/lib/evenkeel/record.json" if kind is Cluster else "/etc/rancher/evenkeel/record.json"
        record = json.loads(docker("exec", node, "cat", path))
        configs = {**with_ca(authority)["configs"], "gone.example.test": {"tls": {"ca_file": f"{tmp_path}/gone.pem"}}}
        record.update(generation=record["generation"] + 1, registries={"mirrors": {}, "configs": configs})
        docker("exec", "--interactive", node, "tee", path, stdin=json.dumps(record))

        result = cluster.cycle()
        assert result["cluster"]["healthy"]
        assert [p["severity"] for p in result["problems"] if "gone.pem" in p["message"]] == ["warning"]
        assert has_ca(node, authority)
        assert "ca_file" not in docker("exec", node, "cat", path)


@pytest.mark.extended
def test_a_k3d_file_s_api_and_ports_are_reached_where_it_says():
    api, plain, private, registry = (free_port() for _ in range(4))
    ports = [{"port": f"{start}:6443", "nodeFilters": ["loadbalancer"]} for start in (plain, f"127.0.0.1:{private}")]
    config = {
        **K3D,
        "subnet": "10.213.7.0/24",
        "kubeAPI": {"host": "10.213.7.1", "hostPort": str(api)},
        "ports": ports,
        "registries": {"create": {"hostPort": str(registry), "image": os.environ["EVENKEEL_REGISTRY_IMAGE"]}},
    }
    with scratch_cluster("loopback", K3sCluster) as cluster:
        assert cluster.cycle(config=config)["cluster"]["api_url"] == f"https://10.213.7.1:{api}"
        assert cluster.ensure(state="restarted")["cluster"]["healthy"]
        probe = "busybox nc -w 3 host.k3d.internal $port </dev/null && echo open || echo closed"
        cluster.start_pod("probe", "sleep 300")
        cluster.kubectl("wait", "--for=condition=Ready", "pod/probe")
        script = ("sh", "-c", f"for port in {plain} {registry} {private}; do {probe}; done")
        assert cluster.kubectl("exec", "probe", "--", "busybox", *script).split() == ["open", "open", "closed"]
        assert docker("exec", cluster.control_plane(), *script).split() == ["open", "open", "closed"]
        assert "0.0.0.0" not in docker("ps", "--format={{.Ports}}")
