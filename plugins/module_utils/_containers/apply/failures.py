"""Explaining the steps that have failed: by the program that is down if there is one, and otherwise by nodes' logs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ..._core.deadline import attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, Problem
from ..._model.health import START_REMEDY
from ..._model.programs import ProgramError, problems_of, root_causes
from ..distributions.base import Cluster, NodeError
from ..engine.api_objects import parse_container
from ..job import EngineJob
from ..model.mounts import hiding_problems
from ..model.observed import Power
from ..model.record import ContainerNode
from ..plan.steps import Step

_EXPLAIN_SECONDS = 8
_MOST_LOGS = 3
_HAS_LOG = ("running", "restarting", "exited")
_REMEDY = "Remove the cause and run the task again; it goes on from here."


def explained(job: EngineJob, cluster: Cluster | None, failures: Sequence[tuple[Step, KubeError]]) -> KubeError:
    """Returns an error with the failed steps and their cause. `cluster` is None for one that is being destroyed."""
    step, error = failures[0]
    cluster = replace(cluster, deadline=job.deadline.overtime(_EXPLAIN_SECONDS)) if cluster else None
    mounts = _hiding_mounts(cluster) if cluster else []
    if isinstance(error, ProgramError) and not mounts:
        return ProgramError(error.programs, _remedy_after_crash(cluster), _failed(step))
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
    nodes = [node.name for node in cluster.record.nodes]
    named = [name for name in nodes if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]
    suspects = (named or [name for step, _error in failures for name in step.awaited])[:_MOST_LOGS]
    causes = mounts or _crashes(cluster, nodes)
    # A node's log is full of errors that only follow from a cause, so it is quoted only if none is known.
    logged = suspects if mounts or not causes else []
    found = in_parallel(lambda name: attempt(partial(_state_of, cluster, name, with_log=name in logged)), nodes)
    return KubeError("\n".join((text, *map(str, causes), *filter(None, found))), [*causes, *problems])


def _remedy_after_crash(cluster: Cluster | None) -> str:
    """Returns how to get the cluster running after a crash. The first node of an upgrade can get its old image back."""
    if cluster and cluster.distribution.capabilities.upgrades_by_replacing:
        record = cluster.record
        if record.upgrading_to and not record.upgraded:
            return f"To undo the upgrade, run cluster with image: {record.image} again."
    return START_REMEDY


def _failed(step: Step) -> str:
    return f"The step {step.action.value}{f' on {step.node}' if step.node else ''} failed: "


def _hiding_mounts(cluster: Cluster) -> list[Problem]:
    """Returns the problems of the mounts that keep nodes from booting."""
    deadline = cluster.deadline.within(_EXPLAIN_SECONDS / 4)

    def examine(node: ContainerNode) -> list[Problem]:
        machine = cluster.machine(node.name)
        data = machine.inspect(deadline)
        container = parse_container(data, node.role) if data else None
        # One that keeps crashing is running at some moments.
        if not (data and container) or (container.power is Power.STARTED and not data.get("RestartCount")):
            return []
        return hiding_problems(node.name, container.mounts, machine.console(deadline, tail=1))

    found = in_parallel(lambda node: attempt(partial(examine, node)), cluster.record.nodes)
    return [problem for problems in found for problem in problems or ()]


def _crashes(cluster: Cluster, nodes: Sequence[str]) -> list[Problem]:
    """Returns the problems of the programs that are down and have said why."""
    programs = replace(cluster, deadline=cluster.deadline.within(_EXPLAIN_SECONDS / 2)).programs(nodes)
    return problems_of((each for each in root_causes(programs) if each.fatal_line), START_REMEDY)


def _state_of(cluster: Cluster, name: str, *, with_log: bool) -> str:
    machine = cluster.machine(name)
    status = machine.status(cluster.deadline)
    said = cluster.distribution.log(machine, cluster.deadline) if with_log and status in _HAS_LOG else ""
    if said:
        return f"{name} is {status}, and last logged:\n{said}"
    return f"{name} is {status}." if status in ("paused", "exited", "restarting", "dead") else ""
