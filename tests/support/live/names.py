"""Wildcards, aliases and names on nodes, in a cluster in containers that has one node."""

from __future__ import annotations

import os
import socket
import uuid
from contextlib import contextmanager
from select import select

from support import modules
from support.live.clusters import attempt, docker, eventually, free_port

REGISTRY = "registry.names.test"


def hosts_file(node):
    return docker("exec", node, "cat", "/etc/hosts")


def output_of(cluster, command, **spec):
    pod = f"names-{uuid.uuid4().hex[:6]}"
    cluster.start_pod(pod, command, **spec)
    waited = ("wait", "--for=jsonpath={.status.phase}=Succeeded", f"pod/{pod}", "--timeout=40s")
    done = attempt("kubectl", f"--kubeconfig={cluster.kubeconfig}", *waited)
    assert not done.returncode, cluster.kubectl("describe", "pod", pod)
    said = cluster.kubectl("logs", pod).split()
    cluster.kubectl("delete", "pod", pod, "--wait=false")
    return said


def check_names(cluster):
    node, service = cluster.control_plane(), cluster.get("service", "kubernetes")["spec"]["clusterIP"]
    before = hosts_file(node)
    (gateway,) = (line.split()[0] for line in before.splitlines() if "host.docker.internal" in line)
    hosts = {
        "*.apps.test": "kubernetes.default.svc",
        "*.eu.apps.test": "192.0.2.1",
        "db.eu.apps.test": "outside.example.test",
        "laptop.test": "host.docker.internal",
    }

    result = modules.cycle("coredns_hosts", witness=lambda: hosts_file(node), cluster=cluster.name, hosts=hosts)

    assert result["node_hosts"] == {"db.eu.apps.test": ["192.0.2.10"], "laptop.test": [gateway]}
    assert "192.0.2.10 db.eu.apps.test\n" in hosts_file(node)
    names = ("a.b.apps.test", "a.eu.apps.test", "db.eu.apps.test", "apps.test", "laptop.test")
    assert cluster.resolve(*names) == [[service], ["192.0.2.1"], ["192.0.2.10"], [], [gateway]]
    with socket.create_server((gateway, 0)) as reachable, socket.create_server(("127.0.0.1", 0)) as hidden:
        ports = " ".join(str(server.getsockname()[1]) for server in (reachable, hidden))
        output_of(cluster, f"for port in {ports}; do busybox timeout 1 busybox nc host.docker.internal $port; done; :")
        assert select([reachable, hidden], [], [], 0)[0] == [reachable]

    failed = modules.fail("coredns_hosts", cluster=cluster.name, hosts={"typo.test": "wbe.default.svc"})
    assert (modules.codes(failed), failed["changed"]) == ({"alias_unresolved"}, False), failed["msg"]
    modules.succeed("coredns_hosts", cluster=cluster.name, hosts=hosts, state="absent", wait=False)
    assert hosts_file(node) == before


@contextmanager
def registry_for(cluster, network):
    """Yields the container's name, and a function that pushes a new build of app:1 and returns what that prints."""
    name, port, images = f"{cluster.name}-names", free_port(), []
    publish = f"--publish=127.0.0.1:{port}:5000"

    def push():
        text, tag = uuid.uuid4().hex, f"localhost:{port}/app:1"
        docker("run", "--network=none", f"--name={text}", "lab/busybox", "busybox", "sh", "-c", f"echo {text} >/built")
        images.append(docker("commit", text, tag).strip())
        docker("rm", text)
        docker("push", tag)
        return [text]

    docker("run", "--detach", f"--name={name}", f"--network={network}", publish, os.environ["EVENKEEL_REGISTRY_IMAGE"])
    try:
        eventually(lambda: "listening on" in attempt("docker", "logs", name).stderr, 20)
        yield name, push
    finally:
        docker("rm", "--force", "--volumes", name)
        attempt("docker", "rmi", "--force", *images)


def check_names_last(cluster):
    """Nodes pull by a record's name: at once, when they are added later, after a restart and in a new container."""
    first, worker, host = cluster.control_plane(), cluster.worker(), f"{REGISTRY}:5000"

    def pulled_on(node, policy="Always"):
        container = {"name": "main", "image": f"{host}/app:1", "imagePullPolicy": policy}
        return output_of(
            cluster, "", containers=[{**container, "command": ["busybox", "cat", "/built"]}], nodeName=node
        )

    created = cluster.ensure(registries={"mirrors": {host: {"endpoint": [f"http://{host}"]}}})
    with registry_for(cluster, created["cluster"]["network"]) as (container, push):
        built = push()
        modules.succeed("coredns_hosts", cluster=cluster.name, hosts={REGISTRY: container})
        assert pulled_on(first) == built
        rebuilt = push()
        assert [pulled_on(first, "IfNotPresent"), pulled_on(first)] == [built, rebuilt]

        cluster.ensure(workers=1)
        assert pulled_on(worker) == rebuilt
        docker("restart", "--time=0", worker)
        eventually(lambda: REGISTRY in hosts_file(worker), 30)
        docker("rm", "--force", worker)
        cluster.ensure()
        assert pulled_on(worker) == rebuilt

        docker("stop", "--time=0", worker)
        modules.succeed("coredns_hosts", cluster=cluster.name, hosts={REGISTRY: "192.0.2.9"}, wait=False)
        docker("start", worker)
        eventually(lambda: f"192.0.2.9 {REGISTRY}\n" in hosts_file(worker), 30)
    cluster.ensure(workers=0)
    modules.succeed("coredns_hosts", cluster=cluster.name, hosts={REGISTRY: None}, state="absent", wait=False)
    assert REGISTRY not in hosts_file(first)
