"""Which interface flannel is given on a host that has two."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import paths
from support.inventories import Inventory, address_of, installed
from support.k3s_hosts import LAYOUT, written

PUBLIC = "203.0.113.7"


def two_interfaces(inventory, default="eth0", private="eth1", address=None):
    """Each host's usual address is on the private interface."""
    for name in inventory.hosts:
        own, public = address or address_of(name), f"{PUBLIC}{int(name[0] == 'w')}"
        inventory.change(name, "system", addresses=(f"{public}/24", f"{own}/16"), default_interface=default)
        inventory.change(name, "system", interfaces={public: "eth0", own: private})
        inventory.change(name, "system", default_address=own if default == private else public)
    return inventory


def given(step):
    values = written(step, LAYOUT.settings)
    return values["node-ip"], values.get("flannel-iface")


def pinned(**options):
    inventory = two_interfaces(Inventory(new="s1")).ask(host={"address": address_of("s1")}, **options)
    built = Inventory("s1")
    built.hosts["s1"] = installed(inventory.hosts["s1"])
    return built


@pytest.mark.parametrize(
    ("host", "config", "expected"),
    [
        ({}, {}, (f"{PUBLIC}0", None)),
        ({"address": "198.18.0.1"}, {}, ("198.18.0.1", "eth1")),
        ({}, {"flannel-iface": "eth1"}, ("198.18.0.1", "eth1")),
        ({"address": "198.18.0.1"}, {"flannel-iface": "eth0"}, ("198.18.0.1", "eth0")),
        ({"address": "198.18.0.1"}, {"flannel-backend": "none"}, ("198.18.0.1", None)),
        ({"address": "198.18.0.1"}, {"flannel-external-ip": True}, ("198.18.0.1", None)),
        ({"address": "198.18.0.1"}, {"vpn-auth": "name=tailscale"}, ("198.18.0.1", None)),
    ],
)
def test_a_new_hosts_address_and_interface_follow_each_other(host, config, expected):
    inventory = two_interfaces(Inventory(new="s1")).ask(host=host, config=config)
    assert given(inventory.steps("install")["s1"]) == expected


@pytest.mark.parametrize("default", ["eth0", ""])
def test_hosts_of_an_earlier_release_restart_one_at_a_time(default):
    inventory = two_interfaces(Inventory("s1 s2 s3 w1"), default)
    assert sorted(inventory.only("restart")) == ["s1", "s2", "s3", "w1"]
    assert given(inventory.steps("restart")["w1"]) == (address_of("w1"), "eth1")


@pytest.mark.parametrize(("default", "private"), [("eth1", "eth1"), ("eth0", "dummy0")])
def test_hosts_that_need_no_interface_are_left_alone(default, private):
    assert two_interfaces(Inventory("s1 w1"), default, private).outline() == []


def test_the_interface_stays_when_the_default_route_moves_or_the_record_is_lost():
    assert pinned().outline() == []
    assert two_interfaces(pinned(), default="eth1").outline() == []
    assert pinned().with_facts("s1", record=None).outline() == ["configure s1"]


def test_the_interface_follows_the_address_and_a_lost_address_stays_on_its_interface():
    assert given(two_interfaces(pinned(), private="ens4").steps("restart")["s1"]) == (address_of("s1"), "ens4")
    moved = two_interfaces(pinned().ask(), address="198.18.9.9").change("s1", "installation", joined=False)
    assert given(moved.steps("restart")["s1"]) == ("198.18.9.9", "eth1")


def test_a_new_host_follows_an_adopted_cluster_until_that_is_given_an_interface():
    inventory = two_interfaces(Inventory("s1", "w1")).ask("w1", host={"address": address_of("w1")})
    found = inventory.hosts["s1"].installation
    files = {path: text for path, text in found.files.items() if path != LAYOUT.settings}
    files[paths.CONFIG] = f"node-ip: {address_of('s1')}\n"
    theirs = replace(found, files=files, facts={**found.facts, "configs": [paths.CONFIG]})
    inventory.with_facts("s1", installation=theirs, record=None)
    assert (inventory.only("restart"), given(inventory.steps("install")["w1"])) == ([], (address_of("w1"), None))
    inventory.ask("s1", config={"flannel-iface": "eth1"})
    assert given(inventory.steps("install")["w1"]) == (address_of("w1"), "eth1")
