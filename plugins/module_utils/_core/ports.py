"""Port numbers, and the addresses that a port can be bound to."""

from __future__ import annotations

import re

from .errors import KubeError

LOOPBACK = "127.0.0.1"
API_PORT = 6443
HIGHEST_PORT = 65535
WILDCARDS = ("", "0.0.0.0", "::")  # noqa: S104 - compared with, never bound


def checked_port(value: object, what: str = "port") -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value)) or not 1 <= int(str(value)) <= HIGHEST_PORT:
        raise KubeError(f"{what} {value!r} is not a number from 1 to {HIGHEST_PORT}.")
    return int(str(value))
