"""Adding hosts to a dual-stack cluster that another tool has installed."""

from __future__ import annotations

from dataclasses import replace

import pytest

from support.inventories import NOW, address_of, installed
from support.k3s_hosts import HEAD, LAYOUT, UNIT, adopting, written

DUAL = "10.42.0.0/16,2001:db8:42::/56"
ADDRESSES = {"2001:db8:1::1": "eth1", "2001:db8::7": "eth0"}


def joining(staged, name, ranges=DUAL, addresses=ADDRESSES):
    inventory = adopting(staged, {UNIT: f"{HEAD}ExecStart={LAYOUT.binary} server --cluster-cidr {ranges}\n"}, name)
    system = {"interfaces": {address_of(name): "eth0"}, "default_interface": "eth0", "ipv6_interfaces": addresses}
    return inventory.change(name, "system", **system)


@pytest.mark.parametrize("name", ["s2", "w1"])
@pytest.mark.parametrize(("ranges", "added"), [(DUAL, ",2001:db8::7"), ("10.42.0.0/16", "")])
def test_node_ip_has_the_families_of_the_pod_range(staged, name, ranges, added):
    install = joining(staged, name, ranges).steps("install")[name]
    assert written(install, LAYOUT.settings)["node-ip"] == address_of(name) + added


def test_a_host_that_cannot_have_them_is_refused(staged):
    assert "no lasting IPv6" in joining(staged, "w1", addresses={"2001:db8:1::1": "eth1"}).refusal()["unsupported"]
    assert "not an IPv4 one" in joining(staged, "w1", "2001:db8:42::/56,10.42.0.0/16").refusal()["unsupported"]


def test_a_worker_that_lacks_its_ipv6_address_gets_it_and_then_keeps_it(staged):
    inventory = joining(staged, "w1")
    inventory.hosts["w1"] = installed(inventory.hosts["w1"])
    inventory.change("w1", "installation", ca_digest=inventory.hosts["s1"].installation.ca_digest)
    settings = inventory.steps("start")["w1"].args.settings
    assert "2001:db8::7" in settings["files"][LAYOUT.settings]
    files = {**inventory.hosts["w1"].installation.files, LAYOUT.settings: settings["files"][LAYOUT.settings]}
    inventory.change("w1", "installation", files=files).change("w1", "record", settings=settings["kept"])
    inventory.nodes["w1"], inventory.leases["w1"] = (
        replace(inventory.nodes["s1"], name="w1", address=address_of("w1")),
        NOW,
    )
    for addresses in ({"2001:db8::2": "eth0", **ADDRESSES}, {}):
        assert inventory.change("w1", "system", ipv6_interfaces=addresses).outline() == ["configure s1"]


def test_only_lasting_addresses_are_among_the_facts(staged):
    prefix = "20010db8" + "0" * 23
    rows = [
        "1 02 40 00 80 eth0",
        "2 02 40 00 01 eth0",
        "3 02 40 00 20 eth0",
        "4 02 40 20 80 eth0",
        "5 05 40 00 80 cni0",
    ]
    staged.as_fresh_vm().files({"/proc/net/if_inet6": "".join(f"{prefix}{row}\n" for row in rows)})
    assert staged.gather_system_facts().ipv6_interfaces == {"2001:db8::1": "eth0"}
