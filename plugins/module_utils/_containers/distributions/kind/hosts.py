"""How a kind node adds the host records to its /etc/hosts when it boots."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...engine.machine import Machine
from ..node_hosts import ETC_HOSTS, SCRIPT

LOCATION = ("/etc", "evenkeel/hosts")
# Before containerd, so that even the first pull finds the names.
_DROP_IN = f"[Service]\nExecStartPre=-/bin/sh /etc/evenkeel/add-hosts {'/'.join(LOCATION)} {ETC_HOSTS}\n"


def add_at_start(machine: Machine, deadline: Deadline) -> None:
    files = {"evenkeel/add-hosts": SCRIPT, "systemd/system/containerd.service.d/15-evenkeel.conf": _DROP_IN}
    machine.put("/etc", {name: text.encode() for name, text in files.items()}, deadline, 0o644)
