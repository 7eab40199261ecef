"""k3d's names and labels, and taking over the clusters that it made."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import ip_address, ip_network
from typing import Any

from ...._core.deadline import Deadline
from ...._core.errors import KubeError, RefusalError, refusal
from ...._core.packages import require
from ...._core.ports import API_PORT
from ...._core.yaml_reader import load_documents
from ...._k3s import settings
from ...._k3s.node_addresses import readdress_node
from ...._k3s.paths import RANCHER
from ...._kube.dns.coredns import CoreDns
from ...._model.datastore import SQLITE
from ...._model.node import Role
from ...engine.client import Engine
from ...engine.machine import Machine
from ...model.addresses import gateway
from ...model.capabilities import Capabilities
from ...model.observed import Container
from ...model.record import ContainerNode, Record
from ..adoption import describe
from ..base import Cluster
from . import images, joining
from . import node as k3s_node
from .entrypoint import DATA, HOSTS, JOIN

CLUSTER_LABEL = "k3d.cluster"
ROLE_LABEL = "k3d.role"
ROLE_NAMES = {Role.CONTROL_PLANE: "server", Role.WORKER: "agent"}
BALANCER_ROLE = "loadbalancer"
_NETWORK_LABEL = "k3d.cluster.network"
_LEAVE_IT = "Manage it with k3d. To remove it, run cluster with state: absent."
# What k3d gives a node that a new one must not copy.
_OWN_FLAGS = ("cluster-init", "server", "token", "node-label", "node-taint", "node-external-ip")


def labels(record: Record, role: str, engine_host: str | None = None) -> dict[str, str]:
    """Returns the labels that k3d needs to list and delete the cluster and to write its kubeconfig, but no token."""
    api = {"host": record.api_host(engine_host), "hostIP": record.api_address, "port": str(record.api_port)}
    return {
        "app": "k3d",
        CLUSTER_LABEL: record.name,
        ROLE_LABEL: role,
        _NETWORK_LABEL: record.network,
        f"{_NETWORK_LABEL}.iprange": record.subnet,
        f"{_NETWORK_LABEL}.external": str(record.network != f"k3d-{record.name}").lower(),
        "k3d.server.loadbalancer": record.balancer or "",
        **{f"k3d.server.api.{key}": value for key, value in api.items() if role == ROLE_NAMES[Role.CONTROL_PLANE]},
    }


def own_network(containers: Sequence[Container]) -> str | None:
    """Returns the network that k3d created for this cluster, if it did."""
    made = (c.labels for c in containers if c.role and c.labels.get(f"{_NETWORK_LABEL}.external") == "false")
    return next((found.get(_NETWORK_LABEL) for found in made), None)


def adopt(
    name: str, capabilities: Capabilities, containers: Sequence[Container], engine: Engine, deadline: Deadline
) -> Record:
    balancer = next((c for c in containers if c.labels.get(ROLE_LABEL) == BALANCER_ROLE), None)
    record = describe(name, capabilities, containers, balancer, engine, deadline)
    by_name = {container.name: container for container in containers}
    inherited: dict[str, Mapping[str, Any]] = {}
    for node in record.nodes:
        flags = _flags(by_name[node.name])
        inherited.setdefault(node.role.value, flags)
        if not node.address:
            last = _last_address(Machine(engine, node.name), record.subnet, deadline)
            record = record.with_node(node.name, address=last)
    servers = [Machine(engine, node.name) for node in record.control_planes]
    # Where it finds both, k3s runs on etcd.
    sqlite = servers[0].has(DATA.sqlite, deadline) and not servers[0].has(DATA.etcd_wal, deadline)
    for problem in [] if sqlite else images.too_old(record.image, servers[0], deadline):
        raise refusal("not_adoptable", problem.message, _LEAVE_IT)
    shared = tuple(m for m in record.nodes[0].own_mounts if all(m in node.own_mounts for node in record.nodes))
    return replace(
        record,
        nodes=tuple(replace(n, own_mounts=tuple(m for m in n.own_mounts if m not in shared)) for n in record.nodes),
        inherited_mounts=shared,
        inherited_settings=inherited,
        inherited_hosts=_host_names(by_name[servers[0].name], servers, record.subnet, deadline),
        datastore=SQLITE if sqlite else record.datastore,
        companions=tuple(sorted(c.name for c in containers if c.labels.get(ROLE_LABEL) == "registry")),
        port_targets=_port_targets(Machine(engine, balancer.name), record, deadline) if balancer else {},
    )


def take_over(cluster: Cluster, node: ContainerNode) -> None:
    """Stops a node of k3d's and gives it our entrypoint.

    k3d's own drains a server at each stop, uncordons it at each start, and can outlive its k3s.
    """
    machine, deadline = cluster.machine(node.name), cluster.deadline
    # No grace, in which it would begin that drain.
    machine.stop(deadline, grace=0)
    if not machine.has(f"{RANCHER}/{JOIN}", deadline):
        joining.mark_joined(machine, deadline)
        k3s_node.write_join(machine, {}, deadline)
    hosts = "".join(f"{address} {name}\n" for name, address in cluster.record.inherited_hosts.items())
    machine.put(RANCHER, {HOSTS: hosts.encode()}, deadline)
    k3s_node.install_entrypoint(machine, deadline)


def keep_host_names(cluster: Cluster) -> None:
    coredns, deadline = CoreDns(cluster.api()), cluster.deadline
    names = {name: (address,) for name, address in cluster.record.inherited_hosts.items()}
    # A cluster without k3s's CoreDNS, or too old for coredns-custom, has no lasting place for them.
    with suppress(RefusalError):
        coredns.edit(lambda config: config.with_records({**names, **config.records}), deadline)
        coredns.delete_pods(deadline)


def readdress_nodes(cluster: Cluster) -> None:
    """Writes each container's address into its Node."""
    kube = cluster.api()
    for node in cluster.record.nodes:
        readdress_node(kube, node.name, node.address, cluster.deadline)


