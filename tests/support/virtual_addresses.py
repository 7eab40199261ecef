"""Inventories whose control planes have a virtual address."""

from __future__ import annotations

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.keepalived import (
    Keepalived,
    KeepalivedSettings,
)
from support.inventories import Inventory, address_of

VIRTUAL = "198.18.0.200"
ASKED = {"virtual_address": VIRTUAL}


def with_interfaces(inventory):
    for name in inventory.hosts:
        inventory.change(name, "system", interfaces={address_of(name): "eth0"}, default_interface="eth0")
    return inventory


def with_address(members, new=""):
    """s1 holds it."""
    inventory = with_interfaces(Inventory(members, new, host=ASKED))
    for name in inventory.voters:
        peers = tuple(address_of(other) for other in inventory.voters if other != name)
        settings = KeepalivedSettings(VIRTUAL, address_of(name), "eth0", 6443, peers)
        inventory.with_facts(name, keepalived=Keepalived(settings, True, True, name == "s1"))
        inventory.change(name, "installation", api_port=6443)
    return inventory
