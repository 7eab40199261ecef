"""Published ports: parsing, and where each one is published."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from ..._core.errors import KubeError
from ..._core.names import checked_address, host_and_port
from ..._core.options import check_keys
from ..._core.ports import LOOPBACK, WILDCARDS, checked_port
from .limits import MOST_PORTS
from .selectors import ALL, names_one_node, parse_selector

# A host port that a config file leaves to us. One is chosen when the cluster is planned, and kept.
ANY_PORT = 0
_SHORT_FORM = re.compile(
    r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<v4>[^:]+)):)?(?P<host>[0-9-]+):(?P<container>[0-9-]+)(?:/(?P<protocol>\w+))?"
)


@dataclass(frozen=True, order=True)
class Port:
    """A port of the host that leads to the nodes that `node` selects."""

    host_port: int
    container_port: int
    protocol: str = "tcp"
    address: str = LOOPBACK
    node: str = ALL

    @property
    def balanced(self) -> bool:
        """Whether the balancer publishes it, as opposed to one node."""
        return self.protocol == "tcp" and not names_one_node(self.node)

    def clashes_with(self, other: Port) -> bool:
        same_address = self.address == other.address or self.address in WILDCARDS or other.address in WILDCARDS
        return same_address and (self.host_port, self.protocol) == (other.host_port, other.protocol)

    def __str__(self) -> str:
        return f"{host_and_port(self.address, self.host_port)}:{self.container_port}/{self.protocol}"


def parse_ports(entries: Iterable[object]) -> tuple[Port, ...]:
    """Parses the option `ports`."""
    ports: set[Port] = set()
    for entry in entries:
        try:
            ports.update([_from_mapping(entry)] if isinstance(entry, Mapping) else _from_short_form(entry))
        except KubeError as error:
            raise KubeError(f"The ports entry {entry!r} is not valid: {error}") from error
        _check_count(len(ports))
    return checked_ports(ports)


def _check_count(count: int) -> None:
    if count > MOST_PORTS:
        raise KubeError(f"At most {MOST_PORTS} ports can be published.")


def checked_ports(given: Iterable[Port]) -> tuple[Port, ...]:
    """Returns the ports in order, or fails if there are too many or two need the same host port."""
    listed = list(given)
    ports = [*{port for port in listed if port.host_port}, *(port for port in listed if port.host_port == ANY_PORT)]
    _check_count(len(ports))
    for one, other in combinations(sorted(ports), 2):
        if one.host_port != ANY_PORT and one.clashes_with(other):
            raise KubeError(f"The ports {one} and {other} both want host port {one.host_port}.")
    return tuple(sorted(ports))


def _from_mapping(entry: Mapping[str, Any]) -> Port:
    check_keys(entry, ("host_port", "container_port"), ("protocol", "address", "node"))
    protocol = str(entry.get("protocol") or "tcp").lower()
    if protocol not in ("tcp", "udp", "sctp"):
        raise KubeError(f"the protocol {protocol!r} is not tcp, udp or sctp.")
    return Port(
        checked_port(entry["host_port"]),
        checked_port(entry["container_port"]),
        protocol,
        checked_address(str(entry.get("address") or LOOPBACK), "address"),
        parse_selector(entry.get("node")),
    )


def _from_short_form(entry: object) -> list[Port]:
    match = _SHORT_FORM.fullmatch(str(entry).strip())
    if not match:
        # YAML reads an unquoted 2222:22 as one number in base 60.
        raise KubeError('write "[ADDRESS:]HOST_PORT:CONTAINER_PORT[/PROTOCOL]", in quotes.')
    outer, inner = _span(match["host"]), _span(match["container"])
    if len(outer) != len(inner):
        raise KubeError("its two port ranges differ in length.")
    common = {"protocol": match["protocol"], "address": match["v6"] or match["v4"]}
    return [_from_mapping({"host_port": host, "container_port": port, **common}) for host, port in zip(outer, inner)]


def _span(text: str) -> range:
    first, dash, last = text.partition("-")
    span = range(checked_port(first), checked_port(last if dash else first) + 1)
    if not span:
        raise KubeError(f"the range {text} runs backwards.")
    return span
