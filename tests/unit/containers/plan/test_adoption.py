"""The planners on clusters that k3d and kind made."""

from __future__ import annotations

from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import balancer_layout
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Container, Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.settings import parse
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from support.observations import (
    A0,
    A1,
    CAPABILITIES,
    CP1,
    CP2,
    CP3,
    K3S,
    K3S_LB,
    LB,
    S0,
    S1,
    S2,
    W1,
    addresses_of,
    adopted,
    cluster,
    deleted,
    down,
    healthy,
    killed,
    moved,
    node,
    refused,
    waves,
)

WEB, DNS = Port(8080, 80), Port(5353, 53, "udp")
PINNING = ("record", "take_over", "stop", "attach", "start", "repair_addresses", "lift_cordons")


def by_k3d(servers=3, agents=1, **changes):
    return adopted(healthy(servers, agents, K3S), **changes)


def by_kind(control_planes=3, *, pinnable=True, **changes):
    return adopted(healthy(control_planes, 1), network="kind", pinnable=pinnable, **changes)


@pytest.mark.parametrize("capabilities", [CAPABILITIES, K3S], ids=["kind", "k3d"])
@pytest.mark.parametrize("servers", [1, 3])
def test_the_first_run_changes_nothing(capabilities, servers):
    observed = adopted(healthy(servers, 1, capabilities), balancer=servers > 1)
    assert cluster(observed, control_planes=servers, workers=1).steps == []
    assert node(observed, observed.record.nodes[-1].name).steps == []


def test_labels_are_set_without_a_restart():
    assert waves(node(by_k3d(), A0, labels={"disk": "ssd"})) == [("mark", A0)]


@pytest.mark.parametrize("change", [lambda o: cluster(o, workers=2), lambda o: node(o, A1)], ids=["cluster", "node"])
def test_the_first_change_takes_k3ds_nodes_over_where_they_are(change):
    observed = by_k3d()
    plan = change(observed)
    assert waves(plan, *PINNING, "create_balancer", "join") == [
        ("record",),
        ("take_over", A0, S0, S1, S2),
        ("stop", K3S_LB),
        ("attach", "k3d-demo"),
        ("start", A0, S0, S1, S2),
        ("start", K3S_LB),
        ("start", A1),
        ("join", A1),
    ]
    assert addresses_of(plan.record) == {**addresses_of(observed.record), A1: "172.30.0.14"}
    assert plan.record.balancer_address == observed.record.balancer_address


def test_stopping_takes_over_first_so_that_k3d_drains_nothing():
    assert waves(cluster(by_k3d(1), "stopped")) == [
        ("record",),
        ("take_over", A0, S0),
        ("stop", K3S_LB),
        ("attach", "k3d-demo"),
    ]


def test_a_takeover_that_was_killed_is_finished():
    observed = by_k3d()
    observed = down(killed(observed, cluster(observed, "restarted")), S0, S1)
    assert waves(cluster(observed), "take_over", "attach") == [("take_over", A0, S0, S1, S2), ("attach", "k3d-demo")]


def test_shifted_servers_get_their_old_addresses_back_from_whoever_has_them():
    before = by_k3d()
    old = addresses_of(before.record)
    observed = moved(before, {S0: old[S1], S1: old[S0], S2: "172.30.0.50", A0: old[S2]})
    plan = cluster(observed)
    new = addresses_of(plan.record)
    assert [new[name] for name in (S0, S1, S2)] == [old[name] for name in (S0, S1, S2)]
    assert len({*new.values(), plan.record.balancer_address} - {""}) == 5
    assert waves(plan, "attach", "repair_addresses", "remove_member") == [("attach", "k3d-demo")]


def test_the_balancer_gives_up_an_address_that_etcd_knows_a_server_at():
    plan = cluster(moved(by_k3d(balancer_address="172.30.0.10"), {S0: "172.30.0.2"}))
    assert plan.record.node(S0).address == "172.30.0.10"
    assert plan.record.balancer_address not in ("", *addresses_of(plan.record).values())


def test_a_cluster_that_k3d_stopped_has_its_cordons_lifted_once_it_answers():
    plan = cluster(moved(down(by_k3d()), {A0: ""}))
    assert [wave[0] for wave in waves(plan, "attach", "await_datastore", "lift_cordons", "await_ready")] == [
        "attach",
        "await_datastore",
        "lift_cordons",
        "await_ready",
    ]
    assert ip_address(plan.record.node(A0).address) in ip_network(plan.record.subnet)


def test_k3ds_registry_starts_with_the_cluster():
    observed = down(by_k3d(1, 0, companions=("registry",)))
    observed = replace(
        observed, containers={**observed.containers, "registry": Container("registry", Power.STOPPED, ours=False)}
    )
    assert waves(cluster(observed), "take_over", "start") == [
        ("take_over", S0),
        ("start", S0, "registry"),
        ("start", K3S_LB),
    ]


def test_k3s_cannot_be_pinned_on_a_shared_network_that_takes_no_fixed_address():
    assert "shared" in refused("not_adoptable", cluster, by_k3d(network="shared", pinnable=False), "restarted")


