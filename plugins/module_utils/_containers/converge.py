"""Observe, plan, apply: the loop behind the cluster and node modules."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .._core.errors import RefusalError, ReplanError, refusal
from .._kube.health_wait import await_health
from .._model.plan import MOST_PLANS
from .._model.spec import Removal
from . import report
from .apply.backups import Unpacked
from .apply.runner import apply
from .apply.validation import checked_plan
from .distributions.base import Cluster, Distribution
from .distributions.table import CONFIGURABLE, DEFAULT
from .job import EngineJob
from .model import registries
from .model.observed import Observed
from .model.record import Record
from .observe import health
from .observe.discovery import EngineResources, choose_distribution
from .observe.kubeconfigs import Access
from .observe.preflight import Preflight, builds
from .observe.running_nodes import observe_inside
from .plan.steps import WAITS, Plan


@dataclass(frozen=True)
class Target:
    """A cluster on the job's engine, and how to look at it."""

    job: EngineJob
    name: str
    distribution: Distribution
    access: Access = field(default_factory=Access)
    destroying: bool = False
    reattach: bool = False
    # The archive that is to be restored.
    source: Unpacked | None = None

    @classmethod
    def named(cls, job: EngineJob, name: str) -> Target:
        return cls(job, name, choose_distribution(EngineResources(job.engine, job.deadline), name) or DEFAULT)

    def observe(
        self, *, patient: bool = False, leaving: Callable[[Record], Collection[str]] = lambda _record: ()
    ) -> Observed:
        resources = EngineResources(self.job.engine, self.job.deadline)
        if self.destroying:
            observed = resources.remains(self.name, self.distribution)
        else:
            observed = resources.cluster(self.name, self.distribution, reattach=self.reattach)
        cluster = self._cluster(observed.record) if observed.record else None
        if cluster and not self.destroying:
            self.job.secrets.update(secrets_of(cluster.record))
            observed = observe_inside(cluster, observed, patient=patient, leaving=leaving(cluster.record))
        return self.access.observe(self.name, self.distribution, observed, cluster)

    def running(self) -> Cluster:
        """For tasks that only use the cluster's services."""
        observed = EngineResources(self.job.engine, self.job.deadline).cluster(self.name, self.distribution)
        if observed.record is None:
            raise refusal("no_cluster", f"There is no cluster named {self.name}.", "Create it with cluster first.")
        if observed.record.restoring:
            raise RefusalError(*observed.record.unfinished_restore())
        if observed.stopped:
            raise refusal("cluster_stopped", f"The cluster {self.name} is stopped.", "Start it first.")
        return self._cluster(observed.record)

    def describe(self, observed: Observed) -> None:
        self.job.problems = [] if self.destroying else health.problems(observed)
        self.job.result["cluster"] = report.cluster(
            self.name, self.distribution.capabilities.name, observed, self.job.problems
        )

    def _cluster(self, record: Record) -> Cluster:
        return Cluster(self.job.engine, self.distribution, record, self.job.deadline)


def secrets_of(record: Record) -> list[str]:
    settings = CONFIGURABLE.secrets_in(record.settings, record.inherited_settings)
    return [*record.env.values(), *settings, *registries.secrets_in(record.registries), *record.config.secrets()]


@dataclass(frozen=True)
class Options:
    """How a task wants its plan carried out."""

    removal: Removal = field(default_factory=Removal)
    preflight: bool = True
    wait: bool = True
    # Unless it is None, the task fails if it leaves a running cluster with any other problem.
    ignore_problems: Collection[str] | None = None


def converge(
    target: Target, observe: Callable[[], Observed], planner: Callable[[Observed, bool], Plan], options: Options
) -> Observed:
    """Returns the cluster as it is afterwards. The planner is told whether the plan is the task's first."""
    job, observed, rounds = target.job, observe(), 0
    while True:
        rounds += 1
        plan = checked_plan(job, target.distribution, planner, observed, first=rounds == 1)
        if plan.record and builds(plan):
            checks = Preflight(job, target.distribution, judging=options.preflight)
            observed = checks.gather(plan, plan.record, observed)
            plan = checked_plan(job, target.distribution, planner, observed, first=rounds == 1)
            checks.judge(plan, observed)
        job.warnings += plan.warnings
        if plan.changes and not job.diff:
            job.diff = report.diff(plan, observed)
        if job.check_mode or not plan.steps:
            for step in plan.steps:
                job.note(step.action.value, step.node, step.subject, changes=step.action not in WAITS)
            break
        # A plan made while the API was down may have missed something that only shows now that it is up.
        blind = options.wait and observed.record is not None and observed.api is None
        try:
            apply(job, target, plan, observed, options.removal)
        except ReplanError:
            if rounds >= MOST_PLANS:
                raise
            observed = observe()
            continue
        observed = observe()
        if not (blind and observed.api and rounds < MOST_PLANS and planner(observed, False).changes):
            break
    # In check mode, steps that are only planned may be what would make the cluster healthy.
    judging = not observed.stopped and not (job.check_mode and plan.steps)
    return _conclude(target, observed, observe, options.ignore_problems if judging else None)


def _conclude(
    target: Target, observed: Observed, observe: Callable[[], Observed], ignored: Collection[str] | None
) -> Observed:
    """Puts the cluster into the result. With `ignored`, it fails on any other problem."""
    job = target.job
    if ignored is not None and not job.check_mode:
        observed = await_health(job, observed, observe, health.problems, ignored)
    target.describe(observed)
    if ignored is not None:
        job.fail_on_problems(ignored)
    return observed
