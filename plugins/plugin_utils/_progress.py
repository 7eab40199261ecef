"""Shows lines of progress, and receives the reports that a running module sends with `_core/progress.py`."""

from __future__ import annotations

import os
import secrets
import selectors
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from ansible.errors import AnsibleActionFail
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..module_utils._core.progress import LONGEST_REPORT, LOOPBACK, SEPARATOR, VARIABLE, Report
from ._output.console import printable, prints_json

# For the steps of a wide wave, which all start at once.
_BUFFER_BYTES = 1 << 20
_TICK_SECONDS = 0.5


def shows_progress(templar: Any, variables: dict[str, Any]) -> bool:
    """Returns whether the user wants progress, by evenkeel_progress, the environment or the stdout callback."""
    name, choice = "evenkeel_progress", templar.template(variables.get("evenkeel_progress"))
    if choice is None:
        name, choice = "EVENKEEL_PROGRESS", os.environ.get("EVENKEEL_PROGRESS") or None
    if choice is None:
        # Those who read JSON often read both streams as one.
        return not prints_json()
    try:
        return bool(boolean(choice))
    except TypeError:
        raise AnsibleActionFail(f"{name} must be true or false, not {choice!r}.") from None


def show_line(host: str, line: str) -> None:
    # Standard output belongs to the callback, whose reader may be a program.
    Display().display(f"[{host}] {printable(line)}", stderr=True)


@contextmanager
def listening(show: Callable[[Report], None], tick: Callable[[], None] = lambda: None) -> Iterator[dict[str, str]]:
    """Passes reports to `show`, and yields the environment variables that tell a module where to send them.

    `tick` is called while none comes. When the block ends, every report has been shown and the thread is gone.
    """
    with ExitStack() as stack:
        inbox = _inbox(stack)
        if inbox is None:
            yield {}
            return
        key = secrets.token_hex(8)
        ended, end = map(stack.enter_context, socket.socketpair())
        locked = _finishing_before_signals(stack)
        arguments = (inbox, ended, key.encode(), locked(show), locked(tick))
        thread = threading.Thread(target=_relay, args=arguments, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(end.shutdown, socket.SHUT_WR)
        yield {VARIABLE: f"{inbox.getsockname()[1]} {key}"}


def _finishing_before_signals(stack: ExitStack) -> Callable[[Callable[..., object]], Callable[..., None]]:
    """Returns a wrapper for the functions that show lines. The handlers of SIGINT and SIGTERM wait for those.

    They end Ansible's worker. If it then holds the lock of the queue that lines go through, ansible-playbook hangs.
    """
    showing = threading.RLock()

    def locked(function: Callable[..., object]) -> Callable[..., None]:
        def call(*arguments: object) -> None:
            with showing:
                function(*arguments)

        return call

    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if callable(handler := signal.getsignal(number)):
                stack.callback(signal.signal, number, signal.signal(number, locked(handler)))
    return locked


def _inbox(stack: ExitStack) -> socket.socket | None:
    """Returns a UDP socket on loopback, or None in a sandbox that has none, where the task must still run."""
    with suppress(OSError):
        inbox = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        inbox.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        inbox.setblocking(False)
        inbox.bind((LOOPBACK, 0))
        return inbox
    return None


def _relay(
    inbox: socket.socket, ended: socket.socket, key: bytes, show: Callable[[Report], None], tick: Callable[[], None]
) -> None:
    # A signal that this thread took would not wake the main thread, which runs the handlers, and Ctrl-C would hang.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with selectors.DefaultSelector() as selector:
        selector.register(inbox, selectors.EVENT_READ)
        selector.register(ended, selectors.EVENT_READ)
        last = False
        while not last:
            readable = [ready.fileobj for ready, _events in selector.select(_TICK_SECONDS)]
            last = ended in readable
            if not readable:
                tick()
            with suppress(BlockingIOError):
                while True:
                    data = inbox.recv(LONGEST_REPORT)
                    if data.startswith(key):
                        show(Report(*data.removeprefix(key).decode(errors="replace").split(SEPARATOR)))
