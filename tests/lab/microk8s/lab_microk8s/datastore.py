"""The daemon k8s-dqlite: a real dqlite node for membership, and etcd behind kine's socket for the data."""

from __future__ import annotations

import contextlib
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

from stand_in.runtime import FatalError, RetryError, link

from . import dqlite
from .layout import DB, SNAP, flag
from .mirror import FOLDER, Mirror
from .relay import Relay

# dqlite-demo keeps its files in a folder named after its address.
LINKS = Path("/run/lab-dqlite")


def start_node(address, cluster):
    link(LINKS / address, DB)
    command = [SNAP / "bin/dqlite-demo", "--api=127.0.0.1:0", f"--db={address}", f"--dir={LINKS}"]
    command += [f"--cert={DB}/cluster.crt", f"--key={DB}/cluster.key", *(f"--join={peer}" for peer in cluster)]
    node = subprocess.Popen(command)
    while node.poll() is None and not (DB / "cluster.yaml").exists():
        time.sleep(0.05)
    return node


def listen():
    path = Path(flag("k8s-dqlite", "--listen", "").removeprefix("unix://"))
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen(256)
    return listener


def step(mirror, members):
    try:
        return mirror.step(members)
    except RetryError:
        return False


def hand_over(node, mirror):
    """dqlite passes its vote on if it can. Stay until etcd has done the same."""
    node.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        node.wait(8)
    node.kill()
    deadline = time.monotonic() + 15
    while mirror.process and mirror.voters and time.monotonic() < deadline:
        alone = len(dqlite.load("cluster.yaml")) == 1 and mirror.ip == "127.0.0.1"
        members = [] if alone else dqlite.try_members()
        voting = any(dqlite.ip_of(member) == mirror.ip and member["Role"] == 0 for member in members)
        if not members or voting or step(mirror, members):
            break
        time.sleep(0.2)
    mirror.stop()


def main():
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    dqlite.apply_update()
    orders = dqlite.load("init.yaml") or {}
    address = (dqlite.load("info.yaml") or orders).get("Address")
    if not address:
        raise FatalError(f"Failed to create server: {DB} has neither init.yaml nor info.yaml")
    node = start_node(address, orders.get("Cluster", []))
    if node.poll() is None:
        mirror = Mirror(address.rpartition(":")[0])
        if FOLDER.exists() or (orders and "Cluster" not in orders):
            mirror.start()
        (DB / "init.yaml").unlink(missing_ok=True)
        Relay(listen(), mirror.targets, patience=15)
        while node.poll() is None:
            if stopping.wait(2 if step(mirror, dqlite.try_members()) else 0.3):
                hand_over(node, mirror)
                return
    raise FatalError(f"Failed to run dqlite: exit status {node.returncode}")
