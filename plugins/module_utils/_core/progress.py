"""Sending lines of progress from a running module to its action plugin.

Lines travel as datagrams on loopback. Unlike a file, that is open to whichever user the module becomes and ends with
its process; unlike a stream, it cannot hold a module up.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress

# "PORT KEY". Each line starts with the key, which tells it from whatever else reaches that port.
VARIABLE = "_EVENKEEL_PROGRESS_TO"
LOOPBACK = "127.0.0.1"
# The largest datagram that macOS sends is 9216 bytes.
LONGEST_LINE = 4096


def send(line: str) -> None:
    """Sends one line, if an action plugin listens."""
    port, _space, key = os.environ.get(VARIABLE, "").partition(" ")
    if not key:
        return
    # No task fails because nobody is watching it any more.
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(f"{key}{line}".encode(errors="replace")[:LONGEST_LINE], (LOOPBACK, int(port)))
