"""Correcting a Node's address. Some releases of k3s exit while it is one that they lack, before a kubelet can."""

from __future__ import annotations

from .._core.deadline import Deadline
from .._kube.api import Kube, Object
from .._kube.nodes import NODES

# The cloud controller would put the old address back from these.
_ANNOTATIONS = ("k3s.io/internal-ip", "alpha.kubernetes.io/provided-node-ip")


def readdress_node(kube: Kube, name: str, address: str, deadline: Deadline) -> None:
    """Gives a Node this IPv4 address, if it exists. An IPv6 address stays."""

    def readdress(node: Object) -> None:
        for entry in node["status"].get("addresses", ()):
            if entry["type"] == "InternalIP" and ":" not in entry["address"]:
                entry["address"] = address
        annotations = node["metadata"].get("annotations", {})
        for key in annotations.keys() & _ANNOTATIONS:
            annotations[key] = ",".join(part if ":" in part else address for part in annotations[key].split(","))

    kube.update(f"{NODES}/{name}/status", readdress, deadline)
