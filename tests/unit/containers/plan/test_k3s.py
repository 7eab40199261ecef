"""The planners with k3s's traits: joins, restarts, changed settings and damaged nodes."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Damage, Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.settings import parse
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from support.observations import (
    A0,
    A1,
    K3S,
    K3S_LB,
    NOTHING,
    S0,
    S1,
    S2,
    S3,
    S4,
    adopted,
    cluster,
    deleted,
    down,
    healthy,
    in_phase,
    killed,
    node,
    refused,
    wanted,
    waves,
)

DEBUG = parse({"debug": True})
ROLL = ("hand_over", "stop", "reconfigure", "start", "await_datastore")


def in_turn(*servers):
    return [(action, name) for name in servers for action in ROLL]


def damaged(observed, damage, *names):
    return replace(down(observed, *names, power=Power.RESTARTING), damage=dict.fromkeys(names, damage))


def test_one_server_bootstraps_and_the_others_join_one_at_a_time():
    plan = plan_cluster(wanted(control_planes=3, workers=2), NOTHING, K3S)
    assert waves(plan, "make_authority", "found", "finish", "join") == [
        ("make_authority", S0),
        ("found", S0),
        ("finish", S0),
        ("join", A0, A1),
        ("join", S1),
        ("join", S2),
    ]


def test_a_stopped_cluster_starts_all_at_once_before_anything_is_awaited():
    servers = (S0, S1, S2, S3, S4)
    assert waves(cluster(down(healthy(5, 1, K3S)))) == [
        ("start", A0, *servers, K3S_LB),
        ("await_datastore", *servers),
        ("await_ready", A0, *servers),
    ]


@pytest.mark.parametrize(("config", "subnet"), [({}, "10.43.1.0/24"), ({"cluster-cidr": "10.9.0.0/16"}, "10.9.1.0/24")])
def test_the_subnet_stays_out_of_the_ranges_that_the_settings_give(config, subnet):
    refused("subnet_clash", plan_cluster, wanted(subnet=subnet, settings=parse(config)), NOTHING, K3S)


@pytest.mark.parametrize(
    "settings", [None, DEBUG, parse({"all": {"--debug": "true"}})], ids=["omitted", "same", "respelled"]
)
def test_settings_that_are_as_they_were_change_nothing(settings):
    assert cluster(healthy(3, 1, K3S, settings=DEBUG), settings=settings).steps == []


@pytest.mark.parametrize(("before", "after"), [({}, DEBUG), (DEBUG, {})], ids=["added", "dropped"])
def test_a_changed_setting_is_recorded_and_then_rolls_servers_first(before, after):
    agents = [(action, name) for name in (A0, A1) for action in ("stop", "reconfigure", "start", "await_ready")]
    assert waves(cluster(healthy(3, 2, K3S, settings=before), settings=after)) == [
        ("record",),
        *in_turn(S1, S2, S0),
        *agents,
        ("await_ready", A0, A1, S0, S1, S2),
    ]


@pytest.mark.parametrize(
    ("options", "restarted"),
    [
        ({"settings": parse({"disable": "traefik"})}, [S1, S2, S0]),
        ({"settings": parse({"agents": {"debug": True}})}, [A0]),
        ({"tls_sans": ("api.test",)}, [S1, S2, S0]),
        ({"settings": DEBUG, "state": "restarted"}, [S1, S2, S0, A0]),
    ],
    ids=["servers", "agents", "tls_sans", "with a restart"],
)
def test_only_the_nodes_concerned_restart_and_each_once(options, restarted):
    plan = cluster(healthy(3, 1, K3S), **options)
    assert waves(plan, "stop", "reconfigure", "renew_certificates") == [
        (action, name) for name in restarted for action in ("stop", "reconfigure")
    ]


@pytest.mark.parametrize("options", [{"settings": DEBUG}, {"tls_sans": ("api.test",)}], ids=["settings", "tls_sans"])
@pytest.mark.parametrize("repeated", [True, False], ids=["same task", "option omitted"])
def test_a_roll_that_was_killed_goes_on_where_it_was(options, repeated):
    observed = healthy(3, 0, K3S)
    observed = down(killed(observed, cluster(observed, **options), S0), S1)
    assert waves(cluster(observed, **(options if repeated else {})), *ROLL) == [
        ("reconfigure", S1),
        ("start", S1),
        ("await_datastore", S1),
        *in_turn(S2),
    ]


@pytest.mark.parametrize("others", [(), (S1, S2)], ids=["alone", "one of three"])
def test_a_bad_setting_is_taken_back_first_on_the_server_that_it_crashes(others):
    observed = healthy(1 + len(others), 0, K3S)
    observed = down(killed(observed, cluster(observed, settings=DEBUG), S0), S0, power=Power.RESTARTING)
    plan = cluster(observed, settings={})
    assert plan.record.settings == {}
    assert waves(plan, *ROLL) == [*in_turn(S0)[1:], *in_turn(*others)]


def test_a_setting_changed_while_stopped_is_written_at_the_next_start():
    observed = down(healthy(3, 1, K3S))
    plan = cluster(observed, "stopped", settings=DEBUG)
    assert waves(plan) == [("record",)]
    assert waves(cluster(killed(observed, plan)), "stop", "reconfigure", "start") == [
        ("reconfigure", A0, S0, S1, S2),
        ("start", A0, S0, S1, S2, K3S_LB),
    ]


def test_old_servers_get_a_new_setting_before_another_joins():
    plan = cluster(healthy(1, 0, K3S), control_planes=2, settings=DEBUG)
    assert waves(plan, "reconfigure", "join") == [("reconfigure", S0), ("join", S1)]


@pytest.mark.parametrize(
    ("key", "value", "name"),
    [
        ("cluster-cidr", "10.50.0.0/16", "cluster-cidr"),
        ("flannel-backend", "host-gw", "flannel-backend"),
        ("secrets-encryption", True, "secrets-encryption"),
        ("token", "s3cr3t-value", "token"),
    ],
)
def test_a_fixed_setting_is_refused_by_its_name_alone(key, value, name):
    settings = parse({key: value})
    for before, after in (({}, settings), (settings, {})):
        message = refused("fixed_option", cluster, healthy(1, 1, K3S, settings=before), settings=after)
        assert f"The setting {name} cannot change" in message
        assert str(value) not in message


@pytest.mark.parametrize(
    ("config", "restarted"), [({"disable": ["servicelb"]}, [S0]), ({"embedded-registry": True}, [S0, A0])]
)
def test_a_setting_that_k3s_compares_only_in_a_join_can_change(config, restarted):
    for before, after in (({}, parse(config)), (parse(config), {})):
        plan = cluster(healthy(1, 1, K3S, settings=before), settings=after)
        assert waves(plan, "reconfigure") == [("reconfigure", name) for name in restarted]


def test_a_fixed_setting_may_be_spelled_out_at_its_default_or_set_for_nodes_yet_to_come():
    settings = parse({"cluster-cidr": "10.42.0.0/16", "secrets-encryption": False, "agents": {"snapshotter": "native"}})
    assert cluster(healthy(1, 0, K3S), settings=settings).record.settings == settings
    assert "snapshotter" in refused("fixed_option", cluster, healthy(1, 1, K3S), settings=settings)


@pytest.mark.parametrize("plan", [lambda observed, _name: cluster(observed), node], ids=["cluster", "node"])
@pytest.mark.parametrize(("name", "first"), [(S0, [("remove_member", S0)]), (A0, [])], ids=["first server", "agent"])
def test_a_wiped_node_is_forgotten_and_joins_again_under_its_name(plan, name, first):
    planned = plan(damaged(healthy(3, 1, K3S), Damage.WIPED, name), name)
    assert waves(planned, "found", "create", "remove_member", "remove_node", "join") == [
        *first,
        ("remove_node", name),
        ("join", name),
    ]


def test_a_deleted_first_server_joins_and_never_bootstraps():
    assert waves(
        cluster(deleted(healthy(3, 0, K3S), S0)), "make_authority", "found", "remove_member", "create", "join"
    ) == [
        ("remove_member", S0),
        ("create", S0),
        ("join", S0),
    ]


@pytest.mark.parametrize(("code", "servers", "wiped"), [("data_lost", 1, [S0]), ("majority_lost", 3, [S0, S1])])
def test_wiped_servers_are_never_replaced_by_an_empty_cluster(code, servers, wiped):
    refused(code, cluster, damaged(healthy(servers, 1, K3S), Damage.WIPED, *wiped))


def test_a_server_that_lost_only_our_files_gets_them_back_and_keeps_its_member():
    plan = cluster(damaged(healthy(3, 0, K3S), Damage.UNCONFIGURED, S1))
    assert waves(plan) == [("record",), *in_turn(S1)[1:], ("await_ready", S1)]


@pytest.mark.parametrize(("before", "after", "going"), [(3, 2, [S2]), (2, 1, [S1]), (3, 1, [S2, S1])])
def test_servers_leave_etcd_one_at_a_time_while_they_still_run(before, after, going):
    order = ("drain", "remove_member", "remove_node", "remove")
    plan = cluster(healthy(before, 0, K3S), control_planes=after)
    assert waves(plan, "stop", *order) == [(action, name) for name in going for action in order]


THREE_SERVERS = healthy(3, 0, K3S)


@pytest.mark.parametrize(
    "observed",
    [replace(THREE_SERVERS, api=None), replace(THREE_SERVERS, services={S0: THREE_SERVERS.services[S0]})],
    ids=["the API was slow", "two nodes were slow"],
)
def test_a_changed_setting_never_stops_two_healthy_voters_at_once(observed):
    assert waves(cluster(observed, settings=parse({"debug": True})), "stop") == [
        ("stop", S1),
        ("stop", S2),
        ("stop", S0),
    ]


def test_running_a_bad_setting_again_does_not_take_down_the_next_agent():
    observed, settings = healthy(1, 2, K3S), parse({"agents": {"bad-flag": True}})
    observed = down(killed(observed, cluster(observed, settings=settings), A0), A0, power=Power.RESTARTING)
    assert waves(cluster(observed, settings=settings), "await_ready", "stop")[:2] == [("await_ready", A0), ("stop", A1)]


def test_node_gives_an_unconfigured_server_its_files_back():
    observed = replace(down(THREE_SERVERS, S1), damage={S1: Damage.UNCONFIGURED})
    assert waves(node(observed, S1), "reconfigure", "start") == [("reconfigure", S1), ("start", S1)]


def test_node_lifts_the_cordon_of_a_server_that_k3d_stopped():
    assert waves(node(down(adopted(THREE_SERVERS), S1), S1), "lift_cordons") == [("lift_cordons",)]


def test_naming_the_udp_port_that_k3ds_balancer_carries_changes_nothing():
    ports = (Port(5353, 53, "udp"),)
    assert cluster(adopted(THREE_SERVERS, ports=ports), ports=ports).steps == []


def test_a_lost_server_is_replaced_before_the_others_restart_for_a_setting():
    plan = cluster(deleted(healthy(3, 0, K3S), S0), settings=DEBUG)
    expected = [("remove_member", S0), ("join", S0), ("hand_over", S1), ("stop", S1), ("hand_over", S2), ("stop", S2)]
    assert waves(plan, "remove_member", "join", "hand_over", "stop") == expected


def test_a_setting_reaches_the_two_servers_that_a_half_finished_removal_leaves():
    plan = cluster(in_phase(healthy(3, 0, K3S), Phase.LEAVING, S2), settings=DEBUG)
    assert waves(plan, "remove_member", "stop") == [("remove_member", S2), ("stop", S1), ("stop", S0)]
