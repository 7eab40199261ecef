"""The loop behind every change, with an operation whose plan is given."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers import converge
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.steps import Plan, Step
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from support.observations import healthy


@pytest.mark.parametrize("continues", [False, True])
def test_check_mode_reports_a_change_if_more_steps_follow_a_wait(continues):
    observed, job = healthy(), EngineJob(Deadline(5), check_mode=True)
    operation = Mock(options=converge.Options(), target=Mock(job=job))
    operation.observe.return_value = observed
    operation.plan.return_value = Plan([(Step(Action.AWAIT_READY),)], record=None, continues=continues)
    converge.converge(operation)
    assert ([step["action"] for step in job.steps], job.changed) == (["await_ready"], continues)
