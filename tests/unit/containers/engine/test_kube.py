"""The client that reaches the API through a node's own kubectl."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import EngineError
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.kube import NodeKube
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError


@pytest.mark.parametrize(("state", "error"), [("restarting", NotYetError), ("paused", EngineError)])
def test_a_wait_outlasts_a_container_that_is_between_two_crashes(state, error):
    machine = Mock(
        run=Mock(side_effect=EngineError(f"Container 35 is {state}, wait until the container is running", 409))
    )
    with pytest.raises(error):
        NodeKube(machine, ["kubectl"]).send("GET", "/readyz", None, Deadline(5))
