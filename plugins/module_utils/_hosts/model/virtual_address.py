"""The virtual address that a cluster of hosts has, and what is wrong with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..._core.errors import Problem
from .fleet import Fleet
from .host import FleetHost, Membership
from .keepalived import VIRTUAL_ADDRESS

CODE = "virtual_address"
_HOLDER = "virtual_address_holder"


def recorded_address(fleet: Fleet) -> str:
    """Returns the virtual address in the records of most control planes, or "". One may have missed a change."""
    records = (host.record.settings for host in fleet.servers if host.record)
    counts = Counter(str(settings[VIRTUAL_ADDRESS]) for settings in records if VIRTUAL_ADDRESS in settings)
    return max(counts, key=counts.__getitem__, default="")


def serving(fleet: Fleet, address: str) -> list[FleetHost]:
    """Returns the hosts whose keepalived is set up for this address."""
    return [host for host in fleet.hosts if address and host.keepalived and host.keepalived.address == address]


def problems(fleet: Fleet, remedy: str) -> Iterator[Problem]:
    """Yields a problem unless exactly one control plane holds the address, and all the others could take it over."""
    address = recorded_address(fleet)
    if not address or not fleet.answers:
        return
    hosts = serving(fleet, address)
    for host in fleet.servers:
        own = host.keepalived
        if not (own and own.address == address and own.running):
            how = "does not run" if own and own.address == address else "is not set up"
            yield Problem(CODE, f"{host.host} cannot take over {address}: its keepalived {how}.", remedy, host.name)
        elif own.api_failure:
            message = f"{host.host} holds {address}, but its API does not answer there: {own.api_failure.rstrip('.')}."
            yield Problem(_HOLDER, message, "Let the API listen on all addresses.", host.name)
    holders = [host.host for host in hosts if host.keepalived and host.keepalived.holds_address]
    # One that does not answer Ansible may well hold it.
    all_seen = all(host.membership is not Membership.UNREACHABLE for host in fleet.control_planes)
    if holders[1:]:
        message = f"{' and '.join(holders)} each hold {address}, so they do not hear each other's keepalived."
        yield Problem(_HOLDER, message, f"Let VRRP, which is IP protocol 112, pass between them. {remedy}")
    elif hosts and not holders and all_seen and len(fleet.servers) >= len(fleet.store.members):
        message = f"No control plane holds the virtual address {address}."
        yield Problem(_HOLDER, message, "Read `journalctl -u evenkeel-keepalived` on one of them.")
