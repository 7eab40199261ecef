"""kubeadm's configuration, in API versions v1beta3 and v1beta4."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any

from ...._core.errors import RefusalError
from ...._core.names import host_and_port
from ...._core.packages import require
from ...._core.ports import API_PORT
from ...._core.yaml_reader import load_documents
from ...._kube.nodes import taint_objects
from ...._kube.readiness import CRI_SOCKET_ANNOTATION, FIRST_WITHOUT_CRI_SOCKET
from ...._model.labels import CONTROL_PLANE_TAINT
from ...._model.versions import numbers
from ...model.observed import EngineFacts
from ...model.record import ContainerNode, Record
from ..images import refuses_cgroup_v1
from . import patches
from .patches import V1BETA3, V1BETA4

Document = dict[str, Any]

POD_SUBNET = "10.244.0.0/16"
SERVICE_SUBNET = "10.96.0.0/16"
CRI_SOCKET = "unix:///run/containerd/containerd.sock"
PEER_PORT = 2380
PATCHES = (patches.MERGES, patches.OPERATIONS)
_REGISTRATION = ("nodeRegistration", "patches")
_FIRST_WITH_V1BETA4 = (1, 31)
# A version of Kubernetes for each API version, to try patches on where the real one is not known.
WITH_V1BETA4, WITH_V1BETA3 = "v1.31.0", "v1.30.0"


def dump(documents: Sequence[Document]) -> bytes:
    require("yaml", "PyYAML")
    import yaml

    return yaml.safe_dump_all(documents).encode()


def load(content: bytes | str) -> dict[str, Document]:
    """Returns the documents of a configuration file by their kinds."""
    documents = load_documents(content, "kubeadm's configuration", unique_keys=False)
    return {document.get("kind", ""): document for document in documents}


def endpoint(record: Record) -> str:
    return f"{record.balancer_address}:{API_PORT}"


def peer_url(address: str) -> str:
    return f"https://{host_and_port(address, PEER_PORT)}"


def first_name(record: Record) -> str:
    """Returns the name of the node that kind would run `kubeadm init` on. Its patches hold for the whole cluster."""
    return f"{record.name}-control-plane"


def cluster_configuration(record: Record, version: str, engine: EngineFacts) -> Document:
    api_version = V1BETA4 if numbers(version) >= _FIRST_WITH_V1BETA4 else V1BETA3
    config, names = record.config.cluster, record.api_names(engine.host)
    document: Document = {
        "apiVersion": api_version,
        "kind": "ClusterConfiguration",
        "clusterName": record.name,
        "kubernetesVersion": version,
        "controlPlaneEndpoint": endpoint(record),
        "networking": {
            "podSubnet": config.get("podSubnet", POD_SUBNET),
            "serviceSubnet": config.get("serviceSubnet", SERVICE_SUBNET),
        },
        "apiServer": {"certSANs": names},
    }
    gates, ipv6 = {"feature-gates": _joined(config.get("featureGates", {}))}, config.get("ipFamily") == "ipv6"
    for part, arguments in (
        ("apiServer", {"runtime-config": _joined(config.get("runtimeConfig", {})), **gates}),
        ("controllerManager", {**gates, "enable-hostpath-provisioner": "true", "bind-address": "::" if ipv6 else ""}),
        ("scheduler", {**gates, "bind-address": "::1" if ipv6 else ""}),
    ):
        if any(arguments.values()):
            given = {name: value for name, value in arguments.items() if value}
            document.setdefault(part, {})["extraArgs"] = patches.as_arguments(api_version, given.items())
    # An operation may have replaced the names that we need.
    return dict(patches.merged(_patched_for_all(document, record), {"apiServer": {"certSANs": names}}))


def with_static_members(
    cluster: Document, nodes: Sequence[ContainerNode], record: Record, state: str = "new"
) -> Document:
    """Returns the configuration with all these nodes as etcd's initial members.

    It is only for writing etcd's manifests: if it were uploaded, the list would override that of every later join.
    """
    members = ",".join(f"{n.name}={peer_url(record.advertised(n))}" for n in nodes)
    local = patches.at(cluster, "etcd.local") or {}
    given = {**dict(patches.pairs(local.get("extraArgs"))), "initial-cluster": members, "initial-cluster-state": state}
    return {
        **cluster,
        "etcd": {"local": {**local, "extraArgs": patches.as_arguments(cluster["apiVersion"], given.items())}},
    }


def annotate(kube_node: Document) -> None:
    """Gives a Node the annotation that kubeadm gives one up to 1.33.

    Later Nodes get it too, since its lack is what shows that a kubelet has registered a deleted Node again.
    """
    annotations = kube_node["metadata"].setdefault("annotations", {})
    annotations.setdefault(CRI_SOCKET_ANNOTATION, CRI_SOCKET)


def annotates(version: str) -> bool:
    """Returns whether the kubeadm of this version annotates a Node at a join, and leaves that at an upgrade."""
    return numbers(version) < FIRST_WITHOUT_CRI_SOCKET


def init_configuration(
    cluster: Document, record: Record, node: ContainerNode, engine: EngineFacts, *, tainted: bool
) -> Document:
    return node_configurations(cluster, record, node, engine, tainted=tainted)[0]


def node_configurations(
    cluster: Document,
    record: Record,
    node: ContainerNode,
    engine: EngineFacts,
    *,
    tainted: bool,
    discovery: tuple[str, str] = ("", ""),
) -> tuple[Document, Document]:
    """Returns a node's InitConfiguration, and its JoinConfiguration with that discovery file and token.

    kind registers the first control plane by the one and every other node by the other. We start control planes
    together and may join the first again, so both documents get the part that kind would have used.
    """
    taints = {
        **({CONTROL_PLANE_TAINT: ""} if tainted and node.is_control_plane else {}),
        **node.labels_and_taints.registration_taints,
    }
    provider = f"kind://{'podman' if engine.podman else 'docker'}/{record.name}/{node.name}"
    own, version = record.config.of(node.name, node.role), cluster["apiVersion"]
    kubelet = {"node-ip": ",".join(record.addresses_of(node)), "provider-id": provider}
    plain = {
        "apiVersion": version,
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": record.advertised(node), "bindPort": API_PORT},
        "nodeRegistration": {
            "name": node.name,
            "criSocket": CRI_SOCKET,
            "taints": taint_objects(taints.items()),
            "kubeletExtraArgs": patches.as_arguments(version, kubelet.items()),
        },
    }
    first = node.name == first_name(record)
    init = patches.patched(plain, record.config.cluster, own if first else {})
    join = patches.patched(join_configuration(plain, node, *discovery), record.config.cluster, {} if first else own)
    used = deepcopy({key: value for key, value in (init if first else join).items() if key in _REGISTRATION})
    if "labels" in own:
        kubelet = dict(patches.pairs(used["nodeRegistration"].get("kubeletExtraArgs")))
        kubelet["node-labels"] = ",".join(filter(None, (_joined(own["labels"]), kubelet.get("node-labels"))))
        used["nodeRegistration"]["kubeletExtraArgs"] = patches.as_arguments(version, kubelet.items())
    init, join = ({k: v for k, v in {**d, **used}.items() if k in used or k not in _REGISTRATION} for d in (init, join))
    return init, {**join, "skipPhases": list(dict.fromkeys(["preflight", *map(str, join["skipPhases"])]))}


def addons(record: Record) -> list[str]:
    """Returns kubeadm's add-ons that the config does not skip."""
    skipped = _patched_field(record, "InitConfiguration", "skipPhases") or []
    if record.config.cluster.get("kubeProxyMode") == "none":
        skipped = [*skipped, "addon/kube-proxy"]
    return [name for name in ("coredns", "kube-proxy") if "addon" not in skipped and f"addon/{name}" not in skipped]


