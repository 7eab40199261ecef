"""The finalizers with which k3s holds a server's Node until etcd has removed its member."""

from __future__ import annotations

from .._core.deadline import Deadline
from .._kube.api import Kube, Object
from .._kube.nodes import NODES

_OF_K3S = "wrangler.cattle.io/"


def release_node(kube: Kube, name: str, deadline: Deadline) -> bool:
    """Lets the only server's deleted Node go, since etcd never removes its last member. Returns whether it was held."""

    def release(node: Object) -> None:
        metadata = node["metadata"]
        if "deletionTimestamp" in metadata:
            metadata["finalizers"] = [one for one in metadata.get("finalizers", ()) if not one.startswith(_OF_K3S)]

    return bool(kube.update(f"{NODES}/{name}", release, deadline))
