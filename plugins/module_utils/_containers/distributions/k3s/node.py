"""One k3s node: its container, its process, its files and its etcd."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...._core.commands import failure_lines
from ...._core.deadline import Deadline, NotYetError, attempt
from ...._core.names import host_and_port
from ...._core.times import parse_time
from ...._diagnostics.fatal_lines import FATAL_OR_PANIC
from ...._diagnostics.pod_programs import POD_PROGRAMS_SCRIPT, pod_programs
from ...._k3s import settings
from ...._k3s.etcd import GATEWAY, PEER, Listener
from ...._k3s.paths import NODE_PASSWORD, RANCHER
from ...._k3s.settings import FEATURE_GATES, Values, merge_feature_gates, taint_flags
from ...._kube.dns import client
from ...._kube.dns.corefile import DNS_PORT
from ...._kube.etcd.gateways import Gateway, Reply, RetryableEtcdError, etcd_error
from ...._model.programs import Program
from ...._model.settings import merged_settings
from ...._model.status import Service
from ...engine.api_objects import FORMAT_LABEL, PODMAN_PIDS_LIMIT
from ...engine.client import EngineError
from ...engine.kube import NodeKube
from ...engine.machine import Machine
from ...model.config import REGISTRATION
from ...model.observed import Damage, EngineFacts
from ...model.record import ContainerNode, Record
from .. import resolver_check
from ..base import Cluster, NodeError
from ..container_program import container_program
from ..images import refuses_cgroup_v1
from . import extras, images
from .entrypoint import ADMIN_KUBECONFIG, DATA, ENVIRONMENT, HOLD, JOIN, SCRIPT, SETTINGS, WAITING

K3D_ENTRYPOINT = "/bin/k3d-entrypoint.sh"
_ACTIVITY = f"if [ -e {WAITING} ]; then echo waiting; elif grep -qs ^k3s /proc/[0-9]*/comm; then echo running; fi"
_LOOKUP = 'server=$1; shift; for name; do echo "== $name"; nslookup "$name." "$server" 2>&1 || true; done'


def complete_body(body: dict[str, Any], engine: EngineFacts, *, control_plane: bool) -> None:
    """Adds k3s's entrypoint and privileges to the request that creates a node's container."""
    body["Entrypoint"] = ["/bin/sh", "-c", SCRIPT, "entrypoint"]
    body["Cmd"] = ["server" if control_plane else "agent"]
    body["Env"].append(f"K3S_KUBECONFIG_OUTPUT={ADMIN_KUBECONFIG}")
    host = body["HostConfig"]
    host.update(Privileged=True, Init=True, Tmpfs={"/run": "", "/var/run": ""})
    if engine.remaps_users:
        host["UsernsMode"] = "host"
    if engine.podman:
        host["PidsLimit"] = PODMAN_PIDS_LIMIT
    if engine.cgroup_version > 1:
        # In the host's namespace, the entrypoint would rearrange the host's own cgroups.
        host["CgroupnsMode"] = "private"


def await_boot(machine: Machine, deadline: Deadline) -> None:
    """Waits for the entrypoint. A node that keeps crashing counts as booted: later steps mend it or say why."""

    def booted() -> None:
        data = _inspected(machine, deadline)
        if not data.get("RestartCount") and not _activity(machine, deadline):
            raise NotYetError("its entrypoint has not finished")

    deadline.poll(booted, f"{machine.name} to boot", 0.2)


def service(machine: Machine, deadline: Deadline) -> Service:
    data = _inspected(machine, deadline)
    said = _activity(machine, deadline, resolver_check.SCRIPT).split()
    started, restarts = parse_time(data["State"]["StartedAt"]), data.get("RestartCount") or 0
    return Service("running" in said, started, restarts, resolves=resolver_check.UNRESOLVED not in said)


def programs(machine: Machine, node: ContainerNode, deadline: Deadline) -> list[Program]:
    """Returns k3s, which holds etcd, the control plane, the kubelet and kube-proxy, and the system's pods."""
    k3s = container_program("k3s", machine, _inspected(machine, deadline), deadline)
    if not k3s.running:
        return [k3s]
    script = f"[ ! -e {WAITING} ] || echo waiting\n{POD_PROGRAMS_SCRIPT}"
    # It may crash at any moment.
    output = attempt(lambda: machine.run(["sh", "-c", script], deadline, check=False).text) or ""
    if output.startswith("waiting"):
        return [Program(k3s.name, node.name, running=False)]
    return [k3s, *pod_programs(node.name, output)]


