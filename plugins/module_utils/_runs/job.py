"""One task: its clock, its engine, and what it has to tell, which a failure must not lose."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from .._machines import progress
from .._machines.connection import Connection
from .._machines.deadline import Deadline, attempt
from .._machines.engine import Engine
from .._machines.engine_lease import EngineLease
from .._machines.file_lock import FileLock
from .._machines.leases import holder, holding, in_turn
from .._plan import health
from .._plan.errors import KubeError, Problem, unignored, warning
from .._plan.secrets import scrubbed
from .._plan.steps import Action
from .pulling import PullMeter

T = TypeVar("T")

_PAUSE_SECONDS = 2


class ReplanError(KubeError):
    """A step found something that the plan did not know, so a new plan may succeed."""


@dataclass
class Job:
    deadline: Deadline
    connection: Connection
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

    @cached_property
    def engine(self) -> Engine:
        return Engine(self.connection, self.deadline)

    def scrubbed(self, text: str) -> str:
        # What is also a name of the cluster or of a node is no secret, and a failure must name those.
        names = " ".join(str(step["node"]) for step in self.steps)
        return scrubbed(text, [secret for secret in self.secrets.copy() if secret not in names])

    def tell(self, line: str) -> None:
        """Shows a line of progress, if anybody watches."""
        progress.send(self.scrubbed(line))

    def note(self, action: str, node: str | None = None, subject: str | None = None, *, changes: bool = True) -> None:
        """Lists a step without taking it."""
        self.changed |= changes
        self.steps.append(_entry(action, node, subject))

    @contextmanager
    def step(
        self, action: str, node: str | None = None, subject: str | None = None, *, changes: bool = True
    ) -> Iterator[None]:
        self.changed |= changes
        entry, began = _entry(action, node, subject), time.monotonic()
        self.steps.append(entry)
        title, outcome = " ".join(filter(None, (action, node, subject))), "failed after"
        self.tell(f"{title}: started")
        try:
            yield
            outcome = "done in"
        except ReplanError:
            outcome = "needs a new plan after"
            raise
        except KubeError:
            entry["failed"] = True
            raise
        finally:
            entry["seconds"] = round(time.monotonic() - began, 1)
            self.tell(f"{title}: {outcome} {entry['seconds']} s")

    def settled(
        self, state: T, observe: Callable[[], T], problems: Callable[[T], list[Problem]], ignored: Collection[str]
    ) -> T:
        """Observes a cluster again for a while, if all its problems are of the kind that pass by themselves."""
        grace, told = self.deadline.within(health.GRACE_SECONDS), False
        while grace.remaining and health.may_pass(failing := unignored(problems(state), ignored)):
            if not told:
                self.tell(f"Waiting for the cluster to be healthy: {failing[0].message}")
                told = True
            time.sleep(min(_PAUSE_SECONDS, grace.remaining))
            state = attempt(observe) or state
        return state

    def fail_on_problems(self, ignored: Collection[str], among: Sequence[Problem] | None = None) -> None:
        """Fails a task that has taken its steps and still has a problem, unless its code is `ignored`."""
        failing = unignored(self.problems if among is None else among, ignored)
        if failing:
            raise KubeError("\n".join(map(str, failing)), self.problems)

    def pulling(self, image: str) -> Callable[[Mapping[str, Any]], object]:
        """What to call with each of the engine's reports on the pull of an image."""
        return PullMeter(lambda text: self.tell(f"{Action.PULL_IMAGE.value} {image}: {text}"))

    @contextmanager
    def alone_with(self, cluster: str) -> Iterator[None]:
        """Has tasks on one cluster take turns: this user's by a lock that ends with a killed one, all by a lease."""
        if self.check_mode:
            yield
            return

        def unkept(error: KubeError) -> None:
            message = f"Tasks of other users and machines cannot see that this one is changing {cluster}. {error}"
            self.warnings.append(warning("turn_not_kept", message, "Check the engine's disk."))

        what, ticket = f"the cluster {cluster}", f"evenkeel-turn-{os.urandom(8).hex()}"
        lock = FileLock(f"{self.engine.url} {cluster}")
        dead = in_turn(lambda: lock.take(holder(), ticket), what, self.deadline, self.tell)
        lease = EngineLease(self.engine, cluster, ticket, dead, unkept)
        try:
            with holding(lease, what, self.deadline, self.tell):
                yield
        finally:
            lock.release(leave_note=lease.on_engine)


def _entry(action: str, node: str | None, subject: str | None) -> dict[str, Any]:
    return {"action": action, "node": node, **({"subject": subject} if subject else {}), "seconds": 0.0}
