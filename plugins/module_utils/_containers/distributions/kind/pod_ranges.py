"""Reading a kind cluster's pod range from kubeadm's configuration."""

from __future__ import annotations

from functools import partial

from ...._core.deadline import attempt
from ...._core.errors import RefusalError
from ...._model.pod_ranges import PodRanges
from ...model.observed import EngineFacts
from ..base import Cluster
from . import kubeadm, patches
from .node import read_config


def pod_ranges(cluster: Cluster) -> PodRanges:
    document = _cluster_configuration(cluster)
    return PodRanges(
        "podSubnet",
        patches.at(document, "networking.podSubnet") or kubeadm.POD_SUBNET,
        {name: str(value) for name, value in patches.pairs(patches.at(document, "controllerManager.extraArgs"))},
        needed_by_network="disableDefaultCNI" not in cluster.record.config.cluster,
    )


def _cluster_configuration(cluster: Cluster) -> kubeadm.Document:
    record = cluster.record
    # The record of an adopted cluster does not say what it was made from.
    for node in record.control_planes if record.adopted else ():
        documents = attempt(partial(read_config, cluster.machine(node.name), cluster.deadline)) or {}
        if "ClusterConfiguration" in documents:
            return documents["ClusterConfiguration"]
    # A patch may fit only one of kubeadm's two API versions.
    try:
        return kubeadm.cluster_configuration(record, kubeadm.WITH_V1BETA4, EngineFacts())
    except RefusalError:
        return kubeadm.cluster_configuration(record, kubeadm.WITH_V1BETA3, EngineFacts())
