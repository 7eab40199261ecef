"""The IPv6 address of a node in a dual-stack cluster. k3s exits unless node-ip has every family of the pod range."""

from __future__ import annotations

from collections.abc import Iterator
from ipaddress import IPv6Network, ip_address

from ....._core.codec import Data
from ....._core.errors import KubeError, Problem
from ....._core.names import is_address
from ....._k3s.settings import RANGES, Values
from ....model.fleet import Fleet
from ....model.host import FleetHost
from .settings import SettingLayers, cluster_values

IPV6_ADDRESS = "ipv6_address"
_IPV4, _IPV6 = 4, 6
# The API server does not start with more than 2 ** 20 addresses for Services.
_SHORTEST_SERVICE_PREFIX = 108


def split_addresses(text: str, what: str) -> tuple[str, str]:
    """Returns a node's first address, and the IPv6 one that may follow it after a comma, or ""."""
    first, *others = (part.strip() for part in text.split(","))
    if others and (others[1:] or ":" in first or ":" not in others[0] or not is_address(others[0])):
        raise KubeError(f"{what} must be an IPv4 address, which an IPv6 address may follow after a comma.")
    return first, str(ip_address(others[0])) if others else ""


def is_dual(values: Values) -> bool:
    return _families(values) == [_IPV4, _IPV6]


def gets_another_address(host: FleetHost, now: SettingLayers) -> bool:
    """Returns whether the variables give an IPv6 address that the host's node-ip lacks."""
    present = now.effective.get("node-ip", "").split(",")
    return _given(host) not in ("", *(str(ip_address(address)) for address in present if is_address(address)))


def with_ipv6_address(host: FleetHost, fleet: Fleet, now: SettingLayers, kept: Data) -> Data:
    """Returns the settings for the host's record, with an IPv6 address if we give it a node-ip that needs one."""
    others = {key: value for key, value in kept.items() if key != IPV6_ADDRESS}
    if _given(host) and kept.get("address"):
        return {**others, IPV6_ADDRESS: _given(host)}
    dual = is_dual(cluster_values(fleet))
    if not dual and host.record and not (host.is_new or (host.spec and host.spec.address)):
        # One that was given stays if the variable is left out.
        return kept
    works = fleet.is_ready(host) and now.ours.get("node-ip") == kept.get("address")
    if host.facts is None or not kept.get("address") or works or not dual:
        return others
    system = host.facts.system
    earlier = now.effective.get("node-ip", "").split(",")
    interface = system.interfaces.get(kept["address"])
    beside = sorted(address for address, name in system.ipv6_interfaces.items() if name == interface)
    found = [*(address for address in earlier if address in system.ipv6_interfaces), *beside]
    # A member's faults must not keep the others from being healed.
    found += [] if host.is_new else [address for address in earlier if ":" in address]
    return {**others, IPV6_ADDRESS: found[0]} if found else others


def problems(host: FleetHost, fleet: Fleet, now: SettingLayers, desired: SettingLayers) -> Iterator[Problem]:
    """Yields a problem if a new cluster's ranges do not fit together, or a host lacks an address that it needs."""
    if host.is_new and host.is_control_plane and not fleet.servers:
        yield from _range_problems(desired.effective)
    address = desired.effective.get("node-ip", "").partition(",")[2]
    if host.facts and is_address(address) and (host.is_new or gets_another_address(host, now)):
        yield from _address_problems(host, address, list(host.facts.system.ipv6_interfaces), cluster_values(fleet))
    families = _families(cluster_values(fleet)) if host.is_new else [_IPV4]
    if families[0] == _IPV6:
        message = f"{host.host} cannot join {fleet.name}, whose first pod range is not an IPv4 one."
        yield Problem("unsupported", message, "Add it with the tool that installed the cluster.", host.name)
    elif families[1:] and not address:
        message = f"{fleet.name} is dual-stack, and {host.host} has no lasting IPv6 address beside {host.address}."
        yield Problem(
            "unsupported", message, "Give that interface one, or name another in evenkeel_node_ip.", host.name
        )


def _range_problems(values: Values) -> Iterator[Problem]:
    pods, services = (_ipv6_ranges(values, key) for key in RANGES)
    if len(pods) != len(services):
        message = (
            "Only one of cluster-cidr and service-cidr has an IPv6 range, and k3s needs the same families in both."
        )
        yield Problem("bad_variable", message, "Give both an IPv4 and an IPv6 range.")
    elif pods and services[0].prefixlen < _SHORTEST_SERVICE_PREFIX:
        message = f"The IPv6 range of service-cidr, {services[0]}, is too large for the API server."
        yield Problem("bad_variable", message, "Use a /112.")
    elif pods and pods[0].overlaps(services[0]):
        message = f"The IPv6 ranges of cluster-cidr and service-cidr, {pods[0]} and {services[0]}, overlap."
        yield Problem("bad_variable", message, "Give them separate ranges.")


def _address_problems(host: FleetHost, address: str, owned: list[str], values: Values) -> Iterator[Problem]:
    if str(ip_address(address)) not in owned:
        message = f"{host.host} does not have the address {address}. Its lasting IPv6 addresses: "
        remedy = "Set evenkeel_node_ip to addresses of the host."
        yield Problem("address_not_on_host", f"{message}{', '.join(owned) or 'none'}.", remedy, host.name)
    for network in (one for key in RANGES for one in _ipv6_ranges(values, key) if ip_address(address) in one):
        message = f"The address {address} of {host.host} lies in {network}, which is for pods or Services."
        yield Problem("address_in_range", message, "Give the cluster another range.", host.name)


def _ipv6_ranges(values: Values, key: str) -> list[IPv6Network]:
    return [IPv6Network(part, strict=False) for part in values.get(key, "").split(",") if ":" in part]


def _given(host: FleetHost) -> str:
    return str(host.spec.source.get(IPV6_ADDRESS, "")) if host.spec else ""


def _families(values: Values) -> list[int]:
    return [_IPV6 if ":" in part else _IPV4 for part in values.get("cluster-cidr", "").split(",")]
