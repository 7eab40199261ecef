"""dqlite's files and its member list, through the real client."""

from __future__ import annotations

import json
import shutil
import subprocess

import yaml
from stand_in.runtime import RetryError

from . import certs
from .layout import DB, SNAP, node_name, read, write

PORT = 19001
LOOPBACK = f"127.0.0.1:{PORT}"
BACKUP = DB.with_name("backend.backup")
ROLES = ("voter", "standby", "spare")


def shell(command, server=f"file://{DB}/cluster.yaml"):
    words = [SNAP / "bin/dqlite", "-s", server, "-c", DB / "cluster.crt", "-k", DB / "cluster.key", "-f", "json"]
    try:
        result = subprocess.run([*words, "k8s", command], capture_output=True, text=True, timeout=4, check=False)
    except subprocess.TimeoutExpired:
        raise RetryError("dqlite did not answer") from None
    if result.returncode:
        raise RetryError(result.stderr.partition("\n")[0])
    return result.stdout


def members():
    return json.loads(shell(".cluster"))


def try_members():
    """The members, or none while there is no leader."""
    try:
        return members()
    except RetryError:
        return []


def ip_of(member):
    return member["Address"].rpartition(":")[0]


def load(name):
    return yaml.safe_load(read(DB / name))


def initialise(address=LOOPBACK, cluster=(), pair=None):
    """Leave an empty folder with orders for the daemon's next start."""
    shutil.rmtree(DB, ignore_errors=True)
    DB.mkdir()
    DB.chmod(0o2770)
    certs.save(DB / "cluster", pair or certs.self_signed("k8s", [node_name(), "127.0.0.1"]))
    write(DB / "init.yaml", yaml.safe_dump({"Address": address} | ({"Cluster": list(cluster)} if cluster else {})))


def apply_update():
    """Heed update.yaml, which makes this node the only member, at a new address."""
    change, info = load("update.yaml"), load("info.yaml")
    if change and info:
        info |= {"Address": change["Address"], "Role": 0}
        write(DB / "cluster.yaml", yaml.safe_dump([info]))
        shell(f".reconfigure {DB}/ {DB}/cluster.yaml", LOOPBACK)
        write(DB / "info.yaml", yaml.safe_dump(info))
        (DB / "update.yaml").unlink()
