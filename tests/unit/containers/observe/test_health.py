"""The state and the problems that are reported for an observed cluster."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import (
    Damage,
    EngineFacts,
    Observed,
    Power,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.health import is_healthy
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api, KubeNode, Service
from support.observations import (
    CP1,
    CP2,
    CP3,
    LB,
    NOTHING,
    W1,
    adopted,
    deleted,
    down,
    healthy,
    in_phase,
    moved,
    with_kube_node,
    with_store,
)

WELL = healthy(3, 1)
MEMBERS, NODES = WELL.datastore.members, WELL.api.nodes
ORPHANED = Observed(volumes=WELL.volumes)
SHIFTED = moved(WELL, {CP3: "172.30.0.99"})
FAULTS = [
    (ORPHANED, "orphaned_data", None),
    (down(WELL, LB), "balancer_down", None),
    (down(WELL, W1), "node_stopped", W1),
    (down(WELL, W1, power=Power.PAUSED), "node_paused", W1),
    (down(WELL, W1, power=Power.RESTARTING), "service_down", W1),
    (down(WELL, W1, power=Power.STARTED), "node_unresponsive", W1),
    (deleted(WELL, W1), "node_missing", W1),
    (replace(down(WELL, W1), damage={W1: Damage.WIPED}), "node_wiped", W1),
    (replace(WELL, services={**WELL.services, W1: Service(running=False)}), "service_down", W1),
    (with_kube_node(WELL, W1, not_ready="its Lease is old"), "node_not_ready", W1),
    (replace(WELL, api=Api({name: NODES[name] for name in (CP1, CP2, CP3)})), "node_not_ready", W1),
    (in_phase(WELL, Phase.JOINING, W1), "unfinished", W1),
    (replace(WELL, record=WELL.record.with_node(W1, stale=True)), "unfinished", W1),
    (replace(WELL, record=WELL.record.beginning(Task.ATTACH)), "unfinished", None),
    (replace(WELL, api=None), "api_down", None),
    (replace(WELL, api=Api(NODES, "DNS has no endpoint")), "not_usable", None),
    (with_store(WELL, members=()), "no_quorum", None),
    (with_store(WELL, members=MEMBERS[:2]), "member_missing", CP3),
    (with_store(WELL, split_brain=(CP2,)), "member_missing", CP2),
    (with_store(WELL, members=(*MEMBERS[:2], replace(MEMBERS[2], healthy=False))), "member_unhealthy", CP3),
    (with_store(WELL, members=(*MEMBERS, Member(9, "", (), learner=True))), "learner_present", None),
    (with_store(WELL, alarms=("NOSPACE",)), "etcd_nospace", None),
    (with_store(WELL, alarms=("CORRUPT",)), "etcd_alarm", None),
]
WARNINGS = [
    (adopted(WELL), "unpinned_addresses"),
    (SHIFTED, "address_shifted"),
    (replace(WELL, engine=EngineFacts(podman=True)), "podman_boot"),
    (replace(WELL, api=Api({**NODES, "other": KubeNode("other", Role.WORKER)})), "unknown_node"),
]


@pytest.mark.parametrize(("observed", "state"), [(NOTHING, "absent"), (WELL, "started"), (down(WELL), "stopped")])
def test_states_that_are_no_problem(observed, state):
    assert (health.state(observed), health.problems(observed)) == (state, [])


@pytest.mark.parametrize("observed", [ORPHANED, down(WELL, LB), deleted(WELL, W1), in_phase(WELL, Phase.LEAVING, W1)])
def test_anything_between_is_partial(observed):
    assert health.state(observed) == "partial"


@pytest.mark.parametrize(("observed", "code", "name"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_one_fault_is_one_problem(observed, code, name):
    found = health.problems(observed)
    assert [(problem.code, problem.node) for problem in found] == [(code, name)]
    assert not is_healthy(found)


@pytest.mark.parametrize(("observed", "code"), WARNINGS, ids=[warning[1] for warning in WARNINGS])
def test_a_warning_leaves_the_cluster_healthy(observed, code):
    found = health.problems(observed)
    assert [problem.code for problem in found] == [code]
    assert is_healthy(found)


def test_without_quorum_a_shifted_address_is_an_error_and_the_voters_are_counted():
    found = {problem.code: problem for problem in health.problems(down(SHIFTED, CP2, CP3))}
    assert found["address_shifted"].severity == "error"
    assert f"1 of 3 voters are healthy (down: {CP2}, {CP3}), and quorum needs 2" in found["no_quorum"].message
