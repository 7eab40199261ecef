"""The result of a command, and the lines of its output that a message quotes."""

from __future__ import annotations

import re
from dataclasses import dataclass

from .errors import KubeError

# The exit status with which a shell says that there is no such program.
NOT_FOUND = 127
_ERROR_LINE = re.compile(r"^E[0-9]{4} |level=error|Failed|error")


@dataclass(frozen=True)
class Completed:
    """The exit status and the output of a command that has ended."""

    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")


class CommandError(KubeError):
    """A command ran and failed."""


def last_lines(text: str, count: int = 8) -> str:
    """Returns the last lines that are not empty, each cut to a length that fits in a message."""
    return "\n".join([line.strip()[:400] for line in text.splitlines() if line.strip()][-count:])


def failure_lines(log: str, fatal: re.Pattern[str]) -> str:
    """Returns the lines of a log that best explain a failure: the last fatal ones, else errors, else the very last."""
    for pattern in (fatal, _ERROR_LINE):
        # A crash loop says the same thing again and again, with a new time in front.
        telling = {re.sub(r"[0-9]+", "", line): line for line in log.splitlines() if pattern.search(line)}
        if telling:
            return last_lines("\n".join(telling.values()), 5)
    return last_lines(log, 5)
