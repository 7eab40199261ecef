"""Sending reports of progress from a running module to its action plugin.

They travel as datagrams on loopback. Unlike a file, that is open to whichever user the module becomes and ends with
its process; unlike a stream, it cannot hold a module up.
"""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from typing import NamedTuple

# "PORT KEY". Each report starts with the key, which tells it from whatever else reaches that port.
VARIABLE = "_EVENKEEL_PROGRESS_TO"
LOOPBACK = "127.0.0.1"
SEPARATOR = "\0"
# The largest datagram that macOS sends is 9216 bytes.
LONGEST_REPORT = 4096
# What has become of a step. A step that is superseded has found that its plan is out of date.
STARTED, RUNNING, DONE, FAILED, SUPERSEDED = "started", "running", "done", "failed", "superseded"


class Report(NamedTuple):
    """News of a step, or only a text if `state` is empty. The long fields are last, since a report may be cut off."""

    state: str = ""
    action: str = ""
    node: str = ""
    subject: str = ""
    text: str = ""


def send(line: str) -> None:
    """Sends one line of text, if an action plugin listens."""
    send_report(Report(text=line))


def send_report(report: Report) -> None:
    port, _space, key = os.environ.get(VARIABLE, "").partition(" ")
    if not key:
        return
    data = key + SEPARATOR.join(field.replace(SEPARATOR, "") for field in report)
    # No task fails because nobody is watching it any more.
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as channel:
        channel.setblocking(False)
        channel.sendto(data.encode(errors="replace")[:LONGEST_REPORT], (LOOPBACK, int(port)))
