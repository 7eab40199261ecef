"""Building a dual-stack cluster, and adding hosts to one that another tool has installed."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import FIREWALLD, UFW, Firewall
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.firewall_facts import read_firewall
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.setup import prepare
from support.inventories import NOW, Inventory, address_of, installed, variables_of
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


RANGES = {"cluster-cidr": "10.42.0.0/16, fd00:42::/56", "service-cidr": ["10.43.0.0/16", "fd00:43::/112"]}


def building(**config):
    inventory = Inventory(new="s1 w1", config={**RANGES, **config})
    for name, addresses in (("s1", {"fd00:1::1": "eth0"}), ("w1", {"fd00:1::2": "eth0", "fd00:2::2": "eth1"})):
        system = {"interfaces": {address_of(name): "eth0"}, "default_interface": "eth0", "ipv6_interfaces": addresses}
        inventory.change(name, "system", **system)
    return inventory


def test_a_new_cluster_gets_both_ranges_without_spaces_and_each_node_both_addresses():
    server, agent = (written(step, LAYOUT.settings) for step in building().steps("install").values())
    assert (server["cluster-cidr"], server["service-cidr"]) == (
        "10.42.0.0/16,fd00:42::/56",
        "10.43.0.0/16,fd00:43::/112",
    )
    assert (server["node-ip"], agent["node-ip"]) == (f"{address_of('s1')},fd00:1::1", f"{address_of('w1')},fd00:1::2")


def test_a_given_address_is_taken_if_the_host_has_it():
    inventory = building().ask("w1", {"address": f"{address_of('w1')}, FD00:2:0::2"})
    assert written(inventory.steps("install")["w1"], LAYOUT.settings)["node-ip"] == f"{address_of('w1')},fd00:2::2"
    assert (
        "fd00:9::9"
        in inventory.ask("w1", {"address": f"{address_of('w1')},fd00:9::9"}).refusal()["address_not_on_host"]
    )


def test_k3s_ansibles_node_ip_is_given_to_a_new_host_and_left_alone_on_its_own(staged):
    flags = f"--node-ip {address_of('s1')},fd00:1:0::1 --cluster-cidr {DUAL} --service-cidr 10.43.0.0/16,fd00:43::/112"
    theirs = {"variables": {"extra_server_args": flags}, "host": "s1", "servers": {}, "interfaces": {}}
    install = building().ask("s1", k3s_ansible=theirs).steps("install")["s1"]
    assert written(install, LAYOUT.settings)["node-ip"] == f"{address_of('s1')},fd00:1::1"
    adopted = adopting(staged, {UNIT: f"{HEAD}ExecStart={LAYOUT.binary} server {flags}\n"})
    assert adopted.ask(k3s_ansible=theirs).outline() == ["configure s1"]


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"service-cidr": "10.43.0.0/16"}, "Only one of"),
        ({"service-cidr": "10.43.0.0/16,fd00:43::/64"}, "too large for the API server"),
        ({"service-cidr": "10.43.0.0/16,fd00:42::/112"}, "overlap"),
        ({"cluster-cidr": "10.42.0.0/16,fd00:42::/32"}, "too large for the controller manager"),
        ({"cluster-cidr": "10.42.0.0/16,fd00:1::/56"}, "lies in fd00:1::/56"),
    ],
)
def test_ranges_that_k3s_would_fail_with_are_refused(config, said):
    assert said in " ".join(building(**config).refusal().values())


@pytest.mark.parametrize("text", ["fd00::/56", "fd00::/56,10.42.0.0/16", "10.42.0.0/16,10.44.0.0/16", f"{DUAL},::/9"])
def test_only_an_ipv4_range_with_one_ipv6_range_after_it_is_accepted(text):
    assert "which an IPv6 range may follow" in variables_of(config={"cluster-cidr": text}).error


@pytest.mark.parametrize("text", ["fd00::1,192.0.2.1", "192.0.2.1,192.0.2.2", "192.0.2.1,fe80::1%eth0", "192.0.2.1,"])
def test_only_an_ipv4_address_with_one_ipv6_address_after_it_is_accepted(text):
    assert "which an IPv6 address may follow" in variables_of({"address": text}).error


def test_a_cluster_cannot_become_dual_stack():
    assert "cannot change" in Inventory("s1").ask(config=RANGES).refusal()["fixed_option"]


def firewall_commands(staged, firewall, **config):
    setup = building(**config).change("w1", "system", firewall=firewall).steps("prepare")["w1"].args.setup
    prepare(staged.host, setup, Deadline(30))
    return "\n".join(staged.calls())


def test_ufw_lets_in_the_nodes_and_the_pods_over_ipv6_and_is_asked_only_once(staged):
    calls = firewall_commands(staged, Firewall(UFW), **{"flannel-backend": "wireguard-native"})
    assert "ufw allow proto udp from fd00:1::1/128 to any port 51820,51821" in calls
    assert "ufw route allow from fd00:42::/56" in calls
    assert "fd00:2::2" not in calls
    rule = "### tuple ### allow udp 8472 ::/0 any fd00:1::1 in\n"
    staged.files({"/etc/ufw/ufw.conf": "ENABLED=yes\n", "/etc/default/ufw": "IPV6=yes\n", "/etc/ufw/user6.rules": rule})
    staged.program("ufw", "echo Status: active")
    calls = firewall_commands(staged, read_firewall(staged.host, {}, Deadline(30)))
    assert ("udp from fd00:1::1/128" in calls, "udp from fd00:1::2/128" in calls) == (False, True)
    assert "fd00" not in firewall_commands(staged, Firewall(UFW, ipv6=False))


def test_firewalld_gets_rules_of_the_ipv6_family_and_is_asked_only_once(staged):
    rule = 'rule family="ipv6" source address="fd00:1::1/128" port port="8472" protocol="udp" accept'
    assert rule in firewall_commands(staged, Firewall(FIREWALLD))
    staged.link("/run/systemd/units/invocation:firewalld.service", "id")
    listing = f"public\n  rich rules:\n\t{rule}"
    staged.program("firewall-cmd", f"case $1 in --get-default-zone) echo public ;; *) echo '{listing}' ;; esac")
    calls = firewall_commands(staged, read_firewall(staged.host, {f"{address_of('w1')}/16": "eth0"}, Deadline(30)))
    assert (rule in calls, rule.replace("::1/", "::2/") in calls) == (False, True)