def restart(machine: Machine, deadline: Deadline) -> None:
    machine.stop(deadline)
    machine.start(deadline)
    await_boot(machine, deadline)


def _inspected(machine: Machine, deadline: Deadline) -> Mapping[str, Any]:
    data = machine.inspect(deadline)
    status = data["State"]["Status"] if data else "gone"
    # Podman has no word for the moment between a crash and the restart.
    between = data and machine.engine.facts.podman and data.get("RestartCount")
    if data is None or not (between or status in ("running", "restarting")):
        raise NodeError(machine.name, f"The container {machine.name} is {status}.")
    return data


def _activity(machine: Machine, deadline: Deadline, more: str = "") -> str:
    """Returns waiting while the entrypoint holds k3s back, running once k3s runs, or an empty text.

    The output of the script `more` follows, which gets the node's name.
    """
    try:
        return machine.run(["sh", "-c", _ACTIVITY + more, "sh", machine.name], deadline, check=False).text.strip()
    except EngineError:
        # It has just crashed.
        return ""


def is_ours(machine: Machine, deadline: Deadline) -> bool:
    """Whether we created the container, and not k3d."""
    return FORMAT_LABEL in ((machine.inspect(deadline) or {}).get("Config", {}).get("Labels") or {})


def damage(machine: Machine, node: ContainerNode, deadline: Deadline) -> Damage | None:
    configured = machine.has(f"{RANCHER}/{JOIN}", deadline)
    if not node.is_control_plane:
        return None if configured and machine.read(NODE_PASSWORD, deadline) else Damage.WIPED
    stored = any(machine.has(path, deadline) for path in (DATA.etcd_wal, DATA.sqlite))
    if not stored or machine.has(DATA.tombstone, deadline):
        return Damage.WIPED
    return None if configured else Damage.UNCONFIGURED


def log(machine: Machine, deadline: Deadline) -> str:
    return failure_lines(machine.console(deadline, tail=400), FATAL_OR_PANIC)


def hold(machine: Machine, deadline: Deadline, reason: bytes = b"held\n") -> None:
    """Restarts the container with no k3s and no pod in it, so that its files can be worked on."""
    machine.put(RANCHER, {HOLD: reason}, deadline)
    if _activity(machine, deadline) == "waiting":
        return
    machine.stop(deadline, grace=0)
    if not is_ours(machine, deadline):
        install_entrypoint(machine, deadline)
    machine.start(deadline)

    def waiting() -> None:
        _inspected(machine, deadline)
        if _activity(machine, deadline) != "waiting":
            raise NotYetError("its entrypoint has not finished")

    deadline.poll(waiting, f"{machine.name} to boot", 0.2)


def release(machine: Machine, deadline: Deadline) -> None:
    """Lets k3s start again after `hold`."""
    machine.put(RANCHER, {HOLD: b""}, deadline)


def write_environment(machine: Machine, variables: bytes, deadline: Deadline) -> None:
    machine.put(RANCHER, {ENVIRONMENT: variables}, deadline)


def prepare_for_extra_network(machine: Machine, deadline: Deadline) -> None:
    if not is_ours(machine, deadline):
        install_entrypoint(machine, deadline)


def install_entrypoint(machine: Machine, deadline: Deadline) -> None:
    """Overwrites k3d's entrypoint with ours. k3d writes its own again whenever it starts the node."""
    folder, _slash, name = K3D_ENTRYPOINT.rpartition("/")
    machine.put(folder, {name: SCRIPT.encode()}, deadline, mode=0o755)


def given_settings(record: Record, node: ContainerNode) -> Values:
    """Returns the user's settings for a node that we created."""
    own = record.config.of(node.name, node.role)
    values = merged_settings(record.settings_of(node.role), own.get(REGISTRATION, {}))
    return merged_settings(values, own.get("extraArgs", {}))


def write_settings(cluster: Cluster, node: ContainerNode) -> None:
    machine, record, deadline = cluster.machine(node.name), cluster.record, cluster.deadline
    # k3d's nodes have the inherited ones on their command line.
    values = given_settings(record, node) if is_ours(machine, deadline) else record.settings.get(node.role.value, {})
    extras.write_files(cluster, node)
    complete = node_settings(values, record, node, cluster.engine.facts, images.version(machine, deadline))
    machine.put(RANCHER, {SETTINGS: settings.config_file(complete)}, deadline)


