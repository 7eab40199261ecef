"""Planning restores."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.placement import Placement
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.restore import (
    plan_creation,
    plan_rest,
    plan_restore,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.restore_record import Restore, cluster_like
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshot_contents import (
    Contents,
    SavedImage,
    VolumeCopy,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from ansible_collections.evenkeel.kube.plugins.module_utils._model.volumes import Volume
from support.observations import (
    A0,
    CAPABILITIES,
    CP1,
    CP2,
    CP3,
    IMAGE,
    K3S,
    LB,
    NOTHING,
    S0,
    S1,
    S2,
    W1,
    W2,
    adopted,
    capabilities_of,
    cluster,
    deleted,
    down,
    healthy,
    node,
    refused,
    waves,
    with_kube_node,
    with_record,
)

DB = VolumeCopy(W2, "/db", "volumes/0.tar", has_files=True)
WEB = SavedImage("docker.io/library/web:1", (W1,), "sha256:1a", ("sha256:1a",))
STACK = Contents(copies=(DB,), images=(WEB,))


def archive_of(source, datastore="etcd", contents=None, volumes=()):
    snapshot = Snapshot("id", "", Origin("demo", source.distribution, "container", "", datastore), {}, volumes)
    return Restore(snapshot, "/archive", source, contents or Contents())


def restore(observed, datastore="etcd", source=None, contents=None, unchanged=None):
    archive = archive_of(source or observed.record, datastore, contents)
    return plan_restore(archive, observed, capabilities_of(observed), unchanged)


def test_kind_halts_every_node_before_it_restores_any_and_starts_them_together():
    everyone = (CP1, CP2, CP3, W1)
    plan = restore(replace(healthy(3, 1), held_kubeconfigs=("/config",)))
    assert plan.record.restoring == "/archive"
    assert waves(plan) == [
        ("record",),
        ("halt", *everyone),
        ("stop", *everyone),
        ("start", *everyone),
        ("halt", *everyone),
        ("restore", CP1, CP2, CP3),
        ("restore_keys", CP1, CP2, CP3),
        ("restore_keys", W1),
        ("resume", *everyone),
        ("await_datastore", CP1, CP2, CP3),
        ("settle",),
        ("move_workloads",),
        ("write_kubeconfig", "/config"),
        ("finish_restore", "/archive"),
        ("await_ready", *everyone),
    ]


def test_a_second_try_does_not_wake_what_the_first_halted():
    halted = replace(with_record(healthy(), restoring="/archive"), services={CP1: Service(running=False)})
    assert waves(restore(halted))[:2] == [("record",), ("halt", CP1)]


def test_k3s_restores_one_server_which_the_others_join_one_at_a_time():
    expected = [("restore", S0), ("rejoin", S1), ("rejoin", S2), ("rejoin", A0)]
    assert waves(restore(healthy(3, 1, K3S)), "restore", "rejoin") == expected


def test_sqlite_goes_to_one_server_and_the_others_join_afterwards():
    plan = restore(healthy(3, 1, K3S), "sqlite")
    assert waves(plan, "halt", "rejoin") == [("halt", A0, S0, S1, S2), ("rejoin", A0)]
    assert [entry.name for entry in plan.record.in_phase(Phase.JOINING)] == [S1, S2]
    refused("archive_mismatch", restore, adopted(healthy(1, 0, K3S)), "sqlite")


def test_a_restore_needs_no_quorum_but_one_control_plane():
    plan = restore(down(deleted(healthy(3), CP1, CP2), CP3, LB))
    assert waves(plan, "start", "restore") == [("start", CP3, LB), ("restore", CP3)]
    refused("data_lost", restore, deleted(healthy(1, 1), CP1))


def test_pods_of_an_archive_with_workers_get_a_place_in_a_cluster_without():
    assert waves(restore(healthy(), source=healthy(1, 1).record), "open_control_planes")
    assert not waves(restore(healthy()), "open_control_planes")


def test_an_unfinished_restore_allows_only_itself_and_removal():
    observed = with_record(healthy(), restoring="/archive")
    for state in ("started", "present", "stopped", "restarted"):
        assert "/archive" in refused("restore_unfinished", cluster, observed, state)
    refused("restore_unfinished", node, observed, W1)
    assert [problem.code for problem in health.problems(observed)] == ["restore_unfinished"]
    assert cluster(observed, "absent").changes
    assert restore(observed).changes


def test_a_copy_shares_no_port_and_no_writable_mount_with_its_original():
    mounts = (Mount("/a", "/a"), Mount("/b", "/b", "ro", CP2))
    source = healthy(
        2, 1, ports=(Port(8080, 80),), mounts=mounts, env={"A": "1"}, registries=parse_registries({"local": True})
    ).record

    def record_of(name):
        return plan_cluster(cluster_like(source, name, "haproxy", CAPABILITIES), NOTHING, CAPABILITIES).record

    same, copy = record_of("demo"), record_of("copy")
    assert (same.ports, same.mounts, same.registries["local"]["name"]) == (source.ports, mounts, "demo-registry")
    assert (copy.ports, copy.mounts) == ((), (Mount("/b", "/b", "ro", "copy-control-plane2"),))
    assert (copy.image, copy.env, len(copy.nodes), copy.registries["local"]["name"]) == (
        IMAGE,
        {"A": "1"},
        3,
        "copy-registry",
    )


def test_a_restore_that_was_killed_in_its_last_wait_is_awaited_but_an_old_fault_is_not():
    observed = with_kube_node(healthy(1, 1), W1, not_ready="it is starting")
    assert waves(plan_rest(observed, CAPABILITIES)) == []
    young = {**observed.services, W1: Service(running=True, started_at=observed.engine.now)}
    assert waves(plan_rest(replace(observed, services=young), CAPABILITIES)) == [("await_ready", W1)]
    assert waves(plan_rest(replace(healthy(1, 1), services=young), CAPABILITIES)) == []


def test_a_restore_restarts_a_node_that_a_killed_run_left_with_old_settings():
    observed = healthy(1, 1)
    observed = replace(observed, record=observed.record.with_node(W1, stale=True))
    assert waves(plan_rest(observed, CAPABILITIES), "reconfigure") == [("reconfigure", W1)]


def test_a_node_that_a_killed_restore_left_to_join_joins():
    observed = healthy(1, 1)
    observed = replace(observed, record=observed.record.with_node(W1, phase=Phase.JOINING))
    assert waves(plan_rest(observed, CAPABILITIES), "join") == [("join", W1)]
    assert waves(plan_rest(down(observed), CAPABILITIES)) == []


def created(source, name="demo", observed=NOTHING, contents=STACK):
    capabilities = capabilities_of(source)
    spec = cluster_like(source.record, name, "haproxy", capabilities)
    return plan_creation(archive_of(source.record, contents=contents), spec, observed, capabilities)


def test_an_absent_cluster_starts_only_once_and_on_the_archives_data():
    plan, everyone = created(healthy(1, 2)), (CP1, W1, W2)
    assert [wave[0] for wave in waves(plan)[:5]] == ["create_network", "create_balancer", "start", "create", "start"]
    assert [step.action.value for step in plan.waves[6]] == ["restore", "load_volumes", "load_images"]
    assert waves(plan, "prepare_node", "restore_keys", "resume", "halt", "stop", "found", "join") == [
        ("prepare_node", *everyone),
        ("restore_keys", W1, W2),
        ("resume", *everyone),
    ]


def test_a_creation_that_was_killed_makes_the_missing_containers_and_joins_nothing():
    killed = with_record(deleted(healthy(1, 1), CP1), restoring="/other", made_by_restore=(CP1, W1))
    plan = created(healthy(1, 1), observed=killed, contents=Contents())
    assert waves(plan, "create", "halt", "prepare_node") == [("create", CP1), ("halt", W1), ("prepare_node", CP1, W1)]
    assert plan.record.members == plan.record.nodes


def test_a_cluster_whose_creation_was_cut_short_is_finished_from_the_archive():
    observed = healthy(1, 1)
    record = observed.record.with_node(CP1, phase=Phase.BOOTSTRAPPING).with_node(W1, phase=Phase.JOINING)
    plan = created(healthy(1, 1), observed=replace(observed, record=record), contents=Contents())
    assert waves(plan, "prepare_node", "found", "join") == [("prepare_node", CP1, W1)]


def test_a_reset_restarts_no_container_and_keeps_the_pods_of_unchanged_nodes():
    plan = restore(replace(healthy(1, 2), held_kubeconfigs=("/config",)), contents=STACK, unchanged={CP1, W1})
    assert {step.node: step.action.value for step in plan.waves[1]} == {CP1: "stop_pods", W1: "stop_pods", W2: "halt"}
    assert not waves(plan, "stop", "start", "restore_keys", "write_kubeconfig")


def test_only_a_repeated_restore_is_marked_as_one():
    assert [restore(with_record(healthy(), restored=last)).record.restored for last in ("id", "other")] == ["id", ""]


def test_a_lost_node_gets_its_volumes_before_it_joins():
    plan = restore(deleted(healthy(1, 2), W1, W2), contents=STACK)
    assert waves(plan, "create") == [("create", W2)]
    assert {entry.name for entry in plan.record.in_phase(Phase.JOINING)} == {W1, W2}


def test_a_node_with_data_is_the_first_to_get_a_place_and_without_one_the_restore_is_refused():
    source, target = healthy(1, 2).record, created(healthy(1, 2), "copy").record
    assert Placement(STACK, source, target).names[W2] == "copy-worker2"
    assert Placement(STACK, source, target.without_node("copy-worker2")).names[W2] == "copy-worker"
    assert "/db" in refused("too_few_nodes", restore, healthy(), source=source, contents=STACK)
    assert restore(healthy(), source=source, contents=Contents(copies=(replace(DB, has_files=False),))).changes


@pytest.mark.parametrize("target", ["/db", "/db/part", "/"])
def test_the_files_of_a_mount_are_never_replaced(target):
    refused("archive_mismatch", restore, healthy(1, 2, mounts=(Mount("/src", target),)), contents=STACK)


def test_only_the_volumes_without_a_copy_are_looked_for():
    def looks_for(*volumes):
        observed = healthy(1, 2)
        return bool(
            waves(
                plan_restore(archive_of(observed.record, contents=STACK, volumes=volumes), observed, CAPABILITIES),
                "find_volumes",
            )
        )

    assert not looks_for(Volume("db", "/db/one", (W2,), pinned=True))
    assert looks_for(Volume("db", "/db", (W1, W2), pinned=False))
    assert looks_for(Volume("csi", "", (W2,), pinned=True))


def test_a_node_gets_the_images_of_all_nodes_whose_pods_it_may_run():
    other, source = replace(WEB, nodes=(W2,), target="sha256:2b"), healthy(1, 2).record
    contents = Contents(images=(other, WEB))

    def images(target):
        return [Placement(contents, source, target).images_for(entry) for entry in target.nodes]

    assert images(source) == [[], [WEB], [other]]
    assert images(healthy().record) == [[WEB]]
