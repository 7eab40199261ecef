"""What the state machines share: the disruptions that they draw, and how many examples they run."""

from __future__ import annotations

import os
from functools import partial
from random import Random
from unittest.mock import patch

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.constants_ast import Constants
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from support.simulation.truth import Disruptions, Killed

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", "0"))
SEED = int(os.environ.get("MODEL_SEED", "0"))
_MOST_REMEDIES = 5
UNDISTURBED = Disruptions()
PICK = st.sampled_from(range(12))


def disruptions(faults, effects=(6, 20, 70)):
    """Returns a strategy for the kills and faults of a run. `effects` has the lengths of short to long runs.

    All is made from one number, which spreads it more evenly than a draw for each part. 0 is the undisturbed run.
    """

    def made_from(number):
        random = Random(number)

        def fault():
            return random.choice(faults), random.randrange(1000)

        def moment(chance):
            return random.randrange(1, random.choice(effects)) if random.random() < chance else None

        earlier = tuple(fault() for _each in range(random.choice((0, 0, 0, 1, 1, 2))))
        return (
            Disruptions(number, earlier, random.random() < 0.5, moment(0.6), moment(0.25), fault())
            if number
            else UNDISTURBED
        )

    return st.integers(0, 2**64).map(made_from)


def check(machine, examples, *, shrink=True):
    chosen = settings(
        max_examples=EXAMPLES or examples,
        stateful_step_count=6,
        derandomize=False,
        phases=[Phase.generate, Phase.shrink] if shrink and EXAMPLES else [Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    # Hypothesis also draws the constants of whichever modules are loaded, so that any edit would change the examples.
    with patch("hypothesis.internal.conjecture.providers._get_local_constants", Constants):
        run_state_machine_as_test(seed(SEED)(partial(machine)), settings=chosen)


class Machine(RuleBasedStateMachine):
    """A user with a cluster in `world`. Every example ends with its faults over."""

    world = None

    def converge(self):
        """Makes one undisturbed run, and returns its error, if any."""
        raise NotImplementedError

    def remedy(self, error):
        """Follows the remedy of a refusal. Returns False if the refusal is not true."""
        raise NotImplementedError

    def shortcomings(self):
        raise NotImplementedError

    def next_steps(self):
        """Returns the steps that one more run would plan."""
        raise NotImplementedError

    def task(self, title, work, disruptions, **consent):
        self.world.begin(disruptions, **consent)
        self.world.log.append(title)
        try:
            work()
        except Killed:
            pass
        except KubeError as error:
            self.world.log.append(f"  it fails: {[problem.code for problem in error.problems]} {error}")
            if isinstance(error, RefusalError) and not all(problem.remedy for problem in error.problems):
                self.world.violated("it converges or refuses with a remedy", error)
            return error
        return None

    def learns_of_lost_majority(self, error, *, lost):
        """Excuses one timeout: stopped members cannot show a lost majority until a run has started them."""
        excused, self.timed_out = lost and "Timed out" in str(error) and not self.timed_out, True
        return excused

    @rule()
    def faults_are_over(self):
        world, self.timed_out = self.world, False
        world.log.append("the faults are over")
        error = self.converge()
        for _attempt in range(_MOST_REMEDIES):
            if error is None or not self.remedy(error):
                break
            error = self.converge()
        if error:
            world.violated("it converges or refuses with a remedy", error)
        if self.shortcomings():
            world.violated("it converges or refuses with a remedy", "; ".join(self.shortcomings()))
        world.now += 600
        if self.next_steps():
            world.violated("converged, the plan is empty", self.next_steps())

    def teardown(self):
        if self.world and not self.world.broken:
            self.faults_are_over()
