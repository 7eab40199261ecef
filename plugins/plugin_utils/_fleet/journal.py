"""What a run on hosts has done to one cluster so far. It goes from round to round, and then into the report."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ...module_utils._core.codec import Data
from ...module_utils._core.errors import KubeError, Problem
from ...module_utils._hosts.model.step import Step
from ...module_utils._hosts.plan.steps import CHANGES_NOTHING, PORT_CHECKS
from ...module_utils._model.plan import MOST_PLANS
from .dispatch import Dispatch

# Stands in the place of a host's name, for what concerns every host of the cluster.
ALL_HOSTS = ""


@dataclass(frozen=True)
class Entry:
    """A step, without its arguments."""

    action: str
    host: str
    node: str
    why: tuple[str, ...]
    label: str
    # The id under which its result will be. It is empty once that is known, or if the step is only planned.
    step_id: str
    critical: bool
    changes: bool
    seconds: float = 0
    failed: bool = False


@dataclass
class Journal:
    steps: list[Entry] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    refused: list[Problem] = field(default_factory=list)
    # Messages, by host or under ALL_HOSTS.
    failures: dict[str, list[str]] = field(default_factory=dict)
    kubeconfig_changed: bool = False
    # Whether another plan follows once the current steps have succeeded.
    continues: bool = False
    snapshot: Data | None = None
    # How many plans have been made. One that lost its lease does not count.
    plans: int = 0
    # When the run began to wait for another run's lease, and for the cluster to be healthy; zero unless it does.
    waiting_since: float = 0
    settling_since: float = 0

    @property
    def has_failed(self) -> bool:
        return bool(self.refused or self.failures)

    def add(self, step: Step, step_id: str) -> None:
        changes = step.action not in CHANGES_NOTHING
        self.steps.append(
            Entry(step.action.value, step.host, step.node.name, step.why, step.label, step_id, step.critical, changes)
        )

    def fail(self, host: str, message: str) -> None:
        self.failures.setdefault(host, []).append(message)

    def refuse(self, error: KubeError) -> None:
        if error.problems:
            self.refused += error.problems
        else:
            self.fail(ALL_HOSTS, str(error))

    def take_results(self, dispatch: Dispatch, *, lease_lost: bool) -> bool:
        """Enters the results of the last round, and drops its skipped steps. Returns whether to plan again."""
        self.plans -= lease_lost
        last = self.plans >= MOST_PLANS
        steps, replan = [], (self.continues and not last) or lease_lost
        for step in self.steps:
            result = dispatch.result(step.step_id) if step.step_id else None
            if result is None:
                steps += [] if step.step_id else [step]
                continue
            self.waiting_since = 0
            failed = bool(result.failure) and (last or not result.replan)
            replan |= result.replan
            steps.append(replace(step, step_id="", changes=result.changed, seconds=result.seconds, failed=failed))
            self.warnings += result.warnings
            if failed and result.problems and step.action in PORT_CHECKS:
                self.refused += result.problems
            elif failed:
                self.fail(
                    ALL_HOSTS if step.critical else step.host, f"The step '{step.label}' failed. {result.failure}"
                )
                self.warnings += result.problems
        self.steps = steps
        return replan and not self.has_failed
