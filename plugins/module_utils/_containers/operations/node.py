"""Adding, changing, starting, stopping and removing one node."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ..._model.results import Data
from ..._model.spec import NodeSpec, State
from .. import report
from ..converge import Operation, Options, state_to_plan
from ..job import EngineJob
from ..model.observed import Observed
from ..plan.node import plan_node
from ..plan.steps import Plan
from ..target import Target


class NodeOperation(Operation):
    """Brings a node in line with a task of the node module."""

    def __init__(self, job: EngineJob, spec: NodeSpec, *, preflight: bool, ignore_problems: Collection[str]) -> None:
        # Other nodes may have been stopped on purpose, which only this module does.
        ignored = [*ignore_problems, "node_stopped"] if spec.requires_health else None
        super().__init__(Target.named(job, spec.cluster), Options(spec.removal, preflight, spec.wait, ignored))
        self._spec = spec

    def observe(self) -> Observed:
        spec = self._spec
        leaving = [spec.name] if spec.state is State.ABSENT else []
        return self.target.observe(patient=spec.wait or not self.target.job.changed, leaving=lambda _record: leaving)

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        spec = replace(self._spec, state=state_to_plan(self._spec.state, first=first))
        return plan_node(spec, observed, self.target.distribution.capabilities)

    def described(self, observed: Observed) -> Data | None:
        """Returns the node for the task's result, or None if the cluster has no such node."""
        record, name = observed.record, self._spec.name
        return report.node(record.node(name), observed) if record and record.has_node(name) else None