def _flags(container: Container) -> dict[str, Any]:
    """Returns the settings on a node's command line that new nodes inherit, or refuses the node."""
    flags = {key: value for key, value in settings.from_command(container.command).items() if key not in _OWN_FLAGS}
    reserved = sorted(filter(settings.why_reserved, flags))
    if reserved or container.entrypoint != (k3s_node.K3D_ENTRYPOINT,):
        lack = f"runs with --{reserved[0]}" if reserved else f"does not start through {k3s_node.K3D_ENTRYPOINT}"
        message = f"{container.name} {lack}, so we cannot manage it."
        raise refusal("not_adoptable", message, _LEAVE_IT, container.name)
    return flags


def _last_address(machine: Machine, subnet: str, deadline: Deadline) -> str:
    """Returns a stopped node's last address. The engine forgets it, but its kubelet's certificate has it."""
    text = (machine.read(f"{DATA.root}/agent/serving-kubelet.crt", deadline) or b"").decode()
    certificate = base64.b64decode("".join(text.partition("-----END")[0].splitlines()[1:]))
    # In DER, an IPv4 name is the tag 0x87, the length 4 and the address.
    names = map(ip_address, re.findall(rb"(?s)\x87\x04(.{4})", certificate))
    return next((str(address) for address in names if address in ip_network(subnet)), "")


def _host_names(server: Container, machines: Sequence[Machine], subnet: str, deadline: Deadline) -> dict[str, str]:
    """Returns the host names that k3d adds.

    It writes them at each of its starts, into files that no other start keeps.
    """
    manifests = b" ".join(m.read(f"{DATA.root}/server/manifests/coredns.yaml", deadline) or b"" for m in machines)
    host = re.search(rb"([0-9.]{7,}) host\.k3d\.internal", manifests)
    aliases = json.loads(server.labels.get("k3d.cluster.start.hostaliases") or "[]") or ()
    return {
        "host.k3d.internal": host[1].decode() if host else gateway(subnet),
        **{name.lower().removesuffix("."): alias["ip"] for alias in aliases for name in alias["hostnames"]},
    }


def _port_targets(balancer: Machine, record: Record, deadline: Deadline) -> dict[str, list[str]]:
    """Returns the names of the nodes for each TCP port that k3d's load balancer sends to some nodes only."""
    require("yaml", "PyYAML")
    content = balancer.read("/etc/confd/values.yaml", deadline) or b"ports: {}"
    try:
        routes = dict(load_documents(content, "values.yaml")[0]["ports"])
    except (KubeError, TypeError, LookupError, ValueError) as error:
        message = f"The port mappings in /etc/confd/values.yaml of {balancer.name} cannot be read."
        raise refusal("not_adoptable", message, "Have k3d write them again, with `k3d cluster edit`.") from error
    everyone = {node.name for node in record.nodes}
    return {
        port.removesuffix(".tcp"): sorted(names)
        for port, names in routes.items()
        if port.endswith(".tcp") and port != f"{API_PORT}.tcp" and names and not everyone <= set(names)
    }
