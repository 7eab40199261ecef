"""Shows lines of progress, and receives those that a running module sends with `_core/progress.py`."""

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

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..module_utils._core.progress import LONGEST_LINE, LOOPBACK, VARIABLE
from ..module_utils._core.terminal import without_escapes

# For the steps of a wide wave, which all start at once.
_BUFFER_BYTES = 1 << 20


def shows_progress(templar: Any, variables: dict[str, Any]) -> bool:
    """Returns whether the user wants progress, by evenkeel_progress, the environment or the stdout callback."""
    name, choice = "evenkeel_progress", templar.template(variables.get("evenkeel_progress"))
    if choice is None:
        name, choice = "EVENKEEL_PROGRESS", os.environ.get("EVENKEEL_PROGRESS") or None
    if choice is None:
        # Those who read JSON often read both streams as one.
        return "json" not in constants.config.get_config_value("DEFAULT_STDOUT_CALLBACK").rpartition(".")[2]
    try:
        return bool(boolean(choice))
    except TypeError:
        raise AnsibleActionFail(f"{name} must be true or false, not {choice!r}.") from None


def show_line(host: str, line: str) -> None:
    # Standard output belongs to the callback, whose reader may be a program.
    Display().display(f"[{host}] {_printable(line)}", stderr=True)


def _printable(line: str) -> str:
    """Returns the text as one line that cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in without_escapes(line))


@contextmanager
def listening(show: Callable[[str], None]) -> Iterator[dict[str, str]]:
    """Passes progress lines to `show`, and yields the environment variables that tell a module where to send them.

    When the block ends, every line has been shown and the thread is gone.
    """
    with ExitStack() as stack:
        inbox = _inbox(stack)
        if inbox is None:
            yield {}
            return
        key = secrets.token_hex(8)
        ended, end = map(stack.enter_context, socket.socketpair())
        show = _finishing_before_signals(show, stack)
        thread = threading.Thread(target=_relay, args=(inbox, ended, key.encode(), show), daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(end.shutdown, socket.SHUT_WR)
        yield {VARIABLE: f"{inbox.getsockname()[1]} {key}"}


def _finishing_before_signals(show: Callable[[str], None], stack: ExitStack) -> Callable[[str], None]:
    """Wraps `show`, so that the handlers of SIGINT and SIGTERM wait for a line that is being shown.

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
    return locked(show)


def _inbox(stack: ExitStack) -> socket.socket | None:
    """Returns a UDP socket on loopback, or None in a sandbox that has none, where the task must still run."""
    with suppress(OSError):
        inbox = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        inbox.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
        inbox.setblocking(False)
        inbox.bind((LOOPBACK, 0))
        return inbox
    return None


def _relay(inbox: socket.socket, ended: socket.socket, key: bytes, show: Callable[[str], None]) -> None:
    # A signal that this thread took would not wake the main thread, which runs the handlers, and Ctrl-C would hang.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    with selectors.DefaultSelector() as selector:
        selector.register(inbox, selectors.EVENT_READ)
        selector.register(ended, selectors.EVENT_READ)
        last = False
        while not last:
            last = any(ready.fileobj is ended for ready, _events in selector.select())
            with suppress(BlockingIOError):
                while True:
                    data = inbox.recv(LONGEST_LINE)
                    if data.startswith(key):
                        show(_printable(data.removeprefix(key).decode(errors="replace")))
