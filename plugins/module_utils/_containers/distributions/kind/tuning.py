"""Settings that make a new cluster usable sooner than kind's do. A config's patches override each of them."""

from __future__ import annotations

from .kubeadm import Document
from .patches import V1BETA3, as_arguments, at, pairs

# Under the prefix of the flags that must suit each other.
_ELECTION = {
    # The first try at the Lease comes before the API can grant it.
    "leader-elect": {"leader-elect-retry-period": "1s"},
}
_FLAGS = {
    "controllerManager": {
        # Some forty controllers each ask for an account and a token before any of them begins.
        "kube-api-": {"kube-api-qps": "200", "kube-api-burst": "300"},
        # How often it looks for Nodes that have become ready, to lift their taints.
        "node-monitor-": {"node-monitor-period": "1s"},
        **_ELECTION,
    },
    "scheduler": _ELECTION,
}


def with_quick_controllers(cluster: Document) -> Document:
    """Adds flags that make the controller manager and the scheduler start working sooner."""

    def tuned(part: str) -> Document:
        given = list(pairs(at(cluster, f"{part}.extraArgs")))
        free = [flags for prefix, flags in _FLAGS[part].items() if not any(n.startswith(prefix) for n, _v in given)]
        every = [*given, *(pair for flags in free for pair in flags.items())]
        return {**(cluster.get(part) or {}), "extraArgs": as_arguments(cluster["apiVersion"], every)}

    return {**cluster, **{part: tuned(part) for part in _FLAGS}}


def with_quick_keys(cluster: Document) -> Document:
    """Chooses ECDSA for the keys that never leave the nodes. RSA takes seconds, and kubeadm renews either kind."""
    chosen = cluster["apiVersion"] == V1BETA3 or "PublicKeysECDSA" in (cluster.get("featureGates") or {})
    return cluster if chosen else {"encryptionAlgorithm": "ECDSA-P256", **cluster}


def with_quick_lease(component: Document) -> Document:
    """Shortens the kubelet's Lease. Its first try comes before it has a Node, and the next after a quarter of this."""
    return {"nodeLeaseDurationSeconds": 8, **component} if component["kind"] == "KubeletConfiguration" else component
