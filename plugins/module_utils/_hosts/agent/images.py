"""The image module with runtime: host: reaching the containerd of the host's own node."""

from __future__ import annotations

import platform

from ..._archives.image_loader import ImageLoader
from ..._core import streams
from ..._core.errors import refusal
from ..._core.job import Job
from ..._kube.containerd import Containerd
from ..distributions.table import TRACES
from .local_node import read_record
from .own_cluster import OwnCluster

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm"}


def own_loader(job: Job, cluster: str | None) -> ImageLoader:
    """Returns a loader for this host's node. Refuses a host that is not one, or is in another cluster."""
    local = OwnCluster(job, cluster).local
    host, record = local.host, read_record(local.host)
    if not any(map(host.has, TRACES[local.distribution.name])):
        message = f"{host.hostname()}, which runs this task, has neither k3s nor MicroK8s."
        raise refusal("no_cluster", message, "Run the task on a node.")
    if record and cluster not in (None, record.cluster):
        message = f"This host belongs to the cluster {record.cluster}, not to {cluster}."
        raise refusal("other_cluster", message, "Correct cluster, or leave it out.")
    ctr = local.distribution.ctr()
    node = Containerd(
        host.hostname(),
        _ARCHITECTURES.get(platform.machine(), platform.machine()),
        lambda words, deadline: host.run([*ctr, *words], deadline),
        lambda words, deadline, blocks: streams.into_process([*ctr, *words], deadline, blocks),
    )
    return ImageLoader(job, [node], node.architecture)
