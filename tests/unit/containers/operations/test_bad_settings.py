"""A task of the cluster module whose settings keep k3s from starting, on a simulated cluster."""

from __future__ import annotations

from functools import partial

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.operations import bad_settings
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program, ProgramError
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME

GOOD, BAD = {"kubelet-arg": ["max-pods=50"]}, {"kubelet-arg": ["max-pods=50", "no-such-flag"]}


@pytest.fixture
def crashes():
    """What k3s says as it crashes, by a text in its settings."""
    return {"no-such-flag": "unknown flag: --no-such-flag"}


@pytest.fixture
def cluster(tmp_path, monkeypatch, crashes):
    converge, run = bad_settings.converge, partial(run_module, K3sWorld(), tmp_path, "cluster", name=NAME)

    def crashing(operation):
        observed = converge(operation)
        run.record = observed.record
        for text, line in crashes.items():
            if text in str(observed.record.settings) and not observed.stopped:
                raise ProgramError(
                    [Program("k3s", f"k3d-{NAME}-server-0", running=False, restarts=3, fatal_line=line)], ""
                )
        return observed

    monkeypatch.setattr(bad_settings, "converge", crashing)
    run(distribution="k3s", k3s_config=GOOD)
    return run


def is_unchanged(cluster, settings):
    return not cluster(k3s_config=settings).changed and not cluster.record.working_settings


def test_the_task_fails_once_the_cluster_has_its_working_settings_back(cluster):
    with pytest.raises(KubeError, match=r"(?s)change to kubelet-arg.*unknown flag.*works again"):
        cluster(k3s_config=BAD)
    assert is_unchanged(cluster, GOOD)


def test_a_task_without_settings_takes_back_one_that_was_stored_untried(cluster):
    cluster(state="stopped", k3s_config=BAD)
    assert [problem.code for problem in cluster().warnings] == ["bad_setting"]
    assert is_unchanged(cluster, GOOD)


def test_new_settings_stay_if_the_node_crashes_with_the_old_ones_too(cluster, crashes):
    crashes["max-pods"], new = "no space left on device", {"kubelet-arg": ["max-pods=60"]}
    with pytest.raises(ProgramError, match="no space left"):
        cluster(k3s_config=new)
    crashes.clear()
    cluster()
    assert is_unchanged(cluster, new)
