"""Taking turns with tasks on other machines, by a claim that lapses unless its holder keeps renewing it."""

from __future__ import annotations

import os
import pwd
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from .._core.deadline import Deadline, NotYetError, attempt
from .._core.errors import DeadlineError, KubeError, Problem

T = TypeVar("T")
Tell = Callable[[str], object]

LEASE_SECONDS = 20
_RENEWALS_PER_LEASE = 5
_RELEASE_SECONDS = 3


class LeaseLostError(KubeError):
    """The lease lapsed, and another task may have taken it."""


class Lease(ABC):
    seconds = LEASE_SECONDS

    @abstractmethod
    def take(self, deadline: Deadline) -> None:
        """Raises NotYetError, which names the holder, for as long as it is another's."""

    @abstractmethod
    def renew(self, deadline: Deadline) -> None:
        """Raises LostError if the holder must stop."""

    @abstractmethod
    def release(self, deadline: Deadline) -> None:
        """Also after a `take` that failed half-way."""


def holder(process: int | None = None) -> str:
    """This task, as those who wait for it are told."""
    user = f"user {os.getuid()}"
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    return f"{user} on {socket.gethostname()} (process {process or os.getpid()})"


def taken_by(other: str) -> NotYetError:
    """The name was written by somebody else, and goes to a terminal."""
    name = "".join(filter(str.isprintable, other))[:200]
    return NotYetError(f"another task{f', of {name},' if name else ''} is changing it")


def busy(message: str) -> DeadlineError:
    return DeadlineError(message, [Problem("busy", message, "Run it again, or raise timeout.")])


def in_turn(take: Callable[[], T], what: str, deadline: Deadline, tell: Tell) -> T:
    told: set[str] = set()

    def try_once() -> T:
        try:
            return take()
        except NotYetError as reason:
            if str(reason) not in told:
                told.add(str(reason))
                tell(f"Waiting for {what}: {reason}")
            raise

    with suppress(NotYetError):
        return try_once()
    try:
        return deadline.poll(try_once, what, 0.2)
    except DeadlineError as error:
        raise busy(str(error)) from error


@contextmanager
def holding(lease: Lease, what: str, deadline: Deadline, tell: Tell) -> Iterator[None]:
    """Losing the lease cuts the deadline short, which stops whatever the task does next."""
    done, lost = threading.Event(), threading.Event()

    def keep() -> None:
        while not done.wait(lease.seconds / _RENEWALS_PER_LEASE):
            try:
                lease.renew(Deadline(lease.seconds / 2))
            except LeaseLostError:
                lost.set()
                deadline.cut_short()
                return
            except KubeError:
                continue

    keeper = threading.Thread(target=keep, daemon=True)
    try:
        in_turn(lambda: lease.take(deadline), what, deadline, tell)
        keeper.start()
        yield
    except KubeError as error:
        if not lost.is_set():
            raise
        message = f"This task lost its turn on {what} to another, as it does if held up for {lease.seconds} seconds."
        problem = Problem("turn_lost", message, "Run it again; it goes on from here.")
        raise KubeError(str(problem), [problem]) from error
    finally:
        done.set()
        ending = Deadline(_RELEASE_SECONDS)
        if keeper.is_alive():
            keeper.join(ending.remaining / 2)
        attempt(lambda: lease.release(ending))
