"""The parts of a module's result that are the same in containers and on hosts."""

from __future__ import annotations

from typing import Any

from .datastore import EXTERNAL, SQLITE, Datastore, Member
from .status import KubeNode

Data = dict[str, Any]


def describe_kube_node(known: KubeNode) -> Data:
    return {
        "name": known.name,
        "role": known.role.value,
        "address": known.address or None,
        "state": None,
        "ready": not known.not_ready,
        "version": known.version or None,
    }


def describe_datastore(store: Datastore) -> Data:
    members = () if store.type == SQLITE else store.members
    quorum = None if store.type == EXTERNAL else store.quorum
    return {"type": store.type, "quorum": quorum, "members": [describe_member(entry) for entry in members]}


def describe_member(entry: Member) -> Data:
    return {
        "id": entry.hex_id,
        "name": entry.name,
        "learner": entry.learner,
        "leader": entry.leader,
        "healthy": entry.healthy,
        "started": entry.started,
        "peer_urls": list(entry.peer_urls),
    }


def empty_cluster(name: str, distribution: str | None) -> Data:
    """Returns every field of the result `cluster`, with the values of a cluster that does not exist."""
    return {
        "name": name,
        "distribution": distribution,
        "state": "absent",
        "healthy": False,
        "engine": None,
        "api_url": None,
        "kubeconfig": None,
        "image": None,
        "network": None,
        "subnet": None,
        "ports": [],
        "registry": None,
        "nodes": [],
        "datastore": describe_datastore(Datastore()),
        "certificates": [],
    }
