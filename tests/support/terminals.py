"""Running a command in a pseudo-terminal, and reading what is left on the screen."""

from __future__ import annotations

import os
import pty
import re
import subprocess
from contextlib import suppress


def in_terminal(*command, env):
    """Returns the exit status and all that was written."""
    master, slave = pty.openpty()
    written = b""
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env={**env, "TERM": "xterm"}) as process:
        os.close(slave)
        # Linux reports the end as an error.
        with suppress(OSError):
            while data := os.read(master, 65536):
                written += data
    os.close(master)
    return process.returncode, written.decode()


def screen(written):
    """The lines that remain, without colours."""
    lines = (line.rpartition("\r\x1b[K")[2] for line in written.split("\r\n"))
    return [re.sub(r"\x1b\[[\d;?]*[a-z]", "", line).rstrip() for line in lines]
