"""k3d's names and labels, and taking over the clusters that it made."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..._machines.deadline import Deadline
from ..._machines.engine import Engine
from ..._machines.machine import Machine
from ..._machines.packages import require
from ..._plan.errors import refusal
from ..._plan.observed import Container
from ..._plan.ports import API_PORT, LOOPBACK
from ..._plan.record import SQLITE, Node, Record
from ..._plan.traits import Role, Traits
from ..adopting import describe
from ..base import Cluster
from . import joining, settings
from . import node as k3s_node
from .entrypoint import DATABASE, JOIN, RANCHER

CLUSTER_LABEL = "k3d.cluster"
ROLE_LABEL = "k3d.role"
ROLE_NAMES = {Role.CONTROL_PLANE: "server", Role.WORKER: "agent"}
BALANCER_ROLE = "loadbalancer"
_NETWORK_LABEL = "k3d.cluster.network"
# What k3d gives a node that a new one must not copy.
_OWN_FLAGS = ("cluster-init", "server", "token", "node-label", "node-taint", "node-external-ip")


def labels(record: Record, role: str, engine_host: str | None = None) -> dict[str, str]:
    """All that k3d needs to list and delete the cluster and to write its kubeconfig. The token is not among them."""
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
    made = (c.labels for c in containers if c.role and c.labels.get(f"{_NETWORK_LABEL}.external") == "false")
    return next((found.get(_NETWORK_LABEL) for found in made), None)


def adopt(name: str, traits: Traits, containers: Sequence[Container], engine: Engine, deadline: Deadline) -> Record:
    balancer = next((c for c in containers if c.labels.get(ROLE_LABEL) == BALANCER_ROLE), None)
    record = describe(name, traits, containers, balancer, engine, deadline)
    by_name = {container.name: container for container in containers}
    inherited: dict[str, Mapping[str, Any]] = {}
    for node in record.nodes:
        flags = _flags(by_name[node.name])
        inherited.setdefault(node.role.value, flags)
        if node.is_control_plane and not node.address:
            record = record.with_node(node.name, address=_last_address(Machine(engine, node.name), deadline))
    first = Machine(engine, record.control_planes[0].name)
    shared = tuple(m for m in record.nodes[0].own_mounts if all(m in node.own_mounts for node in record.nodes))
    return replace(
        record,
        nodes=tuple(replace(n, own_mounts=tuple(m for m in n.own_mounts if m not in shared)) for n in record.nodes),
        inherited_mounts=shared,
        inherited_settings=inherited,
        datastore=SQLITE if first.has(f"{DATABASE}/state.db", deadline) else record.datastore,
        companions=tuple(sorted(c.name for c in containers if c.labels.get(ROLE_LABEL) == "registry")),
        port_targets=_port_targets(Machine(engine, balancer.name), record, deadline) if balancer else {},
    )


def take_over(cluster: Cluster, node: Node) -> None:
    """k3d's entrypoint drains a server at each stop, uncordons it at each start, and can outlive its k3s."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    # No grace, in which it would begin that drain.
    machine.stop(deadline, grace=0)
    if not machine.has(f"{RANCHER}/{JOIN}", deadline):
        joining.mark_joined(machine, deadline)
        k3s_node.write_join(machine, {}, deadline)
    k3s_node.install_entrypoint(machine, deadline)


def _flags(container: Container) -> dict[str, Any]:
    flags = {key: value for key, value in settings.from_command(container.command).items() if key not in _OWN_FLAGS}
    reserved = sorted(filter(settings.why_reserved, flags))
    if reserved or container.entrypoint != (k3s_node.K3D_ENTRYPOINT,):
        lack = f"runs with --{reserved[0]}" if reserved else f"does not start through {k3s_node.K3D_ENTRYPOINT}"
        message = f"{container.name} {lack}, so we cannot manage it."
        raise refusal("not_adoptable", message, "Manage it with k3d; state: absent works.", container.name)
    return flags


def _last_address(machine: Machine, deadline: Deadline) -> str:
    """The engine forgets a stopped container's address, and etcd's configuration does not."""
    config = (machine.read(f"{DATABASE}/etcd/config", deadline) or b"").decode()
    listening = re.search(r"listen-peer-urls\W+(\S+)", config)
    addresses = re.findall(r"//([0-9.]+):", listening[1]) if listening else []
    return next((address for address in addresses if address != LOOPBACK), "")


def _port_targets(balancer: Machine, record: Record, deadline: Deadline) -> dict[str, list[str]]:
    """For each TCP port that k3d's balancer sends to some nodes only, their names."""
    require("yaml", "PyYAML")
    import yaml

    try:
        routes = dict(yaml.safe_load(balancer.read("/etc/confd/values.yaml", deadline) or b"ports: {}")["ports"])
    except (yaml.YAMLError, TypeError, KeyError, ValueError) as error:
        message = f"The port mappings in /etc/confd/values.yaml of {balancer.name} cannot be read."
        raise refusal("not_adoptable", message, "Have k3d write them again, with `k3d cluster edit`.") from error
    everyone = {node.name for node in record.nodes}
    return {
        port.removesuffix(".tcp"): sorted(names)
        for port, names in routes.items()
        if port.endswith(".tcp") and port != f"{API_PORT}.tcp" and names and not everyone <= set(names)
    }
