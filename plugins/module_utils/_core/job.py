"""One run of a module: its deadline, and the steps, warnings and result that it reports even if it fails."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from . import progress
from .deadline import Deadline
from .errors import KubeError, Problem, ReplanError, unignored
from .secrets import scrubbed


@dataclass
class Job:
    """What one run of a module has done so far. In check mode its steps are listed and not taken."""

    deadline: Deadline
    check_mode: bool = False
    changed: bool = False
    result: dict[str, Any] = field(default_factory=dict)
    diff: dict[str, Any] = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    # What the run met on its way, and what is wrong with the cluster afterwards.
    warnings: list[Problem] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    # Kept out of progress and failure messages, which quote the logs of nodes.
    secrets: set[str] = field(default_factory=set)

    def scrubbed(self, text: str) -> str:
        """Returns the text with the job's secrets masked."""
        # What is also a name of the cluster or of a node is no secret, and a failure must name those.
        names = " ".join(str(step["node"]) for step in self.steps)
        return scrubbed(text, [secret for secret in self.secrets.copy() if secret not in names])

    def report_progress(self, line: str) -> None:
        """Sends a line of progress to the controller, with secrets masked."""
        progress.send(self.scrubbed(line))

    def report_step(self, state: str, action: str, node: str | None, subject: str | None, text: str = "") -> None:
        """Tells the controller what has become of a step, with secrets masked."""
        texts = (self.scrubbed(one or "") for one in (node, subject, text))
        progress.send_report(progress.Report(state, action, *texts))

    def list_step(
        self, action: str, node: str | None = None, subject: str | None = None, *, changes: bool = True
    ) -> None:
        """Lists a step in the result without taking it, as check mode does."""
        self.changed |= changes
        self.steps.append(_entry(action, node, subject))

    @contextmanager
    def step(
        self, action: str, node: str | None = None, subject: str | None = None, *, changes: bool = True
    ) -> Iterator[None]:
        """Lists the block as a step in the result, times it, and reports its start and its end as progress."""
        self.changed |= changes
        entry, began = _entry(action, node, subject), time.monotonic()
        self.steps.append(entry)
        outcome = progress.FAILED
        self.report_step(progress.STARTED, action, node, subject)
        try:
            yield
            outcome = progress.DONE
        except ReplanError:
            outcome = progress.SUPERSEDED
            raise
        except KubeError:
            entry["failed"] = True
            raise
        finally:
            entry["seconds"] = round(time.monotonic() - began, 1)
            self.report_step(outcome, action, node, subject)

    def run_step(self, action: str, node: str | None, subject: str | None, change: Callable[[], object]) -> None:
        """Makes a change as one step, or only lists the step in check mode."""
        if self.check_mode:
            self.list_step(action, node, subject)
        else:
            with self.step(action, node, subject):
                change()

    def fail_on_problems(self, ignored: Collection[str], among: Sequence[Problem] | None = None) -> None:
        """Fails a task that has taken its steps and still has a problem, unless its code is `ignored`."""
        failing = unignored(self.problems if among is None else among, ignored)
        if failing:
            raise KubeError("\n".join(map(str, failing)), self.problems)


def _entry(action: str, node: str | None, subject: str | None) -> dict[str, Any]:
    return {"action": action, "node": node, **({"subject": subject} if subject else {}), "seconds": 0.0}
