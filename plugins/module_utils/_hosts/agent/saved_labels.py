"""Keeps a host's labels and taints in a ConfigMap, from when its Node is deleted until it has joined again."""

from __future__ import annotations

import json
from dataclasses import asdict

from ..._core.deadline import Deadline
from ..._kube.api import SYSTEM, Kube, Object
from ..._kube.nodes import lasting_labels_and_taints
from ..._model.labels import LabelsAndTaints

_NAME = "evenkeel-rejoining-nodes"
_PATH = f"{SYSTEM}/configmaps/{_NAME}"


def read(kube: Kube, deadline: Deadline) -> dict[str, LabelsAndTaints]:
    saved = (kube.request_once("GET", _PATH, deadline) or {}).get("data") or {}
    return {name: LabelsAndTaints(**json.loads(text)) for name, text in saved.items()}


def save(kube: Kube, name: str, deadline: Deadline) -> None:
    """Saves a Node's labels and taints. What an earlier attempt saved stays, since a half-joined Node lacks it."""
    labels_and_taints = lasting_labels_and_taints(kube, name, deadline)
    if labels_and_taints is None or labels_and_taints == LabelsAndTaints():
        return

    def add(config_map: Object) -> None:
        config_map["data"] = {name: json.dumps(asdict(labels_and_taints)), **(config_map.get("data") or {})}

    kube.create(f"{SYSTEM}/configmaps", {"metadata": {"name": _NAME}}, deadline)
    kube.update(_PATH, add, deadline)


def drop(kube: Kube, name: str, deadline: Deadline) -> None:
    kube.update(_PATH, lambda config_map: (config_map.get("data") or {}).pop(name, None), deadline)
