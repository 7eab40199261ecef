"""What the balancer must publish and forward."""

from __future__ import annotations

import hashlib
import json
from dataclasses import replace

from .ports import API_PORT, Port
from .record import Phase, Record
from .selectors import ALL, selects


def published(record: Record) -> tuple[Port, ...]:
    return tuple(sorted({record.api_binding, *(replace(port, node=ALL) for port in record.ports if port.balanced)}))


def backends(record: Record) -> dict[int, list[str]]:
    """The addresses behind each port."""
    nodes = [node for node in record.nodes if node.phase is not Phase.LEAVING]
    found = {
        port.container_port: [node.address for node in nodes if selects(port.node, node.name, node.role)]
        for port in record.ports
        if port.balanced
    }
    return {**found, API_PORT: [node.address for node in nodes if node.is_control_plane]}


def fingerprint(record: Record) -> str:
    return hashlib.sha256(json.dumps(backends(record), sort_keys=True).encode()).hexdigest()
