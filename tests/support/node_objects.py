"""A fake API with one Node, w1, and a pod of every kind of owner on it."""

from __future__ import annotations

from support.fake_api import Objects

PODS, NODE = "/api/v1/namespaces/app/pods", "/api/v1/nodes/w1"
OWNERS = {
    "bare": [],
    "owned-only": [{"kind": "ConfigMap"}],
    "replica": [{"kind": "ReplicaSet", "controller": True}],
    "daemon": [{"kind": "DaemonSet", "controller": True}],
    "mirror": [{"kind": "Node", "controller": True}],
}


def node(labels=(), taints=()):
    return {"metadata": {"name": "w1", "labels": dict(labels)}, "spec": {"taints": list(taints)}, "status": {}}


def node_with_pods():
    pods = {
        f"{PODS}/{name}": {"metadata": {"namespace": "app", "name": name, "ownerReferences": owners}, "spec": {}}
        for name, owners in OWNERS.items()
    }
    return Objects({NODE: node(), **pods})
