"""What the balancer and its port forwarder must publish and forward."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from ..._core.errors import Problem, warning
from ..._core.ports import API_PORT, LOOPBACK
from ..._model.node import Phase
from . import addresses, registries
from .config import FOR_NODES, REGISTRY
from .observed import EngineFacts
from .ports import ANY_PORT, Port
from .record import Record
from .selectors import ALL, selects


def published(record: Record, engine: EngineFacts | None = None) -> tuple[Port, ...]:
    """Returns the ports that lead to the balancer. With `engine`, those on the network's gateway are included."""
    balanced = [replace(port, node=ALL) for port in record.ports if port.balanced]
    return tuple(sorted({record.api_binding, *(with_gateway(balanced, record, engine) if engine else balanced)}))


def forwarded(record: Record, engine: EngineFacts, on_balancer: Iterable[Port]) -> set[Port]:
    """Returns the ports for the forwarder. A balancer of kind, k3d or an earlier release publishes some itself."""
    return set(published(record, engine)) - {record.api_binding, *on_balancer}


def with_gateway(ports: Iterable[Port], record: Record, engine: EngineFacts) -> list[Port]:
    """Returns the ports, and again on the network's gateway those that a k3d file gives no address.

    Nodes and pods know that address as host.k3d.internal, and other machines have no route to it.
    """
    listed, desired = list(ports), record.config.cluster.get(FOR_NODES, ())
    chosen = [port for port in listed if str(port) in desired or str(replace(port, host_port=ANY_PORT)) in desired]
    return [*listed, *on_gateway(chosen, record, engine)]


def on_gateway(ports: Iterable[Port], record: Record, engine: EngineFacts) -> list[Port]:
    """Returns a copy on the network's gateway of each port that is on loopback, if the engine can publish there."""
    gateway = gateway_to_publish_on(record, engine)
    return [replace(port, address=gateway) for port in ports if gateway and port.address == LOOPBACK]


def gateway_to_publish_on(record: Record, engine: EngineFacts) -> str | None:
    """Returns the network's gateway, or None if the engine cannot publish ports on it.

    The host lacks that address if the engine is rootless or in a VM, and Podman binds ports before it has it.
    """
    usable = (engine.local or engine.host) and not (engine.rootless or engine.podman)
    return addresses.gateway(record.subnet) if usable else None


def unreachable_mirrors(record: Record, engine: EngineFacts, host_names: Sequence[str]) -> Iterator[Problem]:
    """Yields a warning for each mirror at the engine's host whose port the cluster publishes only on loopback."""
    if not (engine.local or engine.host):
        # A VM passes those names on to loopback.
        return
    ports, local = with_gateway(record.ports, record, engine), registries.local_of(record)
    ports += registry_ports(record, engine) if local else []
    closed = {p.host_port for p in ports} - {p.host_port for p in ports if p.address != LOOPBACK}
    for mirror in record.registries.get("mirrors", {}).values():
        for url in map(urlsplit, mirror.get("endpoint", ())):
            if url.hostname in host_names and url.port in closed:
                message = f"Nodes cannot reach the mirror {url.netloc}, as that port is published only on loopback."
                yield warning("mirror_on_loopback", message, "Publish it on 0.0.0.0, or name the mirror's container.")


def registry_ports(record: Record, engine: EngineFacts) -> list[Port]:
    """Returns the ports that the cluster's own registry publishes."""
    ports = [registries.binding(registries.local_of(record))]
    return ports + on_gateway(ports if REGISTRY in record.config.cluster.get(FOR_NODES, ()) else (), record, engine)


def backends(record: Record) -> dict[int, list[str]]:
    """Returns the addresses of the nodes behind each balanced port."""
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
    """Returns a digest of the layout, which shows whether the balancer's configuration is up to date."""
    overrides = record.config.cluster.get("configOverrides")
    layout = [backends(record), overrides] if overrides else backends(record)
    return hashlib.sha256(json.dumps(layout, sort_keys=True).encode()).hexdigest()
