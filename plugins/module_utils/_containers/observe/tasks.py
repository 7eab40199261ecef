"""The containers that run in a node, which containerd calls tasks, and which of them have a volume mounted."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from ..._core.commands import Completed
from ..._core.deadline import Deadline, attempt, in_parallel
from ..distributions.base import Cluster
from ..engine.machine import Machine

_ANSWER_SECONDS = 20
_LIST = "ctr -n k8s.io tasks list"
# A mount shows where its files are on their disk, whether the pod got it by a claim, a hostPath or a subPath.
_MOUNTS = f"""
for path; do [ -e "$path" ] && readlink -f "$path" || echo; done
echo '== node -'; cat /proc/self/mountinfo
tasks=$({_LIST})
echo "$tasks" | while read -r id pid status; do
  case $status in RUNNING | PAUSED) echo "== $id $status"; cat "/proc/$pid/mountinfo" || true ;; esac
done
"""


@dataclass(frozen=True)
class VolumeUse:
    """Which of some paths exist on a node, and the IDs of the containers that have mounted any part of them."""

    existing: frozenset[str] = frozenset()
    users: frozenset[str] = frozenset()
    # The users that can write there, and those of them that are not paused.
    writers: frozenset[str] = frozenset()
    running_writers: frozenset[str] = frozenset()


class _Mount(NamedTuple):
    device: str
    source: PurePosixPath
    target: PurePosixPath
    writable: bool


def by_node(cluster: Cluster) -> dict[str, set[str]]:
    """Returns the IDs of the containers that run in each member whose containerd answers."""
    names = [node.name for node in cluster.record.members]

    def ask(name: str) -> Completed | None:
        return attempt(lambda: cluster.machine(name).shell(_LIST, cluster.deadline.within(_ANSWER_SECONDS)))

    listings = {name: done.text for name, done in zip(names, in_parallel(ask, names)) if done}
    return {name: set(re.findall(r"(?m)^(\S+) .* RUNNING *$", text)) for name, text in listings.items()}


def running(cluster: Cluster) -> set[str]:
    """Returns the IDs of the containers that run in all nodes."""
    return set().union(*by_node(cluster).values())


def volume_use(machine: Machine, paths: Sequence[str], deadline: Deadline) -> VolumeUse:
    return parse_volume_use(machine.shell(_MOUNTS, deadline, *paths).text, paths) if paths else VolumeUse()


def parse_volume_use(text: str, paths: Sequence[str]) -> VolumeUse:
    resolved, *parts = re.split(r"(?m)^== ", text)
    real = {path: PurePosixPath(line) for path, line in zip(paths, resolved.splitlines()) if line}
    tables = {tuple(head.split()): _mounts(rest) for head, _newline, rest in (part.partition("\n") for part in parts)}
    own = tables.pop(("node", "-"))
    places = [_place(path, own) for path in real.values()]
    used = {task: found for task, mounts in tables.items() if (found := [m for m in mounts if _is_at(m, places)])}
    writers = [task for task, mounts in used.items() if any(mount.writable for mount in mounts)]
    return VolumeUse(
        existing=frozenset(real),
        users=frozenset(task for task, _status in used),
        writers=frozenset(task for task, _status in writers),
        running_writers=frozenset(task for task, status in writers if status == "RUNNING"),
    )


def _mounts(table: str) -> list[_Mount]:
    def path(text: str) -> PurePosixPath:
        return PurePosixPath(re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), text))

    rows = [line.split(" ") for line in table.splitlines()]
    return [_Mount(row[2], path(row[3]), path(row[4]), row[5].startswith("rw")) for row in rows]


def _place(path: PurePosixPath, mounts: Sequence[_Mount]) -> tuple[str, PurePosixPath]:
    """Returns the device that holds a path of the node, and the path on that device."""
    # Of two mounts at one target, the later covers the earlier.
    holder = max((m for m in reversed(mounts) if path.is_relative_to(m.target)), key=lambda m: len(m.target.parts))
    return holder.device, holder.source / path.relative_to(holder.target)


def _is_at(mount: _Mount, places: Collection[tuple[str, PurePosixPath]]) -> bool:
    return any(mount.device == device and mount.source.is_relative_to(path) for device, path in places)
