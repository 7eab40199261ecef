"""A developer's day with one cluster. Each test takes it as the one before left it.

The stand-in for k3s has no ServiceLB, so its Service is reached at a NodePort.
"""

from __future__ import annotations

import json
import re
import subprocess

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
    free_port,
    on_engine,
    run,
    scratch_cluster,
    served,
)
from support.paths import ROOT

PASSWORD = "a-password-of-the-shop"  # noqa: S105 - of a Secret that lives for one test
SHOP = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: web
        image: @IMAGE@
        command: [busybox, httpd, -f, -p, "8000", -h, /site]
        readinessProbe: {tcpSocket: {port: 8000}, periodSeconds: 1}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80, targetPort: 8000, nodePort: 30080}]}
---
apiVersion: v1
kind: Secret
metadata: {name: db, namespace: shop}
stringData: {password: @PASSWORD@}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: shop}
spec:
  ttlSecondsAfterFinished: 0
  template: {spec: {restartPolicy: Never, containers: [{name: job, image: @IMAGE@, command: [busybox, "true"]}]}}
---
{apiVersion: example.test/v1, kind: Widget, metadata: {name: first}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
"""


def definition(group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {**spec, "versions": [{"name": version, "served": True, "storage": True, "schema": schema}]},
    }


def compose_up(cluster):
    docker("network", "create", cluster.network)
    serve = "mkdir /w; echo rows > /w/index.html; busybox httpd -f -p 5432 -h /w"
    options = (f"--name={cluster.name}-db", f"--network={cluster.network}", "--network-alias=db")
    docker("run", "--detach", *options, POD_IMAGE, "busybox", "sh", "-c", serve)


def compose_down(cluster):
    attempt("docker", "rm", "--force", f"{cluster.name}-db")
    return attempt("docker", "network", "rm", cluster.network).returncode


@pytest.fixture(scope="module", params=[Cluster, pytest.param(K3sCluster, marks=pytest.mark.extended)])
def cluster(request, tmp_path_factory):
    before = on_engine()
    with scratch_cluster("daily", request.param) as cluster:
        # Docker gives the default route to the network whose name comes first.
        cluster.network, cluster.image = f"a-{cluster.name}", f"example.test/{cluster.name}:1"
        cluster.folder, cluster.port = tmp_path_factory.mktemp("project"), free_port()
        cluster.inner_port = 80 if cluster.distribution == "kind" else 30080
        compose_up(cluster)
        try:
            yield cluster
            cluster.ensure(state="absent")
            assert cluster.network in docker("network", "ls")
        finally:
            cluster.ensure(state="absent")
            compose_down(cluster)
            attempt("docker", "rmi", cluster.image)
    assert on_engine() == before


def in_web(cluster, *command):
    return cluster.kubectl("--namespace=shop", "exec", "deployment/web", "--", "busybox", *command)


def addresses(cluster, service):
    status = cluster.get("--namespace=shop", "service", service)["status"]
    return sorted(entry["ip"] for entry in status["loadBalancer"].get("ingress", ()))


def check_works(cluster):
    assert eventually(lambda: served(cluster.port), 30) == b"shop\n"
    assert in_web(cluster, "wget", "-qO-", "http://db:5432") == "rows\n"
    assert in_web(cluster, "wget", "-qO-", "http://any.apps.test") == "shop\n"
    for node in (name for name in (cluster.control_plane(), cluster.worker()) if name in cluster.containers()):
        assert "192.0.2.7 registry.example.test" in docker("exec", node, "cat", "/etc/hosts")


def test_an_application_is_built_deployed_and_reached_and_finds_its_database(cluster):
    modules.refuse("cluster", "no_network", name=cluster.name, distribution=cluster.distribution, network="absent")
    cluster.ensure(network=cluster.network, ports=[f"{cluster.port}:{cluster.inner_port}"])
    build = "mkdir /site; echo shop > /site/index.html"
    docker("run", "--network=none", f"--name={cluster.name}-build", POD_IMAGE, "busybox", "sh", "-c", build)
    docker("commit", f"{cluster.name}-build", cluster.image)
    docker("rm", f"{cluster.name}-build")
    modules.succeed("image", cluster=cluster.name, name=cluster.image)
    (cluster.folder / "shop.yaml").write_text(SHOP.replace("@IMAGE@", cluster.image).replace("@PASSWORD@", PASSWORD))
    cluster.manifests = [str(cluster.folder), definition("example.test", "v1", "Widget")]

    applied = cluster.cycle(manifests=cluster.manifests)

    assert "Deployment shop/web" in applied["diff"]["after"]["manifests"]
    assert PASSWORD not in json.dumps(applied)
    assert cluster.get("--namespace=shop", "deployment", "web")["status"]["availableReplicas"] == 1
    hosts = {"*.apps.test": "web.shop.svc", "registry.example.test": "192.0.2.7"}
    modules.succeed("coredns_hosts", cluster=cluster.name, hosts=hosts)
    check_works(cluster)


def test_a_port_changes_under_an_open_exec(cluster):
    command = ["kubectl", f"--kubeconfig={cluster.kubeconfig}", "-n", "shop", "exec", "-i", "deployment/web", "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "busybox", "sh", "-c", "echo open; busybox cat"], **pipes) as session:
        assert session.stdout.readline() == "open\n"
        former, cluster.port = cluster.port, free_port()
        cluster.cycle(ports=[f"{cluster.port}:{cluster.inner_port}", f"{free_port()}:443"])
        assert session.communicate("still open\n", timeout=20)[0] == "still open\n"
    assert served(former) is None
    check_works(cluster)


def test_a_mount_comes_later_and_nothing_is_lost(cluster):
    node, source = cluster.control_plane(), cluster.folder / "src"
    source.mkdir()
    (source / "main.py").write_text("print()")
    files = "mkdir -p /data /src; echo kept > /data/file; echo covered > /src/file; echo '# edited' >> /etc/group"
    docker("exec", node, "sh", "-c", files)

    changed = cluster.cycle(mounts=[f"{source}:/src"], env={"COLOUR": "blue"})

    assert "files_covered" in modules.codes(changed)
    seen = 'cat /data/file /evenkeel-covered/src/file; tail -n 1 /etc/group; ls /src; echo "$COLOUR"'
    assert docker("exec", node, "sh", "-c", seen).splitlines() == ["kept", "covered", "# edited", "main.py", "blue"]
    assert not cluster.ensure(manifests=cluster.manifests)["changed"]
    check_works(cluster)


def test_it_comes_back_with_a_new_node_after_compose_has_made_its_network_again(cluster):
    cluster.ensure(state="stopped")
    assert compose_down(cluster) == 0
    compose_up(cluster)

    started = cluster.ensure(workers=1, manifests=cluster.manifests)

    check_works(cluster)
    own = sorted(node["address"] for node in started["cluster"]["nodes"])
    assert sorted(node["status"]["addresses"][0]["address"] for node in cluster.get("nodes")["items"]) == own
    assert cluster.network in docker("inspect", "--format={{json .NetworkSettings.Networks}}", cluster.worker())
    if cluster.distribution == "kind":
        eventually(lambda: addresses(cluster, "web") == own, 40)


@pytest.mark.extended
def test_a_second_cluster_gets_its_network_plugin_and_the_ingress_example_and_the_two_reach_each_other(cluster):
    run(LAB / "traefik-image", timeout=600)
    images, port = ["docker.io/library/traefik:v3.7.1", "docker.io/library/busybox:1.37"], free_port()
    docker("tag", POD_IMAGE, images[1])
    config = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "networking": {"disableDefaultCNI": True}}
    with scratch_cluster("ingress") as second:
        second.ensure(config=config)
        modules.succeed("image", cluster=second.name, name=images)
        plugin = docker("exec", second.control_plane(), "cat", "/kind/manifests/default-cni.yaml")
        manifests = [re.sub(r"\{\{.*?\}\}", "10.244.0.0/16", plugin), str(ROOT / "examples/ingress")]

        second.cycle(ports=[f"{port}:80"], manifests=manifests, network=cluster.network)

        url = f"http://hello.localhost:{port}"
        eventually(lambda: attempt("curl", "--noproxy", "*", url).stdout == "hello\n", 20)
        node_port = second.get("--namespace=traefik", "service", "traefik")["spec"]["ports"][0]["nodePort"]
        asked = ("wget", "-qO-", "--header=Host: hello.localhost", f"http://{second.control_plane()}:{node_port}")
        assert in_web(cluster, *asked) == "hello\n"
        shop = f"http://{cluster.control_plane()}:30080"
        assert second.kubectl("exec", "deployment/hello", "--", "busybox", "wget", "-qO-", shop) == "shop\n"


@pytest.mark.extended
def test_nodes_take_turns_to_lose_a_mount_and_gain_a_udp_port_and_then_leave_the_network(cluster):
    nodes, port = [cluster.worker(), cluster.control_plane()], free_port()
    ports = [f"{cluster.port}:{cluster.inner_port}", f"{port}:30053/udp"]

    changed = cluster.cycle(mounts=[], env={}, ports=ports)

    assert sorted(step["node"] for step in changed["steps"] if step["action"] == "recreate") == sorted(nodes)
    assert f":{port}" in docker("port", cluster.control_plane(), "30053/udp")
    assert docker("exec", cluster.control_plane(), "sh", "-c", 'ls /src; echo "$COLOUR"; cat /data/file') == "\nkept\n"
    for node in changed["cluster"]["nodes"] if cluster.distribution == "k3s" else ():
        (interface,) = set(re.findall(r"--flannel-iface=(\w+)", docker("top", node["name"])))
        assert f" {node['address']}/" in docker("exec", node["name"], "ip", "addr", "show", interface)
    cluster.cycle(network="")
    assert cluster.network not in docker("inspect", "--format={{json .NetworkSettings.Networks}}", *nodes)
    assert cluster.resolve("outside.example.test") == [["192.0.2.10"]]


@pytest.mark.extended
def test_manifests_show_their_diff_and_say_why_they_fail(cluster):
    shop = cluster.folder / "shop.yaml"
    shop.write_text(shop.read_text().replace(PASSWORD, "another-password"))
    diff = cluster.cycle(manifests=cluster.manifests)["diff"]
    assert {name: item["data"] for name, item in diff["after"]["manifests"].items()} == {
        "Secret shop/db": {"password": "******** (changed)"}
    }

    shop.write_text(shop.read_text().replace("{password:", "{renamed:"))
    cluster.ensure(manifests=cluster.manifests)
    assert list(cluster.get("--namespace=shop", "secret", "db")["data"]) == ["renamed"]

    misspelt = shop.read_text().replace("readinessProbe", "readynessProbe")
    assert "readynessProbe" in modules.refuse("cluster", "bad_manifest", name=cluster.name, manifests=[misspelt])["msg"]

    container = {"name": "job", "image": POD_IMAGE, "command": ["busybox", "sh", "-c", "echo no such table; exit 1"]}
    template = {"spec": {"restartPolicy": "Never", "containers": [{**container, "imagePullPolicy": "Never"}]}}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "seed"}}
    failed = modules.fail(
        "cluster", name=cluster.name, manifests=[{**job, "spec": {"backoffLimit": 0, "template": template}}]
    )
    assert (modules.codes(failed), "no such table" in failed["msg"]) == ({"workload_failed"}, True), failed["msg"]


@pytest.mark.extended
def test_addresses_are_left_to_a_service_that_has_the_port_and_to_other_controllers(cluster):
    if cluster.distribution == "k3s":
        pytest.skip("k3s has its own ServiceLB")
    container = {"name": "main", "image": POD_IMAGE, "ports": [{"containerPort": 83, "hostPort": 83}]}
    cluster.start_pod("holder", "", containers=[container])

    def create(name, port, finalizers=(), **spec):
        metadata = {"name": name, "namespace": "shop", "finalizers": finalizers}
        spec = {"type": "LoadBalancer", "selector": {"app": name}, "ports": [{"port": port}], **spec}
        cluster.apply({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})

    pending = {"second": 80, "api": 6443, "host-port": 83}
    for name, port in pending.items():
        create(name, port)
    create("classed", 84, loadBalancerClass="example.test/other")
    create("claimed", 85, ["service.kubernetes.io/load-balancer-cleanup"])
    create("theirs", 81)
    create("free", 82)
    eventually(lambda: addresses(cluster, "free") and addresses(cluster, "theirs"), 20)
    assert [name for name in (*pending, "classed", "claimed") if addresses(cluster, name)] == []

    status = json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.50"}]}}})
    cluster.kubectl("--namespace=shop", "patch", "service/theirs", "--subresource=status", "--patch", status)
    cluster.apply(definition("metallb.io", "v1beta1", "IPAddressPool"))

    eventually(lambda: addresses(cluster, "web") == addresses(cluster, "free") == [], 40)
    assert addresses(cluster, "theirs") == ["192.0.2.50"]
