"""A plan gives back deleted Nodes and add-ons."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.webhooks import NODES, SYSTEM_PODS, FailingWebhook
from support.observations import (
    A0,
    CP1,
    CP2,
    K3S,
    S0,
    S1,
    W1,
    W2,
    adopted,
    cluster,
    down,
    healthy,
    node,
    refused,
    waves,
    with_kube_node,
    with_store,
)

OURS = LabelsAndTaints({"disk": "ssd"}, our_labels=("disk",))


def with_api(observed, **changes):
    return replace(observed, api=replace(observed.api, **changes))


def without_nodes(observed, *names):
    return with_api(observed, nodes={name: known for name, known in observed.api.nodes.items() if name not in names})


def with_recorded(observed, name, given):
    return replace(observed, record=observed.record.with_node(name, labels_and_taints=given))


def test_control_planes_register_one_at_a_time_and_workers_together():
    observed = with_kube_node(without_nodes(healthy(3, 2), CP1, W1, W2), CP2, incomplete=True)
    assert waves(cluster(observed)) == [
        *(("register_node", CP1), ("await_datastore", CP1), ("register_node", CP2), ("await_datastore", CP2)),
        *(("register_node", W1, W2), ("await_ready", CP1, CP2, W1, W2)),
    ]


def test_the_node_module_registers_only_its_own_node_and_then_sets_what_it_is_asked_for():
    observed = with_recorded(without_nodes(healthy(1, 2), W1, W2), W1, OURS)
    assert waves(node(observed, W1, labels={})) == [("register_node", W1), ("mark", W1), ("await_ready", W1)]


def test_a_node_without_any_of_our_labels_is_a_new_one():
    observed = with_recorded(healthy(1, 1, K3S), A0, OURS)
    assert waves(cluster(observed), "register_node") == [("register_node", A0)]
    assert not cluster(with_kube_node(observed, A0, labels_and_taints=OURS)).steps


def test_labels_that_an_earlier_release_recorded_may_have_been_removed_since():
    assert not cluster(with_recorded(healthy(1, 1), W1, LabelsAndTaints({"disk": "ssd"}))).steps


def test_a_k3s_server_whose_member_went_with_its_node_joins_again():
    observed = without_nodes(healthy(3, 0, K3S), S1)
    observed = with_store(observed, members=tuple(m for m in observed.datastore.members if m.node != S1))
    assert waves(cluster(observed), "join", "register_node") == [("join", S1)]


@pytest.mark.parametrize(("servers", "expected"), [(1, [("register_node", S0)]), (3, [])])
def test_only_the_node_of_the_only_k3s_server_is_stuck_terminating(servers, expected):
    assert waves(cluster(with_kube_node(healthy(servers, 0, K3S), S0, terminating=True)), "register_node") == expected


@pytest.mark.parametrize("made", [lambda observed: observed, adopted])
def test_addons_are_restored_without_a_restart_unless_their_problem_is_ignored(made):
    observed = with_api(
        made(healthy(1, 1)), deleted={"CoreDNS": ("Service/kube-dns",), "kindnet": ("DaemonSet/kindnet",)}
    )
    assert waves(cluster(observed)) == [("restore_addon", "CoreDNS", "kindnet"), ("await_ready", CP1, W1)]
    assert not cluster(observed, restore_addons=False).steps


def test_a_join_is_refused_if_a_webhook_blocks_nodes_unless_the_plan_may_bring_its_backend_back():
    webhook = FailingWebhook("policy", "validatingwebhookconfiguration/guard", "no endpoints", blocks=(NODES,))
    observed = with_api(healthy(1, 1), webhooks=(webhook,))
    assert "kubectl delete" in refused("webhook_down", cluster, observed, workers=2)
    assert "kubectl delete" in refused("webhook_down", cluster, without_nodes(observed, W1))
    for allowed in (down(observed, W1), with_api(observed, webhooks=(replace(webhook, blocks=(SYSTEM_PODS,)),))):
        assert waves(cluster(allowed, workers=2), "join") == [("join", W2)]


def test_addons_wait_for_the_next_plan_while_a_server_lacks_its_new_settings():
    observed = with_api(healthy(1, 0, K3S), deleted={"CoreDNS": ("Deployment/coredns",)})
    plan = cluster(replace(observed, record=observed.record.with_node(S0, stale=True)))
    assert (waves(plan, "restore_addon", "start"), plan.continues) == ([("start", S0)], True)
