"""Finding local data: which paths a cluster's objects refer to, and which of them hold files on a node."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from .._core.commands import Completed
from .._core.deadline import Deadline, in_parallel
from .._model import local_data
from .._model.local_data import LocalData
from .api import Kube
from .nodes import NODES

_WORKLOADS = {
    "Deployment": "/apis/apps/v1/deployments",
    "StatefulSet": "/apis/apps/v1/statefulsets",
    "DaemonSet": "/apis/apps/v1/daemonsets",
    "CronJob": "/apis/batch/v1/cronjobs",
    "Job": "/apis/batch/v1/jobs",
    "ReplicaSet": "/apis/apps/v1/replicasets",
    "ReplicationController": "/api/v1/replicationcontrollers",
}
# The kubelet makes the folders by itself, so only a file or a link shows that something was stored.
_WITH_FILES = r"""
for path; do
  if [ -d "$path" ]; then
    [ -n "$(find "$path/" \( -type f -o -type l \) | head -n 1)" ] || continue
  else
    [ -s "$path" ] || continue
  fi
  printf '%s\0' "$path"
done
"""


def in_cluster(kube: Kube, deadline: Deadline) -> tuple[LocalData, ...]:
    """Returns the persistent volumes and hostPaths whose files may be on the disks of nodes."""
    paths = ("/api/v1/persistentvolumes", NODES, "/api/v1/pods", *_WORKLOADS.values())
    volumes, nodes, pods, *lists = in_parallel(lambda path: kube.items(path, deadline), paths)
    workloads = [(kind, item) for kind, items in zip(_WORKLOADS, lists) for item in items]
    return local_data.in_cluster(volumes, nodes, pods, workloads)


def with_files(
    run: Callable[[Sequence[str], Deadline], Completed], paths: Sequence[str], deadline: Deadline
) -> tuple[str, ...]:
    """Returns the paths that hold files on a node. `run` is that of a running container or of a host."""
    return tuple(run(["sh", "-c", _WITH_FILES, "sh", *paths], deadline).text.split("\0")[:-1]) if paths else ()
