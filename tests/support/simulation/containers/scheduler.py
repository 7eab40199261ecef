"""Threads, locks and a clock that make a run of a module repeatable, and its waits instant.

Only one thread runs at a time. It gives way when it sleeps, meets a lock that is held, or has had an effect, and a
seeded choice says which one runs next.
"""

from __future__ import annotations

import _thread
import math
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field

from support.simulation.truth import Killed

_SHORTEST_SLEEP = 0.5
# While nothing changes, each sleep of a wait is this many times as long as the last.
_BACK_OFF = 4


@dataclass
class Wait:
    """A loop that polls. It never sleeps past its deadline, or the task would lose its time for cleaning up."""

    remaining: Callable[[], float] = lambda: math.inf
    last_sleep: float = 0
    changes_seen: int = -1


@dataclass(eq=False)
class Call:
    """One of several calls that the product makes in parallel, and the future of its result."""

    function: Callable[[], object]
    # The step of the plan that it is part of.
    step: object = None
    done: bool = False
    value: object = None
    error: BaseException | None = None

    def result(self):
        if self.error:
            raise self.error
        return self.value


@dataclass(eq=False)
class Thread:
    # Held while the thread must not run.
    gate: object = field(default_factory=_thread.allocate_lock)
    can_run: Callable[[], bool] = lambda: True
    wakes_at: float = math.inf
    step: object = None
    waits: list[Wait] = field(default_factory=lambda: [Wait()])

    def __post_init__(self):
        self.gate.acquire()


class Scheduler:
    """Runs one task. A call gets a thread of its own only if it is chosen while the calls before it are under way."""

    def __init__(self, world):
        self._world = world
        self._current = Thread()
        self._threads, self._unstarted = [self._current], []
        self._changes = 0
        # What has ended the run: a kill, a broken invariant or a fault in the simulation.
        self.ended_by = None

    @property
    def step(self):
        return self._current.step

    def end(self, cause):
        """Ends every thread with Killed, which the product does not catch."""
        self.ended_by = self.ended_by or cause
        raise Killed

    def check_alive(self):
        """Keeps the `finally` clauses of a killed run from having any effect."""
        if self.ended_by:
            raise Killed

    def run_all(self, calls):
        """Returns once all the calls have ended."""
        self._unstarted += calls
        for call in self._world.random.sample(calls, len(calls)):
            if call in self._unstarted:
                self._unstarted.remove(call)
                self._run(call)
        self._block_until(lambda: all(call.done for call in calls))

    def after_effect(self):
        """Sometimes lets another step of the wave go on."""
        self._note_change()
        others = [other for other in self._runnable() if other.step is not self.step]
        if others and self._world.random.random() < 0.4:
            self._switch(self._world.random.choice(others))
        self.check_alive()

    def sleep(self, seconds):
        thread, wait = self._current, self._current.waits[-1]
        longer = wait.last_sleep * _BACK_OFF if wait.changes_seen == self._changes else 0
        wait.last_sleep, wait.changes_seen = max(seconds, longer, _SHORTEST_SLEEP), self._changes
        # A little more, so that rounding leaves nothing of the deadline.
        thread.wakes_at = self._world.now + min(wait.last_sleep, wait.remaining() + 0.001)
        self._block_until(lambda: self.ended_by or self._world.now >= thread.wakes_at)
        thread.wakes_at = math.inf

    @contextmanager
    def polling(self, deadline):
        waits = self._current.waits
        waits.append(Wait(lambda: deadline.remaining))
        try:
            yield
        finally:
            waits.pop()

    def lock(self):
        return Lock(lambda is_free: self._block_until(lambda: self.ended_by or is_free()))

    def _run(self, call):
        thread, outer = self._current, self._current.step
        thread.step = call.step
        try:
            self.check_alive()
            call.value = call.function()
        except BaseException as error:  # noqa: BLE001 - raised again by whoever asks for the result
            call.error = error
        thread.step, call.done = outer, True

    def _note_change(self):
        self._changes += 1
        for thread in self._threads:
            if thread.wakes_at < math.inf:
                thread.wakes_at = min(thread.wakes_at, self._world.now + _SHORTEST_SLEEP)

    def _runnable(self):
        return [*(thread for thread in self._threads if thread.can_run()), *self._unstarted]

    def _block_until(self, condition):
        thread = self._current
        thread.can_run = condition
        if not condition():
            self._switch(self._choose())
        thread.can_run = lambda: True
        self.check_alive()

    def _choose(self):
        """Returns what runs next. While every thread sleeps, the cluster goes on by itself and time passes."""
        while not (runnable := self._runnable()):
            try:
                if self._world.wait():
                    self._note_change()
                soonest = min(thread.wakes_at for thread in self._threads)
                assert soonest < math.inf, "The threads wait for each other."
                self._world.now = max(self._world.now, soonest)
            except AssertionError as error:
                self.ended_by = error
        return self._world.random.choice(runnable)

    def _switch(self, chosen):
        thread = self._current
        if chosen is not thread:
            self._resume(chosen)
            thread.gate.acquire()

    def _resume(self, chosen):
        if isinstance(chosen, Call):
            self._unstarted.remove(chosen)
            self._current = Thread()
            self._threads.append(self._current)
            _thread.start_new_thread(self._run_in_thread, (chosen,))
        else:
            self._current = chosen
            chosen.gate.release()

    def _run_in_thread(self, call):
        self._run(call)
        self._threads.remove(self._current)
        self._resume(self._choose())


class Lock:
    """Stands in for threading.Lock."""

    def __init__(self, block_until):
        self._block_until, self._held = block_until, False

    def __enter__(self):
        self._block_until(lambda: not self._held)
        self._held = True

    def __exit__(self, *_error):
        self._held = False
