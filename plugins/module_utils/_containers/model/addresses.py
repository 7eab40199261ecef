"""Choosing subnets, addresses and the API port.

We pin addresses in the lower half of a subnet, and leave the upper half for the engine to give to other containers.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from ipaddress import IPv4Network, ip_network
from itertools import chain

from ..._core.errors import KubeError, Problem, refusal
from ..._core.ports import API_PORT
from .capabilities import Capabilities
from .observed import Surroundings
from .ports import Port
from .record import Record

_POOLS = ("172.30.0.0/16", "172.29.0.0/16", "10.213.0.0/16")
_LONGEST_PREFIX = 28
_BALANCER_OFFSET = 2
_FIRST_NODE_OFFSET = 10
# Below node ports and the ephemeral range, so no outgoing connection holds the port when the cluster restarts.
_API_PORTS = range(20000, 30000)


def parse_subnet(text: str) -> str:
    try:
        subnet = IPv4Network(text.strip())
    except ValueError as error:
        raise KubeError(f"The subnet {text!r} is not an IPv4 range such as 172.30.5.0/24: {error}.") from error
    if subnet.prefixlen > _LONGEST_PREFIX:
        raise KubeError(f"The subnet {text} is too small: use /{_LONGEST_PREFIX} or a larger one.")
    if subnet.is_loopback or subnet.is_multicast or subnet.is_reserved or subnet.network_address.is_unspecified:
        raise KubeError(f"The subnet {text} is reserved and cannot hold containers.")
    return str(subnet)


def overlaps(one: str, other: str) -> bool:
    first, second = ip_network(one, strict=False), ip_network(other, strict=False)
    return first.version == second.version and first.overlaps(second)


def choose_subnet(cluster: str, around: Surroundings, nodes: int) -> str:
    """Returns a subnet with room for that many nodes that overlaps no network or route where the engine runs."""
    taken = [*chain.from_iterable(around.networks.values()), *around.routes]
    prefix = min(24, 31 - (nodes + _FIRST_NODE_OFFSET).bit_length())
    for pool in _POOLS:
        subnets = [str(subnet) for subnet in IPv4Network(pool).subnets(new_prefix=prefix)]
        for index in _rotation(cluster, len(subnets)):
            if not any(overlaps(subnets[index], other) for other in taken):
                return subnets[index]
    raise refusal(
        "subnet_clash", f"Networks and routes cover all of {', '.join(_POOLS)}.", "Set subnet to a free range."
    )


def choose_api_port(cluster: str, address: str, taken: Iterable[Port]) -> int:
    """Returns a free host port for the API, and the same one for the same name while that is free."""
    busy = list(taken)
    ports = (Port(_API_PORTS[index], API_PORT, address=address) for index in _rotation(cluster, len(_API_PORTS)))
    return next(port for port in ports if not any(port.clashes_with(other) for other in busy)).host_port


def _rotation(cluster: str, length: int) -> Iterator[int]:
    """Yields every index below `length`, starting at one that the name gives.

    Clusters that are made at the same moment then rarely choose the same subnet or port.
    """
    start = zlib.crc32(cluster.encode()) % length
    return chain(range(start, length), range(start))


def without_subnet(network: str) -> Problem:
    """Returns the problem of a network that takes no fixed addresses."""
    message = f"The config's network {network} was made without a subnet, so it takes no fixed addresses."
    return Problem(
        "unsupported_field", message, "Leave the config's subnet out, and give the network in the option network."
    )


def gateway(subnet: str) -> str:
    return str(IPv4Network(subnet)[1])


def dynamic_range(subnet: str) -> str:
    """Returns the upper half of the subnet, from which the engine gives addresses to other containers."""
    return str(list(IPv4Network(subnet).subnets())[1])


def balancer_address(subnet: str) -> str:
    return str(IPv4Network(subnet)[_BALANCER_OFFSET])


def free_addresses(subnet: str, taken: Iterable[str], count: int, *, shared: bool = False) -> list[str]:
    """Returns `count` addresses to pin, or refuses if the subnet is full.

    On a `shared` network, which is another tool's, all addresses are dynamic. The highest are taken there, since they
    are the last that the engine gives away.
    """
    network, busy = IPv4Network(subnet), set(taken)
    half = network.num_addresses // 2
    offsets: Iterable[int] = chain(
        range(_FIRST_NODE_OFFSET, half), range(_BALANCER_OFFSET + 1, min(half, _FIRST_NODE_OFFSET))
    )
    if shared:
        offsets = range(network.num_addresses - 2, 1, -1)
    found: list[str] = []
    for offset in offsets:
        if len(found) == count:
            break
        if str(network[offset]) not in busy:
            found.append(str(network[offset]))
    if len(found) < count:
        raise refusal(
            "subnet_full",
            f"The subnet {subnet} has room for {len(found)} more nodes, and {count} are wanted.",
            "Use fewer nodes, or create the cluster with a larger subnet.",
        )
    return found


def shares_network(record: Record, capabilities: Capabilities) -> bool:
    """Returns whether the cluster is on a network that another tool made or a config file names."""
    another = record.adopted or "network" in record.config.cluster
    return another and record.network != capabilities.network_name.format(cluster=record.name)
