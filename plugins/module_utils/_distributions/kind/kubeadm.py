"""kubeadm's configuration, in API versions v1beta3 and v1beta4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._machines.packages import require
from ..._plan.marks import CONTROL_PLANE_TAINT
from ..._plan.observed import EngineFacts
from ..._plan.ports import API_PORT, LOOPBACK, WILDCARDS
from ..._plan.record import Node, Record
from ..._services.nodes import taint_objects
from .images import minor_version

Document = dict[str, Any]

POD_SUBNET = "10.244.0.0/16"
SERVICE_SUBNET = "10.96.0.0/16"
CRI_SOCKET = "unix:///run/containerd/containerd.sock"
PEER_PORT = 2380
_V1BETA3 = "kubeadm.k8s.io/v1beta3"
_V1BETA4 = "kubeadm.k8s.io/v1beta4"
_FIRST_WITH_V1BETA4 = (1, 31)
_FIRST_REFUSING_CGROUP_V1 = (1, 35)


def dump(documents: Sequence[Document]) -> bytes:
    require("yaml", "PyYAML")
    import yaml

    return yaml.safe_dump_all(documents).encode()


def load(content: bytes | str) -> dict[str, Document]:
    """The documents of a file, by kind."""
    require("yaml", "PyYAML")
    import yaml

    return {document.get("kind", ""): document for document in yaml.safe_load_all(content) if document}


def endpoint(record: Record) -> str:
    return f"{record.balancer_address}:{API_PORT}"


def peer_url(address: str) -> str:
    return f"https://{address}:{PEER_PORT}"


def api_names(record: Record, engine: EngineFacts) -> list[str]:
    names = ["localhost", LOOPBACK, record.api_address, engine.host, record.balancer, *record.tls_sans]
    return list(dict.fromkeys(name for name in names if name and name not in WILDCARDS))


def cluster_configuration(record: Record, version: str, engine: EngineFacts) -> Document:
    api_version = _V1BETA4 if minor_version(version) >= _FIRST_WITH_V1BETA4 else _V1BETA3
    return {
        "apiVersion": api_version,
        "kind": "ClusterConfiguration",
        "clusterName": record.name,
        "kubernetesVersion": version,
        "controlPlaneEndpoint": endpoint(record),
        "networking": {"podSubnet": POD_SUBNET, "serviceSubnet": SERVICE_SUBNET},
        "apiServer": {"certSANs": api_names(record, engine)},
        "controllerManager": {"extraArgs": _arguments(api_version, {"enable-hostpath-provisioner": "true"})},
    }


def with_static_members(cluster: Document, founders: Sequence[Node]) -> Document:
    """Only for writing the first etcd manifests: uploaded, this list would override that of every later join."""
    members = ",".join(f"{node.name}={peer_url(node.address)}" for node in founders)
    arguments = _arguments(cluster["apiVersion"], {"initial-cluster": members, "initial-cluster-state": "new"})
    return {**cluster, "etcd": {"local": {"extraArgs": arguments}}}


def init_configuration(
    cluster: Document, record: Record, node: Node, engine: EngineFacts, *, tainted: bool
) -> Document:
    taints = {**({CONTROL_PLANE_TAINT: ""} if tainted and node.is_control_plane else {}), **node.marks.taints}
    provider = f"kind://{'podman' if engine.podman else 'docker'}/{record.name}/{node.name}"
    return {
        "apiVersion": cluster["apiVersion"],
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": node.address, "bindPort": API_PORT},
        "nodeRegistration": {
            "name": node.name,
            "criSocket": CRI_SOCKET,
            "taints": taint_objects(taints.items()),
            "kubeletExtraArgs": _arguments(cluster["apiVersion"], {"node-ip": node.address, "provider-id": provider}),
        },
    }


def join_configuration(init: Document, node: Node, discovery_file: str, token: str) -> Document:
    return {
        "apiVersion": init["apiVersion"],
        "kind": "JoinConfiguration",
        "nodeRegistration": init["nodeRegistration"],
        # Discovery by token waits for the token to be signed, five seconds at a time.
        "discovery": {"file": {"kubeConfigPath": discovery_file}, "tlsBootstrapToken": token},
        "skipPhases": ["preflight"],
        **({"controlPlane": {"localAPIEndpoint": init["localAPIEndpoint"]}} if node.is_control_plane else {}),
    }


def component_configurations(version: str, engine: EngineFacts) -> list[Document]:
    kubelet: Document = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "cgroupRoot": "/kubelet",
        "failSwapOn": False,
        # The disk is the host's, so how full it is says nothing about the node, and its images cannot be pulled again.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
    }
    # Sizing the connection table would write a setting of the host's kernel.
    conntrack: Document = {"maxPerCore": 0}
    if engine.cgroup_version == 1 and minor_version(version) >= _FIRST_REFUSING_CGROUP_V1:
        kubelet["failCgroupV1"] = False
    if engine.rootless:
        kubelet["featureGates"] = {"KubeletInUserNamespace": True}
        conntrack.update(tcpEstablishedTimeout="0s", tcpCloseWaitTimeout="0s")
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "iptables",
        "iptables": {"minSyncPeriod": "1s"},
        "conntrack": conntrack,
    }
    return [kubelet, proxy]


def _arguments(api_version: str, arguments: Mapping[str, str]) -> object:
    if api_version == _V1BETA3:
        return dict(arguments)
    return [{"name": name, "value": value} for name, value in arguments.items()]
