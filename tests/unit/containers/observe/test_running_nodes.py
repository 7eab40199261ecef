"""Observing a node whose container the engine keeps starting again."""

from __future__ import annotations

from unittest.mock import MagicMock

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health, running_nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program
from support.observations import K3S, S0, down, healthy


def test_a_server_that_the_engine_starts_again_during_the_observation_still_shows_its_damage():
    observed = down(healthy(capabilities=K3S), S0, power=Power.RESTARTING)
    k3s = Program("k3s", S0, running=True, restarts=5, fatal_line="fatal error: fault (in bbolt)")
    cluster = MagicMock(record=observed.record, services=lambda _names: {}, programs=lambda _names: [k3s])
    cluster.machine.side_effect = KubeError("Its disk is not part of this test.")

    observed = running_nodes.observe_inside(cluster, observed)

    assert health.problems(observed)[0].code == "data_lost"
