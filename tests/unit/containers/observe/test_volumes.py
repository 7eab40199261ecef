"""Restoring an archive again, and onto nodes that lack its volumes' data."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import files
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import parse_record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import volumes as on_nodes
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import restore
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model import local_data, volumes
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._model.volumes import Volume
from support.observations import CAPABILITIES, CP1, healthy, refused, waves

NODES = [{"metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "zone": "z"}}} for name in "ab"]
ANYWHERE, PINNED = Volume("db", "/db", ("a",), pinned=False), Volume("db", "/db", ("a",), pinned=True)
SNAPSHOT = Snapshot("id", "", Origin("demo", "kind", "container", "", "etcd"), {}, (ANYWHERE,))


def persistent(spec, only=None, phase="Bound"):
    rules = [{"key": key, "operator": "In", "values": [value]} for key, value in (only or {}).items()]
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": rules}]}}} if only else {}
    claim = {"claimRef": {"namespace": "default", "name": "db"}}
    return {"metadata": {"name": "db"}, "spec": {**spec, **affinity, **claim}, "status": {"phase": phase}}


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (persistent({"hostPath": {"path": "/db/"}}), [replace(ANYWHERE, nodes=("a", "b"))]),
        (persistent({"local": {"path": "/db"}}, {"kubernetes.io/hostname": "a"}), [PINNED]),
        (persistent({"local": {"path": "/db"}}, {"zone": "z"}), [replace(PINNED, nodes=("a", "b"))]),
        (persistent({"csi": {}}, {"lvm.example/node": "a"}), [replace(PINNED, path="")]),
        (persistent({"csi": {}}, {"zone": "z"}), []),
        (persistent({"nfs": {"path": "/db"}}), []),
        (persistent({"hostPath": {"path": "/db"}}, phase="Released"), []),
    ],
)
def test_only_bound_volumes_on_the_disks_of_nodes_count(item, expected):
    used = {"nodeName": "b", "volumes": [{"persistentVolumeClaim": {"claimName": "db"}}]}
    pod = {"metadata": {"namespace": "default", "name": "db"}, "spec": used}
    assert list(volumes.bound(local_data.in_cluster([item], NODES, [pod], ()), "ab")) == expected


@pytest.mark.parametrize(
    ("disks", "nodes"),
    [
        ({"a": [], "b": ["/db"]}, [("b",)]),
        ({"a": [], "b": []}, []),
        ({"a": []}, [("b",)]),
        ({"a": ["/db"]}, [("a",)]),
        ({}, [()]),
    ],
)
def test_a_backup_notes_the_nodes_that_have_files_or_may_have(disks, nodes):
    assert [one.nodes for one in volumes.with_data([replace(ANYWHERE, nodes=("a", "b"))], disks)] == nodes


@pytest.mark.parametrize(
    ("volume", "disks", "missing"),
    [
        pytest.param(PINNED, {"a": ["/db"]}, False, id="in place"),
        pytest.param(PINNED, {"a": []}, True, id="a new node of the same name"),
        pytest.param(PINNED, {"x": ["/db"]}, True, id="files where its affinity does not lead"),
        pytest.param(ANYWHERE, {"x": ["/db"]}, False, id="copied to a node of another name"),
        pytest.param(ANYWHERE, {"x": []}, True, id="new nodes"),
        pytest.param(replace(ANYWHERE, nodes=("a", "b")), {"b": ["/db"]}, True, id="one of two nodes is gone"),
        pytest.param(replace(ANYWHERE, nodes=()), {"a": [], "b": ["/db"]}, False, id="on an unknown node, in place"),
        pytest.param(replace(ANYWHERE, nodes=()), {"a": []}, True, id="on an unknown node, gone"),
        pytest.param(replace(PINNED, path=""), {"a": []}, False, id="a driver's, on its node"),
        pytest.param(replace(PINNED, path=""), {"x": []}, True, id="a driver's, without its node"),
    ],
)
def test_a_restore_names_the_volumes_whose_files_are_gone(volume, disks, missing):
    for judge in (volumes.without_data, *([volumes.empty] if volume.pinned else [])):
        problems = volumes.missing_data(list(map(str, judge([volume], disks))))
        assert [(one.code, "db (" in one.message) for one in problems] == [("volume_data_missing", True)] * missing


def observed(**changes):
    return replace(healthy(), record=replace(healthy().record, **changes))


def plan(**changes):
    return restore.plan_restore(
        restore.Restore(SNAPSHOT, "/archive", healthy().record), observed(**changes), CAPABILITIES
    )


def test_the_disks_are_looked_at_while_no_pod_runs():
    assert waves(plan())[4:7] == [("halt", CP1), ("find_volumes",), ("restore", CP1)]


def test_what_a_restore_found_missing_holds_only_for_its_own_archive():
    killed = partial(plan, finishing_restore=True, volumes_without_data=("db",))
    assert parse_record(killed(restoring="/archive").record.to_json()).volumes_without_data == ("db",)
    assert killed(restored="id").record.volumes_without_data == ("db",)
    assert killed(restoring="/other").record.volumes_without_data == ()
    assert killed(restoring="/other", restored="id").record.volumes_without_data == ()
    assert plan(restored="id", volumes_without_data=("db",)).record.volumes_without_data == ("db",)


def test_the_nodes_that_a_restore_makes_are_noted_if_the_archive_lists_no_volumes():
    def noted(snapshot, now):
        planned = restore.plan_restore(restore.Restore(snapshot, "/archive", now.record), now, CAPABILITIES).record
        return parse_record(planned.to_json()).made_by_restore

    unlisted, whole = replace(SNAPSHOT, volumes=None), healthy(1, 1)
    worker = whole.record.nodes[1].name
    lost = replace(whole, containers={name: one for name, one in whole.containers.items() if name != worker})
    assert (noted(unlisted, whole), noted(unlisted, lost)) == ((), (worker,))
    assert noted(unlisted, observed(restoring="/archive", made_by_restore=(CP1,))) == (CP1,)


@pytest.mark.parametrize(
    ("state", "unset", "forced", "declined"),
    [
        ({}, True, True, True),
        ({"restored": "other"}, True, True, True),
        ({"restored": "id", "restoring": "/archive"}, True, True, True),
        ({"restored": "id", "finishing_restore": True}, False, True, False),
        ({"restored": "id"}, "already_restored", True, False),
    ],
)
def test_the_archive_last_restored_is_loaded_again_only_if_the_user_says_so(state, unset, forced, declined):
    for force, expected in ((None, unset), (True, forced), (False, declined)):
        decide = partial(restore.loads_data, SNAPSHOT, "/archive", observed(**state).record, force=force)
        if isinstance(expected, str):
            assert "/archive" in refused(expected, decide)
        else:
            assert decide() is expected


def test_a_restore_that_has_ended_leaves_no_key_that_an_older_release_does_not_know():
    unfinished = observed(finishing_restore=plan().record.finishing_restore, made_by_restore=(CP1,))
    ended = restore.plan_end(unfinished, ())
    assert (waves(ended), ended.record.to_json()) == ([("record",)], healthy().record.to_json())
    assert b"finishing_restore" not in ended.record.to_json()


@pytest.mark.parametrize(
    ("status", "has_files", "noted"),
    [("exited", True, (CP1,)), ("exited", False, None), ("running", False, None), ("gone", False, (CP1,))],
)
def test_a_backup_reads_a_node_that_runs_no_commands_through_the_engine(status, has_files, noted, monkeypatch):
    machine = Mock(status=lambda _deadline: status, run=Mock(side_effect=KubeError("It runs no commands.")))
    cluster = Mock(record=healthy().record, deadline=Deadline(5), machine=lambda _name: machine)
    monkeypatch.setattr(files, "holds_files", lambda *_args: has_files)
    monkeypatch.setattr(on_nodes, "_bound", lambda *_args: (replace(PINNED, nodes=(CP1,)),))
    assert [volume.nodes for volume in on_nodes.with_data(cluster)] == ([noted] if noted else [])
