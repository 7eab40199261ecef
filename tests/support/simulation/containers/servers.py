"""etcd's JSON gateway and the Kubernetes API, as a simulated node serves them."""

from __future__ import annotations

import base64
import hashlib
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

from support.simulation.containers.engine import timestamp
from support.simulation.truth import Registration

_NODES = "/api/v1/nodes"
_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_FAILED_PRECONDITION, _UNAVAILABLE = 9, 14


@dataclass(frozen=True)
class NodeObject(Registration):
    """A Node, with the parts that clients edit."""

    labels: tuple[tuple[str, str], ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()


def etcd_members(world, node):
    """Returns the member list as the node's member has it on disk, which it gives without a quorum too."""
    return [
        {
            "ID": str(number),
            "name": membership.node and world.member_name(membership.node),
            "peerURLs": [f"https://{membership.address}:2380"],
            "isLearner": not membership.voter,
        }
        for number, membership in world.replica_of(node).members.items()
    ]


def etcd_reply(world, node, path, request):
    """Returns the text with which a running member answers."""
    replica, has_leader = world.replica_of(node), node.name in world.serving()
    store, verb = replica.store, path.rpartition("/")[2]
    if verb == "status":
        status = {
            "header": {"cluster_id": store.ca, "member_id": str(replica.number)},
            "leader": str(store.leader if has_leader else 0),
            "raftIndex": str(replica.writes),
            "isLearner": not (replica.membership and replica.membership.voter),
            "dbSize": "1",
        }
        return json.dumps(status)
    if verb == "list":
        return json.dumps({"members": etcd_members(world, node)})
    if verb == "snapshot":
        content = world.save_snapshot(replica)
        pieces = (content, hashlib.sha256(content).digest())
        return "\n".join(json.dumps({"result": {"blob": base64.b64encode(piece).decode()}}) for piece in pieces)
    if not has_leader:
        return json.dumps({"code": _UNAVAILABLE, "message": "etcdserver: no leader"})
    return _change_members(world, store, verb, request)


def _change_members(world, store, verb, request):
    """Unlike etcd, it lets a removal cost the quorum, so that only the product's own check can prevent that."""
    number = int(request.get("ID") or request["targetID"])
    if number not in store.members:
        return json.dumps({"code": _FAILED_PRECONDITION, "message": "etcdserver: member not found"})
    member = store.members[number].node or store.members[number].address
    if verb == "remove":
        store.remove_member(number)
    elif verb == "update":
        store.set_member(number, address=urlsplit(request["peerURLs"][0]).hostname)
    else:
        assert verb == "transfer-leadership", f"The simulated etcd does not know {verb}."
        store.leader = number
    world.effect(f"etcd: {verb} {member}")
    return "{}"


def api_reply(world, store, method, path, body):
    """Returns the object with which a ready API server answers, or None for one that is not found."""
    if path.startswith(f"{_NODES}/"):
        return _node_reply(world, store, method, path.split("/")[4], body)
    if path == _NODES:
        working = world.kubelets()
        return {"items": [_node(name, node, working.get(name) is store) for name, node in store.nodes.items()]}
    if path.endswith("/kube-node-lease/leases"):
        names = [name for name, found in world.kubelets().items() if found is store]
        return {"items": [{"metadata": {"name": name}, "spec": {"renewTime": timestamp(world.now)}} for name in names]}
    if path == "/api/v1/persistentvolumes":
        return {"items": [_persistent_volume(name) for name in sorted(world.claims)]}
    return {"metadata": {}} if path in ("/readyz", "/version") or path.endswith(("/default", "/kube-system")) else None


def _node_reply(world, store, method, name, body):
    if name not in store.nodes:
        return None
    shown = _node(name, store.nodes[name], world.kubelets().get(name) is store)
    if method == "DELETE":
        store.delete_node(name)
        world.effect(f"Node {name} deleted")
    elif method == "PUT":
        edited = json.loads(body)
        store.edit_node(
            name,
            address=edited["status"]["addresses"][0]["address"],
            cordoned=edited["spec"]["unschedulable"],
            labels=tuple(edited["metadata"]["labels"].items()),
            annotations=tuple(edited["metadata"]["annotations"].items()),
        )
        world.effect(f"Node {name} edited, cordoned: {edited['spec']['unschedulable']}")
    return shown


def _node(name, node, ready):
    labels = {**dict(node.labels), **({_CONTROL_PLANE: ""} if node.control_plane else {})}
    return {
        "metadata": {"name": name, "labels": labels, "annotations": dict(node.annotations)},
        "spec": {"unschedulable": node.cordoned},
        "status": {
            "addresses": [{"type": "InternalIP", "address": node.address}],
            "conditions": [{"type": "Ready", "status": "True" if ready else "Unknown"}],
            "nodeInfo": {"kubeletVersion": node.version},
        },
    }


def _persistent_volume(node):
    rule = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    return {"metadata": {"name": f"on-{node}"}, "spec": {"nodeAffinity": affinity}}
