"""The guard that keeps the kubelet from starting an empty etcd on a control plane that has lost its data.

Without a WAL, etcd begins a new cluster. The guard leaves a file that etcd takes for a WAL and cannot read.
It runs before the kubelet starts and whenever the WAL's folder changes, so it needs no task.
"""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._model.damaged_data import WAL_FOLDER
from ...engine.machine import Machine
from ..node_files import WAL_FILES
from .node import KUBERNETES

ETCD_DATA = "/var/lib/etcd"
# Says that etcd has had data here. It is on another volume than that data.
HAD_DATA = f"{KUBERNETES}/evenkeel-had-etcd-data"
_UNIT = "evenkeel-etcd-guard"
_PLACEHOLDER = f"{ETCD_DATA}/{WAL_FOLDER}/data-lost.wal"
SCRIPT = f"""
set -- {ETCD_DATA}/{WAL_FILES}
if [ -e "$1" ]; then
  rm -f {_PLACEHOLDER}
  [ -e {HAD_DATA} ] || : > {HAD_DATA}
elif [ -e {HAD_DATA} ] && [ -e {KUBERNETES}/manifests/etcd.yaml ] && [ ! -e {_PLACEHOLDER} ]; then
  umask 077
  mkdir -p {ETCD_DATA}/{WAL_FOLDER}
  : > {_PLACEHOLDER}
fi
"""
_RUN = "/bin/sh /etc/evenkeel/etcd-guard"
# The watch ends with the kubelet, so that the data can then be replaced. The pause lets a command finish its files.
# Below /etc.
FILES = {
    "evenkeel/etcd-guard": SCRIPT,
    "systemd/system/kubelet.service.d/14-evenkeel.conf": (
        f"[Unit]\nWants={_UNIT}.path\n[Service]\nExecStartPre=-{_RUN}\n"
    ),
    f"systemd/system/{_UNIT}.path": (
        f"[Unit]\nPartOf=kubelet.service\nStartLimitIntervalSec=0\n[Path]\nPathChanged={ETCD_DATA}/{WAL_FOLDER}\n"
    ),
    f"systemd/system/{_UNIT}.service": (
        "[Unit]\nPartOf=kubelet.service\nStartLimitIntervalSec=0\n"
        f"[Service]\nType=oneshot\nExecStart=/bin/sleep 0.3\nExecStart={_RUN}\n"
    ),
}


def note_data(machine: Machine, deadline: Deadline) -> None:
    """Tells the guard of a stopped member that etcd has had data, which kind or an earlier release has not noted."""
    machine.put(KUBERNETES, {HAD_DATA.rpartition("/")[2]: b""}, deadline)
