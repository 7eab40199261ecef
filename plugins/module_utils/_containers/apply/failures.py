"""Explaining the steps that have failed: by the program that is down if there is one, and otherwise by nodes' logs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._core.deadline import attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, Problem
from ..._model.health import START_REMEDY
from ..._model.programs import ProgramError, problem_of, root_causes
from ..distributions.base import Cluster, NodeError
from ..engine.api_objects import parse_container
from ..job import EngineJob
from ..model.mounts import hiding_problems
from ..model.observed import Power
from ..plan.steps import Step

_EXPLAIN_SECONDS = 8
_MOST_LOGS = 3
_HAS_LOG = ("running", "restarting", "exited")
_REMEDY = "Remove the cause and run the task again; it goes on from here."


def explained(job: EngineJob, cluster: Cluster | None, failures: Sequence[tuple[Step, KubeError]]) -> KubeError:
    """Returns an error with the failed steps and their cause. `cluster` is None for one that is being destroyed."""
    step, error = failures[0]
    if isinstance(error, ProgramError):
        return ProgramError(error.programs, START_REMEDY, _failed(step))
    problems = [
        Problem(
            "timeout" if isinstance(error, DeadlineError) else "step_failed",
            f"{_failed(step)}{error}",
            _REMEDY,
            error.node if isinstance(error, NodeError) else step.node,
        )
        for step, error in failures
    ]
    text = "\n".join(problem.message for problem in problems)
    if cluster is None:
        return KubeError(text, problems)
    cluster = replace(cluster, deadline=job.deadline.overtime(_EXPLAIN_SECONDS))
    nodes = [node.name for node in cluster.record.nodes]
    named = [name for name in nodes if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]
    suspects = (named or [name for step, _error in failures for name in step.awaited])[:_MOST_LOGS]
    causes = _causes(cluster, nodes)
    # A node's log is full of errors that only follow from a cause, so it is quoted only if none is known.
    logged = suspects if all(cause.code == "mount_hides_files" for cause in causes) else []
    found = in_parallel(lambda name: attempt(partial(_state_of, cluster, name, with_log=name in logged)), nodes)
    return KubeError("\n".join((text, *map(str, causes), *filter(None, found))), [*causes, *problems])


def _failed(step: Step) -> str:
    return f"The step {step.action.value}{f' on {step.node}' if step.node else ''} failed: "


def _causes(cluster: Cluster, nodes: Sequence[str]) -> list[Problem]:
    """Returns the mounts that keep a node from booting, and the programs that are down and have said why."""
    cluster = replace(cluster, deadline=cluster.deadline.within(_EXPLAIN_SECONDS / 2))
    inspected = in_parallel(lambda name: attempt(partial(cluster.machine(name).inspect, cluster.deadline)), nodes)
    containers = [parse_container(data, None) for data in inspected if data]
    down = [container for container in containers if container.power in (Power.STOPPED, Power.RESTARTING)]
    found = [problem for container in down for problem in hiding_problems(container.name, container.mounts)]
    programs = [] if found else root_causes(cluster.programs([container.name for container in containers]))
    return list(dict.fromkeys((*found, *(problem_of(each, START_REMEDY) for each in programs if each.fatal_line))))


def _state_of(cluster: Cluster, name: str, *, with_log: bool) -> str:
    machine = cluster.machine(name)
    status = machine.status(cluster.deadline)
    said = cluster.distribution.log(machine, cluster.deadline) if with_log and status in _HAS_LOG else ""
    if said:
        return f"{name} is {status}, and last logged:\n{said}"
    return f"{name} is {status}." if status in ("paused", "exited", "restarting", "dead") else ""
