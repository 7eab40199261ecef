"""Create, label and start containers as k3d 5 does, faults included. The k3d program cannot be had in the lab."""

from __future__ import annotations

import contextlib
import io
import ipaddress
import json
import os
import secrets
import socket
import tarfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import docker
import yaml
from docker.models.containers import Container

VERSION = "v5.8.3"
COREDNS_MANIFEST = "/var/lib/rancher/k3s/server/manifests/coredns.yaml"

# k3d's wrapper: k3s is a background job, and a server is uncordoned at each start and drained at each stop.
# If k3s dies before the uncordon has worked, the container keeps running.
ENTRYPOINT = """#!/bin/sh
set -eu
for fix in /bin/k3d-entrypoint-*.sh; do "$fix" >>/var/log/k3d-entrypoints.log 2>&1; done
role=$1
/bin/k3s "$@" &
k3s=$!
while [ "$role" = server ] && ! kubectl uncordon "$HOSTNAME"; do sleep 3; done
leave() {
    [ "$role" != server ] ||
        kubectl drain "$HOSTNAME" --force --delete-emptydir-data --ignore-daemonsets --disable-eviction
    kill "$k3s"
    wait "$k3s"
}
trap leave TERM INT QUIT HUP
wait "$k3s"
"""
FIXES = {
    "mounts": "mount --make-rshared /",
    "cgroupv2": """cd /sys/fs/cgroup
[ -f cgroup.controllers ] || exit 0
mkdir -p init
for pid in $(cat cgroup.procs); do echo "$pid" >init/cgroup.procs || true; done
for controller in $(cat cgroup.controllers); do echo "+$controller" >cgroup.subtree_control; done""",
    "dns": """iptables-save | awk '
    { sub(/-d 127.0.0.11/, "-d GATEWAY"); sub(/--to-source :53/, "--to-source GATEWAY:53"); print }
    /^-A OUTPUT .* -j DOCKER_OUTPUT/ { $2 = "PREROUTING"; print }' | iptables-restore
settings=$(sed s/127.0.0.11/GATEWAY/ /etc/resolv.conf)
echo "$settings" >/etc/resolv.conf""",
}


