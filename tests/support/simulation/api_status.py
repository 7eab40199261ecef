"""The Nodes and volumes of a simulated cluster on hosts, in the types that the collection observes."""

from __future__ import annotations

from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.local_data import LocalData
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api, KubeNode


def claims_of(world):
    return tuple(LocalData("the persistent volume", "", (name,), "volume") for name in sorted(world.claims))


def api_of(world, store, leaving):
    """Local data is looked for only if nodes are `leaving`."""
    kubelets = world.kubelets()

    def shown(name, node):
        return KubeNode(
            name,
            Role.CONTROL_PLANE if node.control_plane else Role.WORKER,
            node.address,
            node.version,
            not_ready="" if kubelets.get(name) is store else "its kubelet is silent",
            labels_and_taints=LabelsAndTaints(cordoned=node.cordoned, our_cordon=node.cordoned),
        )

    return Api(
        {name: shown(name, node) for name, node in store.nodes.items()}, local_data=claims_of(world) if leaving else ()
    )
