"""Waiting for a lock, and holding a lease: a lock that lapses unless its holder keeps renewing it."""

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
    """A lease in one kind of store. `holding` takes, renews and releases it."""

    seconds = LEASE_SECONDS

    @abstractmethod
    def take(self, deadline: Deadline) -> None:
        """Takes the lease, or raises NotYetError with the name of the task that holds it."""

    @abstractmethod
    def renew(self, deadline: Deadline) -> None:
        """Extends the lease, or raises LeaseLostError if the holder must stop."""

    @abstractmethod
    def release(self, deadline: Deadline) -> None:
        """Gives the lease up. It is also called after a `take` that failed half-way."""


def holder(process: int | None = None) -> str:
    """Returns the name under which waiting tasks are told of this one."""
    user = f"user {os.getuid()}"
    with suppress(KeyError):
        user = pwd.getpwuid(os.getuid()).pw_name
    return f"{user} on {socket.gethostname()} (process {process or os.getpid()})"


def taken_by(other: str) -> NotYetError:
    """Returns the error for a lock that `other` holds. That name is untrusted, and goes to a terminal."""
    name = "".join(filter(str.isprintable, other))[:200]
    return NotYetError(f"another task{f', of {name},' if name else ''} is changing it")


def busy(message: str) -> DeadlineError:
    """Returns the error of a task whose time ran out while it waited for a lock."""
    return DeadlineError(message, [Problem("busy", message, "Run it again, or raise timeout.")])


def acquire(take: Callable[[], T], what: str, deadline: Deadline, tell: Tell) -> T:
    """Calls `take` until it no longer raises NotYetError, and tells each new reason for waiting once."""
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
    """Holds a lease for the block. Losing it cuts the deadline short, which stops whatever the task does next."""
    done, lost = threading.Event(), threading.Event()

    def keep_renewing() -> None:
        while not done.wait(lease.seconds / _RENEWALS_PER_LEASE):
            try:
                lease.renew(Deadline(lease.seconds / 2))
            except LeaseLostError:
                lost.set()
                deadline.cut_short()
                return
            except KubeError:
                continue

    renewer = threading.Thread(target=keep_renewing, daemon=True)
    try:
        acquire(lambda: lease.take(deadline), what, deadline, tell)
        renewer.start()
        yield
    except KubeError as error:
        if not lost.is_set():
            raise
        message = f"This task lost its lock on {what} to another, as it does if held up for {lease.seconds} seconds."
        problem = Problem("turn_lost", message, "Run it again; it goes on from here.")
        raise KubeError(str(problem), [problem]) from error
    finally:
        done.set()
        ending = Deadline(_RELEASE_SECONDS)
        if renewer.is_alive():
            renewer.join(ending.remaining / 2)
        attempt(lambda: lease.release(ending))
