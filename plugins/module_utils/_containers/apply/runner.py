"""Taking a plan's steps, wave by wave, and explaining the ones that fail."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby

from ..._core.deadline import attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, Problem, RefusalError, ReplanError
from ..._model.actions import Action
from ..._model.spec import Removal
from ..distributions.base import Distribution, NodeError
from ..engine.machine import Machine
from ..job import EngineJob
from ..model.observed import Observed
from ..observe import kubeconfigs
from ..plan import upgrade
from ..plan.steps import WAITS, Plan, Step
from ..target import Target
from .backups import Unpacked
from .handlers import for_cluster, for_destroying

_EXPLAIN_SECONDS = 8
_MOST_LOGS = 3
_HAS_LOG = ("running", "restarting", "exited")
# Many short commands, of which none leaves a process behind.
_SHARE_SHELLS = WAITS | {
    *(Action.START, Action.CREATE_CA, Action.BOOTSTRAP, Action.CONFIGURE),
    *(Action.FINISH, Action.JOIN, Action.WRITE_KUBECONFIG),
}


def apply(target: Target, plan: Plan, observed: Observed, removal: Removal, archive: Unpacked | None) -> None:
    """Takes the plan's waves in order, and the steps of each in parallel. `archive` is what a restore loads."""
    job, name, distribution = target.job, target.name, target.distribution
    job.deadline.extend(upgrade.extra_seconds(plan))
    if plan.record is None:
        handlers = for_destroying(job, kubeconfigs.identity_of(name, distribution, observed.engine, observed.record))
    else:
        handlers = for_cluster(job, target.cluster(plan.record), observed, removal, archive)

    def take(step: Step) -> KubeError | None:
        try:
            with job.step(
                step.action.value,
                step.node,
                step.subject,
                changes=step.action not in WAITS,
                shown=step.action.progress_name,
            ):
                handlers[step.action](step)
        except KubeError as error:
            return error
        return None

    def take_all(wave: Sequence[Step]) -> None:
        failures = [(step, error) for step, error in zip(wave, in_parallel(take, wave)) if error]
        for _step, error in failures:
            if isinstance(error, (ReplanError, RefusalError)):
                raise error
        if failures:
            raise _explained(
                job, distribution, [node.name for node in plan.record.nodes] if plan.record else [], failures
            )

    for sharing, waves in groupby(plan.waves, lambda wave: all(step.action in _SHARE_SHELLS for step in wave)):
        with job.engine.shells.kept() if sharing else nullcontext():
            for wave in waves:
                take_all(wave)


def _explained(
    job: EngineJob, distribution: Distribution, nodes: Sequence[str], failures: Sequence[tuple[Step, KubeError]]
) -> KubeError:
    """Returns an error with the failed steps, the nodes that are not running, and the suspects' last log lines."""
    remedy = "Remove the cause and run the task again; it goes on from here."
    problems = [
        Problem(
            "timeout" if isinstance(error, DeadlineError) else "step_failed",
            f"The step {step.action.value}{f' on {step.node}' if step.node else ''} failed: {error}",
            remedy,
            error.node if isinstance(error, NodeError) else step.node,
        )
        for step, error in failures
    ]
    text = "\n".join(problem.message for problem in problems)
    named = [name for name in nodes if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]
    suspects = (named or [name for step, _error in failures for name in step.awaited])[:_MOST_LOGS]
    deadline = job.deadline.overtime(_EXPLAIN_SECONDS)

    def evidence(name: str) -> str:
        machine = Machine(job.engine, name)
        status = machine.status(deadline)
        said = distribution.log(machine, deadline) if name in suspects and status in _HAS_LOG else ""
        if said:
            return f"{name} is {status}, and last logged:\n{said}"
        return f"{name} is {status}." if status in ("paused", "exited", "restarting", "dead") else ""

    found = in_parallel(lambda name: attempt(partial(evidence, name)), nodes)
    return KubeError("\n".join((text, *filter(None, found))), problems)
