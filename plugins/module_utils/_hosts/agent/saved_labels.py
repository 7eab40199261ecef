"""Keeps hosts' labels and taints in a ConfigMap, so that a Node that was deleted gets them back.

Under a Node's name are all that it had, from when we delete it until it has joined again. Under that name with
`_ours` are those that we gave it, for as long as it is in the cluster, since anybody may delete it.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, replace

from ..._core.deadline import Deadline
from ..._kube.api import SYSTEM, Kube, Object
from ..._kube.nodes import NODES, labels_and_taints_of, lasting_labels_and_taints
from ..._model.labels import LabelsAndTaints

_NAME = "evenkeel-rejoining-nodes"
_PATH = f"{SYSTEM}/configmaps/{_NAME}"
# No Node has an underscore in its name.
_OURS = "_ours"


def read(kube: Kube, nodes: Mapping[str, LabelsAndTaints], deadline: Deadline) -> dict[str, LabelsAndTaints]:
    """Returns what each node has yet to get back, by name. `nodes` has what the Nodes that exist have now."""
    texts = (kube.request_once("GET", _PATH, deadline) or {}).get("data") or {}
    saved = {key: LabelsAndTaints(**json.loads(text)) for key, text in texts.items()}
    for key in [key for key in saved if key.endswith(_OURS)]:
        name, ours = key.removesuffix(_OURS), saved.pop(key)
        now = nodes.get(name, LabelsAndTaints())
        if not (now.our_labels or now.our_taints):
            saved.setdefault(name, replace(ours, cordoned=now.kept_for_rejoin().cordoned))
    return saved


def read_one(kube: Kube, name: str, deadline: Deadline) -> LabelsAndTaints | None:
    node = kube.request_once("GET", f"{NODES}/{name}", deadline)
    return read(kube, {name: labels_and_taints_of(node)} if node else {}, deadline).get(name)


def save(kube: Kube, name: str, deadline: Deadline) -> None:
    """Saves a Node's labels and taints. What an earlier attempt saved stays, since a half-joined Node lacks it."""
    labels_and_taints = lasting_labels_and_taints(kube, name, deadline)
    if labels_and_taints is None or labels_and_taints == LabelsAndTaints():
        return
    text = json.dumps(asdict(labels_and_taints))

    def add(config_map: Object) -> None:
        config_map["data"] = {name: text, **(config_map.get("data") or {})}

    kube.create(f"{SYSTEM}/configmaps", {"metadata": {"name": _NAME}}, deadline)
    kube.update(_PATH, add, deadline)


def keep_ours(kube: Kube, name: str, deadline: Deadline, *, rejoined: bool = False) -> None:
    """Notes which labels and taints we have given a Node. If it has `rejoined`, what was saved for that goes."""
    now = lasting_labels_and_taints(kube, name, deadline) or LabelsAndTaints()
    text = json.dumps(asdict(LabelsAndTaints(now.labels, now.taints))) if now.labels or now.taints else None
    if text:
        kube.create(f"{SYSTEM}/configmaps", {"metadata": {"name": _NAME}}, deadline)
    _change(kube, {f"{name}{_OURS}": text, **({name: None} if rejoined else {})}, deadline)


def drop(kube: Kube, name: str, deadline: Deadline) -> None:
    """Forgets a node that leaves the cluster."""
    _change(kube, dict.fromkeys((name, f"{name}{_OURS}")), deadline)


def _change(kube: Kube, entries: Mapping[str, str | None], deadline: Deadline) -> None:
    def edit(config_map: Object) -> None:
        before = config_map.get("data") or {}
        after = {key: text for key, text in {**before, **entries}.items() if text}
        if after != before:
            config_map["data"] = after

    kube.update(_PATH, edit, deadline)
