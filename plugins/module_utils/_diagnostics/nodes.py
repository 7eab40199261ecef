"""Collecting a node's logs and limits, with only the commands that BusyBox, a kind node and a host all have."""

from __future__ import annotations

import re
import shlex
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .._core.commands import Completed, last_lines
from .._core.deadline import Deadline
from .._core.errors import KubeError
from .causes import LIMITS
from .evidence import LOG_BYTES, SYSTEM_NAMESPACE, Evidence, Gap, LogSources, folder_of

ITEM_SECONDS = 20
POD_LOG_BYTES = 128 << 10
POD_LOGS = "/var/log/pods"
_ALL_POD_LOGS_BYTES = 4 << 20
_MOST_POD_LOGS = 200

# Not the root, which on an immutable system is always full.
_LIMITS = """
folders=$(ls -d /var "$data" /var/lib/kubelet /var/log 2>/dev/null)
df -Pk $folders | awk '!seen[$0]++ { print "disk", $0 }'
df -Pi $folders | awk '!seen[$0]++ { print "inodes", $0 }'
grep -E '^(Mem|Swap)' /proc/meminfo
printf 'inotify instances of root: '
find /proc/[0-9]*/fd -maxdepth 1 -user 0 -lname anon_inode:inotify 2>/dev/null | wc -l
grep -s . /proc/sys/fs/inotify/max_user_* /proc/sys/fs/file-nr /proc/sys/kernel/pid_max /proc/loadavg /proc/pressure/* \
  /proc/sys/net/netfilter/nf_conntrack_count /proc/sys/net/netfilter/nf_conntrack_max /proc/sys/net/ipv4/ip_forward \
  /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory.events /sys/fs/cgroup/pids.max /sys/fs/cgroup/pids.current \
  /sys/fs/cgroup/memory/memory.limit_in_bytes /sys/fs/cgroup/memory/memory.oom_control || true
"""
# No list of processes: their arguments may hold secrets.
_SYSTEM = """
show() { echo "== $*"; timeout 4 "$@"; }
show date -u; show uname -a; show ip addr; show ip route; show cat /etc/resolv.conf
[ ! -d /run/systemd/system ] || show systemctl list-units --all --no-pager --type service
! command -v crictl >/dev/null || show crictl ps --all
true
"""
_LIST = """find "$1/" -name '*.log' -exec stat -Lc '%s %Y %n' {} + 2>/dev/null | head -n 5000"""
_TAILS = 'separator=$1 size=$2; shift 2; for file; do printf %s "$separator"; tail -c "$size" "$file" 2>&1; done'


class Runner(Protocol):
    """A container or a host that can run commands."""

    def run(self, argv: Sequence[str], deadline: Deadline, stdin: bytes = b"", *, check: bool = True) -> Completed: ...


@dataclass(frozen=True)
class PodLog:
    """The log file of a pod's container on a node."""

    # Below POD_LOGS.
    path: str
    size: int
    written: float


def collect(evidence: Evidence, name: str, runner: Runner, log_sources: LogSources, deadline: Deadline) -> None:
    """Adds a node's limits, service logs, pod logs and system state to the evidence."""
    folder = folder_of(name)
    for file, script in {LIMITS: f"data={shlex.quote(log_sources.data_folder)}\n{_LIMITS}", **log_sources.logs}.items():
        _collect_output(evidence, name, runner, file, script, deadline)
    with evidence.trying(f"{folder}pods/", name):
        _pod_logs(evidence, name, runner, deadline.within(ITEM_SECONDS))
    # Last, since on a sick node it is the one that waits.
    _collect_output(evidence, name, runner, "system.txt", _SYSTEM, deadline)


def _collect_output(evidence: Evidence, name: str, runner: Runner, file: str, script: str, deadline: Deadline) -> None:
    """Runs a script on the node, and stores the end of its output as a file of the archive."""
    path, failed = folder_of(name) + file, uuid.uuid4().hex
    with evidence.trying(path, name):
        bounded = f"{{ ( {script}\n) 2>&1 || printf {failed}; }} | tail -c {LOG_BYTES + 1}"
        done = runner.run(["sh", "-c", bounded], deadline.within(ITEM_SECONDS))
        if done.text.endswith(failed):
            raise KubeError(last_lines(done.text.removesuffix(failed), 1) or "There is none.")
        evidence.keep_end(path, done.stdout, LOG_BYTES)


def _pod_logs(evidence: Evidence, name: str, runner: Runner, deadline: Deadline) -> None:
    listed = re.findall(
        rf"(?m)^([0-9]+) ([0-9]+) {POD_LOGS}/(\S+)$", runner.run(["sh", "-c", _LIST, "sh", POD_LOGS], deadline).text
    )
    paths = select_pod_logs(evidence, name, [PodLog(path, int(size), int(written)) for size, written, path in listed])
    separator, files = uuid.uuid4().hex, [f"{POD_LOGS}/{path}" for path in paths]
    # A log that has gone meanwhile holds tail's complaint.
    done = runner.run(["sh", "-c", _TAILS, "sh", separator, str(POD_LOG_BYTES + 1), *files], deadline, check=False)
    for path, content in zip(paths, done.stdout.split(separator.encode())[1:]):
        keep_pod_log(evidence, name, path, content)


def select_pod_logs(evidence: Evidence, name: str, logs: Sequence[PodLog]) -> list[str]:
    """Returns the paths of as many pod logs as fit: those of kube-system first, then the newest."""
    paths: list[str] = []
    room = _ALL_POD_LOGS_BYTES
    for log in sorted(logs, key=lambda log: (not log.path.startswith(f"{SYSTEM_NAMESPACE}_"), -log.written)):
        room -= min(log.size, POD_LOG_BYTES)
        paths += [log.path] if room >= 0 and len(paths) < _MOST_POD_LOGS else []
    if len(paths) < len(logs):
        reason = f"{len(logs) - len(paths)} older logs are over the limit for one node."
        evidence.missing.append(Gap(f"{folder_of(name)}pods/", name, reason))
    return paths


def keep_pod_log(evidence: Evidence, name: str, path: str, content: bytes) -> None:
    """Stores the end of a pod's log in the evidence."""
    kept = f"{folder_of(name)}pods/{path}"
    evidence.keep_end(kept, content, POD_LOG_BYTES)
    evidence.files[kept] = _joined(evidence.files[kept])


def _joined(log: str) -> str:
    """Joins the lines that the container runtime split and tagged P, since a split could cut a secret in two."""
    lines, continued = [], False
    for line in log.splitlines(keepends=True):
        head = re.match(r"\S+ std(?:out|err) ([PF]) ", line)
        text = line[head.end() :] if head and continued else line
        continued = head is not None and head[1] == "P"
        lines.append(text.removesuffix("\n") if continued else text)
    return "".join(lines)
