"""Giving a cluster a moment to become healthy at the end of a run."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection
from typing import TypeVar

from .._core.deadline import attempt
from .._core.errors import Problem, unignored
from .._core.job import Job
from .._model.health import grace_left

T = TypeVar("T")

_PAUSE_SECONDS = 2


def await_health(
    job: Job, state: T, observe: Callable[[], T], problems: Callable[[T], list[Problem]], ignored: Collection[str]
) -> T:
    """Observes a cluster again for a while, if all its problems are of the kind that pass by themselves."""
    timeout, told = job.deadline.remaining, False
    while left := grace_left(failing := unignored(problems(state), ignored), timeout - job.deadline.remaining, timeout):
        if not told:
            job.report_progress(f"Waiting for the cluster to be healthy: {failing[0].message}")
            told = True
        time.sleep(min(_PAUSE_SECONDS, left))
        state = attempt(observe) or state
    return state
