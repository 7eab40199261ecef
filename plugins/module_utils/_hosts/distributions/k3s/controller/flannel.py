"""Keeps a Node's address and its pod traffic on the same network interface.

Flannel ignores node-ip. Without flannel-iface it takes the default route's interface, which is often the public one,
and it exits if there is no default route.
"""

from __future__ import annotations

from dataclasses import replace

from ....._core.codec import Data
from ....._k3s.settings import Values
from ....model.fleet import Fleet, addresses_of
from ....model.host import FleetHost
from .settings import SettingLayers, cluster_values, installed_settings, layered

INTERFACE = "flannel-iface"


def with_interface(host: FleetHost, fleet: Fleet, now: SettingLayers, kept: Data) -> tuple[FleetHost, Data]:
    """Returns the host with its address, and the settings for its record with the "interface" that we give flannel."""
    kept = {key: value for key, value in kept.items() if key != "interface"}
    if host.facts is None or not kept.get("address"):
        return host, kept
    system = host.facts.system
    given = layered(now.theirs, kept.get("inherited", {}), kept.get("config", {}), now.flags)
    before = "" if INTERFACE in given else _our_interface(host, now)
    if _needs_address(host):
        asked = given.get(INTERFACE) or before
        address = next((address for address, name in system.interfaces.items() if name == asked), host.address)
        host, kept = replace(host, address=address), {**kept, "address": address}
    interface = system.interfaces.get(kept["address"], "")
    # A dummy interface only holds an address, and drops what is sent through it.
    if INTERFACE in given or not interface or interface.startswith("dummy"):
        return host, kept
    # Once it is set it stays, since taking it away would cost a restart for nothing.
    if not before and (interface == system.default_interface or _others_avoid_node_addresses(fleet)):
        return host, kept
    return host, kept if _is_routed_otherwise(given, fleet) else {**kept, "interface": interface}


def is_ours(host: FleetHost, values: Values) -> bool:
    """Returns whether the flannel-iface among these settings is that of their node-ip, as one that we chose is."""
    interfaces = host.facts.system.interfaces if host.facts else {}
    return INTERFACE in values and values[INTERFACE] == interfaces.get(values.get("node-ip", "").partition(",")[0])


def _our_interface(host: FleetHost, now: SettingLayers) -> str:
    if host.record:
        return str(host.record.settings.get("interface", ""))
    return str(now.ours[INTERFACE]) if is_ours(host, now.ours) else ""


def _needs_address(host: FleetHost) -> bool:
    """Returns whether the host's address is only that of its default route, for want of a given or an earlier one."""
    earlier = host.installation.address if host.installation else ""
    if host.record and not host.is_new:
        earlier = host.record.settings.get("address", "")
    return not (host.spec and host.spec.address) and earlier not in addresses_of(host)


def _is_routed_otherwise(given: Values, fleet: Fleet) -> bool:
    """Returns whether pod traffic is another network plugin's, a VPN's, or meant for the Nodes' external addresses."""
    cluster = cluster_values(fleet)
    external = cluster.get("flannel-external-ip") == "true"
    return external or cluster.get("flannel-backend") == "none" or bool(given.keys() & {"vpn-auth", "vpn-auth-file"})


def _others_avoid_node_addresses(fleet: Fleet) -> bool:
    """Returns whether another tool has set up a server whose flannel is not on the interface of its Node's address.

    We leave that server as it is, and a node on another network than its peers would be cut off from their pods.
    """
    for server in fleet.servers:
        system = server.facts.system if server.facts else None
        if system and system.interfaces.get(server.address) not in (None, system.default_interface):
            now = installed_settings(server.installation)
            asked = server.spec.settings.get("config", {}) if server.spec else {}
            if "node-ip" in now.effective and "node-ip" not in now.ours and INTERFACE not in {*now.effective, *asked}:
                return True
    return False
