"""Finds out whether a crash has damaged the data of this node's dqlite."""

from __future__ import annotations

import re

from ....._core.deadline import Deadline
from ....._model.damaged_files import damage_of, pem_damage
from ....system.host import Host
from ....system.systemd import Unit
from ...last_crash import last_crash
from ..layout import DB, DQLITE, has_run, is_joining, locked
from . import credentials
from .dqlite import parse_entries

# What its Raft library says of files that it cannot load. A full or read-only disk is not among them.
_FATAL_LINE = re.compile(
    r"(?i)raft_start\(\):(?!.*(space|read-only)).*(segment|snapshot|metadata|checksum|corrupt|LZ4).*"
)


def datastore_damage(host: Host, unit: Unit, deadline: Deadline) -> str:
    """Returns how dqlite's data is damaged, as a clause, or "". Only a dqlite that fails has its log read."""
    # With init.yaml it has yet to start, and a fresh snap has not made even that.
    if not has_run(host) or host.has(f"{DB}/init.yaml") or is_joining(host) or locked(host, f"no-{DQLITE}"):
        return ""
    # A member without a vote may never have been sent the log.
    alone = len(parse_entries(host.read(f"{DB}/cluster.yaml") or "")) <= 1
    if alone and not credentials.has_dqlite_log(host):
        return f"its data is gone (in {DB})"
    files = {name: pem_damage(credentials.read(host, f"{DB}/{name}")) for name in ("cluster.crt", "cluster.key")}
    files["info.yaml"] = damage_of(credentials.read(host, f"{DB}/info.yaml"))
    for name, how in files.items():
        if how:
            return f"{DB}/{name} {how}"
    line, log = last_crash(unit, unit.state(deadline), deadline)
    # A usage text or a wrapper's own line may follow dqlite's.
    said = _FATAL_LINE.search(line) or _FATAL_LINE.search(log)
    return f"its log or a snapshot is damaged ({said[0]})" if said else ""
