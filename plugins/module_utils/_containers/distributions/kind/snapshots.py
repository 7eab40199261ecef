"""Taking a snapshot of a kubeadm cluster, and fitting the objects of a restored one to its cluster."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from ...._core.deadline import attempt, in_parallel
from ...._kube.api import RBAC, SYSTEM
from ...._kube.etcd import snapshot
from ...._kube.etcd.snapshot import ETCD_FILE
from ...._kube.nodes import NODES, registered
from ...._model.labels import CONTROL_PLANE_LABEL
from ...._model.versions import numbers
from ...model.record import ContainerNode
from ..base import Cluster
from . import bootstrap, endpoint, kubeadm
from . import node as kind_node
from .joining import live_configuration
from .node import NETWORK_CONFIG
from .patches import at

# Since May 2026 kubeadm puts the API server's certificate for kubelets in no group, and binds a role to it instead.
# An archive from an earlier release lacks that binding, and a restore issues the certificate again.
_FIRST_TO_BIND_KUBELET_CLIENT = (1, 33)
_KUBELET_CLIENT_BINDING = {
    "metadata": {"name": "kubeadm:apiserver-kubelet-client"},
    "roleRef": {"kind": "ClusterRole", "name": "system:kubelet-api-admin"},
    "subjects": [{"kind": "User", "name": "kube-apiserver-kubelet-client"}],
}
_READ_SECONDS = 5
# What differs between the configurations of two clusters that fit the same archive.
_OWN_TO_A_CLUSTER = ("controlPlaneEndpoint", "clusterName", "kubernetesVersion", "apiServer.certSANs")


def fixed_settings(cluster: Cluster, node: ContainerNode, version: str) -> Mapping[str, str]:
    stored = kind_node.read_config(cluster.machine(node.name), cluster.deadline).get("ClusterConfiguration")
    if stored is None and cluster.record.is_new_from_restore:
        stored = kubeadm.cluster_configuration(cluster.record, version, cluster.engine.facts)
    networking = (stored or {}).get("networking")
    return {"dnsDomain": "cluster.local", **networking} if networking else {}


def capture(cluster: Cluster, node: ContainerNode, folder: Path) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    for name, content in bootstrap.read_shared_keys(machine, deadline).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    command = [*kind_node.VERIFYING_ETCD_CURL, "-d", "{}", f"{kind_node.ETCD}{snapshot.PATH}"]
    snapshot.save(lambda sink: machine.run(command, deadline, sink=sink), folder / ETCD_FILE)
    for member in cluster.record.members:
        # A restore can do without it, so a node that does not answer is no error.
        read = partial(cluster.machine(member.name).read, NETWORK_CONFIG, deadline.within(_READ_SECONDS))
        if settings := attempt(read):
            network_file(folder, member).parent.mkdir(exist_ok=True)
            network_file(folder, member).write_bytes(settings)


def network_file(folder: Path, node: ContainerNode) -> Path:
    """Returns where an archive has kindnet's settings for a node of this name, which hold its Node's pod range."""
    return folder / "cni" / f"{node.name}.conflist"


def settle(cluster: Cluster) -> None:
    """Points the restored objects at this cluster's endpoint, and gives it what of kubeadm's the archive lacks."""
    kube, deadline = cluster.api(), cluster.deadline
    configuration = kind_node.read_config(kube.machine, deadline)["ClusterConfiguration"]
    address = configuration["controlPlaneEndpoint"]
    deadline.poll(lambda: kind_node.check_endpoints(kube.machine, [address], deadline), "the API")
    restored = live_configuration(kube, deadline)
    if restored.get("controlPlaneEndpoint") != address:
        endpoint.publish(kube, address, deadline)
        # A rolling update would take one node at a time, and none of these pods can reach the API.
        kube.delete(f"{SYSTEM}/pods?labelSelector=k8s-app%20in%20(kube-proxy,kindnet)&gracePeriodSeconds=0", deadline)
    if any(at(restored, path) != at(configuration, path) for path in _OWN_TO_A_CLUSTER):
        kind_node.run_phases(kube.machine, ["upload-config kubeadm"], deadline)
    if numbers(configuration["kubernetesVersion"]) >= _FIRST_TO_BIND_KUBELET_CLIENT:
        kube.create(f"{RBAC}/clusterrolebindings", _KUBELET_CLIENT_BINDING, deadline)

    def complete_node(node: ContainerNode) -> None:
        """Gives a Node what kubeadm gives one when it joins, in case the archive did not have it."""
        path = f"{NODES}/{node.name}"
        found = deadline.poll(lambda: registered(kube, node.name, deadline), f"the Node {node.name}", 0.2)
        if node.is_control_plane and CONTROL_PLANE_LABEL not in found["metadata"]["labels"]:
            bootstrap.finish(cluster, node)
        kube.update(path, kubeadm.annotate, deadline)

    in_parallel(complete_node, cluster.record.members)
