"""Giving a node whose Node was deleted a new one. k3s labels and annotates it by itself."""

from __future__ import annotations

from ...._core.deadline import attempt
from ...._kube import node_operations
from ...._kube.api import Object
from ...._kube.nodes import NODES, registered
from ...model.record import ContainerNode
from ..base import Cluster
from . import node as k3s_node

# For this long after it has started, k3s may be about to register its Node.
_START_SECONDS = 45
_FINALIZERS = "wrangler.cattle.io/"


def register(cluster: Cluster, node: ContainerNode) -> None:
    """Restarts k3s, unless it has only just started and registers the Node by itself."""
    kube, machine, deadline = cluster.api(), cluster.machine(node.name), cluster.deadline
    if cluster.record.control_plane_members == [node] and kube.update(f"{NODES}/{node.name}", _release, deadline):
        patience = 0.0
    else:
        patience = k3s_node.service(machine, deadline).started_at + _START_SECONDS - cluster.engine.now(deadline)
    if attempt(lambda: deadline.within(patience).poll(lambda: registered(kube, node.name, deadline), "the Node", 1)):
        return
    if node.is_control_plane:
        node_operations.prepare_to_stop(cluster.etcd(), node, deadline)
    if cluster.record.pinned and not node.stale:
        # They hold the taints to register with, which may have changed since the node joined.
        k3s_node.write_settings(cluster, node)
    k3s_node.restart(machine, deadline)


def _release(item: Object) -> None:
    """Lets the only server's deleted Node go. k3s would hold it until etcd removes its member, which etcd refuses."""
    metadata = item["metadata"]
    if "deletionTimestamp" in metadata:
        metadata["finalizers"] = [name for name in metadata.get("finalizers", ()) if not name.startswith(_FINALIZERS)]
