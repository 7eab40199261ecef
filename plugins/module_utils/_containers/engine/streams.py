"""Streaming data to and from a command in a container."""

from __future__ import annotations

import math
import socket
import tarfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..._core.commands import Completed
from ..._core.deadline import Deadline, NotYetError, in_background
from ..._core.errors import DeadlineError
from ..._core.streams import BLOCK, write_all
from .client import Engine
from .machine import Machine

# As Machine.run's wrapper, but the length of the input is not known.
_WRAPPER = 'read -r go && limit=$1 && shift && exec timeout -s KILL "$limit" "$@"'
_STDOUT = 1


def through_machine(
    machine: Machine,
    argv: Sequence[str],
    deadline: Deadline,
    blocks: Iterable[bytes] = (),
    receive: Callable[[bytes], object] | None = None,
) -> Completed:
    """Not every transport can half-close, so the command must know where its input ends, as a reader of tar does.

    Its output goes to `receive` as it comes, or else into the result.
    """
    from docker.utils.socket import frames_iter

    what = f"run {argv[0]} on {machine.name}"
    wrapped = ["sh", "-c", _WRAPPER, "sh", str(math.ceil(deadline.remaining) + 1), *argv]
    output, errors = bytearray(), bytearray()

    def stream(api: Any) -> str:
        handle = api.exec_create(machine.name, wrapped, stdin=True)["Id"]
        channel = api.exec_start(handle, socket=True)
        connection = getattr(channel, "_sock", channel)

        def listen() -> None:
            for source, data in frames_iter(channel, tty=False):
                (receive or output.extend if source == _STDOUT else errors.extend)(data)

        try:
            connection.sendall(b"\n")
            listening = in_background(listen)
            write_all(blocks, connection.sendall)
            # The engine resets a connection whose input a failed command has left unread.
            with suppress(ConnectionResetError):
                listening.result()
        finally:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            channel.close()
        return str(handle)

    def status() -> int:
        state = machine.engine.call(what, lambda api: api.exec_inspect(handle), deadline)
        if state["Running"] or state["ExitCode"] is None:
            raise NotYetError("its output has ended, but it has not")
        return int(state["ExitCode"])

    try:
        handle = machine.engine.call(what, stream, deadline)
    except DeadlineError as error:
        raise DeadlineError(f"Timed out waiting for {argv[0]} on {machine.name}.") from error
    return Completed(
        deadline.poll(status, f"the engine to {what}", 0.02), bytes(output), errors.decode(errors="replace")
    )


def from_engine(
    engine: Engine, names: Sequence[str], deadline: Deadline, use: Callable[[tarfile.TarFile], None]
) -> None:
    def save(api: Any) -> None:
        url = f"{api.base_url}/v{api.api_version}/images/get"
        with api.get(url, params={"names": list(names)}, stream=True, timeout=api.timeout) as reply:
            if not reply.ok:
                raise OSError(reply.text.strip())
            with tarfile.open(fileobj=reply.raw, mode="r|", bufsize=BLOCK) as archive:
                use(archive)

    engine.call(f"export {', '.join(names)}", save, deadline)
