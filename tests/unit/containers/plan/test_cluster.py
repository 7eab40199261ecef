"""The cluster planner: creating, stopping, starting, scaling, and what it will not change."""

from __future__ import annotations

from dataclasses import replace
from ipaddress import ip_address, ip_network

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import CONTROL_PLANE_TAINT, LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import Removal
from support.observations import (
    CAPABILITIES,
    CP1,
    CP2,
    CP3,
    IMAGE,
    LB,
    NOTHING,
    W1,
    W2,
    W3,
    cluster,
    down,
    healthy,
    in_phase,
    refused,
    wanted,
    waves,
    with_kube_node,
    with_volume,
)


def test_control_planes_bootstrap_together_and_workers_join_together():
    assert waves(cluster(NOTHING, control_planes=3, workers=2)) == [
        ("create_network", "evenkeel-demo"),
        ("create_balancer", LB),
        ("start", LB),
        ("create", CP1, CP2, CP3, W1, W2),
        ("start", CP1, CP2, CP3, W1, W2),
        ("make_authority", CP1),
        ("found", CP1, CP2, CP3),
        ("configure", CP1),
        ("finish", CP1, CP2, CP3),
        ("join", W1, W2),
        ("await_ready", CP1, CP2, CP3, W1, W2),
    ]


def test_a_distribution_that_cannot_bootstrap_together_joins_one_at_a_time():
    plan = plan_cluster(wanted(control_planes=3), NOTHING, replace(CAPABILITIES, bootstraps_together=False))
    assert waves(plan, "found", "join") == [("found", CP1), ("join", CP2), ("join", CP3)]


def test_a_new_cluster_has_one_node_behind_a_balancer_on_loopback():
    record = cluster(NOTHING).record
    assert ([node.name for node in record.nodes], record.balancer, record.api_address) == ([CP1], LB, "127.0.0.1")


def test_every_container_has_an_address_of_its_own_outside_the_dynamic_half():
    record = cluster(NOTHING, control_planes=5, workers=200).record
    addresses = {record.balancer_address, *(node.address for node in record.nodes)}
    pinned, _dynamic = ip_network(record.subnet).subnets()
    assert len(addresses) == 206
    assert all(ip_address(address) in pinned for address in addresses)


def test_a_half_made_cluster_is_finished_with_the_containers_it_has():
    observed = in_phase(in_phase(down(healthy(3, 1)), Phase.BOOTSTRAPPING, CP1, CP2, CP3), Phase.JOINING, W1)
    plan = cluster(observed, "present")
    assert waves(plan, "create", "found", "join") == [("found", CP1, CP2, CP3), ("join", W1)]


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("no_cluster", {"state": "stopped"}),
        ("no_cluster", {"state": "restarted"}),
        ("subnet_clash", {"subnet": "10.244.3.0/24"}),
        ("subnet_full", {"subnet": "172.30.0.0/28", "workers": 5}),
        ("port_clash", {"api_port": 6443, "ports": (Port(6443, 80),)}),
        ("port_clash", {"ports": (Port(80, 80, node="worker"), Port(81, 80))}),
        ("bad_mount", {"mounts": (Mount("/data", "/var"),)}),
        ("bad_mount", {"mounts": (Mount("/a", "/data"), Mount("/b", "/data", node="control_plane"))}),
        ("unknown_node", {"ports": (Port(53, 53, "udp", node="worker"),)}),
    ],
)
def test_what_cannot_be_created(code, options):
    refused(code, cluster, NOTHING, **options)


def test_a_name_too_long_for_the_balancers_host_name():
    with pytest.raises(KubeError, match="at most 40"):
        plan_cluster(replace(wanted(), name="a" * 41), NOTHING, CAPABILITIES)


def test_a_mount_for_a_node_that_does_not_exist_is_a_warning():
    (warning,) = cluster(NOTHING, mounts=(Mount("/a", "/b", node="demo-wroker"),)).warnings
    assert (warning.code, warning.severity) == ("unknown_node", "warning")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"state": "present"},
        {"recover": True},
        {"control_planes": 3, "workers": 2, "subnet": "172.30.0.0/24", "api_port": 20001, "image": IMAGE},
        {"image": "kindest/node:v1.31.4"},
        {"version": "1.31"},
        {"env": {"A": "1"}, "ports": (Port(8080, 80),)},
    ],
    ids=str,
)
def test_a_healthy_cluster_needs_nothing(options):
    observed = healthy(3, 2, env={"A": "1", "HTTP_PROXY": "http://proxy.test"}, ports=(Port(8080, 80),))
    assert cluster(observed, **options).steps == []


def test_stopping_is_one_wave():
    assert waves(cluster(healthy(3, 1), "stopped")) == [("stop", CP1, CP2, CP3, LB, W1)]


@pytest.mark.parametrize("state", ["stopped", "present"])
def test_a_stopped_cluster_stays_so_and_keeps_its_size(state):
    observed = down(healthy(3, 1))
    assert cluster(observed, state).steps == []
    for workers in (0, 2):
        refused("cluster_stopped", cluster, observed, state, workers=workers)


