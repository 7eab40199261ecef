"""Observing a node whose container starts or stops meanwhile."""

from __future__ import annotations

from unittest.mock import MagicMock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health, running_nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program
from support.observations import K3S, S0, down, healthy
from support.simulation.containers.kind import KindWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME, failure, output
from support.simulation.truth import Disruptions


def test_a_server_that_the_engine_starts_again_during_the_observation_still_shows_its_damage():
    observed = down(healthy(capabilities=K3S), S0, power=Power.RESTARTING)
    k3s = Program("k3s", S0, running=True, restarts=5, fatal_line="fatal error: fault (in bbolt)")
    cluster = MagicMock(record=observed.record, services=lambda _names: {}, programs=lambda _names: [k3s])
    cluster.machine.side_effect = KubeError("Its disk is not part of this test.")

    observed = running_nodes.observe_inside(cluster, observed)

    assert health.problems(observed)[0].code == "data_lost"


@pytest.mark.parametrize("seconds", [0, 8])
def test_a_node_that_a_killed_task_was_stopping_is_started_once_it_has_stopped(tmp_path, monkeypatch, seconds):
    world = KindWorld()
    run_module(world, tmp_path, "cluster", name=NAME)
    world.begin(Disruptions(), outage=True)
    node, down_at = world.containers[f"{NAME}-control-plane"], world.now + seconds
    node.processes.clear()
    inspect, node_command = world.docker.inspect_container, world.node_command
    asked = []

    def stopping(_node, argv, _stdin):
        asked.append(argv)
        return output("stopping") if "is-system-running" in str(argv) else failure("Transaction is destructive.")

    def inspect_or_end(name):
        if asked and world.now >= down_at and world.node_command is stopping:
            node.stop()
            world.node_command = node_command
        return inspect(name)

    monkeypatch.setattr(world, "node_command", stopping)
    monkeypatch.setattr(world.docker, "inspect_container", inspect_or_end)

    job = run_module(world, tmp_path, "cluster", name=NAME)

    assert [step["action"] for step in job.steps] == ["start", "await_datastore", "await_ready"]
