"""Which snaps are installed, and the lock that allows one change at a time."""

from __future__ import annotations

import fcntl
import json
from contextlib import contextmanager
from pathlib import Path

FOLDER = Path("/var/lib/snapd")
FILE = FOLDER / "lab-state.json"


class SnapError(Exception):
    """Printed after `error:`, with exit status 1."""


def lacks(what):
    return SnapError(f"the lab's stand-in for snapd lacks {what}")


def load():
    return json.loads(FILE.read_text()) if FILE.exists() else {"snaps": {}, "acknowledged": []}


def save(state):
    scratch = FILE.with_suffix(".new")
    scratch.write_text(json.dumps(state))
    scratch.replace(FILE)


def installed(state, name):
    if name not in state["snaps"]:
        raise SnapError(f'snap "{name}" is not installed')
    return state["snaps"][name]


@contextmanager
def change(kind):
    """Yield the state, and save it afterwards."""
    with (FOLDER / "lab-change").open("a+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            file.seek(0)
            raise SnapError(f'snap "microk8s" has "{file.read()}" change in progress') from None
        file.truncate(0)
        file.write(kind)
        file.flush()
        state = load()
        yield state
        save(state)
