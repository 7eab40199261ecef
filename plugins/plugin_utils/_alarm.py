"""Giving up on a frozen host, which keeps its connection open for ever."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager


class AlarmTimeout(BaseException):
    """Time is up. It is not an Exception, which the connection would take for a reason to try again."""


@contextmanager
def alarm(seconds: int) -> Iterator[None]:
    """Raises AlarmTimeout in the block after so many seconds."""

    def ring(*_details: object) -> None:
        raise AlarmTimeout

    handler, left = signal.signal(signal.SIGALRM, ring), signal.alarm(seconds)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, handler)
        signal.alarm(left)
