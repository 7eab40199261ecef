"""Taking a plan's steps, wave by wave, each under a watch on the programs that it needs."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import groupby

from ..._core.deadline import in_parallel
from ..._core.errors import KubeError, RefusalError, ReplanError
from ..._model.actions import Action
from ..._model.spec import Removal
from ..distributions.base import Cluster, NodeError
from ..job import EngineJob
from ..model.observed import Observed
from ..observe import kubeconfigs
from ..plan import upgrade
from ..plan.steps import WAITS, Plan, Step
from ..target import Target
from .failures import explained
from .handlers import for_cluster, for_destroying
from .opened_archive import Archive
from .watching import watch_for

# Many short commands, of which none leaves a process behind.
_SHARE_SHELLS = WAITS | {
    *(Action.START, Action.CREATE_CA, Action.BOOTSTRAP, Action.CONFIGURE),
    *(Action.FINISH, Action.JOIN, Action.WRITE_KUBECONFIG),
    *(Action.STOP_PODS, Action.PREPARE_NODE, Action.RESTORE_KEYS, Action.RESUME),
    *(Action.ADAPT_RESTORED_DATA, Action.MOVE_WORKLOADS, Action.FINISH_RESTORE),
}


def apply(target: Target, plan: Plan, observed: Observed, removal: Removal, archive: Archive | None) -> None:
    """Takes the plan's waves in order, and the steps of each in parallel. `archive` is what a restore loads."""
    job, name, distribution = target.job, target.name, target.distribution
    job.deadline.extend(upgrade.extra_seconds(plan))
    cluster = target.cluster(plan.record) if plan.record else None
    if cluster is None:
        handlers = for_destroying(job, kubeconfigs.identity_of(name, distribution, observed.engine, observed.record))
    else:
        handlers = for_cluster(job, cluster, observed, removal, archive)

    def take(step: Step) -> KubeError | None:
        try:
            with job.step(step.action.value, step.node, step.subject, changes=step.action not in WAITS):
                handlers[step.action](step)
        except KubeError as error:
            return error
        return None

    def take_all(wave: Sequence[Step]) -> None:
        watch = watch_for(cluster, wave) if cluster else None
        with job.deadline.watched(watch.check) if watch else nullcontext():
            failures = [(step, error) for step, error in zip(wave, in_parallel(take, wave)) if error]
        if watch and watch.failure:
            # A step may have turned it into another error, or taken it for a node that does not answer.
            failures = [(_first_concerned(wave, watch.failure), watch.failure)]
        _raise_first(job, cluster, failures)

    for sharing, waves in groupby(plan.waves, lambda wave: all(step.action in _SHARE_SHELLS for step in wave)):
        with job.engine.shells.kept() if sharing else nullcontext():
            for wave in waves:
                take_all(wave)


def _first_concerned(wave: Sequence[Step], error: KubeError) -> Step:
    nodes = [error.node] if isinstance(error, NodeError) else [problem.node for problem in error.problems]
    return next((step for step in wave if step.node in nodes), wave[0])


def _raise_first(job: EngineJob, cluster: Cluster | None, failures: Sequence[tuple[Step, KubeError]]) -> None:
    """Raises for the failed steps of a wave, if any. A refusal or a call for a new plan needs no explaining."""
    for _step, error in failures:
        if isinstance(error, (ReplanError, RefusalError)):
            raise error
    if failures:
        raise explained(job, cluster, failures) from failures[0][1]
