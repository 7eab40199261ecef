"""The steps that bring back deleted Nodes and add-ons."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ..._kube import addon_repair
from ..._kube.api import Kube
from ..._kube.nodes import NODES, edit_once_registered
from ..._model.labels import LabelsAndTaints
from ..distributions.base import Cluster
from ..model.record import ContainerNode


def register_node(cluster: Cluster, node: ContainerNode) -> None:
    """Has the kubelet register a Node if there is none, and gives that what the deleted one was given."""
    distribution, deadline, given = cluster.distribution, cluster.deadline, node.labels_and_taints
    found = cluster.api().get(f"{NODES}/{node.name}", deadline)
    if found is None or "deletionTimestamp" in found["metadata"]:
        distribution.register_node(cluster, node)

    def with_ours(now: LabelsAndTaints) -> LabelsAndTaints:
        if now.our_labels or now.our_taints:
            return now
        # The taints may have come with it when it registered, and are ours all the same.
        claimed = replace(now, our_labels=tuple(given.labels), our_taints=tuple(given.taints))
        return claimed.with_ours(given.labels, given.taints)

    edit_once_registered(cluster.api(), node.name, with_ours, deadline)
    distribution.complete_node(cluster, node)


def restore_addon(cluster: Cluster, name: str, add_host_records: Callable[[str, Kube], object]) -> None:
    distribution, deadline, kube = cluster.distribution, cluster.deadline, cluster.api()

    def add_our_names() -> None:
        if not cluster.record.adopted:
            add_host_records(kube.machine.name, kube)

    for addon in distribution.expectations(cluster.record, kube, deadline).addons:
        if addon.name == name:
            manifest = distribution.addon_manifest(cluster, kube.machine, addon)
            addon_repair.restore(kube, addon, manifest, deadline, add_our_names)
