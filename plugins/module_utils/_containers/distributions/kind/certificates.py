"""The certificates of a kubeadm node: reading them, and renewing them without the API."""

from __future__ import annotations

import base64

from ...._core.names import host_and_port
from ...._core.ports import API_PORT
from ...._model.certificates import Certificate
from ...._model.damaged_files import is_whole_kubeconfig, state_of
from ...engine.files import Files
from ...model.record import ContainerNode
from ..base import Cluster
from ..node_files import certificates_in
from . import kubeadm, kubelet
from .node import CAS, CONFIG, KUBERNETES, LEAVES, PKI

_KUBECONFIGS = ("admin.conf", "controller-manager.conf", "scheduler.conf")
_FILES = {
    **{name: f"{PKI}/{name}.crt" for name in (*CAS, *LEAVES)},
    "kubelet": f"{kubelet.PKI}/kubelet.crt",
    **{name: f"{KUBERNETES}/{name}" for name in _KUBECONFIGS},
    "kubelet-client": f"{kubelet.PKI}/{kubelet.CLIENT}",
}
# One script, which goes on if we are killed, so no renewed certificate is left unused. etcd reads its own at each
# handshake, so it keeps running. The kubelet signs its serving certificate itself, and its restart ends any back-off.
_RENEW = f"""
if [ -n "$1" ]; then
  flock /run/evenkeel-kubeadm.lock kubeadm certs renew all --config {CONFIG} >/dev/null
  for pod in kube-apiserver kube-controller-manager kube-scheduler; do
    filter="labels.\\"io.kubernetes.pod.name\\"==$pod-$1,labels.\\"io.cri-containerd.kind\\"==container"
    for id in $(ctr -n k8s.io containers list -q "$filter"); do
      ctr -n k8s.io tasks kill -s KILL "$id" 2>/dev/null || true
    done
  done
fi
rm -f {kubelet.PKI}/kubelet.crt {kubelet.PKI}/kubelet.key
systemctl reset-failed
systemctl restart kubelet
"""


def read(node: ContainerNode, found: Files) -> list[Certificate]:
    own = {name: path for name, path in _FILES.items() if node.is_control_plane or path.startswith(kubelet.PKI)}
    return certificates_in(found, own, authorities=CAS, rotating=["kubelet-client"])


def renew(cluster: Cluster, node: ContainerNode) -> None:
    reissue_kubelet(cluster, node)
    cluster.machine(node.name).shell(_RENEW, cluster.deadline, node.name if node.is_control_plane else "")


def reissue_kubelet(cluster: Cluster, node: ContainerNode) -> None:
    """Has a control plane sign a new client certificate for the node's kubelet, without the API.

    A kubelet can rotate its certificate itself only while the old one is valid.
    """
    machine, deadline = cluster.machine(node.name), cluster.deadline
    signers = [cluster.machine(other.name) for other in (node, *cluster.record.members) if other.is_control_plane]
    signer = next((one for one in signers if one.status(deadline) == "running"), signers[0])
    subject = ["--client-name", f"system:node:{node.name}", "--org", "system:nodes"]
    command = ["kubeadm", "kubeconfig", "user", "--config", CONFIG, *subject]
    issued = kubeadm.load(signer.run(command, deadline).stdout)["Config"]
    user, ca = issued["users"][0]["user"], issued["clusters"][0]["cluster"]["certificate-authority-data"]
    stored = machine.read(kubelet.KUBECONFIG, deadline)
    lost = state_of(stored, is_whole_kubeconfig)
    config = issued if lost else kubeadm.load(stored or b"")["Config"]
    if lost and node.is_control_plane:
        config["clusters"][0]["cluster"]["server"] = (
            f"https://{host_and_port(cluster.record.advertised(node), API_PORT)}"
        )
    pair = b"".join(base64.b64decode(user[key]) for key in ("client-certificate-data", "client-key-data"))
    machine.shell(kubelet.INSTALL_CLIENT, deadline, stdin=pair)
    config["clusters"][0]["cluster"]["certificate-authority-data"] = ca
    config["users"][0]["user"] = dict.fromkeys(("client-certificate", "client-key"), f"{kubelet.PKI}/{kubelet.CLIENT}")
    machine.write(kubelet.KUBECONFIG, kubeadm.dump([config]), deadline)
    if not node.is_control_plane:
        machine.write(f"{PKI}/ca.crt", base64.b64decode(ca), deadline, "644")