def test_all_members_start_before_any_is_awaited():
    assert waves(cluster(down(healthy(3, 1)))) == [
        ("start", CP1, CP2, CP3, LB, W1),
        ("await_datastore", CP1, CP2, CP3),
        ("await_ready", CP1, CP2, CP3, W1),
    ]


def test_without_wait_readiness_is_not_awaited():
    assert waves(cluster(down(healthy(1, 1), W1), wait=False)) == [("start", W1)]


def test_three_voters_restart_one_at_a_time_with_the_leader_last():
    turns = [(action, name) for name in (CP2, CP3, CP1) for action in ("hand_over", "stop", "start", "await_datastore")]
    workers = [("stop", W1, W2), ("start", W1, W2)]
    assert waves(cluster(healthy(3, 2), "restarted")) == [*turns, *workers, ("await_ready", CP1, CP2, CP3, W1, W2)]


def test_restarting_three_voters_of_which_one_is_stopped_keeps_the_quorum():
    stops = waves(cluster(down(healthy(3), CP3), "restarted"), "stop")
    assert all(len(names) == 1 for _action, *names in stops), stops


def test_fewer_voters_restart_at_once():
    plan = cluster(healthy(2), "restarted")
    assert waves(plan, "stop", "start") == [("stop", CP1, CP2, LB), ("start", CP1, CP2, LB)]


def test_growing_adds_workers_together_and_control_planes_one_at_a_time():
    observed = healthy(1, 1)
    plan = cluster(observed, control_planes=3, workers=3)
    assert waves(plan) == [
        ("record",),
        ("configure_balancer", LB),
        ("create", CP2, CP3, W2, W3),
        ("start", CP2, CP3, W2, W3),
        ("join", W2, W3),
        ("join", CP2),
        ("join", CP3),
        ("await_ready", CP2, CP3, W2, W3),
    ]
    assert plan.record.nodes[:2] == observed.record.nodes


def test_shrinking_takes_one_control_plane_at_a_time_out_of_the_balancer_first():
    def leaving(name):
        after = [(action, name) for action in ("remove_member", "remove_node", "remove")]
        return [("drain", name), ("release", name), ("configure_balancer", LB), *after]

    assert waves(cluster(healthy(3), control_planes=1)) == [*leaving(CP3), *leaving(CP2), ("await_ready",)]


def test_the_highest_numbers_go_first_and_workers_before_control_planes():
    plan = cluster(healthy(3, 11), control_planes=2, workers=8)
    assert [name for _, name in waves(plan, "remove")] == ["demo-worker11", "demo-worker10", "demo-worker9", CP3]


def test_new_nodes_come_before_old_ones_go():
    assert waves(cluster(healthy(3), control_planes=2, workers=1), "join", "drain") == [("join", W1), ("drain", CP3)]


def test_counts_leave_a_node_that_was_added_by_name():
    observed = healthy(1, 2)
    observed = replace(observed, record=observed.record.with_node(W2, counted=False))
    assert waves(cluster(observed, workers=0), "remove") == [("remove", W1)]
    assert waves(cluster(observed, workers=2), "create") == [("create", W3)]


def test_the_last_workers_pods_get_somewhere_to_go():
    observed = with_kube_node(healthy(1, 2), CP1, labels_and_taints=LabelsAndTaints(taints={CONTROL_PLANE_TAINT: ""}))
    assert waves(cluster(observed, workers=0))[:2] == [("open_control_planes",), ("drain", W2)]
    assert waves(cluster(observed, workers=1), "open_control_planes") == []


def test_a_lowered_count_spares_local_data_unless_told():
    observed = with_volume(healthy(1, 1), "pvc-1", W1)
    assert "pvc-1" in refused("local_data", cluster, observed, workers=0)
    assert ("remove", W1) in waves(cluster(observed, workers=0, removal=Removal(delete_local_data=True)))


def test_changed_certificate_names_restart_no_container():
    assert waves(cluster(healthy(), tls_sans=("api.test",))) == [("record",), ("renew_certificates",)]


FIXED = {"subnet": "172.30.9.0/24", "api_address": "0.0.0.0", "api_port": 20002}


@pytest.mark.parametrize("option", FIXED)
def test_a_fixed_option_is_refused_by_name(option):
    assert refused("fixed_option", cluster, healthy(), **{option: FIXED[option]}).startswith(f"{option} cannot change")


def test_all_fixed_options_are_named_at_once():
    message = refused("fixed_option", cluster, healthy(), **FIXED)
    assert [line.split()[0] for line in message.splitlines()] == list(FIXED)


def test_a_mount_may_come_with_the_first_node_that_it_is_for():
    plan = cluster(healthy(), workers=1, mounts=(Mount("/a", "/b", node="worker"),))
    assert waves(plan, "create") == [("create", W1)]


def test_destroying_takes_everything_and_needs_no_record():
    observed = replace(healthy(), record=None, held_kubeconfigs=("/demo.yaml",))
    assert waves(cluster(observed, "absent")) == [
        ("remove_kubeconfig", "/demo.yaml"),
        ("remove_container", CP1, LB),
        ("remove_volume", f"{CP1}-kubernetes", f"{CP1}-var"),
        ("remove_network", "evenkeel-demo"),
    ]
    assert cluster(NOTHING, "absent").steps == []
