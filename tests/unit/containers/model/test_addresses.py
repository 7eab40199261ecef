from __future__ import annotations

from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import addresses, registries
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.config import Config
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Surroundings
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.names import checked_address, checked_name
from support.observations import new_record


@pytest.mark.parametrize("name", ["", "Demo", "a_b", "-a", "a-", "a..b", "a\n", "é", "a b"])
def test_bad_names(name):
    with pytest.raises(KubeError, match="use lower-case letters"):
        checked_name(name, "name")


def test_a_name_must_fit_in_a_host_name():
    assert checked_name("0.a-b", "name", 5) == "0.a-b"
    with pytest.raises(KubeError, match="has 6 characters; at most 5"):
        checked_name("0.a-bc", "name", 5)


@pytest.mark.parametrize("text", ["", "1.2.3", "010.0.0.1", "fe80::1%eth0", "10.0.0.1/32", "example.org"])
def test_bad_addresses(text):
    with pytest.raises(KubeError, match="is not an IP address"):
        checked_address(text, "address")


@pytest.mark.parametrize("text", [" 10.5.0.0/24\n", "10.5.0.0/255.255.255.0"])
def test_subnet_forms(text):
    assert addresses.parse_subnet(text) == "10.5.0.0/24"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("10.5.0.1/24", "host bits"),
        ("fd00::/64", "not an IPv4 range"),
        ("10.5.0.0/29", "too small"),
        ("10.5.0.0", "too small"),
        ("127.1.0.0/24", "reserved"),
        ("224.0.0.0/24", "reserved"),
        ("0.0.0.0/0", "reserved"),
    ],
)
def test_bad_subnets(text, reason):
    with pytest.raises(KubeError, match=reason):
        addresses.parse_subnet(text)


def test_a_chosen_subnet_avoids_networks_and_routes():
    around = Surroundings(networks={"other": ("172.30.0.0/16", "fd00::/64")}, routes={"172.29.0.0/17": "tun0"})
    assert ip_network(addresses.choose_subnet("demo", around, 3)).subnet_of(ip_network("172.29.128.0/17"))
    with pytest.raises(KubeError, match="Set subnet"):
        addresses.choose_subnet("demo", Surroundings(routes={"172.16.0.0/12": "tun0", "10.0.0.0/8": "tun0"}), 1)


def test_clusters_that_cannot_see_each_other_yet_choose_differently():
    assert len({addresses.choose_subnet(name, Surroundings(), 1) for name in ("one", "two")}) == 2
    assert len({addresses.choose_api_port(name, "127.0.0.1", []) for name in ("one", "two")}) == 2


def test_a_taken_api_port_is_passed_over():
    first = addresses.choose_api_port("demo", "127.0.0.1", [])
    assert addresses.choose_api_port("demo", "127.0.0.1", [Port(first, 1, address="0.0.0.0")]) == first + 1
    assert addresses.choose_api_port("demo", "127.0.0.1", [Port(first, 1, "udp")]) == first


@given(st.integers(1, 409))
def test_every_allowed_count_gets_addresses_that_the_engine_gives_to_no_other_container(count):
    subnet = addresses.choose_subnet("demo", Surroundings(), count)
    pinned = {
        *addresses.free_addresses(subnet, [], count),
        addresses.gateway(subnet),
        addresses.balancer_address(subnet),
    }
    whole, dynamic = ip_network(subnet), ip_network(addresses.dynamic_range(subnet))
    assert len(pinned) == count + 2
    assert all(address in whole and address not in dynamic for address in map(ip_address, pinned))


def test_free_addresses():
    assert addresses.free_addresses("10.5.0.0/24", ["10.5.0.11"], 2) == ["10.5.0.10", "10.5.0.12"]
    assert addresses.free_addresses("10.5.0.0/16", [], 2, shared=True) == ["10.5.255.254", "10.5.255.253"]
    with pytest.raises(KubeError, match="room for 5 more nodes, and 6 are wanted"):
        addresses.free_addresses("10.5.0.0/28", [], 6)


def test_on_a_network_that_a_config_names_the_registry_gets_a_high_address_like_the_nodes():
    record = new_record(config=Config({"network": "shared"}), registries=parse_registries({"local": True}))
    found = [record.balancer_address, record.nodes[0].address, registries.local_of(record)["ip"]]
    assert found == ["172.30.0.254", "172.30.0.253", "172.30.0.252"]
