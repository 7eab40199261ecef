"""Data that a cluster's workloads keep on the disks of its nodes, and the guard against deleting it."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, cast

from .._core.errors import Problem, refusal, warning
from .spec import Removal

Object = Mapping[str, Any]

# What pods mount from here belongs to the operating system, to Kubernetes or to a network plugin.
_SYSTEM_FOLDER = re.compile(
    r"/(bin|boot|dev|etc|kind|lib|lib64|proc|run|sbin|snap|sys|opt/cni|var/(lock|log|run)"
    r"|usr(/local)?/(s?bin|lib[a-z0-9]*|src|share/(ca-certificates|zoneinfo))"
    r"|var/lib/(calico|cilium|cni|containerd|containers|docker|etcd|evenkeel|kube-router|kubelet|weave)"
    r"|var/lib/rancher/k3s/(agent|data|server)"
    r"|var/snap/microk8s/(current|x?[0-9]+|common/(etc|opt|run|var)))(/.*)?"
    # Monitoring agents mount these as a whole.
    r"|/(tmp|usr|var|var/lib)?"
)
_NOT_FILES = ("Socket", "CharDevice", "BlockDevice")


@dataclass(frozen=True, order=True)
class LocalData:
    """A persistent volume or a hostPath whose files may be on a node's own disk."""

    # Such as "the persistent volume db" or "the Deployment default/web".
    owner: str
    # Empty for a volume that is tied to a node, and whose driver does not say where it keeps the files.
    path: str
    # The nodes that the API connects it with: by the volume's node affinity, or by a pod that uses it.
    nodes: tuple[str, ...] = ()
    # The name of the persistent volume, if it is one, and whether a claim is bound to it.
    volume: str = ""
    bound: bool = False
    # Those of `nodes` that the volume's node affinity names.
    affinity: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.owner} ({self.path})" if self.path else self.owner


def in_cluster(
    volumes: Iterable[Object], nodes: Sequence[Object], pods: Sequence[Object], workloads: Iterable[tuple[str, Object]]
) -> tuple[LocalData, ...]:
    """Returns the local data that these API objects refer to. Each workload comes with its kind.

    Workloads count as well as pods, since one that is scaled to zero still has its files on a node.
    """
    found = {volume for item in volumes for volume in _of_volume(item, nodes, pods)}
    by_path: dict[str, LocalData] = {}
    for kind, item in (*workloads, *(("pod", pod) for pod in pods)):
        spec = pod_spec(item)
        owner = f"the {kind} {item['metadata']['namespace']}/{item['metadata']['name']}"
        for path in host_paths(spec):
            known = by_path.get(path, LocalData(owner, path))
            by_path[path] = replace(known, nodes=tuple(sorted({*known.nodes, spec.get("nodeName", "")} - {""})))
    return tuple(sorted({*found, *by_path.values()}))


def paths_of(data: Iterable[LocalData]) -> list[str]:
    return sorted({item.path for item in data if item.path})


def is_below(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


def is_system_folder(path: str) -> bool:
    return bool(_SYSTEM_FOLDER.fullmatch(path))


def on_node(node: str, data: Iterable[LocalData], with_files: Collection[str] | None) -> list[LocalData]:
    """Returns the data that would go with a node.

    `with_files` has the paths that hold files on its disk, and is None if the disk cannot be read.
    """
    return [
        item
        for item in data
        if item.path in (with_files or ()) or (node in item.nodes and (item.volume or with_files is None))
    ]


def may_be_on(node: str, data: Iterable[LocalData]) -> list[LocalData]:
    """Returns the data that a node whose disk is gone may have held: all that the API connects with no other node."""
    return [item for item in data if node in item.nodes or (item.path and not item.nodes)]


def check_removable(node: str, data: Iterable[LocalData], with_files: Collection[str] | None, removal: Removal) -> None:
    """Refuses to remove a node that holds data, unless the user has given that up."""
    held = on_node(node, data, with_files)
    if held and not removal.delete_local_data:
        message = f"{node} holds the data of {listed(held)}."
        raise refusal("local_data", message, "Move or delete it, or set delete_local_data: true to lose it.", node)


def lost(node: str, cause: str, data: Sequence[LocalData]) -> list[Problem]:
    """Returns a warning that names the data that a node has lost, if there is any."""
    message = f"{node} {cause}, and with it whatever it held of {listed(data)}."
    return [warning("local_data_lost", message, "Put that data back from your own backup.", node)] if data else []


def listed(data: Iterable[LocalData]) -> str:
    return ", ".join(map(str, data))


def _of_volume(volume: Object, nodes: Sequence[Object], pods: Sequence[Object]) -> Iterator[LocalData]:
    spec, name = volume["spec"], volume["metadata"]["name"]
    path = (spec.get("local") or spec.get("hostPath") or {}).get("path", "")
    terms = spec.get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", ())
    rules = [rule for term in terms for rule in (*term.get("matchExpressions", ()), *term.get("matchFields", ()))]
    allowed = {(rule["key"], value) for rule in rules if rule["operator"] == "In" for value in rule.get("values", ())}
    # Drivers name the node under keys of their own. A value that is no node's name matches nothing.
    tied = {value for _key, value in allowed}
    if path:
        tied |= {node["metadata"]["name"] for node in nodes if allowed & node["metadata"].get("labels", {}).items()}
    users = {pod["spec"].get("nodeName", "") for pod in pods if path and _uses(pod, spec.get("claimRef", {}))} - {""}
    if path or tied:
        bound = volume.get("status", {}).get("phase") == "Bound"
        owner, connected = f"the persistent volume {name}", tuple(sorted(tied | users))
        yield LocalData(owner, path and _normal(path), connected, name, bound, tuple(sorted(tied)))


def _uses(pod: Object, claim: Object) -> bool:
    claims = (v["persistentVolumeClaim"] for v in pod["spec"].get("volumes", ()) if "persistentVolumeClaim" in v)
    return pod["metadata"]["namespace"] == claim.get("namespace") and any(
        used["claimName"] == claim.get("name") for used in claims
    )


def pod_spec(item: Object) -> dict[str, Any]:
    """Returns the spec of a pod, or that in a workload's template."""
    spec = item["spec"]
    template = spec.get("jobTemplate", {}).get("spec", spec).get("template")
    return cast("dict[str, Any]", template["spec"] if template else spec)


def host_paths(spec: Object) -> list[str]:
    """Returns the paths on its node at which a pod may keep data."""
    mounted = (volume["hostPath"] for volume in spec.get("volumes", ()) if "hostPath" in volume)
    paths = (_normal(entry["path"]) for entry in mounted if entry.get("type") not in _NOT_FILES)
    return [path for path in paths if not is_system_folder(path)]


def _normal(path: str) -> str:
    return posixpath.normpath(f"/{path.lstrip('/')}")
