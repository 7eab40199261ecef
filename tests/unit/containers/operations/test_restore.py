"""The end of a restore in containers, by snapshot or by cluster, on a cluster whose record is kept in memory."""

from __future__ import annotations

from collections import defaultdict
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._commands import cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers import converge
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply import restore_checks
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.opened_archive import Archive
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.table import DISTRIBUTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import parse_mounts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import volumes
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.operations import cluster as cluster_operation
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.operations.restore import resume
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import restore
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.target import Target
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, refusal
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import restored_workloads
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshot_contents import Contents
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._model.volumes import Volume
from support.observations import CP1, healthy, refused

KIND, DB = DISTRIBUTIONS["kind"], Volume("db", "/db", (CP1,), pinned=True)
SNAPSHOT = Snapshot("id", "", Origin("demo", "kind", "container", "", "etcd"), {}, (DB,))


class Restored:
    """A cluster that has loaded the archive, and whose pod has since written files to the volume."""

    def __init__(self):
        self.observed = healthy()
        self.change(restored="id", finishing_restore=True)

    @property
    def record(self):
        return self.observed.record

    def change(self, **changes):
        self.observed = replace(self.observed, record=replace(self.record, **changes))

    def apply(self, _target, plan, *_rest):
        self.observed = replace(self.observed, record=plan.record)

    def job(self, check=False):
        job = EngineJob(Deadline(5), check, connection=Mock())
        job.engine, job.locking = Mock(), lambda _name: nullcontext()
        return job

    def up(self, check=False, **options):
        job, defaults = self.job(check), {"name": "demo", "state": "started", "ignore_problems": [], "upgrade_batch": 1}
        cluster.run(job, defaultdict(lambda: None, {**defaults, **options}))
        return job

    def resume(self, snapshot=SNAPSHOT, ignored=(), contents=None):
        archive = Archive(Path("/archive"), snapshot, Path(), self.record, contents or Contents())
        job = self.job()
        job.engine.shells.kept = nullcontext
        resume(Target(job, "demo", KIND), self.observed, archive, ignored)
        return job


@pytest.fixture
def restored(monkeypatch):
    state = Restored()
    monkeypatch.setattr(Target, "observe", lambda *_args, **_options: state.observed)
    monkeypatch.setattr(Target, "running", lambda _target: Mock(record=state.record))
    monkeypatch.setattr(converge, "apply", state.apply)
    monkeypatch.setattr(converge, "validate", lambda _target, plan, _observed: plan)
    monkeypatch.setattr(cluster_operation, "EngineResources", lambda *_args: None)
    monkeypatch.setattr(cluster_operation, "distribution_for", lambda *_args: KIND)
    monkeypatch.setattr(volumes, "_bound", lambda *_args: (DB,))
    monkeypatch.setattr(volumes, "_disks", lambda *_args: {CP1: ("/db",)})
    return state


def names_the_volume():
    return pytest.raises(KubeError, match=r"without their data: db \(/db on ")


def test_a_cluster_that_is_healed_counts_as_restored(restored):
    assert (restored.up(check=True).changed, restored.record.finishing_restore) == (True, True)
    assert restored.up().problems == []
    refused("already_restored", lambda: restore.loads_data(SNAPSHOT, "/archive", restored.record, force=None))


def test_a_cluster_that_is_left_unhealthy_or_stopped_does_not_end_the_restore(restored):
    restored.up(state="stopped")
    assert restored.record.finishing_restore
    restored.observed = replace(restored.observed, api=None)
    assert restored.up(wait=False).problems
    assert restored.record.finishing_restore


@pytest.mark.parametrize("noted", [{"volumes_without_data": (str(DB),)}, {"made_by_restore": (CP1,)}])
def test_the_task_that_heals_it_names_the_volumes_once(restored, noted):
    restored.change(**noted)
    with names_the_volume():
        restored.up()
    assert restored.up().problems == []


def test_a_volume_stays_missing_until_the_user_has_accepted_that(restored):
    restored.change(volumes_without_data=(str(DB),))
    for _restore in range(2):
        with names_the_volume():
            restored.resume()
        assert not restored.record.finishing_restore
        restored.change(finishing_restore=True)
    restored.resume(ignored=["volume_data_missing"])
    assert (restored.record.finishing_restore, restored.record.volumes_without_data) == (False, ())


@pytest.mark.parametrize(
    ("made", "mounts", "missing"), [((CP1,), [], True), ((CP1,), ["/srv:/db"], False), ((), [], False)]
)
def test_files_on_a_node_that_the_restore_made_count_only_in_a_mount(restored, made, mounts, missing):
    restored.change(made_by_restore=made, mounts=parse_mounts(mounts, cwd="/", home="/"))
    with names_the_volume() if missing else nullcontext():
        restored.resume(replace(SNAPSHOT, volumes=None))
    assert (restored.record.made_by_restore, bool(restored.record.volumes_without_data)) == ((), missing)


def test_a_workload_that_cannot_run_fails_a_restore_that_has_ended(restored, monkeypatch):
    failure, contents = refusal("workload_failed", "It crashes.", "Mend it."), Contents(workloads={"Pod default/a": 1})
    monkeypatch.setattr(Cluster, "api", Mock())
    monkeypatch.setattr(restored_workloads, "await_ready", Mock(side_effect=failure))
    with pytest.raises(KubeError, match="It crashes"):
        restored.resume(contents=contents)
    assert not restored.record.finishing_restore
    restored.change(finishing_restore=True)
    assert restored.resume(ignored=["workload_failed"], contents=contents).problems == list(failure.problems)


@pytest.mark.parametrize("folder", ["/var/lib/etcd", "/var/lib/etcd/", "/tmp/etcd"])
def test_a_kind_cluster_whose_etcd_reads_another_folder_is_refused(folder, monkeypatch):
    manifest = f"kind: Pod\nspec: {{containers: [{{image: etcd, command: [etcd, --data-dir={folder}]}}]}}"
    node = Mock(read=lambda *_args: manifest.encode())
    monkeypatch.setattr(restore_checks.backups, "origin_of", lambda *_args: SNAPSHOT.origin)
    monkeypatch.setattr(restore_checks, "_free_space", lambda *_args: None)

    def check():
        target = Mock(distribution=KIND, machine=lambda _name: node, record=healthy().record)
        restore_checks.check_restorable(Mock(), target, Mock(), Mock(snapshot=SNAPSHOT))

    if folder == "/tmp/etcd":
        assert folder in refused("etcd_data_moved", check)
    else:
        check()
