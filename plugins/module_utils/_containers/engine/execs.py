"""The engine's exec call, on which every command in a container is built."""

from __future__ import annotations

import selectors
import socket
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..._core.deadline import in_background
from ..._core.streams import write_all

Sink = Callable[[bytes], object]

# Each piece of output begins with the number of its stream and its length.
_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1


class Exec:
    """A process in a container, and the connection to its standard streams. Its calls have no deadline of their own."""

    def __init__(self, api: Any, container: str, argv: Sequence[str], *, stdin: bool) -> None:
        self.id: str = api.exec_create(container, list(argv), stdin=stdin)["Id"]
        self._channel = api.exec_start(self.id, socket=True)
        self._socket = getattr(self._channel, "_sock", self._channel)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def receive(self, output: Sink, errors: Sink) -> bool:
        """Passes the next piece of output to the sink for its stream. Returns False once the connection has ended."""
        try:
            stream, size = _HEADER.unpack(self._read(_HEADER.size))
            data = self._read(size)
        except EOFError:
            return False
        (output if stream == _STDOUT else errors)(data)
        return True

    def receive_all(self, output: Sink, errors: Sink) -> None:
        while self.receive(output, errors):
            pass

    def stream(self, blocks: Iterable[bytes], output: Sink, errors: Sink) -> None:
        """Sends the blocks while it receives all output, so that neither side waits for the other to read."""

        def listen() -> None:
            # A TLS connection is not made for two threads at once, so it is left alone until there is output.
            with selectors.DefaultSelector() as selector:
                selector.register(self._socket, selectors.EVENT_READ)
                selector.select()
            self.receive_all(output, errors)

        listening = in_background(listen)
        write_all(blocks, self.send)
        # The engine resets a connection whose input a failed command has left unread.
        with suppress(ConnectionResetError):
            listening.result()

    def close(self) -> None:
        with suppress(OSError, EOFError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _read(self, size: int) -> bytes:
        # The SDK's reader would wait for more while TLS already holds the rest.
        data = bytearray()
        while len(data) < size:
            part = self._socket.recv(size - len(data))
            if not part:
                raise EOFError
            data += part
        return bytes(data)