def dns_domain(record: Record) -> str:
    return str(_patched_field(record, "ClusterConfiguration", "networking.dnsDomain") or "cluster.local")


def _patched_field(record: Record, kind: str, path: str) -> Any:
    """Returns the value of a field that only patches set, without knowing the version of Kubernetes."""
    for version in (WITH_V1BETA4, WITH_V1BETA3):
        with suppress(RefusalError):
            cluster = cluster_configuration(record, version, EngineFacts())
            first = replace(record.control_planes[0], name=first_name(record))
            init = init_configuration(cluster, record, first, EngineFacts(), tainted=False)
            return patches.at(init if kind == init["kind"] else cluster, path)
    return None


def join_configuration(init: Document, node: ContainerNode, discovery_file: str, token: str) -> Document:
    return {
        "apiVersion": init["apiVersion"],
        "kind": "JoinConfiguration",
        "nodeRegistration": init["nodeRegistration"],
        # Discovery by token waits for the token to be signed, five seconds at a time.
        "discovery": {"file": {"kubeConfigPath": discovery_file}, "tlsBootstrapToken": token},
        "skipPhases": ["preflight"],
        **({"controlPlane": {"localAPIEndpoint": init["localAPIEndpoint"]}} if node.is_control_plane else {}),
    }


def component_configurations(version: str, engine: EngineFacts, record: Record) -> list[Document]:
    """Returns the configurations of the kubelet and of kube-proxy, with the record's patches."""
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
    if engine.cgroup_version == 1 and refuses_cgroup_v1(version):
        kubelet["failCgroupV1"] = False
    if engine.rootless:
        kubelet["featureGates"] = {"KubeletInUserNamespace": True}
        conntrack.update(tcpEstablishedTimeout="0s", tcpCloseWaitTimeout="0s")
    proxy: Document = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "iptables",
        # With kind's 1s, a Service that gets its first endpoint just after a sync refuses connections for that long.
        "iptables": {"minSyncPeriod": "100ms"},
        "conntrack": conntrack,
    }
    config = record.config.cluster
    proxy["mode"] = config.get("kubeProxyMode", proxy["mode"])
    if proxy["mode"] == "nftables" and not engine.rootless:
        conntrack["tcpBeLiberal"] = True
    if config.get("ipFamily") == "ipv6":
        kubelet.update(address="::", healthzBindAddress="::")
    for document in (kubelet, proxy) if "featureGates" in config else ():
        document["featureGates"] = {**document.get("featureGates", {}), **config["featureGates"]}
    return [_patched_for_all(document, record) for document in (kubelet, proxy) if document.get("mode") != "none"]


def _patched_for_all(document: Document, record: Record) -> Document:
    return patches.patched(document, record.config.cluster, record.config.nodes.get(first_name(record), {}))


def _joined(values: Mapping[str, object]) -> str:
    texts = {name: str(value).lower() if isinstance(value, bool) else value for name, value in values.items()}
    return ",".join(f"{name}={texts[name]}" for name in sorted(texts))
