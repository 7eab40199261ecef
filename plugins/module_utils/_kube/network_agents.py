"""The DaemonSets that a node needs before its pods can reach anything, and what users install in their place."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .._core.deadline import Deadline
from .api import SYSTEM, Kube, Object

KUBE_PROXY = "kube-proxy"
# For each DaemonSet, an object that stays if it is deleted. Its name is also the k8s-app label of its pods.
AGENTS = {
    KUBE_PROXY: f"{SYSTEM}/configmaps/kube-proxy",
    "kindnet": f"{SYSTEM}/serviceaccounts/kindnet",
    "calico-node": f"{SYSTEM}/serviceaccounts/calico-node",
}
_NETWORK_PLUGIN = re.compile(r"anetd|antrea|calico|canal|cilium|flannel|kindnet|kube-ovn|kube-router|ovnkube|weave")
_SERVICE_PROXY = re.compile(r"anetd|antrea|kube-ovn|kube-router|ovnkube")
# These write to the folder of CNI configurations too, and need a network plugin beside them.
_CHAINED_PLUGIN = re.compile(r"istio|kuma|linkerd|consul|multus|sriov|whereabouts")
_FELIX = "/apis/crd.projectcalico.org/v1/felixconfigurations/default"


def has_network_plugin(kube: Kube, deadline: Deadline) -> bool:
    """Returns whether any DaemonSet could be a network plugin. With none, the user has yet to install one."""
    return any(name != KUBE_PROXY and not name.startswith("svclb-") for name in _daemon_sets(kube, deadline))


def is_from_earlier_node(pod: Object, node: Object) -> bool:
    """Returns whether a pod is an agent's and is older than its Node, which has therefore been deleted once."""
    metadata = pod["metadata"]
    older = metadata.get("creationTimestamp", "") < node["metadata"].get("creationTimestamp", "")
    return older and metadata.get("labels", {}).get("k8s-app") in AGENTS and "deletionTimestamp" not in metadata


def ever_installed(kube: Kube, agents: Iterable[str], deadline: Deadline) -> tuple[str, ...]:
    """Returns those of the agents that a cluster has or had, for one whose settings we do not know."""
    return tuple(agent for agent in agents if kube.request_once("GET", AGENTS[agent], deadline))


def without_replacement(kube: Kube, agents: Iterable[str], deadline: Deadline) -> dict[str, bool]:
    """Returns those of the agents whose work no other DaemonSet does, each with whether its own DaemonSet exists."""
    installed = _daemon_sets(kube, deadline)

    def is_replaced(agent: str) -> bool:
        others = [item for name, item in installed.items() if name != agent]
        if any(_pod_template(item).get("metadata", {}).get("labels", {}).get("k8s-app") == agent for item in others):
            return True
        if agent == KUBE_PROXY:
            return any(_serves_services(kube, item, deadline) for item in others)
        return any(map(_is_network_plugin, others))

    return {agent: agent in installed for agent in agents if not is_replaced(agent)}


def _is_network_plugin(daemon_set: Object) -> bool:
    """Returns whether a DaemonSet is a well-known network plugin, or installs a CNI configuration as one does."""
    name, volumes = daemon_set["metadata"]["name"], _pod_template(daemon_set).get("spec", {}).get("volumes", ())
    installs = any(volume.get("hostPath", {}).get("path", "").startswith("/etc/cni") for volume in volumes)
    return bool(_NETWORK_PLUGIN.search(name) or (installs and not _CHAINED_PLUGIN.search(name)))


def _pod_template(daemon_set: Object) -> Object:
    return dict(daemon_set["spec"].get("template", {}))


def _serves_services(kube: Kube, daemon_set: Object, deadline: Deadline) -> bool:
    """Returns whether a DaemonSet does kube-proxy's work. Cilium and Calico do so only if they are set to."""
    name, namespace = daemon_set["metadata"]["name"], daemon_set["metadata"]["namespace"]
    if name == "cilium":
        config = kube.request_once("GET", f"/api/v1/namespaces/{namespace}/configmaps/cilium-config", deadline) or {}
        return config.get("data", {}).get("kube-proxy-replacement") in ("true", "strict")
    if name == "calico-node":
        return bool((kube.request_once("GET", _FELIX, deadline) or {}).get("spec", {}).get("bpfEnabled"))
    return bool(_SERVICE_PROXY.search(name))


def _daemon_sets(kube: Kube, deadline: Deadline) -> dict[str, Object]:
    return {item["metadata"]["name"]: item for item in kube.items("/apis/apps/v1/daemonsets", deadline)}