@pytest.mark.parametrize(
    "grow",
    [lambda o: cluster(o, control_planes=2), lambda o: node(o, S1, role=Role.CONTROL_PLANE)],
    ids=["cluster", "node"],
)
def test_sqlite_becomes_etcd_before_a_second_server_joins(grow):
    plan = grow(by_k3d(1, datastore=SQLITE))
    assert waves(plan, "migrate_datastore", "join") == [("migrate_datastore",), ("join", S1)]


def test_sqlite_stays_when_only_agents_are_added():
    assert waves(cluster(by_k3d(1, datastore=SQLITE), workers=2), "migrate_datastore", "join") == [("join", A1)]


def test_settings_on_k3ds_command_line_may_be_repeated_or_added_to_but_not_changed():
    config = {"disable": "traefik", "etcd-snapshot-retention": 3}
    observed = by_k3d(1, inherited_settings=parse(config))
    assert cluster(observed, settings=parse(config)).steps == []
    record = cluster(observed, settings=parse({"disable": "coredns"})).record
    assert record.settings_of(Role.CONTROL_PLANE)["disable"] == ["traefik", "coredns"]
    message = refused("fixed_option", cluster, observed, settings=parse({"etcd-snapshot-retention": 9}))
    assert "etcd-snapshot-retention cannot change while it is on the command line" in message


def test_our_balancer_sends_each_port_where_k3ds_did():
    plan = cluster(by_k3d(1, ports=(WEB, Port(8443, 443)), port_targets={"80": [A0]}), control_planes=2)
    at = addresses_of(plan.record)
    assert waves(plan, "create_balancer") == [("create_balancer", K3S_LB)]
    assert balancer_layout.backends(plan.record) == {
        80: [at[A0]],
        443: [at[S0], at[A0], at[S1]],
        6443: [at[S0], at[S1]],
    }


def test_a_port_whose_targets_are_gone_or_overruled_still_leads_somewhere():
    record = by_k3d(1, 2, ports=(WEB,), port_targets={"80": [A0]}).record
    at = addresses_of(record)
    assert balancer_layout.backends(record.without_node(A0))[80] == [at[S0], at[A1]]
    assert balancer_layout.backends(replace(record, ports=(replace(WEB, node="worker"),)))[80] == [at[A0], at[A1]]


@pytest.mark.parametrize("options", [{"state": "restarted"}, {"workers": 2}], ids=["restart", "new agent"])
def test_a_balancer_that_carries_udp_is_kept(options):
    plan = cluster(by_k3d(ports=(DNS,)), **options)
    assert waves(plan, "attach", "create_balancer", "configure_balancer") == [("attach", "k3d-demo")]


@pytest.mark.parametrize("servers", [2, 4])
def test_a_change_that_would_drop_udp_is_refused(servers):
    assert "5353:53/udp" in refused("adopted_balancer", cluster, by_k3d(ports=(DNS,)), control_planes=servers)


def test_kinds_nodes_are_pinned_where_they_are_if_their_network_allows():
    observed = by_kind()
    plan = cluster(observed, "restarted")
    assert waves(plan, *PINNING) == [
        ("record",),
        ("stop", CP1, CP2, CP3, LB, W1),
        ("attach", "kind"),
        ("start", CP1, CP2, CP3, W1),
        ("start", LB),
        ("repair_addresses",),
    ]
    assert addresses_of(plan.record) == addresses_of(observed.record)


def test_kinds_nodes_move_to_a_network_of_ours_if_it_does_not():
    observed = by_kind(pinnable=False)
    record = cluster(observed, "restarted").record
    subnet = ip_network(record.subnet)
    assert record.network == "evenkeel-demo"
    assert not subnet.overlaps(ip_network(observed.record.subnet))
    assert len({a for a in (record.balancer_address, *addresses_of(record).values()) if ip_address(a) in subnet}) == 5


def test_kinds_members_that_swapped_addresses_all_get_fresh_ones():
    before = by_kind()
    old = addresses_of(before.record)
    observed = moved(before, {CP1: old[CP2], CP2: old[CP1]})
    assert cluster(observed).steps == []
    plan = cluster(down(observed, CP1, CP2))
    assert not set(addresses_of(plan.record).values()) & set(old.values())
    assert waves(plan, "attach", "repair_addresses", "recover") == [("attach", "kind"), ("repair_addresses",)]


def test_kind_is_repaired_before_it_stops_so_that_it_can_be_started_by_hand():
    assert [wave[0] for wave in waves(cluster(by_kind(), "stopped"))][-2:] == ["repair_addresses", "stop"]


def test_a_lone_control_plane_gets_a_balancer_on_a_new_port_before_a_second_joins():
    observed = by_kind(1, balancer=False)
    plan = cluster(observed, control_planes=2)
    assert waves(plan, "create_balancer", "move_endpoint", "join") == [
        ("create_balancer", LB),
        ("move_endpoint",),
        ("join", CP2),
    ]
    assert plan.record.api_port != observed.record.api_port
    assert Task.MOVE_ENDPOINT not in cluster(observed, workers=2).record.unfinished


def test_a_control_plane_deleted_from_a_stopped_cluster_is_forgotten_before_its_name_joins_again():
    observed = down(deleted(by_kind(), CP3))
    observed = replace(observed, record=observed.record.without_node(CP3))
    assert waves(cluster(observed, control_planes=3), "remove_member", "join") == [
        ("remove_member", CP3),
        ("join", CP3),
    ]
