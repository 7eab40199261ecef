"""Control planes whose programs are down, and nodes that fail on a new image."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import Upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import unignored
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.observations import CP1, CP2, IMAGE, K3S, S0, cluster, deleted, down, healthy, node, waves

NEW = "docker.io/rancher/k3s:v1.32.2-k3s1"


def without_scheduler(started_ago):
    observed = healthy(3)
    service = Service(True, observed.engine.now - started_ago, components_down=("kube-scheduler",))
    return replace(observed, services={**observed.services, CP2: service})


def test_one_dead_scheduler_of_three_is_a_problem_of_its_node():
    (problem,) = health.problems(without_scheduler(1000))
    assert (problem.code, problem.message) == ("component_down", f"kube-scheduler is not running on {CP2}.")


def test_its_kubelet_is_restarted_unless_it_has_only_just_started():
    assert waves(cluster(without_scheduler(1000)))[0] == ("restart_service", CP2)
    assert not cluster(without_scheduler(10)).changes


def test_ignoring_a_stopped_control_plane_covers_its_member_and_no_other_problem():
    found = health.problems(down(healthy(3), CP1))
    assert {problem.code for problem in unignored(found, [])} == {"node_stopped", "member_unhealthy"}
    assert unignored(found, ["node_stopped"]) == []
    assert [problem.code for problem in unignored(found, ["member_unhealthy"])] == ["node_stopped"]


@pytest.mark.parametrize(("is_default", "seconds"), [(True, 1200), (False, 600)])
def test_only_a_timeout_that_the_user_has_not_set_grows(is_default, seconds):
    deadline = Deadline(600, is_default=is_default)
    deadline.extend(600)
    assert deadline.remaining == pytest.approx(seconds, abs=30)


def test_the_old_image_takes_back_a_first_node_that_fails_on_the_new_one():
    observed = down(healthy(3, capabilities=K3S), S0)
    containers = {**observed.containers, S0: replace(observed.containers[S0], image=NEW)}
    observed = replace(observed, record=replace(observed.record, upgrading_to=NEW), containers=containers)
    assert waves(cluster(observed, upgrade=Upgrade(IMAGE))) == [("roll_back", S0)]
    assert not waves(cluster(observed, upgrade=Upgrade(NEW)), "roll_back")


def test_node_gives_a_half_replaced_container_its_name_before_anything_else():
    observed = healthy(3, capabilities=K3S)
    successor = replace(observed.containers[S0], name=f"{S0}-evenkeel-next")
    observed = deleted(observed, S0, keep_volumes=True)
    observed = replace(observed, containers={**observed.containers, successor.name: successor})
    assert waves(node(observed, S0)) == waves(node(observed, S0, "absent")) == [("take_name", S0)]
