"""What the balancer must publish and forward."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from dataclasses import replace

from . import addresses
from .config import FOR_NODES
from .observed import EngineFacts
from .ports import ANY_PORT, API_PORT, LOOPBACK, Port
from .record import Phase, Record
from .selectors import ALL, selects


def published(record: Record, engine: EngineFacts | None = None) -> tuple[Port, ...]:
    balanced = [replace(port, node=ALL) for port in record.ports if port.balanced]
    return tuple(sorted({record.api_binding, *(with_gateway(balanced, record, engine) if engine else balanced)}))


def with_gateway(ports: Iterable[Port], record: Record, engine: EngineFacts) -> list[Port]:
    """Returns the ports, and again on the network's gateway those that a k3d file gives no address.

    Nodes and pods know that address as host.k3d.internal, and other machines have no route to it.
    """
    listed, wanted = list(ports), record.config.cluster.get(FOR_NODES, ())
    chosen = [port for port in listed if str(port) in wanted or str(replace(port, host_port=ANY_PORT)) in wanted]
    return [*listed, *on_gateway(chosen, record, engine)]


def on_gateway(ports: Iterable[Port], record: Record, engine: EngineFacts) -> list[Port]:
    # A VM passes its host's name on to loopback. There, and in a user namespace, the host has no such address.
    if engine.rootless or not (engine.local or engine.host):
        return []
    return [replace(port, address=addresses.gateway(record.subnet)) for port in ports if port.address == LOOPBACK]


def backends(record: Record) -> dict[int, list[str]]:
    """The addresses behind each port."""
    nodes = [node for node in record.nodes if node.phase is not Phase.LEAVING]
    targets = {**record.port_targets, **record.config.port_targets}

    def behind(port: Port) -> list[str]:
        selected = [node for node in nodes if selects(port.node, node.name, node.role)]
        inherited = [node for node in selected if node.name in targets.get(str(port.container_port), ())]
        # A Service is in the cluster's first family unless it asks for another.
        return [record.advertised(node) for node in (inherited if inherited and port.node == ALL else selected)]

    found = {port.container_port: behind(port) for port in record.ports if port.balanced}
    return {**found, API_PORT: [node.address for node in nodes if node.is_control_plane]}


def fingerprint(record: Record) -> str:
    overrides = record.config.cluster.get("configOverrides")
    layout = [backends(record), overrides] if overrides else backends(record)
    return hashlib.sha256(json.dumps(layout, sort_keys=True).encode()).hexdigest()
