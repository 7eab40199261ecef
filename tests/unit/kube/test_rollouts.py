from __future__ import annotations

import json

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import rollouts
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube


class Rolling(Kube):
    """Gives a DaemonSet of two pods each (observed generation, updated, available) in turn, and stays at the last."""

    def __init__(self, *states):
        self.states = list(states)

    def send(self, *_request):
        state = self.states.pop(0) if self.states[1:] else self.states[0]
        status = dict(zip(("observedGeneration", "updatedNumberScheduled", "numberAvailable"), state, strict=True))
        status["desiredNumberScheduled"] = 2
        return json.dumps({"kind": "DaemonSet", "metadata": {"generation": 2}, "status": status})


def test_a_status_from_before_the_change_does_not_end_the_wait():
    kube = Rolling((1, 2, 2), (2, 1, 2), (2, 2, 1), (2, 2, 2), (9, 9, 9), (0, 0, 0))
    rollouts.await_rollouts(kube, ["daemonsets/kube-proxy"], Deadline(20))
    assert kube.states == [(9, 9, 9), (0, 0, 0)]


def test_a_rollout_that_stalls_leaves_the_task_its_time(monkeypatch):
    monkeypatch.setattr(rollouts, "_STALLED_SECONDS", 0.1)
    deadline = Deadline(20)
    rollouts.await_rollouts(Rolling((2, 1, 1)), ["daemonsets/kube-proxy"], deadline)
    assert deadline.remaining