def wait_until(condition: Callable[[], object], what: str, timeout: float = 120):
    """Return the condition's first true value, or raise TimeoutError."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:.0f} s for {what}")
        time.sleep(0.5)
    return value


def put_files(container: Container, files: dict[str, str], mode: int = 0o744) -> None:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(path.lstrip("/"))
            entry.size, entry.mode, entry.mtime = len(text.encode()), mode, int(time.time())
            tar.addfile(entry, io.BytesIO(text.encode()))
    container.put_archive("/", archive.getvalue())


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class K3d:
    """One cluster. A node is given by its container's name; `server(0)` and `agent(0)` spell k3d's."""

    def __init__(self, name: str | None = None, docker_host: str | None = None) -> None:
        self.name = name or f"t{secrets.token_hex(3)}"
        self.client = docker.DockerClient(docker_host or os.environ["DOCKER_HOST"], timeout=120)
        self.network = f"k3d-{self.name}"
        self.volume = f"{self.network}-images"
        self.balancer = f"{self.network}-serverlb"
        self.token = secrets.token_hex(10)
        self.api_port = free_port()
        self.url = f"https://{self.server(0)}:6443"
        self.labels: dict[str, str] = {}
        self.gateway = ""
        self.ports: list[int] = []
        self.old_log_size: dict[str, int] = {}

    def __enter__(self) -> K3d:
        return self

    def __exit__(self, *_) -> None:
        self.delete()

    def server(self, index: int) -> str:
        return f"{self.network}-server-{index}"

    def agent(self, index: int) -> str:
        return f"{self.network}-agent-{index}"

    def nodes(self, role: str | None = None) -> list[str]:
        labels = [f"k3d.cluster={self.name}", *([f"k3d.role={role}"] if role else [])]
        found = self.client.api.containers(all=True, filters={"label": labels})
        return sorted(container["Names"][0].lstrip("/") for container in found)

    def container(self, node: str) -> Container:
        return self.client.containers.get(node)

    def address(self, node: str) -> str:
        return self.container(node).attrs["NetworkSettings"]["Networks"][self.network]["IPAddress"]

    def log(self, node: str) -> str:
        """What the node has logged since this object last started it."""
        return self.container(node).logs()[self.old_log_size.get(node, 0) :].decode(errors="replace")

    def attempt(self, node: str, *command: str) -> tuple[int, str]:
        status, output = self.container(node).exec_run(command)
        return status, output.decode()

    def run(self, node: str, *command: str) -> str:
        status, output = self.attempt(node, *command)
        assert status == 0, f"{node}: {command}: {output}"
        return output

    def kubectl(self, *arguments: str, node: str | None = None) -> str:
        return self.run(node or self.server(0), "kubectl", *arguments)

    def ready(self, node: str) -> bool:
        """Whether this server's API, and so its etcd, works."""
        return self.attempt(node, "kubectl", "get", "--raw=/readyz", "--request-timeout=5s")[0] == 0

    def members(self, node: str) -> list[dict]:
        """etcd's members as this server has them, from the JSON gateway."""
        tls = "/var/lib/rancher/k3s/server/tls/etcd"
        command = (
            "echo {} | kubectl --kubeconfig /dev/null --server https://127.0.0.1:2382"
            f" --certificate-authority {tls}/server-ca.crt --client-certificate {tls}/client.crt"
            f" --client-key {tls}/client.key create --raw /v3/cluster/member/list -f -"
        )
        return json.loads(self.run(node, "sh", "-c", command))["members"]

    def create(  # noqa: PLR0913
        self,
        servers: int = 1,
        agents: int = 0,
        *,
        subnet: str | None = None,
        balancer: bool = True,
        ports: dict[int, int] | None = None,
        server_args: Sequence[str] = (),
        start: bool = True,
    ) -> K3d:
        """`k3d cluster create`. One server uses SQLite, unless `server_args` holds --cluster-init.

        `subnet`, a range or "auto", pins the servers' addresses and no others. `ports` maps host ports to the
        nodes' TCP ports, as `--port HOST:NODE@loadbalancer` does.
        """
        hosts = self.create_network(subnet)
        self.client.volumes.create(self.volume, labels={"app": "k3d", "k3d.cluster": self.name})
        self.labels["k3d.server.loadbalancer"] = self.balancer if balancer else ""
        api = {6443: ("0.0.0.0", self.api_port)}
        for index in range(servers):
            first = index == 0
            labels = {"k3d.server.init": str(first).lower()} if servers > 1 else {}
            if subnet:
                labels["k3d.node.staticIP"] = str(hosts[index + 2 + balancer])
            arguments = [*server_args, *(["--cluster-init"] if first and servers > 1 else [])]
            published = api if first and not balancer else {}
            self.create_node(self.server(index), "server", arguments, labels, published)
        for index in range(agents):
            self.create_node(self.agent(index), "agent")
        if balancer:
            self.ports = list((ports or {}).values())
            published = api | {port: ("", host_port) for host_port, port in (ports or {}).items()}
            self.create_container(self.balancer, "loadbalancer", {}, published, {})
            self.configure_balancer(self.nodes("server") + self.nodes("agent"))
        if start:
            self.start(creating=True)
        return self

    def create_network(self, subnet: str | None) -> ipaddress.IPv4Network:
        ipam = None
        if subnet == "auto":
            trial = self.client.networks.create(self.network)
            subnet = trial.attrs["IPAM"]["Config"][0]["Subnet"]
            trial.remove()
        if subnet:
            pool = docker.types.IPAMPool(subnet, gateway=str(ipaddress.ip_network(subnet)[1]))
            ipam = docker.types.IPAMConfig(pool_configs=[pool])
        options = {"com.docker.network.bridge.enable_ip_masquerade": "true"}
        network = self.client.networks.create(self.network, "bridge", options, ipam, labels={"app": "k3d"})
        hosts = ipaddress.ip_network(network.attrs["IPAM"]["Config"][0]["Subnet"])
        self.gateway = str(hosts[1])
        self.labels = {
            "app": "k3d",
            "k3d.version": VERSION,
            "k3d.cluster": self.name,
            "k3d.cluster.url": self.url,
            "k3d.cluster.token": self.token,
            "k3d.cluster.imageVolume": self.volume,
            "k3d.cluster.network": self.network,
            "k3d.cluster.network.id": network.id,
            "k3d.cluster.network.iprange": str(hosts),
            "k3d.cluster.network.external": "false",
        }
        return hosts

    def create_node(self, name: str, role: str, arguments: Sequence[str] = (), labels=None, published=None) -> None:
        """Create a k3s container without starting it. All but the first server join through that one."""
        labels, command = dict(labels or {}), [role, *arguments]
        if role == "server":
            api = {"host": "0.0.0.0", "hostIP": "0.0.0.0", "port": str(self.api_port)}
            labels |= {f"k3d.server.api.{key}": value for key, value in api.items()}
            for host in filter(None, ["0.0.0.0", self.labels["k3d.server.loadbalancer"]]):
                command += ["--tls-san", host]
        environment = {"K3S_TOKEN": self.token, "K3S_KUBECONFIG_OUTPUT": "/output/kubeconfig.yaml"}
        if name != self.server(0):
            environment["K3S_URL"] = self.url
        settings = {"entrypoint": ["/bin/k3d-entrypoint.sh"], "command": command, "environment": environment}
        self.create_container(name, role, labels, published or {}, settings)
        fixes = {f"/bin/k3d-entrypoint-{fix}.sh": f"#!/bin/sh\nset -eu\n{text}\n" for fix, text in FIXES.items()}
        fixes = {path: text.replace("GATEWAY", self.gateway) for path, text in fixes.items()}
        put_files(self.container(name), {"/bin/k3d-entrypoint.sh": ENTRYPOINT, **fixes})

    def create_container(self, name: str, role: str, labels: dict, published: dict, settings: dict) -> None:
        api = self.client.api
        host_config = api.create_host_config(
            privileged=True,
            init=True,
            userns_mode="host",
            tmpfs={"/run": "", "/var/run": ""},
            restart_policy={"Name": "unless-stopped"},
            network_mode="bridge",
            binds=[f"{self.volume}:/k3d/images"],
            port_bindings=published,
        )
        endpoint = api.create_endpoint_config(ipv4_address=labels.get("k3d.node.staticIP"))
        api.create_container(
            os.environ["EVENKEEL_BALANCER_IMAGE" if role == "loadbalancer" else "EVENKEEL_K3S_IMAGE"],
            name=name,
            hostname=name,
            labels=self.labels | labels | {"k3d.role": role},
            ports=list(published),
            host_config=host_config,
            networking_config=api.create_networking_config({self.network: endpoint}),
            **settings,
        )

    def configure_balancer(self, targets: list[str]) -> None:
        """Write k3d's values.yaml, and the same for HAProxy, which like nginx resolves names once, at load."""
        routes = {6443: self.nodes("server")} | {port: list(targets) for port in self.ports}
        values = {"ports": {f"{port}.tcp": nodes for port, nodes in routes.items()}}
        values["settings"] = {"workerConnections": 1024}
        lines = ["defaults", "mode tcp", "timeout connect 2s", "timeout client 600s", "timeout server 600s"]
        lines += ["retries 5", "option redispatch 1"]
        for port, nodes in routes.items():
            lines += [f"listen port_{port}", f"bind :{port}", *(f"server {node} {node}:{port}" for node in nodes)]
        files = {
            "/etc/confd/values.yaml": yaml.safe_dump(values),
            "/usr/local/etc/haproxy/haproxy.cfg": "\n".join(lines) + "\n",
        }
        put_files(self.container(self.balancer), files)

    def launch(self, node: str) -> None:
        """Start one container and return at once."""
        container = self.container(node)
        self.old_log_size[node] = 0 if container.status == "created" else len(container.logs())
        container.start()

    def await_log(self, node: str, message: str, timeout: float = 120) -> None:
        try:
            wait_until(lambda: message.lower() in self.log(node).lower(), f"{node} to log {message!r}", timeout)
        except TimeoutError as error:
            raise TimeoutError(f"{error}; it last said:\n{self.log(node)[-2000:]}") from None

    def start(self, timeout: float = 120, *, creating: bool = False) -> None:
        """`k3d cluster start`: servers one by one, each until a log line. k3d itself has no timeout for that."""
        joiners = []
        for node in sorted(self.nodes("server"), key=lambda node: node != self.server(0)):
            self.launch(node)
            if self.container(node).labels.get("k3d.server.init") == "true":
                self.await_log(node, "Containerd is now running" if creating else "Running kube-apiserver", timeout)
            else:
                self.await_log(node, "k3s is up and running", timeout)
                joiners.append(node)
        for node in self.nodes("agent"):
            self.launch(node)
        for node in self.nodes("agent"):
            self.await_log(node, "Successfully registered node", timeout)
        for node in self.nodes("loadbalancer"):
            self.launch(node)
        self.inject_hosts(joiners[0])

    def inject_hosts(self, node: str) -> None:
        """Put host.k3d.internal and the network's members into NodeHosts in one server's CoreDNS manifest."""
        if "coredns" in " ".join(self.container(node).attrs["Config"]["Cmd"]):
            return
        # k3d waits for one server only, and so can lose the records at once to another that is still starting.
        for server in self.nodes("server"):
            self.await_log(server, "Cluster dns configmap")
        records = [(self.gateway, "host.k3d.internal"), *((self.address(name), name) for name in self.nodes())]
        documents = list(yaml.safe_load_all(self.run(node, "cat", COREDNS_MANIFEST)))
        for document in documents:
            if document["kind"] == "ConfigMap":
                document["data"]["NodeHosts"] = "".join(f"{address} {name}\n" for address, name in records if address)
        put_files(self.container(node), {COREDNS_MANIFEST: yaml.safe_dump_all(documents)})

    def add_node(self, name: str, role: str, arguments: Sequence[str] = (), *, wait: bool = True) -> str:
        """`k3d node create NAME`. Return the container's name, which does not hold the cluster's."""
        node = f"k3d-{name}-0"
        self.create_node(node, role, arguments, {"k3d.server.init": "false"} if role == "server" else {})
        self.launch(node)
        if wait:
            self.await_log(node, "k3s is up and running" if role == "server" else "Successfully registered node")
        if wait and role == "server" and self.nodes("loadbalancer"):
            self.configure_balancer(self.nodes("server"))
            self.container(self.balancer).kill("SIGUSR2")
        return node

    def stop(self, timeout: int = 10) -> None:
        """`k3d cluster stop`, but all at once. A timeout of 0 is a power cut."""
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda node: self.container(node).stop(timeout=timeout), self.nodes()))

    def delete(self) -> None:
        """`k3d cluster delete`: whatever carries the cluster's labels, and the network."""
        for node in self.nodes():
            # Podman would wait ten seconds for each.
            with contextlib.suppress(docker.errors.APIError):
                self.client.api.stop(node, timeout=0)
            self.client.api.remove_container(node, v=True, force=True)
        for volume in self.client.volumes.list(filters={"label": f"k3d.cluster={self.name}"}):
            volume.remove()
        with contextlib.suppress(docker.errors.NotFound):
            self.client.api.remove_network(self.network)
        self.client.close()
