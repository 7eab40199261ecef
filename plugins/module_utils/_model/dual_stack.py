"""The IPv6 addresses of a cluster that has both address families."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv6Address

_IPV6_BASE = IPv6Address("fd65:7665:6e6b::")


def ipv6_for(text: str) -> str:
    """Returns the IPv6 address or range that goes with an IPv4 one, and so is pinned and free whenever that is."""
    address, slash, prefix = text.partition("/")
    return f"{_IPV6_BASE + int(IPv4Address(address))}{f'/{96 + int(prefix)}' if slash else ''}"
