"""Reading kind's config file: kind Cluster, v1alpha4."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from ...._core.errors import KubeError
from ...._core.names import checked_address, is_dns_name
from ...._core.packages import require
from ...._core.ports import LOOPBACK, checked_port
from ...._model.labels import parse_labels
from ...._model.node import Role
from ...model.addresses import overlaps
from ...model.limits import MOST_NODES
from ...model.mounts import parse_mounts
from ...model.ports import ANY_PORT, parse_ports
from ..config_files import documents
from ..config_files.reading import Reading, unsupported
from ..config_files.schema import naming, needed, validated
from . import containerd, kubeadm
from .patches import MERGES, OPERATIONS

API_VERSIONS: tuple[str, ...] = ("kind.x-k8s.io/v1alpha4",)
KIND = "Cluster"
DEFAULT_NAME = "kind"
EXPANDS_VARIABLES = False

_PATCHES = {MERGES: [str], OPERATIONS: [dict.fromkeys(("group", "version", "kind", "patch"), str)]}
_MOUNT = {"hostPath": str, "containerPath": str, "readOnly": bool, "selinuxRelabel": bool, "propagation": str}
_PORT = {"containerPort": int, "hostPort": int, "listenAddress": str, "protocol": str}
_NODE = {"role": str, "image": str, "labels": {str: str}, "extraMounts": [_MOUNT], "extraPortMappings": [_PORT]}
_SCHEMA = {
    **dict.fromkeys(("kind", "apiVersion", "name"), str),
    "featureGates": {str: bool},
    "runtimeConfig": {str: str},
    "networking": {
        **dict.fromkeys(("ipFamily", "apiServerAddress", "podSubnet", "serviceSubnet", "kubeProxyMode"), str),
        "apiServerPort": int,
        "disableDefaultCNI": bool,
        "dnsSearch": [str],
    },
    "nodes": [{**_NODE, **_PATCHES}],
    **_PATCHES,
    containerd.MERGES: [str],
    containerd.OPERATIONS: [str],
}
_ROLES = {"control-plane": Role.CONTROL_PLANE, "worker": Role.WORKER}
_FAMILIES = {"ipv4": (4,), "ipv6": (6,), "dual": (4, 6)}
_RANGES = {
    "podSubnet": {4: kubeadm.POD_SUBNET, 6: "fd00:10:244::/56"},
    "serviceSubnet": {4: kubeadm.SERVICE_SUBNET, 6: "fd00:10:96::/112"},
}
_PROPAGATION = {"None": "", "HostToContainer": "rslave", "Bidirectional": "rshared"}
_KUBERNETES_LABEL = re.compile(r"(.+\.)?(kubernetes|k8s)\.io/.+")
_KUBELET_MAY_SET = re.compile(
    r"(.+\.)?(kubelet|node)\.kubernetes\.io/.+|kubernetes\.io/(hostname|os|arch)"
    r"|beta\.kubernetes\.io/(instance-type|os|arch)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


def name_in(document: Mapping[str, Any]) -> object:
    return document.get("name")


def checked(document: Mapping[str, Any]) -> Any:
    return validated(document, _SCHEMA)


def read(document: Mapping[str, Any], reading: Reading) -> None:
    data = checked(document)
    _networking(data.get("networking", {}), reading)
    found = {
        "featureGates": data.get("featureGates"),
        "runtimeConfig": data.get("runtimeConfig"),
        **_kubeadm_patches(data, "", reading),
        **_containerd_patches(data, reading),
    }
    reading.cluster.update({key: value for key, value in found.items() if value})
    if data.get("nodes"):
        _nodes(data["nodes"], reading)


def _choice(value: str, choices: Any) -> str:
    if value not in choices:
        raise KubeError(f"{value!r} is not one of {', '.join(choices)}.")
    return value


def _networking(data: Mapping[str, Any], reading: Reading) -> None:
    with naming("networking.ipFamily"):
        family = _choice(data.get("ipFamily") or "ipv4", _FAMILIES)
    with naming("networking.kubeProxyMode"):
        mode = _choice(data.get("kubeProxyMode") or "iptables", ("iptables", "ipvs", "nftables", "none"))
    found = {"ipFamily": family, "kubeProxyMode": mode, "disableDefaultCNI": data.get("disableDefaultCNI", False)}
    for key, usual in _RANGES.items():
        with naming(f"networking.{key}"):
            found[key] = _ranges(data.get(key) or ",".join(usual[version] for version in _FAMILIES[family]), family)
    if any(overlaps(a, b) for a in found["podSubnet"].split(",") for b in found["serviceSubnet"].split(",")):
        with naming("networking"):
            raise KubeError(f"podSubnet {found['podSubnet']} overlaps serviceSubnet {found['serviceSubnet']}.")
    defaults = ("ipv4", "iptables", False, kubeadm.POD_SUBNET, kubeadm.SERVICE_SUBNET)
    reading.cluster.update({key: value for (key, value), usual in zip(found.items(), defaults) if value != usual})
    if "dnsSearch" in data:
        with naming("networking.dnsSearch"):
            for domain in data["dnsSearch"]:
                if domain != "." and not is_dns_name(domain.lower().removesuffix(".").replace("_", "x")):
                    raise KubeError(f"{domain!r} is not a domain.")
        reading.cluster["dnsSearch"] = data["dnsSearch"]
    if data.get("apiServerAddress"):
        with naming("networking.apiServerAddress"):
            reading.options["api_address"] = checked_address(data["apiServerAddress"], "address")
    if data.get("apiServerPort", 0) not in (0, -1):
        with naming("networking.apiServerPort"):
            reading.options["api_port"] = checked_port(data["apiServerPort"])


def _ranges(text: str, family: str) -> str:
    try:
        ranges = [ip_network(part.strip(), strict=False) for part in text.split(",")]
    except ValueError as error:
        raise KubeError(f"{error}.") from error
    versions = [found.version for found in ranges]
    if len(set(versions)) < len(versions) or not set(versions) <= set(_FAMILIES[family]):
        takes = "one range, or one of each family" if family == "dual" else "one range of that family"
        raise KubeError(f"{text} does not fit ipFamily {family}, which takes {takes}.")
    return ",".join(map(str, ranges))


def _nodes(entries: list[dict[str, Any]], reading: Reading) -> None:
    if len(entries) > sum(MOST_NODES.values()):
        with naming("nodes"):
            raise KubeError(f"{len(entries)} entries are too many: at most {sum(MOST_NODES.values())} can be given.")
    counts, images = dict.fromkeys(Role, 0), {}
    for index, entry in enumerate(entries):
        field = f"nodes[{index}]"
        with naming(f"{field}.role"):
            role = _ROLES[_choice(entry.get("role") or "control-plane", _ROLES)]
        counts[role] += 1
        name = reading.names(role, counts[role])[-1]
        images[name] = entry.get("image", "").strip()
        _node(entry, name, field, reading)
    if not counts[Role.CONTROL_PLANE]:
        with naming("nodes"):
            raise KubeError("at least one must be a control-plane.")
    reading.options.update(control_planes=counts[Role.CONTROL_PLANE], workers=counts[Role.WORKER])
    if reading.given.get("image") is None and reading.given.get("version") is None:
        common = images[reading.names(Role.CONTROL_PLANE, 1)[0]]
        reading.options["image"] = common or None
        for name, image in images.items():
            reading.give([name], "image", "" if image == common else image)


def _node(entry: Mapping[str, Any], name: str, field: str, reading: Reading) -> None:
    with naming(f"{field}.labels"):
        labels = parse_labels(entry.get("labels", {}))
    for key in labels:
        if _KUBERNETES_LABEL.fullmatch(key) and not _KUBELET_MAY_SET.fullmatch(key):
            remedy = "Set it with the module evenkeel.kube.node."
            raise unsupported(f"{field}.labels", f"a kubelet does not start with the label {key}", remedy)
    for key, value in {"labels": labels, **_kubeadm_patches(entry, f"{field}.", reading)}.items():
        reading.give([name], key, value)
    for index, mount in enumerate(entry.get("extraMounts", ())):
        with naming(f"{field}.extraMounts[{index}]"):
            propagation = _PROPAGATION[_choice(mount.get("propagation") or "None", _PROPAGATION)]
            options = [propagation, "Z" if mount.get("selinuxRelabel") else "", "ro" if mount.get("readOnly") else ""]
            source = needed(mount, "hostPath")
            # For kind a bare name is a path, never a volume.
            source = source if source.startswith(("/", "~")) else f"./{source}"
            ours = {"source": source, "target": needed(mount, "containerPath"), "options": options, "node": name}
            reading.mounts += parse_mounts([ours], cwd=str(Path.cwd()), home=str(Path.home()))
    for index, port in enumerate(entry.get("extraPortMappings", ())):
        with naming(f"{field}.extraPortMappings[{index}]"):
            inner, chosen = checked_port(needed(port, "containerPort")), port.get("hostPort", 0) not in (0, -1)
            # The engine sends a port to the node's address of the same family.
            address = port.get("listenAddress") or ("::1" if reading.config.ipv6_first else LOOPBACK)
            ours = {"container_port": inner, "protocol": port.get("protocol"), "address": address, "node": name}
            (parsed,) = parse_ports([{**ours, "host_port": checked_port(port["hostPort"]) if chosen else inner}])
            reading.ports.append(parsed if chosen else replace(parsed, host_port=ANY_PORT))


def _kubeadm_patches(data: Mapping[str, Any], prefix: str, reading: Reading) -> dict[str, list[dict[str, Any]]]:
    merges, operations = [], []
    for index, text in enumerate(data.get(MERGES, ())):
        with naming(f"{prefix}{MERGES}[{index}]"):
            for body in _patch(text, reading):
                if not isinstance(body, dict):
                    raise KubeError("a patch must be a mapping.")
                # kind's documents once needed a name, and many patches still give one.
                body.pop("metadata", None)
                target = {key: str(body.pop(key, None) or "") for key in ("kind", "apiVersion")}
                merges.append({"field": f"{MERGES}[{index}]", **target, "merge": body})
    for index, entry in enumerate(data.get(OPERATIONS, ())):
        with naming(f"{prefix}{OPERATIONS}[{index}]"):
            version = "/".join(filter(None, (entry.get("group"), entry.get("version"))))
            target = {"kind": entry.get("kind", ""), "apiVersion": version}
            listed = _operations(needed(entry, "patch"), reading)
            operations.append({"field": f"{OPERATIONS}[{index}]", **target, "operations": listed})
    return {MERGES: merges, OPERATIONS: operations}


def _containerd_patches(data: Mapping[str, Any], reading: Reading) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for key in (containerd.MERGES, containerd.OPERATIONS):
        for index, text in enumerate(data.get(key, ())):
            require("tomlkit")
            with naming(f"{key}[{index}]"):
                found.setdefault(key, []).append(_operations(text, reading) if key.endswith("6902") else _toml(text))
    return found


def _toml(text: str) -> Any:
    """Returns a patch as JSON values, as the record stores it."""
    return json.loads(json.dumps(containerd.parse_toml(text, "the patch"), default=str))


def _patch(text: str, reading: Reading) -> list[Any]:
    return documents.load(text, "the patch", typed=True, expansion=reading.patches)


def _operations(text: str, reading: Reading) -> Any:
    require("jsonpatch")
    found = _patch(text, reading)
    listed = found[0] if len(found) == 1 else None
    if not isinstance(listed, list) or not all(isinstance(e, dict) and {"op", "path"} <= e.keys() for e in listed):
        raise KubeError("the patch must be a list of operations, each with op and path.")
    return listed
