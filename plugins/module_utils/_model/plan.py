"""A plan for containers or for hosts: steps, ordered into waves."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from .._core.errors import Problem

StepT = TypeVar("StepT")

# How many plans one run may make for a cluster. A plan that was made while the API was down is followed by one that
# knows more, and a step can find that its plan is out of date. The limit ends a run that makes no progress.
MOST_PLANS = 4


@dataclass
class Plan(Generic[StepT]):
    """The waves run one after another, and the steps of one wave run at the same time."""

    waves: list[tuple[StepT, ...]] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def together(self, steps: Iterable[StepT]) -> None:
        """Adds these steps as one wave, if there are any."""
        wave = tuple(steps)
        if wave:
            self.waves.append(wave)

    def then(self, step: StepT) -> None:
        """Adds a wave with only this step."""
        self.waves.append((step,))

    @property
    def steps(self) -> list[StepT]:
        return [step for wave in self.waves for step in wave]
