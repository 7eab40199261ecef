"""Plans for other ports, mounts, variables and networks on a cluster that exists."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Container, Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from support.observations import (
    A0,
    CP1,
    CP2,
    CP3,
    K3S,
    LB,
    S0,
    W1,
    W2,
    adopted,
    cluster,
    down,
    healthy,
    node,
    refused,
    waves,
)

FORWARDER = f"{LB}-ports"
WEB, MOUNT = Port(8080, 80), Mount("/a", "/b")


def with_container(observed, name, **changes):
    before = observed.containers.get(name) or Container(name, Power.STARTED)
    return replace(observed, containers={**observed.containers, name: replace(before, **changes)})


def with_forwarder(*ports):
    observed = healthy(ports=ports)
    record = observed.record
    observed = with_container(observed, LB, published=(record.api_binding,))
    observed = with_container(observed, FORWARDER, published=ports, addresses={record.network: "172.30.0.200"})
    return replace(observed, forwarder_target=record.balancer_address)


def test_another_tcp_port_replaces_only_the_forwarder():
    assert cluster(with_forwarder(WEB)).steps == []
    plan = cluster(with_forwarder(WEB), ports=(Port(8081, 80),))
    assert waves(plan) == [("record",), ("publish_ports", FORWARDER), ("start", FORWARDER), ("await_ready",)]
    assert waves(cluster(with_forwarder(WEB), ports=()), "publish_ports", "start") == [("publish_ports", FORWARDER)]


def test_a_balancer_that_publishes_ports_itself_stays_until_one_of_those_changes():
    earlier = healthy(ports=(WEB,))
    assert cluster(earlier).steps == []
    assert waves(cluster(earlier, ports=(WEB, Port(8081, 80))), "create_balancer", "start") == [("start", FORWARDER)]
    assert waves(cluster(earlier, ports=(Port(8081, 80),)), "start") == [("start", LB, FORWARDER)]


@pytest.mark.parametrize("fault", ["stopped", "deleted", "half made"])
def test_a_forwarder_that_does_not_work_is_named_and_healed(fault):
    observed = with_container(with_forwarder(WEB), FORWARDER, power=Power.STOPPED)
    if fault == "deleted":
        del observed.containers[FORWARDER]
    observed = replace(observed, forwarder_target="") if fault == "half made" else observed
    assert [problem.code for problem in health.problems(observed)] == ["balancer_down"]
    made = [] if fault == "stopped" else [("publish_ports", FORWARDER)]
    assert waves(cluster(observed), "publish_ports", "start") == [*made, ("start", FORWARDER)]


@pytest.mark.parametrize("option", [{"mounts": (MOUNT,)}, {"env": {"A": "b"}}])
def test_nodes_get_new_containers_one_at_a_time_with_the_leader_last(option):
    plan = cluster(healthy(3, 1), **option)
    turns = [(action, name) for name in (CP2, CP3, CP1, W1) for action in ("stop", "recreate", "start")]
    assert waves(plan, "stop", "recreate", "start") == turns


def test_only_the_node_that_gets_a_udp_port_is_made_again():
    assert waves(cluster(healthy(1, 2), ports=(Port(53, 53, "udp", node=W2),)), "recreate") == [("recreate", W2)]


def test_a_stopped_cluster_gets_its_containers_at_its_next_start():
    stopped = down(healthy(1, 1), CP1, W1, LB)
    stored = cluster(stopped, "stopped", mounts=(MOUNT,))
    assert waves(stored) == [("record",)]
    assert waves(cluster(replace(stopped, record=stored.record)), "recreate") == [("recreate", CP1, W1)]


def test_a_proxy_stays_unless_it_is_given_in_either_spelling():
    observed = healthy(env={"HTTP_PROXY": "http://old", "A": "b"})
    assert cluster(observed, env={"A": "b"}).steps == []
    assert cluster(observed, env={"http_proxy": "http://new"}).record.env == {"http_proxy": "http://new"}


def test_another_tools_node_is_refused_without_the_values_of_env():
    message = refused("fixed_option", cluster, adopted(healthy()), env={"TOKEN": "a-value"}, mounts=(MOUNT,))
    assert ("(TOKEN)" in message, "(/a:/b)" in message, "a-value" in message) == (True, True, False)


def beside(observed, **networks):
    around = observed.surroundings
    ranges = {**around.networks, **{name: (subnet,) for name, subnet in networks.items()}}
    return replace(observed, surroundings=replace(around, networks=ranges, network_ids=frozenset({"now"})))


def joined(observed, network_id="now"):
    record = replace(observed.record, extra_network="shop")
    for entry in record.nodes:
        record = record.with_node(entry.name, extra_network="shop")
        addresses = {**observed.containers[entry.name].addresses, "shop": "172.18.0.2"}
        observed = with_container(observed, entry.name, addresses=addresses, network_ids={"shop": network_id})
    return replace(observed, record=record)


SHOP = {"shop": "172.18.0.0/16"}
NETWORK_STEPS = ("disconnect_network", "recreate", "start", "connect_network")


def test_a_network_is_joined_changed_and_left_without_a_restart():
    observed = beside(healthy(1, 1), **SHOP, other="172.19.0.0/16")
    leave, join = ("disconnect_network", CP1, W1), ("connect_network", CP1, W1)
    assert waves(cluster(observed, extra_network="shop")) == [("record",), join]
    assert cluster(joined(observed), extra_network="shop").steps == []
    assert waves(cluster(joined(observed), extra_network="other")) == [("record",), leave, join]
    assert waves(cluster(joined(observed), extra_network="")) == [("record",), leave]
    assert waves(node(joined(observed), W2), "connect_network") == [("connect_network", W2)]


def test_a_k3s_node_gets_the_current_entrypoint_before_it_joins():
    plan = cluster(beside(healthy(1, 1, K3S), **SHOP), extra_network="shop")
    assert waves(plan, *NETWORK_STEPS) == [(action, name) for name in (S0, A0) for action in NETWORK_STEPS[1:]]


def test_a_network_that_was_made_again_or_removed_does_not_keep_a_node_from_starting():
    stopped = down(joined(healthy(), network_id="before"), CP1)
    steps = [("disconnect_network", CP1), ("start", CP1), ("connect_network", CP1)]
    assert waves(cluster(beside(stopped, **SHOP)), *NETWORK_STEPS) == steps
    assert waves(cluster(stopped, extra_network="shop"), *NETWORK_STEPS) == steps[:2]
    assert [problem.code for problem in health.problems(joined(healthy()))] == ["no_network"]


def test_a_network_that_nodes_cannot_join_is_refused():
    refused("no_network", cluster, healthy(), extra_network="shop")
    refused("subnet_clash", cluster, beside(healthy(), shop="10.244.0.0/24"), extra_network="shop")
