"""The node module with runtime: host."""

from __future__ import annotations

from collections.abc import Collection

from ..._core.deadline import NotYetError
from ..._core.errors import Problem
from ..._core.job import Job
from ..._kube.health_wait import await_health
from ..._model.spec import NodeSpec, State
from ..model import health
from ..model.fleet import Fleet
from ..plan.fleet_plan import FleetPlan, step_for
from ..plan.node import plan_node
from ..plan.steps import CHANGES_NOTHING, AwaitService
from .messages import Reply, Request
from .own_cluster import OwnCluster
from .quorum_lock import guarding_quorum
from .runner import run_step
from .watching import watching_node


def run(job: Job, cluster: OwnCluster, spec: NodeSpec, ignored: Collection[str]) -> None:
    fleet = cluster.observe(with_local_data=spec.state is State.ABSENT)
    own = fleet.hosts[0]
    plan = plan_node(fleet, own, spec)
    awaited = spec.wait and spec.name == own.name and spec.state in (State.STARTED, State.RESTARTED)
    awaited &= bool(plan.waves) or not fleet.is_ready(own)
    if awaited:
        plan.then(step_for(own, AwaitService()))
    job.warnings += plan.warnings
    changes = [f"{step.action.value} {step.node.name}\n" for step in plan.steps if step.action not in CHANGES_NOTHING]
    job.diff = {"before": "", "after": "".join(changes)} if changes else {}
    # One lock for all steps, since stopping relies on the check that handing over made.
    with guarding_quorum(cluster.local, [] if job.check_mode else plan.steps, job.report_progress):
        _run_steps(job, cluster, fleet, plan)
    if awaited and not job.check_mode:
        with (
            job.step("await_ready", own.name, changes=False),
            watching_node(cluster.local, own.name, networks_of=[own.name]),
        ):
            fleet = job.deadline.poll(lambda: _ready(cluster), f"{own.name} to be ready", 1)
    elif job.changed and not job.check_mode:
        fleet = cluster.observe()
    # In check mode, steps that are only planned may be what would make the cluster healthy.
    judging = spec.requires_health and (own.running or awaited) and not (job.check_mode and plan.waves)

    def problems(seen: Fleet) -> list[Problem]:
        # One host cannot tell whether another was stopped on purpose.
        return [problem for problem in health.own_problems(seen) if problem.node in (None, spec.name)]

    if judging and not job.check_mode:
        fleet = await_health(job, fleet, cluster.observe, problems, ignored)
    cluster.describe(fleet)
    job.result["node"] = next((node for node in job.result["cluster"]["nodes"] if node["name"] == spec.name), None)
    if judging:
        job.fail_on_problems(ignored, among=problems(fleet))


def _run_steps(job: Job, cluster: OwnCluster, fleet: Fleet, plan: FleetPlan) -> None:
    for step in plan.steps:
        changes = step.action not in CHANGES_NOTHING
        if job.check_mode:
            job.list_step(step.action.value, step.node.name, changes=changes)
            continue
        with job.step(step.action.value, step.node.name, changes=changes):
            request = Request(step, fleet.name, fleet.capabilities.name, int(job.deadline.remaining))
            run_step(cluster.local.host, request, job.deadline, Reply(), guarded=True)


def _ready(cluster: OwnCluster) -> Fleet:
    fleet = cluster.observe()
    known = fleet.kube_node(fleet.hosts[0].name)
    reason = (known.not_ready if known else "its Node has not registered") if fleet.view.api else "the API is down"
    if reason:
        raise NotYetError(reason)
    return fleet
