"""Streaming data that is too large for memory: into a command, or from one source to several consumers."""

from __future__ import annotations

import queue
import subprocess
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import IO, cast

from .commands import NOT_FOUND, Completed
from .deadline import Deadline, in_background
from .errors import KubeError

# Takes the next block of a stream.
Sink = Callable[[bytes], object]

BLOCK = 1 << 20
_BLOCKS_AHEAD = 8
_TICK = 0.2


class CutOffError(KubeError):
    """A stream ended early, because its source failed or because no consumer is left."""


def into_process(argv: Sequence[str], deadline: Deadline, blocks: Iterable[bytes]) -> Completed:
    """Runs a local program with the blocks as its input. All that it prints is returned as stderr."""
    with tempfile.TemporaryFile() as said:
        try:
            process = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=said, stderr=said)
        except OSError as error:
            return Completed(NOT_FOUND, b"", f"{argv[0]}: {error.strerror}")

        def feed() -> int:
            with suppress(BrokenPipeError), cast(IO[bytes], process.stdin) as pipe:
                write_all(blocks, pipe.write)
            return process.wait()

        try:
            status = deadline.call(feed, argv[0])
        finally:
            process.kill()
        said.seek(0)
        return Completed(status, b"", said.read().decode(errors="replace"))


def write_all(blocks: Iterable[bytes], write: Callable[[bytes], object]) -> None:
    """Writes the blocks to a command's input, and stops if the command has closed it."""
    for block in blocks:
        try:
            write(block)
        except ConnectionError:
            # The command has ended, and its status says why.
            return


class FanOut:
    """Runs consumers side by side on blocks that are read once. One that fails drops out, and the others go on."""

    def __init__(self, consumers: Mapping[str, Callable[[Iterable[bytes]], None]], deadline: Deadline) -> None:
        self._deadline = deadline
        self._cut_off = threading.Event()
        self._queues: dict[str, queue.Queue[bytes | None]] = {name: queue.Queue(_BLOCKS_AHEAD) for name in consumers}
        self._futures = {name: in_background(partial(run, self._blocks(name))) for name, run in consumers.items()}

    def send(self, names: Collection[str], block: bytes | None) -> None:
        """Gives a block to these consumers, and waits until the slowest has room for it. None ends their input."""
        for name in names:
            while not self._futures[name].done():
                self._deadline.check(f"{name} to take its data")
                with suppress(queue.Full):
                    self._queues[name].put(block, timeout=_TICK)
                    break
        if block is not None and all(future.done() for future in self._futures.values()):
            raise CutOffError("Nobody is left to take the data.")

    def run(self, produce: Callable[[], None]) -> dict[str, KubeError]:
        """Calls `produce`, which sends the blocks. Returns the errors of the consumers, or raises its own."""
        try:
            with suppress(CutOffError):
                produce()
            self.send(self._futures, None)
            wait(self._futures.values())
        finally:
            self._cut_off.set()
            wait(self._futures.values(), 5 * _TICK)
        failures = {}
        for name, future in self._futures.items():
            try:
                future.result()
            except KubeError as error:
                failures[name] = error
        return failures

    def _blocks(self, name: str) -> Iterator[bytes]:
        while not self._cut_off.is_set():
            with suppress(queue.Empty):
                block = self._queues[name].get(timeout=_TICK)
                if block is None:
                    return
                yield block
        raise CutOffError("The source of the data failed.")
