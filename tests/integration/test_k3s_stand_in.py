"""The k3s stand-in works, and has the faults that the collection must avoid. Nothing here uses the collection."""

from __future__ import annotations

import json
import os
import socket
from collections.abc import Iterator

import pytest

from support.live.k3d_like import K3d, free_port, put_files, wait_until

pytestmark = pytest.mark.extended

DB = "/var/lib/rancher/k3s/server/db"
CUSTOM = """host.example.test:53 {
    hosts {
        192.0.2.77 host.example.test
    }
}
"""


def node_hosts(k3d: K3d) -> set[str]:
    text = k3d.kubectl("get", "--namespace=kube-system", "configmap/coredns", "--output=jsonpath={.data.NodeHosts}")
    return {line.split()[1] for line in text.splitlines()}


def await_answer(k3d: K3d, node: str, name: str, address: str) -> None:
    """Ask the cluster's DNS Service from a node."""
    command = ("timeout", "3", "nslookup", "-type=a", name, "10.43.0.10")
    wait_until(lambda: f"Address: {address}\n" in k3d.attempt(node, *command)[1], f"{name} to resolve on {node}")


def await_api(k3d: K3d, node: str) -> None:
    wait_until(lambda: k3d.ready(node), f"the API of {node}")


def reset(k3d: K3d, node: str) -> tuple[int, str]:
    """Run `k3s server --cluster-reset` as a stopped node."""
    stopped = k3d.container(node)
    once = k3d.client.containers.create(
        os.environ["EVENKEEL_K3S_IMAGE"],
        ["server", "--cluster-reset", f"--node-ip={stopped.labels['k3d.node.staticIP']}"],
        hostname=node,
        environment=stopped.attrs["Config"]["Env"],
        volumes_from=[node],
        network=k3d.network,
        privileged=True,
    )
    try:
        once.start()
        return once.wait(timeout=120)["StatusCode"], once.logs().decode()
    finally:
        once.remove(force=True)


class TestOneServer:
    @pytest.fixture(scope="class")
    @classmethod
    def port(cls) -> int:
        return free_port()

    @pytest.fixture(scope="class")
    @classmethod
    def k3d(cls, port: int) -> Iterator[K3d]:
        with K3d() as cluster:
            yield cluster.create(1, 1, subnet="auto", ports={port: 30080})

    def test_path_holds_what_the_official_image_has(self, k3d: K3d) -> None:
        present = ["awk", "crictl", "ctr", "iptables", "kubectl", "mount", "nslookup", "sed", "timeout", "wget"]
        absent = ["bash", "curl", "etcd", "etcdctl", "nc", "openssl", "pgrep", "python3"]
        script = 'for name; do ! command -v "$name" >/dev/null || echo "$name"; done'
        assert k3d.run(k3d.agent(0), "sh", "-c", script, "sh", *present, *absent).split() == present
        assert 'unknown command "kubectl"' in k3d.attempt(k3d.server(0), "k3s", "kubectl", "version")[1]

    def test_agent_rejects_a_server_setting(self, k3d: K3d) -> None:
        put_files(k3d.container(k3d.agent(0)), {"/tmp/wrong.yaml": "cluster-init: true\n"})
        status, output = k3d.attempt(k3d.agent(0), "k3s", "agent", "--config=/tmp/wrong.yaml")
        assert status == 1
        assert "flag provided but not defined: -cluster-init" in output

    def test_dns_serves_cluster_outside_and_custom_names(self, k3d: K3d) -> None:
        system = "--namespace=kube-system"
        k3d.kubectl("create", system, "configmap", "coredns-custom", f"--from-literal=test.server={CUSTOM}")
        # A new pod sees both at once; a running one takes up to two minutes.
        wait_until(lambda: "host.k3d.internal" in node_hosts(k3d), "k3d's record")
        k3d.kubectl("rollout", "restart", system, "deployment/coredns")
        for node in (k3d.server(0), k3d.agent(0)):
            await_answer(k3d, node, "host.example.test", "192.0.2.77")
            await_answer(k3d, node, "kubernetes.default.svc.cluster.local", "10.43.0.1")
            await_answer(k3d, node, "outside.example.test", "192.0.2.10")
            await_answer(k3d, node, "host.k3d.internal", k3d.gateway)

    def test_pod_on_the_agent_answers_through_the_balancer(self, k3d: K3d, port: int) -> None:
        wait_until(lambda: "default" in k3d.kubectl("get", "serviceaccounts", "--output=name"), "the service account")
        placement = f"--overrides={json.dumps({'spec': {'nodeName': k3d.agent(0)}})}"
        image = ("--image=lab/busybox", "--image-pull-policy=Never", "--labels=app=web")
        k3d.kubectl("run", "web", *image, placement, "--", "nc", "-ll", "-p", "80", "-e", "echo", "hello")
        k3d.kubectl("create", "service", "nodeport", "web", "--tcp=80", "--node-port=30080")

        def answers() -> bool:
            try:
                with socket.create_connection(("127.0.0.1", port), timeout=3) as connection:
                    return connection.recv(16) == b"hello\n"
            except OSError:
                return False

        wait_until(answers, "the pod to answer")
        assert k3d.kubectl("exec", "web", "--", "hostname") == "web\n"

    def test_agent_with_a_new_password_is_rejected_until_its_node_is_deleted(self, k3d: K3d) -> None:
        agent = k3d.agent(0)
        k3d.run(agent, "rm", "/etc/rancher/node/password")
        k3d.container(agent).stop(timeout=0)
        k3d.launch(agent)
        k3d.await_log(agent, "Node password rejected")
        k3d.kubectl("delete", "node", "--wait=false", agent)
        k3d.await_log(agent, "Successfully registered node")

    def test_cluster_init_migrates_sqlite(self, k3d: K3d) -> None:
        server = k3d.server(0)
        k3d.kubectl("create", "configmap", "kept")
        assert "state.db" in k3d.run(server, "ls", DB).split()
        assert k3d.run(server, "ls", f"{DB}/etcd").split() == ["name"]
        put_files(k3d.container(server), {"/etc/rancher/k3s/config.yaml": "cluster-init: true\n"})
        k3d.stop(timeout=0)
        k3d.start()
        assert {"state.db", "state.db.migrated"} & set(k3d.run(server, "ls", DB).split()) == {"state.db.migrated"}
        assert [member["peerURLs"] for member in k3d.members(server)] == [[f"https://{k3d.address(server)}:2380"]]
        k3d.kubectl("get", "configmap", "kept")


