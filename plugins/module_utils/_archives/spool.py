"""Files for an archive that are too large for memory, and the temporary file for those of unknown size."""

from __future__ import annotations

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from .._core.errors import KubeError
from .._core.streams import BLOCK, Sink
from .archive_path import nearest_folder


@dataclass(frozen=True)
class Stream:
    """The content of a file in an archive. `send` passes it to a sink, a block at a time."""

    size: int
    sha256: str
    send: Callable[[Sink], object]

    @classmethod
    def of(cls, content: bytes) -> Stream:
        return cls(len(content), hashlib.sha256(content).hexdigest(), lambda sink: sink(content))


class Spool:
    """Keeps streams on disk until their sizes and checksums are known, which an archive lists before their content."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file = file
        self._folder = folder
        self._lock = threading.Lock()

    def add(self, send: Callable[[Sink], object]) -> Stream:
        """Stores all that `send` passes to its sink, and returns it as a stream."""
        digest, failures = hashlib.sha256(), []

        def write(block: bytes) -> None:
            digest.update(block)
            try:
                self._file.write(block)
                self._file.flush()
            except OSError as error:
                failures.append(error)
                raise

        with self._lock:
            start = self._file.tell()
            try:
                send(write)
            except (KubeError, OSError):
                # The sender would take a full disk here for a fault of its own source.
                if failures:
                    raise KubeError(f"A file in {self._folder} cannot be written: {failures[0].strerror}.") from None
                raise
            end = self._file.tell()
        return Stream(end - start, digest.hexdigest(), partial(self._send, start, end))

    def _send(self, start: int, end: int, sink: Sink) -> None:
        for position in range(start, end, BLOCK):
            sink(os.pread(self._file.fileno(), min(BLOCK, end - position), position))


@contextmanager
def spool_beside(path: Path) -> Iterator[Spool]:
    """Yields a spool on the archive's own disk, since the temporary folder may be memory. Its file has no name."""
    folder = nearest_folder(path)
    with TemporaryFile(dir=folder) as file:
        yield Spool(file, folder)
