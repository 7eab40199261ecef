"""The engine's exec call, on which every command in a container is built."""

from __future__ import annotations

import selectors
import socket
import ssl
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from ..._core.streams import Sink, write_all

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
        """Sends the blocks and takes any output in between, so that neither side waits for the other to read.

        One thread does both, because a TLS connection breaks when two use it at once.
        """

        def write(block: bytes) -> None:
            rest = memoryview(block)
            while rest:
                ((_key, events),) = selector.select()
                if not events & selectors.EVENT_READ:
                    rest = rest[self._send_what_fits(rest) :]
                elif not self.receive(output, errors):
                    raise BrokenPipeError

        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            write_all(blocks, write)
        # The engine resets a connection whose input a failed command has left unread.
        with suppress(ConnectionResetError):
            self.receive_all(output, errors)

    def close(self) -> None:
        with suppress(OSError, EOFError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._channel.close()

    def _send_what_fits(self, data: memoryview) -> int:
        """Sends without waiting, and returns how many bytes went."""
        timeout = self._socket.gettimeout()
        self._socket.settimeout(0)
        try:
            return int(self._socket.send(data))
        except (BlockingIOError, ssl.SSLWantWriteError):
            return 0
        except ssl.SSLEOFError as error:
            raise BrokenPipeError from error
        finally:
            self._socket.settimeout(timeout)

    def _read(self, size: int) -> bytes:
        # The SDK's reader would wait for more while TLS already holds the rest.
        data = bytearray()
        while len(data) < size:
            part = self._socket.recv(size - len(data))
            if not part:
                raise EOFError
            data += part
        return bytes(data)