class TestFiveServers:
    """Each test takes the cluster as the one before left it."""

    @pytest.fixture(scope="class")
    @classmethod
    def k3d(cls) -> Iterator[K3d]:
        with K3d() as cluster:
            yield cluster.create(4, subnet="auto", balancer=False)

    @pytest.fixture(scope="class")
    @classmethod
    def hosts_before_the_fifth(cls, k3d: K3d) -> set[str]:
        """Adds the fifth server."""
        hosts = wait_until(lambda: "host.k3d.internal" in (names := node_hosts(k3d)) and names, "k3d's record")
        fifth = k3d.add_node(f"{k3d.name}-spare", "server")
        voters = ("kubectl", "wait", "--for=condition=EtcdIsVoter", "--timeout=5s", "node", *k3d.nodes("server"))
        wait_until(lambda: k3d.attempt(fifth, *voters)[0] == 0, "five Nodes that are voters")
        return hosts

    @pytest.fixture
    def servers(self, k3d: K3d, hosts_before_the_fifth: set[str]) -> list[str]:  # noqa: ARG002
        return k3d.nodes("server")

    def test_adding_a_server_loses_a_node_hosts_record(
        self, k3d: K3d, hosts_before_the_fifth: set[str], servers: list[str]
    ) -> None:
        assert "host.k3d.internal" in hosts_before_the_fifth
        wait_until(lambda: node_hosts(k3d) >= set(servers), "the nodes' own records")
        assert node_hosts(k3d) == set(servers)

    def test_starting_them_one_by_one_blocks(self, k3d: K3d, servers: list[str]) -> None:
        assert [member.get("isLearner", False) for member in k3d.members(servers[4])] == [False] * 5
        k3d.stop(timeout=0)
        with pytest.raises(TimeoutError, match=f"{servers[1]} to log 'k3s is up and running'"):
            k3d.start(timeout=25)
        k3d.await_log(servers[1], "Failed to test data store connection")

        # All that it lacked was a third voter.
        k3d.launch(servers[2])
        k3d.await_log(servers[1], "k3s is up and running")

    def test_deleting_a_node_removes_its_member_only_if_the_address_matches(self, k3d: K3d, servers: list[str]) -> None:
        await_api(k3d, servers[0])
        k3d.kubectl("annotate", "--overwrite", "node", servers[3], "etcd.k3s.cattle.io/node-address=192.0.2.99")
        k3d.kubectl("delete", "node", "--timeout=60s", *servers[3:])
        assert sorted(member["name"].rpartition("-")[0] for member in k3d.members(servers[0])) == servers[:4]

    def test_reset_leaves_one_member_and_the_data(self, k3d: K3d, servers: list[str]) -> None:
        await_api(k3d, servers[0])
        k3d.kubectl("create", "configmap", "kept")
        k3d.stop(timeout=0)

        status, output = reset(k3d, servers[1])
        assert status == 1
        assert "cannot perform cluster-reset while server URL is set" in output
        status, output = reset(k3d, servers[0])
        assert status == 0, output

        k3d.launch(servers[0])
        await_api(k3d, servers[0])
        assert len(k3d.members(servers[0])) == 1
        k3d.kubectl("get", "configmap", "kept")
