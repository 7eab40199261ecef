"""The loop behind every change to a cluster in containers: observe, plan, check, apply, and observe again."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from .._core.errors import KubeError, RefusalError, ReplanError
from .._kube.health_wait import await_health
from .._model.actions import Action
from .._model.plan import MOST_PLANS
from .._model.programs import ProgramError
from .._model.spec import Removal, State
from .._registries import mirrors
from . import report
from .apply.opened_archive import Archive
from .apply.runner import apply
from .apply.validation import validate
from .model import registries
from .model.observed import Observed
from .observe import health, inotify
from .observe.disks import damage_shown_by, with_crashes
from .observe.preflight import Preflight, builds
from .plan.steps import WAITS, Plan, Step
from .spec import registry_certificates
from .target import Target


@dataclass(frozen=True)
class Options:
    """How a plan is checked and applied."""

    removal: Removal = field(default_factory=Removal)
    preflight: bool = True
    wait: bool = True
    # Unless it is None, the task fails if it leaves a running cluster with any other problem.
    ignore_problems: Collection[str] | None = None
    # The archive that a restore loads.
    archive: Archive | None = None


class Operation(ABC):
    """Something that a task does to a cluster. The subclasses are in the folder `operations`."""

    def __init__(self, target: Target, options: Options | None = None) -> None:
        self.target = target
        self.options = options or Options()

    def observe(self) -> Observed:
        return self.target.observe()

    @abstractmethod
    def plan(self, observed: Observed, *, first: bool) -> Plan:
        """Returns the steps that are left. `first` says that the task has applied no plan yet."""


def state_to_plan(state: State, *, first: bool) -> State:
    """Returns the state that a plan aims at. Only a task's first plan restarts, or every round would."""
    return State.STARTED if state is State.RESTARTED and not first else state


def converge(operation: Operation, observed: Observed | None = None) -> Observed:
    """Carries out an operation, puts the cluster into the task's result, and returns its state afterwards.

    `observed` is an observation that has just been made.
    """
    target, options, job = operation.target, operation.options, operation.target.job
    observed = observed or operation.observe()
    for rounds in range(1, MOST_PLANS + 1):
        plan, observed = _checked_plan(operation, observed, first=rounds == 1)
        job.warnings += plan.warnings
        if plan.changes and not job.diff:
            job.diff = report.diff(plan, observed)
        if not plan.steps:
            break
        if job.check_mode:
            for step in plan.steps:
                job.list_step(step.action.value, step.node, step.subject, changes=step.action not in WAITS)
            # A plan that only waits may be followed by one that cannot be made until then.
            job.changed |= plan.continues
            # These steps may be what would make the cluster healthy, so its problems fail nothing.
            target.describe(observed)
            return observed
        try:
            apply(target, plan, observed, options.removal, options.archive)
        except KubeError as error:
            revealed = _reason_to_plan_again(error, operation, observed) if rounds < MOST_PLANS else None
            if revealed is None:
                raise
            observed = revealed
            continue
        before, observed = observed, operation.observe()
        if not plan.continues and (rounds == MOST_PLANS or not _shows_more_work(operation, before, observed)):
            break
    return _report(operation, observed)


def _checked_plan(operation: Operation, observed: Observed, *, first: bool) -> tuple[Plan, Observed]:
    """Returns a plan that has passed validation and the preflight, and the observation that it was made from."""
    target = operation.target
    plan = validate(target, _plan(operation, observed, first=first), observed)
    if plan.record and builds(plan):
        preflight = Preflight(target.job, target.distribution, judging=operation.options.preflight)
        # It learns which ports and subnets are taken, so the plan is made again.
        observed = preflight.gather(plan, plan.record, observed)
        plan = validate(target, _plan(operation, observed, first=first), observed)
        preflight.judge(plan, observed)
    elif plan.record and operation.options.preflight:
        problems = inotify.provide(target.job, plan, plan.record, observed)
        if any(problem.severity == "error" for problem in problems):
            raise RefusalError(*problems)
        plan.warnings += problems
    return plan, observed


def _plan(operation: Operation, observed: Observed, *, first: bool) -> Plan:
    """Returns the operation's plan, with the certificate files that a record's registries name read into it.

    A record of release 0.2, also one in a snapshot, may name files that its nodes do not have.
    """
    job, stored, plan = operation.target.job, observed.record, operation.plan(observed, first=first)
    if plan.record is None or not mirrors.node_paths(plan.record.registries):
        return plan
    if stored is None:
        record, warnings = registry_certificates.repaired(job, plan.record, observed)
        return Plan(plan.waves, [*plan.warnings, *warnings], record=record)
    kept = plan.record.registries["configs"] == stored.registries.get("configs")
    if not (kept and (registries.behind(stored, observed) or plan.nodes_of(Action.CREATE))):
        return plan
    record, warnings = registry_certificates.repaired(job, stored, observed)
    if record != stored:
        plan = operation.plan(replace(observed, record=record), first=first)
        if all(step.action is not Action.SAVE_RECORD for step in plan.steps):
            plan.waves.insert(0, (Step(Action.SAVE_RECORD),))
        plan.warnings += warnings
    return plan


def _api_shows_more_work(operation: Operation, before: Observed, after: Observed) -> bool:
    """Whether a plan that was made while the API was down has missed something that shows now that it is up."""
    came_up = before.record is not None and before.api is None and after.api is not None
    return operation.options.wait and came_up and operation.plan(after, first=False).changes


def _shows_more_work(operation: Operation, before: Observed, after: Observed) -> bool:
    return _shows_new_damage(before, after) or _api_shows_more_work(operation, before, after)


def _reason_to_plan_again(error: KubeError, operation: Operation, before: Observed) -> Observed | None:
    """Returns a new observation if a step asked for one, or failed on damage that showed only when etcd started."""
    if isinstance(error, ReplanError):
        return operation.observe()
    crashed = error.__cause__.programs if isinstance(error.__cause__, ProgramError) else ()
    if not any(map(damage_shown_by, crashed)):
        return None
    after = with_crashes(operation.observe(), crashed)
    return after if _shows_new_damage(before, after) else None


def _shows_new_damage(before: Observed, after: Observed) -> bool:
    new_data = after.damaged_data.keys() - before.damaged_data.keys()
    return bool(new_data or after.damaged_files.keys() - before.damaged_files.keys())


def _report(operation: Operation, observed: Observed) -> Observed:
    """Puts the cluster into the result, and fails if it runs and has a problem that the task does not ignore."""
    job = operation.target.job
    ignored = None if observed.stopped else operation.options.ignore_problems
    if ignored is not None and not job.check_mode:
        observed = await_health(job, observed, operation.observe, health.problems, ignored)
    operation.target.describe(observed)
    if ignored is not None:
        job.fail_on_problems(ignored)
    return observed
