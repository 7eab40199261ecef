"""Adding a node to a running cluster with `kubeadm join`."""

from __future__ import annotations

import base64
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from ...._core.deadline import Deadline, attempt
from ...._core.errors import KubeError
from ...._core.times import format_time
from ...._kube.api import SYSTEM, Kube
from ...._kube.nodes import NODES, labels_and_taints_of
from ...._model.labels import CONTROL_PLANE_TAINT
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from . import containerd, kubeadm, kubelet, unpacking
from . import node as kind_node
from .bootstrap import CLEAR_IDENTITY, annotate_once_registered, read_shared_keys
from .data_guard import HAD_DATA
from .node import KUBERNETES, NETWORK_CONFIG, STATE

CLUSTER_CONFIG = f"{SYSTEM}/configmaps/kubeadm-config"
_DISCOVERY = "/run/evenkeel/discovery.conf"
_JOIN_CONFIG = "/run/evenkeel/join.conf"
_TOKEN_SECONDS = 900
_CLEAN_UP_SECONDS = 3

STOP_KUBERNETES = """
pkill -KILL -x kubeadm || true
systemctl stop kubelet
for task in $(ctr -n k8s.io tasks list -q); do ctr -n k8s.io tasks kill -a -s KILL "$task" 2>/dev/null || true; done
"""
# Leaves the rest of the volume alone, which is where local persistent volumes live.
_RESET = f"""
{STOP_KUBERNETES}
systemctl reset-failed
{CLEAR_IDENTITY}
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do rm -f "manifests/$pod.yaml"; done
rm -f /var/lib/kubelet/pki/kubelet* /var/lib/kubelet/config.yaml {NETWORK_CONFIG}
if [ -d /var/lib/etcd/member ]; then
  mkdir -p {STATE}
  mv /var/lib/etcd/member "$(mktemp -d "{STATE}/etcd-$(date -u +%Y%m%dT%H%M%SZ)-XXXX")"
fi
rm -f {HAD_DATA}
"""


def join(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    own = unpacking.CONTROL_PLANE if node.is_control_plane else ()
    unpacking.begin(machine, (*own, *unpacking.AGENTS), deadline)
    kube = cluster.api(avoid=node.name)
    configuration = live_configuration(kube, deadline)
    delegate = kube.get(f"{NODES}/{kube.machine.name}", deadline)
    tainted = delegate is None or CONTROL_PLANE_TAINT in labels_and_taints_of(delegate).taints
    init = kubeadm.init_configuration(configuration, cluster.record, node, cluster.engine.facts, tainted=tainted)
    shared_keys = read_shared_keys(kube.machine, deadline)

    machine.shell(_RESET, deadline)
    kubelet.self_sign(machine, deadline)
    containerd.patch_running(machine, cluster.record.config.cluster, deadline)
    kind_node.write_config(machine, [init, configuration], deadline)
    if node.is_control_plane:
        machine.put(KUBERNETES, shared_keys, deadline)
    server = {
        "server": f"https://{configuration['controlPlaneEndpoint']}",
        "certificate-authority-data": base64.b64encode(shared_keys["pki/ca.crt"]).decode(),
    }
    discovery = {"apiVersion": "v1", "kind": "Config", "clusters": [{"name": "", "cluster": server}]}
    machine.write(_DISCOVERY, kubeadm.dump([discovery]), deadline)
    with _token(cluster, kube) as token:
        _init, document = kubeadm.node_configurations(
            configuration, cluster.record, node, cluster.engine.facts, tainted=tainted, discovery=(_DISCOVERY, token)
        )
        machine.write(_JOIN_CONFIG, kubeadm.dump([document]), deadline)
        kind_node.run_kubeadm(machine, ["join", "--config", _JOIN_CONFIG], deadline)
    if node.is_control_plane:
        kubelet.use_own_api(machine, cluster.record.advertised(node), deadline)
    if not kubeadm.annotates(configuration["kubernetesVersion"]):
        # Such a kubeadm does not wait for a worker's Node either.
        annotate_once_registered(cluster.api(avoid=node.name), node.name, deadline)


def abandon(machine: Machine, deadline: Deadline) -> None:
    machine.shell("pkill -KILL -x kubeadm || true; systemctl stop kubelet", deadline)


def live_configuration(kube: Kube, deadline: Deadline) -> kubeadm.Document:
    """Returns the ClusterConfiguration that the cluster stores for joining nodes."""
    stored = kube.get(CLUSTER_CONFIG, deadline)
    if stored is None:
        raise KubeError("The cluster has lost its ConfigMap kube-system/kubeadm-config, which a new node needs.")
    return kubeadm.load(stored["data"]["ClusterConfiguration"])["ClusterConfiguration"]


@contextmanager
def _token(cluster: Cluster, kube: Kube) -> Iterator[str]:
    """Yields a bootstrap token for one join. It is created as a Secret, so that it is on no command line."""
    name, secret = secrets.token_hex(3), secrets.token_hex(8)
    expiry = cluster.engine.now(cluster.deadline) + _TOKEN_SECONDS
    data = {
        "token-id": name,
        "token-secret": secret,
        "expiration": format_time(expiry),
        "usage-bootstrap-authentication": "true",
        "auth-extra-groups": "system:bootstrappers:kubeadm:default-node-token",
    }
    body = {
        "metadata": {"name": f"bootstrap-token-{name}"},
        "type": "bootstrap.kubernetes.io/token",
        "stringData": data,
    }
    kube.create(f"{SYSTEM}/secrets", body, cluster.deadline)
    try:
        yield f"{name}.{secret}"
    finally:
        path = f"{SYSTEM}/secrets/bootstrap-token-{name}"
        attempt(lambda: kube.delete(path, cluster.deadline.overtime(_CLEAN_UP_SECONDS)))
