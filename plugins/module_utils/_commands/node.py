"""The node module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._containers import report
from .._containers.converge import Options, Target, converge
from .._containers.job import EngineJob
from .._containers.model.observed import Observed
from .._containers.model.selectors import ROLES
from .._containers.plan.node import plan_node
from .._containers.plan.steps import Plan
from .._core.names import checked_name
from .._hosts.agent import node as on_host
from .._model.labels import parse_labels, parse_taints
from .._model.spec import NodeSpec, Removal, State


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    wanted = NodeSpec(
        cluster=params["cluster"] or "",
        name=checked_name(params["name"], "node name"),
        role=ROLES.get(params["role"]),
        state=State(params["state"]),
        labels=None if params["labels"] is None else parse_labels(params["labels"]),
        taints=None if params["taints"] is None else parse_taints(params["taints"]),
        wait=params["wait"],
        removal=Removal(params["drain"], params["delete_local_data"], params["ignore_disruption_budgets"]),
    )
    if params["runtime"] == "host":
        on_host.run(job, params, wanted)
        return
    with job.alone_with(wanted.cluster):
        target = Target.named(job, wanted.cluster)
        leaving = [wanted.name] if wanted.state is State.ABSENT else []

        def observe() -> Observed:
            return target.observe(patient=wanted.wait or not job.changed, leaving=lambda _record: leaving)

        def planner(observed: Observed, first: bool) -> Plan:
            now = wanted if first or wanted.state is not State.RESTARTED else replace(wanted, state=State.STARTED)
            return plan_node(now, observed, target.distribution.capabilities)

        # Other nodes may have been stopped on purpose, which only this module does.
        ignored = [*params["ignore_problems"], "node_stopped"] if wanted.judges_health else None
        observed = converge(
            target, observe, planner, Options(wanted.removal, params["preflight"], wanted.wait, ignored)
        )
    record = observed.record
    known = record and record.has_node(wanted.name)
    job.result["node"] = report.node(record.node(wanted.name), observed) if record and known else None
