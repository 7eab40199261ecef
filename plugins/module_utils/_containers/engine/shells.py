"""Shells that are kept open in containers. Entering one costs the engine far more than a short command does."""

from __future__ import annotations

import math
import secrets
import shlex
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ..._core.deadline import Deadline

# Input is sent as part of the command, four times as long.
LONGEST_INPUT = 16384
_FRAME = struct.Struct(">BxxxL")
_STDOUT = 1
_KILLED = 137
# A task cleans up after its deadline.
_OVERTIME_SECONDS = 60
# How long a command waits for a busy shell before it opens another.
_PATIENCE_SECONDS = 0.3


class EndedError(ConnectionError):
    """The shell was gone before the command began."""


class Shell:
    """Runs one command after another. Each ends with a mark on both streams."""

    def __init__(self, api: Any, container: str, life: Deadline) -> None:
        argv = ["timeout", "-s", "KILL", str(math.ceil(life.remaining) + _OVERTIME_SECONDS), "sh"]
        self._channel = api.exec_start(api.exec_create(container, argv, stdin=True)["Id"], socket=True)
        self._socket = getattr(self._channel, "_sock", self._channel)
        self.usable = True

    def run(self, argv: Sequence[str], stdin: bytes, limit: int) -> tuple[int, bytes, bytes]:
        mark, escaped = secrets.token_hex(16), "".join(f"\\{byte:03o}" for byte in stdin)
        command = f"printf '{escaped}' | timeout -s KILL {limit} {shlex.join(argv)}"
        # In braces, so that no part runs unless all has arrived.
        script = f"{{ printf .; {command}; printf '%3d{mark}' $?; printf {mark} >&2; }}\n"
        output, errors, end = bytearray(), bytearray(), mark.encode()
        self.usable = False
        with suppress(ConnectionError):
            self._socket.sendall(script.encode())
            while not (output.endswith(end) and errors.endswith(end)):
                source, size = _FRAME.unpack(self._receive(_FRAME.size))
                (output if source == _STDOUT else errors).extend(self._receive(size))
            self.usable = True
            answer = output[1 : -len(end)]
            return int(answer[-3:]), bytes(answer[:-3]), bytes(errors[: -len(end)])
        if not output:
            raise EndedError(errors.decode(errors="replace").strip() or "its shell has ended")
        return _KILLED, bytes(output[1:]), bytes(errors)

    def close(self) -> None:
        # Not every engine passes the end of a connection on.
        with suppress(OSError, EOFError):
            self._socket.sendall(b"exit\n")
            self._socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _receive(self, size: int) -> bytes:
        # The SDK's reader would wait for more while TLS already holds the rest.
        data = bytearray()
        while len(data) < size:
            part = self._socket.recv(size - len(data))
            if not part:
                raise EndedError
            data += part
        return bytes(data)


class Shells:
    """An engine's kept shells. Outside `kept` there are none."""

    def __init__(self, life: Deadline) -> None:
        self._life = life
        self._changed = threading.Condition()
        self._keepers = 0
        self._idle: dict[str, list[Shell]] = {}
        self._busy: dict[Shell, str] = {}
        self._opening: list[str] = []

    @property
    def keeping(self) -> bool:
        return bool(self._keepers)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """For looking and polling: a command in here must leave no process behind that still writes."""
        with self._changed:
            self._keepers += 1
        try:
            yield
        finally:
            with self._changed:
                self._keepers -= 1
                if not self._keepers:
                    for idle in self._idle.values():
                        while idle:
                            idle.pop().close()

    def has(self, container: str) -> bool:
        with self._changed:
            return bool(self._idle.get(container)) or container in self._busy.values()

    def run(
        self, api: Any, container: str, argv: Sequence[str], stdin: bytes, deadline: Deadline
    ) -> tuple[int, bytes, bytes]:
        """The command's status, output and errors."""
        while True:
            known = self._take(container, deadline)
            shell = known or self._open(api, container)
            try:
                deadline.check(container)
                return shell.run(argv, stdin, math.ceil(deadline.remaining) + 1)
            except EndedError:
                # The container may have restarted since that shell was last used.
                if known is None:
                    raise
            finally:
                self._put_back(shell)

    def _take(self, container: str, deadline: Deadline) -> Shell | None:
        """None if the caller is to open one."""
        with self._changed:
            idle = self._idle.setdefault(container, [])
            # One that is being opened will be there sooner than a new one.
            self._changed.wait_for(lambda: idle or container not in self._opening, deadline.remaining)
            self._changed.wait_for(lambda: idle or container not in self._busy.values(), _PATIENCE_SECONDS)
            deadline.check(container)
            if not idle:
                self._opening.append(container)
                return None
            self._busy[idle[-1]] = container
            return idle.pop()

    def _open(self, api: Any, container: str) -> Shell:
        shell = None
        try:
            shell = Shell(api, container, self._life)
            return shell
        finally:
            with self._changed:
                self._opening.remove(container)
                self._busy.update({shell: container} if shell else {})
                self._changed.notify_all()

    def _put_back(self, shell: Shell) -> None:
        with self._changed:
            container = self._busy.pop(shell)
            if shell.usable and self._keepers:
                self._idle.setdefault(container, []).append(shell)
            else:
                shell.close()
            self._changed.notify_all()
