"""Saving a snapshot of etcd. The JSON gateway streams one line for each piece, and last a checksum of them all."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Callable
from pathlib import Path

from .gateways import EtcdError

PATH = "/v3/maintenance/snapshot"
# Its name in an archive.
ETCD_FILE = "etcd.db"


def save(request: Callable[[Callable[[bytes], object]], object], target: Path) -> None:
    """Writes a snapshot to the target, and verifies its checksum.

    `request` must post to PATH and pass the reply, in parts of any size, to the function that it is given.
    """
    digest, pending, last = hashlib.sha256(), bytearray(), b""
    with target.open("wb") as output:

        def take(part: bytes) -> None:
            nonlocal last
            *lines, rest = (pending + part).split(b"\n")
            pending[:] = rest
            for line in filter(None, lines):
                digest.update(last)
                last = _piece(bytes(line))
                # The checksum stays at the end of the file, where a restore looks for it.
                output.write(last)

        request(take)
        take(b"\n")
    if last != digest.digest():
        raise EtcdError("etcd's snapshot came cut off or damaged.")


def _piece(line: bytes) -> bytes:
    try:
        return base64.b64decode(json.loads(line)["result"]["blob"])
    except (ValueError, LookupError, TypeError) as error:
        # A piece that was cut off holds the cluster's data.
        said = "" if b"blob" in line else f": {line[:200].decode(errors='replace')}"
        raise EtcdError(f"etcd did not finish its snapshot{said}") from error
