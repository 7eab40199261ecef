"""Restoring a cluster from a snapshot: make the cluster if there is none, load the data, join the rest, and end.

The record says how far a restore has come, so a task that is cut short is continued by the next one.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from ..._core.errors import KubeError, refusal, unignored
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.snapshots import Snapshot
from ..._model.volumes import MISSING, missing_data
from ..apply.backups import Unpacked
from ..apply.restore_steps import check_restorable
from ..converge import Operation, Options, converge
from ..distributions.table import DISTRIBUTIONS
from ..job import EngineJob
from ..model.observed import Observed
from ..model.record import Record
from ..model.spec import ClusterSpec
from ..observe import volumes
from ..observe.discovery import EngineResources, choose_distribution, default_balancer_image
from ..observe.kubeconfigs import KubeconfigSpec
from ..plan import restore as planner
from ..plan.cluster import plan_cluster
from ..plan.steps import Plan
from ..target import Target, secrets_of


def restore(
    job: EngineJob, name: str, path: str, archive: Unpacked, ignored: Collection[str], *, force: bool | None
) -> None:
    """Restores the archive into the cluster of that name."""
    snapshot, archived = archive.snapshot, archive.record
    if archived is None or snapshot.origin.distribution not in DISTRIBUTIONS:
        message = f"{path} is not a snapshot of a cluster in containers."
        raise refusal("foreign_archive", message, "One of a cluster on hosts is restored by the playbook restore.")
    job.secrets.update(secrets_of(archived))
    existing = choose_distribution(EngineResources(job.engine, job.deadline), name)
    distribution = existing or DISTRIBUTIONS[snapshot.origin.distribution]
    target = Target(job, name, distribution, KubeconfigSpec(maintained=True))
    record = target.observe().record
    creates = record is None or bool(record.in_phase(Phase.BOOTSTRAPPING) and not record.restoring)
    if record is None:
        like = planner.cluster_like(archived, name, default_balancer_image(), distribution.capabilities)
        converge(_Start(target, like))
    elif creates:
        converge(_Start(target))
    elif not planner.loads_data(snapshot, path, record, force=force):
        resume(target, snapshot, ignored)
        return
    if creates and job.check_mode:
        job.list_step(Action.RESTORE.value, subject=path)
        return
    loaded = converge(_Load(target, path, archive, archived, created=creates)).record
    if loaded and not job.check_mode and planner.has_work_left(loaded):
        converge(_Start(target))
    _end(target, ignored, listed=snapshot.volumes is not None)


def resume(target: Target, snapshot: Snapshot, ignored: Collection[str]) -> None:
    """Does what is left of a restore that has loaded its data, which is nothing if it has ended."""
    observed = target.observe()
    if observed.record is None or not observed.record.finishing_restore:
        target.describe(observed)
        return
    converge(_Start(target) if observed.stopped else _AwaitNodes(target))
    _end(target, ignored, listed=snapshot.volumes is not None)


def end_if_healed(target: Target, observed: Observed, ignored: Collection[str]) -> None:
    """Ends an unfinished restore whose cluster is healthy now, or the next one would resume it and load nothing."""
    record = observed.record
    if record is None or not record.finishing_restore or observed.stopped or planner.has_work_left(record):
        return
    if not unignored(target.job.problems, ignored):
        _end(target, ignored, listed=not record.made_by_restore)


def _end(target: Target, ignored: Collection[str], *, listed: bool) -> None:
    """Ends the restore, and only then fails for what is wrong with the cluster or with its volumes.

    `listed` says that the archive lists its volumes.
    """
    job = target.job
    if job.check_mode:
        job.list_step(Action.SAVE_RECORD.value)
        return
    names = volumes.without_data(target.running(), listed=listed)
    missing = missing_data(names)
    try:
        converge(_End(target, [] if MISSING in ignored else names, ignored))
    except KubeError as error:
        # The restore may have ended, and then only another one would tell of them.
        raise KubeError("\n".join(map(str, (error, *missing))), (*error.problems, *missing)) from error
    job.problems += missing
    job.fail_on_problems(ignored)


class _Start(Operation):
    """Makes the cluster of a spec, or starts the existing one and joins the nodes that it lacks."""

    def __init__(self, target: Target, spec: ClusterSpec | None = None) -> None:
        super().__init__(target)
        self._spec = spec or ClusterSpec(target.name)

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        return plan_cluster(self._spec, observed, self.target.distribution.capabilities)


class _Load(Operation):
    """Replaces the cluster's data with the archive's."""

    def __init__(self, target: Target, path: str, archive: Unpacked, archived: Record, *, created: bool) -> None:
        super().__init__(target, Options(archive=archive))
        self._path, self._snapshot, self._archived, self._created = path, archive.snapshot, archived, created

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        record, capabilities = observed.record, self.target.distribution.capabilities
        if record and not (first or record.restoring):
            return Plan(record=record)
        plan = planner.plan_restore(
            self._snapshot, self._path, self._archived, observed, capabilities, created=self._created
        )
        if record and plan.record:
            check_restorable(self.target.job, self.target.cluster(record), plan.record, observed, self._snapshot)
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
