"""Pausing the containers of pods, so that they are resumed even if the task is killed."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ..._core.deadline import Deadline, attempt, in_background, in_parallel
from ..distributions.base import Cluster

_HEARTBEAT_SECONDS, _RESUME_SECONDS = 3, 10
_RESUME = 'for id; do ctr -n k8s.io tasks resume "$id" 2>/dev/null || true; done'
_TOUCH = ': > "$1"'
# A task that is killed stops touching the file $0, and then the node resumes the containers by itself.
_WATCH = f'while rm "$0"; do sleep {_RESUME_SECONDS}; done; rm "$0.done" && exit; {_RESUME}'
_PAUSE = f"""
{_TOUCH}
sh -c '{_WATCH}' "$@" </dev/null >/dev/null 2>&1 &
shift
for id; do ctr -n k8s.io tasks pause "$id" 2>/dev/null || true; done
"""
_END_PAUSE = f': > "$1.done"; shift; {_RESUME}'


@contextmanager
def paused(cluster: Cluster, containers: Mapping[str, Sequence[str]]) -> Iterator[None]:
    """Pauses the containers with these IDs on each node for the block. One that has just ended is no error."""
    if not containers:
        yield
        return
    mark, ended = f"/run/evenkeel-paused-{secrets.token_hex(4)}", threading.Event()

    def on_each(script: str, deadline: Deadline) -> None:
        in_parallel(lambda name: cluster.machine(name).shell(script, deadline, mark, *containers[name]), containers)

    def beat() -> None:
        while not ended.wait(_HEARTBEAT_SECONDS):
            attempt(lambda: on_each(_TOUCH, cluster.deadline))

    try:
        in_background(beat)
        on_each(_PAUSE, cluster.deadline)
        yield
    finally:
        ended.set()
        on_each(_END_PAUSE, cluster.deadline.overtime(_RESUME_SECONDS))