def write_join(machine: Machine, values: Mapping[str, object], deadline: Deadline) -> None:
    """Writes the settings that say which cluster the node belongs to. k3s does not start without them."""
    # Through a rename where the entrypoint may be watching, so that k3s never reads half a file.
    if _activity(machine, deadline) == "waiting":
        machine.write(f"{RANCHER}/{JOIN}", settings.config_file(values), deadline)
    else:
        machine.put(RANCHER, {JOIN: settings.config_file(values)}, deadline)


def kube(machine: Machine) -> NodeKube:
    # By its own name: in the image, `k3s kubectl` fails.
    return NodeKube(machine, ["kubectl", "--kubeconfig", ADMIN_KUBECONFIG])


def lookup(machine: Machine) -> client.Lookup:
    def ask(server: client.Server, names: Sequence[str], deadline: Deadline) -> dict[str, set[str]]:
        where = server.address if server.port == DNS_PORT else host_and_port(server.address, server.port)
        return parse_lookups(machine.shell(_LOOKUP, deadline, where, *names).text)

    return ask


def parse_lookups(output: str) -> dict[str, set[str]]:
    """Returns each name's addresses and an alias's target. BusyBox's nslookup lists the server's address first."""
    found = {}
    for part in re.split(r"(?m)^== ", output)[1:]:
        name, _newline, text = part.partition("\n")
        target = re.findall(r"canonical name = (\S+)", text.lower())[:1]
        if not (target or re.search(r"(?im)^Name:|can't (find|resolve)|answer:", text)) or "timed out" in text:
            raise NotYetError("CoreDNS did not answer")
        found[name] = {*target, *re.findall(r"(?m)^Address(?: [0-9]+)?:\s+(\S+)", text.partition("Name:")[2])}
    return found


class KubectlGateway(Gateway):
    """Reaches etcd's gateway with kubectl: it is on the node's loopback, and the image has no other TLS client."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine.name)
        self._machine = machine

    def send(self, path: str, body: bytes, deadline: Deadline) -> str:
        # Only at this level does kubectl show an error that is not in Kubernetes's form.
        argv = [*etcd_client(), "-v=8", "create", "--raw", path, "-f", "-"]
        try:
            done = self._machine.run(argv, deadline, body, check=False)
        except EngineError as error:
            raise RetryableEtcdError(f"etcd on {self.name} does not answer") from error
        if not done.status:
            return done.text
        said = re.search(r'etcdserver: [^"\\\n]+', done.stderr)
        if said is None:
            raise RetryableEtcdError(f"etcd on {self.name} does not answer")
        raise etcd_error(said[0], retryable="(ServiceUnavailable)" in done.stderr)

    def members_without_quorum(self, deadline: Deadline) -> list[Reply] | None:
        # The peer port offers HTTP/2 and then does not speak it.
        argv = ["env", "DISABLE_HTTP2=1", *etcd_client(PEER), "get", "--raw", "/members"]
        return self.peer_listing(self._machine.run(argv, deadline).text)


def etcd_client(listener: Listener = GATEWAY) -> list[str]:
    """Returns a kubectl command that talks to a port of the node's own etcd."""
    ca, certificate, key = listener.tls_files(DATA.etcd_tls)
    return [
        *("kubectl", "--kubeconfig", "/dev/null", "--server", f"https://{listener.address}"),
        *("--certificate-authority", ca, "--client-certificate", certificate, "--client-key", key),
    ]


def node_settings(
    values: Mapping[str, Any], record: Record, node: ContainerNode, engine: EngineFacts, version: str
) -> Values:
    """Returns the settings that we need on a node, with the user's `values` on top."""
    kubelet = [f"{FEATURE_GATES}KubeletInUserNamespace=true"] if engine.rootless else []
    if engine.cgroup_version == 1 and refuses_cgroup_v1(version):
        kubelet.append("fail-cgroupv1=false")
    taints = taint_flags(node.labels_and_taints, values.get("node-taint", ()))
    ours: Values = {"node-ip": node.address, "kubelet-arg": kubelet, "node-taint": taints}
    if node.is_control_plane:
        ours["tls-san"] = [*record.api_names(engine.host), *filter(None, [record.balancer_address])]
    merged = merged_settings(ours, values)
    return {
        key: merge_feature_gates(value) if key.endswith("-arg") else value
        for key, value in merged.items()
        if value != []
    }
