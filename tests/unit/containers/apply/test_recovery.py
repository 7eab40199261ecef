"""The guards of the recover step, which decide whether etcd is rebuilt and from which member."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply import recovery
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Damage
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe.records import Recorder
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError, ReplanError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.observations import CP1, CP2, CP3, down, healthy, refused


@pytest.fixture(autouse=True)
def no_grace(monkeypatch):
    monkeypatch.setattr(recovery, "_GRACE_SECONDS", 0)


def cluster_of_three(progress, *, silent=(), quorum=False, seconds=60):
    """`progress` holds the raft index of each member whose etcd runs."""
    observed = healthy(3) if quorum else down(healthy(3), CP2, CP3)
    cluster = Mock(record=observed.record, deadline=Deadline(seconds), machine=str)
    cluster.etcd().observe.return_value = observed.datastore
    cluster.services.return_value = {name: Service(running=True) for name in (CP1, CP2, CP3) if name not in silent}
    cluster.distribution.progress = lambda name, _deadline: progress.get(name)
    return cluster


def recover(cluster):
    return recovery.recover(cluster, Recorder(cluster, ()))


def assert_untouched(cluster):
    cluster.distribution.rebuild_datastore.assert_not_called()
    assert cluster.record == healthy(3).record


def test_a_member_whose_volume_turns_out_to_be_empty_calls_for_a_new_plan():
    cluster = cluster_of_three({CP1: 5}, silent=[CP3])
    cluster.distribution.damage = lambda name, _node, _deadline: Damage.WIPED if name == CP3 else None
    with pytest.raises(ReplanError, match=f"{CP3} has lost its data"):
        recover(cluster)
    assert_untouched(cluster)


def test_a_quorum_that_came_back_is_left_alone():
    cluster = cluster_of_three({CP1: 5}, quorum=True)
    assert not recover(cluster)
    assert_untouched(cluster)


@pytest.mark.parametrize(
    ("progress", "silent", "code", "reason"),
    [
        ({CP1: 5}, [CP3], "member_unreachable", f"{CP3} cannot be asked"),
        ({CP1: 5, CP2: 6}, [], "member_unreachable", "cannot reach each other"),
        ({}, [], "data_lost", "does not start on any"),
    ],
)
def test_refusals(progress, silent, code, reason):
    cluster = cluster_of_three(progress, silent=silent)
    assert reason in refused(code, recover, cluster)
    assert_untouched(cluster)


def test_running_out_of_time_is_not_a_lost_majority():
    cluster = cluster_of_three({CP1: 5}, seconds=0)
    with pytest.raises(DeadlineError):
        recover(cluster)
    assert_untouched(cluster)


def test_the_most_advanced_member_is_kept_and_the_others_join_it():
    cluster = cluster_of_three({CP1: 5, CP2: 9})
    cluster.etcd().observe.return_value = down(healthy(5), CP1, CP2, CP3).datastore
    with pytest.raises(ReplanError):
        recover(cluster)
    cluster.distribution.rebuild_datastore.assert_called_once_with(cluster, cluster.record.node(CP2))
    assert [node.name for node in cluster.record.in_phase(Phase.JOINING)] == [CP1, CP3]
    assert cluster.record.recovering_on is None


def test_a_rebuild_that_was_cut_short_goes_on_with_the_same_member():
    progress = {CP2: 9}
    cluster = cluster_of_three(progress)
    cluster.distribution.rebuild_datastore.side_effect = [KubeError("cut short"), None]
    with pytest.raises(KubeError, match="cut short"):
        recover(cluster)
    progress.clear()
    assert recover(cluster)
    assert [call.args[1].name for call in cluster.distribution.rebuild_datastore.call_args_list] == [CP2, CP2]
