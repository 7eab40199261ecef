"""The IPv6 address of a node in a dual-stack cluster. k3s exits unless node-ip has every family of the pod range."""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.codec import Data
from ....._core.errors import Problem
from ....._k3s.settings import Values
from ....model.fleet import Fleet
from ....model.host import FleetHost
from .settings import SettingLayers, cluster_values

IPV6_ADDRESS = "ipv6_address"
_IPV4, _IPV6 = 4, 6


def with_ipv6_address(host: FleetHost, fleet: Fleet, now: SettingLayers, kept: Data) -> Data:
    """Returns the settings for the host's record, with an IPv6 address if we give it a node-ip that needs one."""
    others = {key: value for key, value in kept.items() if key != IPV6_ADDRESS}
    works = fleet.is_ready(host) and now.ours.get("node-ip") == kept.get("address")
    if host.facts is None or not kept.get("address") or works or _families(cluster_values(fleet)) != [_IPV4, _IPV6]:
        return others
    system = host.facts.system
    earlier = now.effective.get("node-ip", "").split(",")
    interface = system.interfaces.get(kept["address"])
    beside = sorted(address for address, name in system.ipv6_interfaces.items() if name == interface)
    found = [*(address for address in earlier if address in system.ipv6_interfaces), *beside]
    # A member's faults must not keep the others from being healed.
    found += [] if host.is_new else [address for address in earlier if ":" in address]
    return {**others, IPV6_ADDRESS: found[0]} if found else others


def problems(host: FleetHost, fleet: Fleet, kept: Data) -> Iterator[Problem]:
    """Yields a problem if a new host cannot have the addresses that the pod range calls for."""
    families = _families(cluster_values(fleet)) if host.is_new else [_IPV4]
    if families[0] == _IPV6:
        message = f"{host.host} cannot join {fleet.name}, whose first pod range is not an IPv4 one."
        yield Problem("unsupported", message, "Add it with the tool that installed the cluster.", host.name)
    elif families[1:] and IPV6_ADDRESS not in kept:
        message = f"{fleet.name} is dual-stack, and {host.host} has no lasting IPv6 address beside {host.address}."
        yield Problem("unsupported", message, "Give that interface one.", host.name)


def _families(values: Values) -> list[int]:
    return [_IPV6 if ":" in part else _IPV4 for part in values.get("cluster-cidr", "").split(",")]
