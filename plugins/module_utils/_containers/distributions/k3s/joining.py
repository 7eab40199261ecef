"""Starting a new cluster on its first server, and joining every other node to it."""

from __future__ import annotations

import secrets
from collections.abc import Callable

from ...._core.deadline import Deadline, NotYetError
from ...._core.errors import KubeError
from ...._core.ports import API_PORT
from ...._k3s.node_passwords import forget_password
from ...._k3s.paths import RANCHER
from ...._k3s.settings import runs_coredns
from ...._kube.api import SYSTEM, Kube
from ...._kube.dns.coredns import CoreDns
from ...._kube.nodes import NODES
from ...._model.damaged_files import EMPTY, MISSING
from ...._model.health import START_REMEDY
from ...._model.node import Phase, Role
from ...engine.machine import Machine
from ...model.record import ContainerNode, Record
from ..base import Cluster
from . import node as k3s_node
from .entrypoint import ASIDE, DATA, HOLD, JOIN, JOINED, REPAIRING

# Leaves the rest of the volume alone, which is where local persistent volumes live.
_RESET = f"""
rm -f {RANCHER}/{JOINED} {DATA.root}/agent/etc/k3s-*-load-balancer.json
if [ -d {DATA.database} ]; then {ASIDE}; mv {DATA.database} "$aside"; fi
"""


def write_token(cluster: Cluster, node: ContainerNode) -> None:
    """Gives the first server its settings and a token, unless it has them. k3s makes its own CAs."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    if not machine.has(f"{RANCHER}/{JOIN}", deadline):
        k3s_node.write_settings(cluster, node)
        token = cluster.record.settings_of(node.role).get("token") or secrets.token_hex(24)
        k3s_node.write_join(machine, {"token": token, "cluster-init": True}, deadline)


def await_first_server(cluster: Cluster, node: ContainerNode) -> None:
    """Waits for /readyz, since /ping answers and the kubeconfig appears long before the API works."""
    kube = k3s_node.kube(cluster.machine(node.name))
    cluster.deadline.poll(lambda: kube.check_ready(cluster.deadline), "the API", 1)


def configure(cluster: Cluster, node: ContainerNode, add_host_records: Callable[[Kube], object]) -> None:
    """Adds the host records as soon as k3s has deployed CoreDNS."""
    if not runs_coredns(cluster.record.settings_of(Role.CONTROL_PLANE)):
        return
    kube, deadline = cluster.api(), cluster.deadline

    def deployed() -> None:
        if kube.request_once("GET", f"{SYSTEM}/configmaps/coredns", deadline) is None:
            raise NotYetError("k3s has not applied its manifest")

    deadline.poll(deployed, f"{node.name} to configure CoreDNS", 1)
    add_host_records(kube)
    # One that started just before would take a minute to notice.
    CoreDns(kube).delete_pods(deadline)


def finish(cluster: Cluster, node: ContainerNode) -> None:
    """Makes the first server one like any other, which joins the cluster if it ever has to."""
    _await_membership(cluster, node, cluster.api())
    write_server_and_token(cluster, node, node)
    mark_joined(cluster.machine(node.name), cluster.deadline)


def join(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    kube = cluster.api(avoid=node.name)
    k3s_node.hold(machine, deadline)
    machine.shell(_RESET, deadline)
    forget_password(kube, node.name, deadline)
    if cluster.record.adopted:
        _copy_files(kube.machine, machine, node, deadline)
    k3s_node.write_settings(cluster, node)
    write_server_and_token(cluster, node, cluster.record.node(kube.machine.name))
    k3s_node.release(machine, deadline)
    _await_membership(cluster, node, kube)
    mark_joined(machine, deadline)


def abandon(machine: Machine, deadline: Deadline) -> None:
    """Stops a node, and keeps k3s from starting with it."""
    machine.put(RANCHER, {HOLD: b"held\n"}, deadline)
    machine.stop(deadline, grace=0)


def guard_data(machine: Machine, deadline: Deadline, *, damaged: bool) -> None:
    """Holds a damaged server back until it joins or is restored. An earlier release's entrypoint might start it."""
    if damaged:
        machine.put(RANCHER, {HOLD: b"held\n"}, deadline)


def reconfigure(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    k3s_node.write_settings(cluster, node)
    if node.phase is Phase.MEMBER and not machine.has(f"{RANCHER}/{JOIN}", deadline):
        write_server_and_token(cluster, node, node)
        mark_joined(machine, deadline)
    if machine.read(f"{RANCHER}/{HOLD}", deadline) == REPAIRING:
        # A repair of its files was cut short.
        k3s_node.release(machine, deadline)


def write_server_and_token(cluster: Cluster, node: ContainerNode, delegate: ContainerNode) -> None:
    """Tells a node where to join and with which token, which is read from `delegate`."""
    record = cluster.record
    # Where agents have a token of their own, the servers' does not let them in.
    own = None if node.is_control_plane else record.settings_of(Role.CONTROL_PLANE).get("agent-token")
    values = {"server": server_url(record, delegate), "token": own or token_of(cluster, delegate)}
    k3s_node.write_join(cluster.machine(node.name), values, cluster.deadline)


def server_url(record: Record, delegate: ContainerNode) -> str:
    # An adopted cluster's certificates do not name the balancer's address.
    return f"https://{delegate.address if record.adopted else record.balancer_address}:{API_PORT}"


def token_of(cluster: Cluster, server: ContainerNode) -> str:
    """Reads a server's token. It is not cached, since `k3s token rotate` changes it."""
    token = cluster.machine(server.name).read(DATA.token, cluster.deadline)
    if not token:
        raise KubeError(f"{DATA.token} on {server.name} {MISSING if token is None else EMPTY}. {START_REMEDY}")
    return token.decode().strip()


def mark_joined(machine: Machine, deadline: Deadline) -> None:
    machine.put(RANCHER, {JOINED: b""}, deadline)


def _await_membership(cluster: Cluster, node: ContainerNode, kube: Kube) -> None:
    deadline = cluster.deadline

    def joined() -> None:
        if kube.request_once("GET", f"{NODES}/{node.name}", deadline) is None:
            raise NotYetError("its Node has not registered")
        if node.is_control_plane:
            k3s_node.kube(cluster.machine(node.name)).check_ready(deadline)
            member = cluster.etcd().observe(deadline).member_of(node)
            if member is None or member.learner or not member.healthy:
                raise NotYetError("it is not a healthy voter of etcd")

    deadline.poll(joined, f"{node.name} to join", 1)


def _copy_files(delegate: Machine, machine: Machine, node: ContainerNode, deadline: Deadline) -> None:
    """Copies the files that k3d or its user gave the first nodes. One that exists stays: it may be a mount."""
    for name in ("k3s/registries.yaml", *(["k3s/config.yaml"] if node.is_control_plane else ())):
        content = delegate.read(f"{RANCHER}/{name}", deadline)
        if content and not machine.has(f"{RANCHER}/{name}", deadline):
            machine.put(RANCHER, {name: content}, deadline)
