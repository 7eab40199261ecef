"""Works out the rules that a host's firewall lacks. Addresses are handled as numbers, since a fleet has many."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from ipaddress import IPv4Address, IPv4Network, ip_network

from ..._model.node import Role
from ..model.system_facts import ANYWHERE, FORWARD_FROM, FORWARD_TO, INPUT, UFW, VRRP, Firewall, Rule
from .needs import Candidate, Needs, PortNeed

_BITS = 32
_ANYWHERE_IPV6 = "::/0"


class MissingRules:
    """The firewall rules that the hosts of one cluster lack.

    Hosts with the same role, subnet and rules share a result.
    """

    def __init__(self, candidates: Sequence[Candidate], needs: Needs) -> None:
        self._needs = needs
        known = [(one.role, span(one.address)[1]) for one in candidates if one.role and one.prefix is not None]
        groups = {tuple(Role), *(need.sources for need in needs.ports)}
        self._members = {roles: sorted({number for role, number in known if role in roles}) for roles in groups}
        dual_stack = [one for one in candidates if one.role] if any(":" in text for text in needs.ranges) else []
        self._ipv6_members = {
            roles: sorted({address for one in dual_stack if one.role in roles for address in _ipv6_addresses(one)})
            for roles in groups
        }
        self._known: dict[object, tuple[Rule, ...]] = {}

    def for_host(self, candidate: Candidate) -> tuple[Rule, ...]:
        """Returns the rules to add on this host, which are none if it has no firewall that we can read."""
        firewall = candidate.system.firewall
        if candidate.role is None or not firewall.kind or firewall.error:
            return ()
        subnet, zones = _subnet(candidate), self._zones(candidate)
        # Clients may come in by another interface than the other nodes do.
        outer = firewall.address_zones.get(candidate.system.default_address, zones[0])
        key = (candidate.role, subnet, zones, outer, firewall.kind, firewall.ipv6, firewall.rules)
        if key not in self._known:
            rules = [
                rule
                for need in self._needs.ports
                if candidate.role in need.on
                for zone in ((*zones, outer) if need.public else zones)
                for rule in (*self._port_rules(need, subnet, zone, firewall), *self._ipv6_rules(need, zone, firewall))
            ]
            self._known[key] = tuple(dict.fromkeys((*rules, *_range_rules(self._needs.ranges, firewall))))
        return self._known[key]

    def _zones(self, candidate: Candidate) -> tuple[str, ...]:
        """Returns the firewalld zones in which the other nodes' packets arrive.

        A zone that is bound to their source takes them before the interface's zone does.
        """
        firewall, members = candidate.system.firewall, self._members[tuple(Role)]
        zones = [firewall.address_zones.get(candidate.address, "")]
        for source, zone in firewall.source_zones.items():
            ipv6, first, last = span(source)
            if ipv6:
                zones += [zone] if any(contains(source, one) for one in self._ipv6_members[tuple(Role)]) else []
            elif bisect_left(members, first) < bisect_right(members, last):
                zones.append(zone)
        return tuple(dict.fromkeys(zones))

    def _port_rules(self, need: PortNeed, subnet: str, zone: str, firewall: Firewall) -> Iterator[Rule]:
        """Yields the rules that open one port to the host's subnet, and to the nodes outside that."""
        last = need.last or need.port
        allowed = [
            rule.network
            for rule in firewall.rules
            if rule.way == INPUT and rule.zone == zone and rule.opens(need.protocol, need.port, last)
        ]
        # Whoever may send VRRP can take the virtual address away.
        wide = ANYWHERE if need.public else subnet if need.sources and need.protocol != VRRP else ""
        networks = [wide] if wide and not any(contains(network, wide) for network in allowed) else []
        networks += _blocks(_outside(self._members[need.sources], allowed + networks))
        return (Rule(INPUT, network, need.protocol, need.port, last, zone) for network in networks)

    def _ipv6_rules(self, need: PortNeed, zone: str, firewall: Firewall) -> Iterator[Rule]:
        """Yields the rules that open one port to the nodes' IPv6 addresses. A public one is open in both families."""
        # The virtual address is an IPv4 one.
        if not firewall.ipv6 or need.public or need.protocol == VRRP:
            return
        last = need.last or need.port
        rules = (rule for rule in firewall.rules if rule.way == INPUT and rule.zone == zone)
        # firewalld's rule for a port names no source, and holds for both families.
        allowed = [
            _ANYWHERE_IPV6 if rule.network == ANYWHERE and firewall.kind != UFW else rule.network
            for rule in rules
            if rule.opens(need.protocol, need.port, last)
        ]
        for address in self._ipv6_members[need.sources]:
            if not any(contains(network, address) for network in allowed):
                yield Rule(INPUT, address, need.protocol, need.port, last, zone)


def _ipv6_addresses(candidate: Candidate) -> Iterator[str]:
    """Yields those of the Node's interface, since flannel takes any of them whatever the Node's own is."""
    interface = candidate.system.interfaces.get(candidate.address)
    return (f"{address}/128" for address, name in candidate.system.ipv6_interfaces.items() if name == interface)


def _range_rules(ranges: Sequence[str], firewall: Firewall) -> Iterator[Rule]:
    """Yields the rules that let the traffic of pods and Services pass."""
    # In firewalld one rule does it all: the trusted zone accepts and forwards, and what a Service translated passes.
    ways = (INPUT, FORWARD_FROM, FORWARD_TO) if firewall.kind == UFW else (FORWARD_FROM,)
    for text in ranges:
        network = str(ip_network(text, strict=False))
        passing = {rule.way for rule in firewall.rules if not rule.protocol and contains(rule.network, network)}
        if firewall.ipv6 or ":" not in network:
            yield from (Rule(way, network) for way in ways if way not in passing)


def _subnet(candidate: Candidate) -> str:
    """Returns the host's subnet, or "" if ports must not be opened to all of it."""
    prefix = candidate.prefix
    # The neighbours of a public address are strangers, and VXLAN takes packets from anyone.
    if prefix is None or prefix == _BITS or IPv4Address(candidate.address).is_global:
        return ""
    return str(IPv4Network((candidate.address, prefix), strict=False))


@cache
def span(network: str) -> tuple[bool, int, int]:
    """Returns whether a network is IPv6, and its first and last address as numbers."""
    parsed = ip_network(network, strict=False)
    first = int(parsed.network_address)
    return ":" in network, first, first + (1 << parsed.max_prefixlen - parsed.prefixlen) - 1


def contains(outer: str, inner: str) -> bool:
    wide, narrow = span(outer), span(inner)
    return wide[0] == narrow[0] and wide[1] <= narrow[1] and narrow[2] <= wide[2]


def _outside(members: list[int], networks: Sequence[str]) -> list[int]:
    """Returns those of the sorted addresses that lie in none of the networks."""
    left: list[int] = []
    position = 0
    for ipv6, first, last in sorted(map(span, networks)):
        if not ipv6:
            left += members[position : bisect_left(members, first)]
            position = max(position, bisect_right(members, last))
    return left + members[position:]


def _blocks(addresses: list[int]) -> Iterator[str]:
    """Yields the fewest CIDR ranges that hold these sorted addresses and no other."""
    position = 0
    while position < len(addresses):
        first, bits = addresses[position], 0
        while first % (size := 2 << bits) == 0 and addresses[position + size - 1 : position + size] == [
            first + size - 1
        ]:
            bits += 1
        yield _block(first, bits)
        position += 1 << bits


@cache
def _block(first: int, bits: int) -> str:
    return f"{IPv4Address(first)}/{_BITS - bits}"
