"""Giving a node whose Node was deleted a new one. k3s labels and annotates it by itself."""

from __future__ import annotations

from ...._core.deadline import attempt
from ...._k3s.finalizers import release_node
from ...._kube import node_operations
from ...._kube.nodes import registered
from ...model.record import ContainerNode
from ..base import Cluster
from . import node as k3s_node

# For this long after it has started, k3s may be about to register its Node.
_START_SECONDS = 45


def register(cluster: Cluster, node: ContainerNode) -> None:
    """Restarts k3s, unless it has only just started and registers the Node by itself."""
    kube, machine, deadline = cluster.api(), cluster.machine(node.name), cluster.deadline
    if cluster.record.control_plane_members == [node] and release_node(kube, node.name, deadline):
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
