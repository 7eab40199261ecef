"""Restoring a cluster from a snapshot: load the data, into new nodes if need be, join the rest, and wait.

The record says how far a restore has come, so a task that is cut short is continued by the next one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..._archives import snapshot_archive
from ..._core.errors import KubeError, Problem, RefusalError, unignored
from ..._kube import restored_workloads
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.snapshots import Origin, check_fits
from ..._model.volumes import MISSING, missing_data
from ..apply.backups import RUNTIME
from ..apply.opened_archive import Archive
from ..apply.restore_checks import check_restorable, revisions_since, unchanged_nodes
from ..apply.restore_steps import load_images
from ..converge import Operation, Options, converge
from ..distributions.table import DISTRIBUTIONS
from ..job import EngineJob
from ..model.observed import Observed
from ..model.spec import ClusterSpec
from ..observe import tasks, volumes
from ..observe.discovery import EngineResources, choose_distribution, default_balancer_image
from ..observe.kubeconfigs import KubeconfigSpec
from ..plan import restore as planner
from ..plan.cluster import plan_cluster
from ..plan.restore_record import Restore, cluster_like
from ..plan.steps import Plan
from ..target import Target, secrets_of


def restore(
    job: EngineJob, name: str, archive: Archive, ignored: Collection[str], *, force: bool | None, kubeconfig: str | None
) -> None:
    """Restores the archive into the cluster of that name."""
    job.secrets.update(secrets_of(archive.record))
    resources = EngineResources(job.engine, job.deadline)
    distribution = choose_distribution(resources, name) or DISTRIBUTIONS[archive.snapshot.origin.distribution]
    target = Target(job, name, distribution, KubeconfigSpec(kubeconfig, maintained=True))
    observed = target.observe(resources)
    record = observed.record
    if record and not planner.loads_data(archive.snapshot, str(archive.path), record, force=force):
        resume(target, observed, archive, ignored)
        return
    if record:
        archive = replace(archive, revisions_since=revisions_since(target.cluster(record), observed, archive))
    observed = converge(_Load(target, archive), observed)
    joins = observed.record is not None and not job.check_mode and planner.has_work_left(observed.record)
    if joins:
        observed = converge(_Start(target), observed)
    _await_and_end(target, observed, archive, ignored, joined=joins)


def check_not_restored(job: EngineJob, name: str, path: Path) -> None:
    """Refuses the archive that was last restored, by its manifest alone. Verifying all of it may take minutes."""
    snapshot = snapshot_archive.peek(path)
    resources = EngineResources(job.engine, job.deadline)
    distribution = choose_distribution(resources, name)
    record = resources.cluster(name, distribution).record if distribution else None
    if snapshot and record:
        planner.loads_data(snapshot, str(path), record, force=None)


def resume(target: Target, observed: Observed, archive: Archive, ignored: Collection[str]) -> None:
    """Does what is left of a restore that has loaded its data, which is nothing if it has ended."""
    if observed.record is None or not observed.record.finishing_restore:
        target.describe(observed)
        return
    observed = converge(_Start(target) if observed.stopped else _AwaitNodes(target), observed)
    _await_and_end(target, observed, archive, ignored, joined=True)


def end_if_healed(target: Target, observed: Observed, ignored: Collection[str]) -> None:
    """Ends an unfinished restore whose cluster is healthy now, or the next one would resume it and load nothing."""
    record = observed.record
    if record is None or not record.finishing_restore or observed.stopped or planner.has_work_left(record):
        return
    if not unignored(target.job.problems, ignored):
        listed = not record.made_by_restore
        without_data = [] if target.job.check_mode else volumes.without_data(target.running(), listed=listed)
        _end(target, observed, ignored, without_data)


def _await_and_end(
    target: Target, observed: Observed, archive: Archive, ignored: Collection[str], *, joined: bool
) -> None:
    """Waits for the archive's workloads, and ends the restore. With `joined`, nodes may have joined since the load."""
    job, failed = target.job, []
    if job.check_mode or observed.record is None:
        if archive.contents.workloads:
            job.list_step(Action.AWAIT_WORKLOADS.value, changes=False)
        _end(target, observed, ignored, [])
        return
    cluster = target.cluster(observed.record)
    if joined and archive.contents.images:
        with job.step(Action.LOAD_IMAGES.value):
            load_images(cluster, archive, [node.name for node in cluster.record.members])
    without_data = volumes.without_data(cluster, listed=archive.snapshot.volumes is not None)
    # A workload that lacks its data may never become ready, and the task names that cause instead.
    if archive.contents.workloads and not without_data:
        try:
            with job.step(Action.AWAIT_WORKLOADS.value, changes=False), job.engine.shells.kept():
                running = partial(tasks.running, cluster)
                restored_workloads.await_ready(cluster.api(), archive.contents.workloads, running, job.deadline)
        except RefusalError as error:
            failed = list(error.problems)
    _end(target, observed, ignored, without_data, failed)


def _end(
    target: Target,
    observed: Observed,
    ignored: Collection[str],
    without_data: Sequence[str],
    failed: Sequence[Problem] = (),
) -> None:
    """Ends the restore, and only then fails for what is wrong with the cluster, its volumes or its workloads."""
    job, problems = target.job, [*missing_data(without_data), *failed]
    if job.check_mode:
        job.list_step(Action.SAVE_RECORD.value)
        return
    try:
        converge(_End(target, [] if MISSING in ignored else without_data, ignored), observed)
    except KubeError as error:
        # The restore may have ended, and then only another one would tell of them.
        raise KubeError("\n".join(map(str, (error, *problems))), (*error.problems, *problems)) from error
    job.problems += problems
    job.fail_on_problems(ignored)


class _Start(Operation):
    """Starts the cluster, and joins the nodes that it lacks."""

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        return plan_cluster(ClusterSpec(self.target.name), observed, self.target.distribution.capabilities)


class _Load(Operation):
    """Replaces the cluster's data with the archive's, or creates the cluster with that data."""

    def __init__(self, target: Target, archive: Archive) -> None:
        super().__init__(target, Options(archive=archive))
        self._archive = archive
        self._restore = Restore(archive.snapshot, str(archive.path), archive.record, archive.contents)

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        target, record, archive = self.target, observed.record, self._archive
        capabilities = target.distribution.capabilities
        if record:
            check_fits(archive.snapshot, Origin(record.name, record.distribution, RUNTIME, "", record.datastore))
        if record is None or record.is_new_from_restore or record.in_phase(Phase.BOOTSTRAPPING):
            spec = cluster_like(archive.record, target.name, default_balancer_image(), capabilities)
            return planner.plan_creation(self._restore, spec, observed, capabilities)
        if not (first or record.restoring):
            return Plan(record=record)
        may_keep_running = capabilities.bootstraps_together and not record.restoring
        unchanged = unchanged_nodes(target.cluster(record), observed, archive) if may_keep_running else None
        plan = planner.plan_restore(self._restore, observed, capabilities, unchanged)
        if plan.record:
            check_restorable(target.job, target.cluster(plan.record), observed, archive)
        return plan


class _AwaitNodes(Operation):
    """Joins or awaits the nodes that an earlier task did not see become ready."""

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        return planner.plan_rest(observed, self.target.distribution.capabilities)


class _End(Operation):
    """Records that the restore has ended, and which volumes still lack their data."""

    def __init__(self, target: Target, without_data: Sequence[str], ignored: Collection[str]) -> None:
        super().__init__(target, Options(ignore_problems=ignored))
        self._without_data = without_data

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        return planner.plan_end(observed, self._without_data)
