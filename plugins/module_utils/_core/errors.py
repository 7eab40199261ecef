"""The errors that fail a task, and the problems that a result lists."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .terminal import without_escapes


@dataclass(frozen=True)
class Problem:
    """One entry of a result's `problems`: a documented code, what is wrong, and what the user can do about it."""

    code: str
    message: str
    remedy: str
    node: str | None = None
    severity: str = "error"
    found: int | str | None = None
    needed: int | str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", without_escapes(self.message))

    def __str__(self) -> str:
        return f"{self.message} {self.remedy}"


def warning(code: str, message: str, remedy: str, node: str | None = None) -> Problem:
    return Problem(code, message, remedy, node, severity="warning")


class KubeError(Exception):
    """A failure whose message is complete, so that it needs no traceback."""

    def __init__(self, message: str, problems: Sequence[Problem] = ()) -> None:
        super().__init__(without_escapes(message))
        self.problems = tuple(problems)


class RefusalError(KubeError):
    """A request that is unsafe or impossible. Its problems say why, and what to do instead."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__("\n".join(str(problem) for problem in problems if problem.severity == "error"), problems)


class DeadlineError(KubeError):
    """Time ran out."""


def unignored(problems: Sequence[Problem], ignored: Collection[str]) -> list[Problem]:
    """Returns the problems that fail a run: the errors whose codes are not in `ignore_problems`."""
    # A control plane that may be down takes its datastore member with it.
    excused = {("member_unhealthy", problem.node) for problem in problems if problem.code in ignored and problem.node}
    errors = (problem for problem in problems if problem.severity == "error" and problem.code not in ignored)
    return [problem for problem in errors if (problem.code, problem.node) not in excused]


def refusal(code: str, message: str, remedy: str, node: str | None = None) -> RefusalError:
    """Returns a RefusalError with one problem."""
    return RefusalError(Problem(code, message, remedy, node))


class ReplanError(KubeError):
    """A step found something that the plan did not know, so a new plan may succeed."""
