"""One clock for a whole task. Everything that can block goes through it."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

from .errors import DeadlineError, KubeError

T = TypeVar("T")
R = TypeVar("R")
LONGEST_TIMEOUT = 7 * 24 * 3600
_MOST_OVERTIME = 11


class NotYetError(KubeError):
    """Raised by a polled check, to say what it still waits for."""


class Deadline:
    def __init__(self, seconds: float, *, is_default: bool = False) -> None:
        self._end = time.monotonic() + seconds
        self._is_default = is_default

    @property
    def remaining(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def within(self, seconds: float) -> Deadline:
        return Deadline(min(seconds, self.remaining))

    def overtime(self, seconds: float) -> Deadline:
        """Time for cleaning up and explaining after a failure. All of it together ends soon after the deadline."""
        return Deadline(min(seconds, self._end + _MOST_OVERTIME - time.monotonic()))

    def extend(self, seconds: float) -> None:
        """Adds time for long work to a default deadline. One that the user has set stays as it is."""
        if self._is_default:
            self._end += seconds

    def cut_short(self) -> None:
        """Leaves no overtime either."""
        self._end = -math.inf

    def check(self, what: str) -> None:
        if not self.remaining:
            raise DeadlineError(f"Timed out waiting for {what}.")

    def call(self, function: Callable[[], T], what: str) -> T:
        """Gives up on a call that will not return; some library calls ignore their own timeouts."""
        self.check(what)
        future = in_background(function)
        if not wait([future], self.remaining).done:
            raise DeadlineError(f"Timed out waiting for {what}.")
        return future.result()

    def poll(self, check: Callable[[], T], what: str, every: float = 0.5) -> T:
        """Repeats the check for as long as it raises NotYetError or times out."""
        last = ""
        while self.remaining:
            try:
                return check()
            except NotYetError as reason:
                # A reason found as time ran out only says that time ran out.
                last = str(reason) if self.remaining or not last else last
            except DeadlineError as reason:
                last = last or str(reason)
            time.sleep(min(every, self.remaining))
        raise DeadlineError(f"Timed out waiting for {what}{': ' if last else ''}{last.rstrip('.')}.")


def in_background(function: Callable[[], T]) -> Future[T]:
    """Runs it in a daemon thread, which cannot keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:  # noqa: BLE001 - raised again by whoever asks for the result
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Lets every call end, then raises the first error."""
    work = list(items)
    with ThreadPoolExecutor(max(1, len(work))) as pool:
        futures = [pool.submit(function, item) for item in work]
    return [future.result() for future in futures]


def attempt(function: Callable[[], T]) -> T | None:
    """For observations and clean-ups, where a failure is an answer."""
    try:
        return function()
    except KubeError:
        return None
