"""The settings in the config file of a k3s node's container."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...._k3s.settings import FEATURE_GATES, Values, merge_feature_gates, taint_flags
from ...._model.settings import merged_settings
from ...model.observed import EngineFacts
from ...model.record import ContainerNode, Record
from ..images import refuses_cgroup_v1


def for_node(
    values: Mapping[str, Any], record: Record, node: ContainerNode, engine: EngineFacts, version: str
) -> Values:
    """Returns the settings that we need on a node, with the user's `values` on top."""
    kubelet = [f"{FEATURE_GATES}KubeletInUserNamespace=true"] if engine.rootless else []
    if engine.cgroup_version == 1 and refuses_cgroup_v1(version):
        kubelet.append("fail-cgroupv1=false")
    taints = taint_flags(node.marks, values.get("node-taint", ()))
    ours: Values = {"node-ip": node.address, "kubelet-arg": kubelet, "node-taint": taints}
    if node.is_control_plane:
        ours["tls-san"] = [*record.api_names(engine.host), *filter(None, [record.balancer_address])]
    merged = merged_settings(ours, values)
    return {
        key: merge_feature_gates(value) if key.endswith("-arg") else value
        for key, value in merged.items()
        if value != []
    }
