"""Reading k3d's config file: kind Simple, v1alpha2 to v1alpha5."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ....._core.errors import KubeError
from ....._core.names import checked_address, is_address, is_dns_name
from ....._core.ports import WILDCARDS, checked_port
from ....._k3s.paths import REGISTRIES
from ....._kube.dns.records import parse_hosts
from ....._model.node import Role
from ....model import extra_network
from ....model.addresses import parse_subnet
from ....model.limits import MOST_NODES, MOST_PORTS
from ....model.mounts import check_mount_count, parse_mounts
from ....model.ports import ANY_PORT, Port, parse_ports
from ....model.selectors import ALL, names_one_node
from ...config_files import documents
from ...config_files.reading import Reading, unsupported
from ...config_files.schema import naming, needed, validated
from ..entrypoint import DATA
from . import filters, options, registries
from .filters import BALANCER, Filters

API_VERSIONS = tuple(f"k3d.io/v1alpha{number}" for number in (2, 3, 4, 5))
KIND = "Simple"
DEFAULT_NAME = "k3s-default"
EXPANDS_VARIABLES = True

_SHORTCUTS = {
    "k3s-storage": f"{DATA.root}/storage",
    "k3s-manifests": f"{DATA.root}/server/manifests",
    "k3s-manifests-custom": f"{DATA.root}/server/manifests/custom",
    "k3s-containerd": f"{DATA.root}/agent/etc/containerd/config.toml",
    "k3s-containerd-tmpl": f"{DATA.root}/agent/etc/containerd/config.toml.tmpl",
    "k3s-registry-config": REGISTRIES,
}
_PORT = re.compile(r"(?:(?:(?P<address>\[[^\]]+\]|[^:]*):)?(?P<host>[0-9-]*):)?(?P<inner>[0-9-]+(?:/\w+)?)")
# A port may have an entry for each of its nodes.
_MOST_LISTED_PORTS = 10 * MOST_PORTS
_MOST_FILE_BYTES = 4 * documents.MOST_BYTES


def name_in(document: Mapping[str, Any]) -> object:
    metadata = document.get("metadata")
    return metadata.get("name") if isinstance(metadata, Mapping) else document.get("name")


def checked(document: Mapping[str, Any]) -> Any:
    return validated(document, _schema(document["apiVersion"].rpartition("/")[2]))


def read(document: Mapping[str, Any], reading: Reading) -> None:
    data = checked(document)
    names = {}
    for role, key, option, usual in (
        (Role.CONTROL_PLANE, "servers", "control_planes", 1),
        (Role.WORKER, "agents", "workers", 0),
    ):
        reading.options[option] = data.get(key)
        # A count that the task lowers does not make the file's filters wrong.
        count = max(0, data.get(key, usual), reading.given.get(option) or 0)
        names[role] = reading.names(role, min(count, MOST_NODES[Role.WORKER]))
    nodes = Filters(names)
    _identity(data, reading)
    _api(data.get("kubeAPI", {}), reading)
    _balance(_proxied(data, nodes, reading), nodes, reading)
    _volumes(data, nodes, reading)
    _environment(data, nodes, reading)
    _files(data, nodes, reading)
    _host_aliases(data, reading)
    options.read(data, nodes, reading)
    registries.read(data.get("registries", {}), reading)


def _schema(version: str) -> dict[str, Any]:
    """Returns the fields of a version. Most that came with a later version are accepted in an earlier one too."""

    def filtered(*keys: str) -> list[dict[str, Any]]:
        return [{**dict.fromkeys(keys, str), "nodeFilters": [str]}]

    oldest = version == "v1alpha2"
    switches = ("wait", "disableLoadbalancer", "disableImageVolume", "disableRollback", "disableHostIPInjection")
    return {
        **dict.fromkeys(("apiVersion", "kind", "image", "network", "subnet", "token"), str),
        **({"name": str} if version < "v1alpha4" else {"metadata": {"name": str}}),
        **({"labels": filtered("label")} if oldest else {}),
        "servers": int,
        "agents": int,
        "kubeAPI": dict.fromkeys(("host", "hostIP", "hostPort"), str),
        "volumes": filtered("volume"),
        "ports": filtered("port"),
        "env": filtered("envVar"),
        "files": filtered("source", "destination", "description"),
        "hostAliases": [{"ip": str, "hostnames": [str]}],
        "registries": {"use": [str], "config": str, "create": bool if oldest else registries.CREATE},
        "options": {
            "k3d": {
                **dict.fromkeys(switches, bool),
                "timeout": str,
                "nodeHookActions": [object],
                "loadbalancer": {"configOverrides": [str]},
            },
            "k3s": {
                **({"extraServerArgs": [str], "extraAgentArgs": [str]} if oldest else {}),
                "extraArgs": filtered("arg"),
                "nodeLabels": filtered("label"),
            },
            "kubeconfig": {"updateDefaultKubeconfig": bool, "switchCurrentContext": bool},
            "runtime": {
                **dict.fromkeys(("gpuRequest", "serversMemory", "agentsMemory"), str),
                "hostPidMode": bool,
                "labels": filtered("label"),
                "ulimits": [{"name": str, "soft": int, "hard": int}],
            },
        },
    }


def _identity(data: Mapping[str, Any], reading: Reading) -> None:
    image, network = data.get("image", "").strip(), data.get("network", "").strip()
    if reading.given.get("image") is None and reading.given.get("version") is None:
        if image in ("latest", "stable") or image.startswith("+"):
            reading.channel = image.removeprefix("+")
        else:
            reading.options["image"] = image or None
    if data.get("subnet", "") not in ("", "auto"):
        with naming("subnet"):
            reading.options["subnet"] = parse_subnet(data["subnet"])
    if network in extra_network.WITHOUT_NAMES:
        raise unsupported("network", f"nodes need fixed addresses and names, which the network {network} does not give")
    if network and network != reading.capabilities.network_name.format(cluster=reading.name):
        with naming("network"):
            reading.cluster["network"] = extra_network.parse_name(network)


def _api(data: Mapping[str, str], reading: Reading) -> None:
    host = data.get("host", "").strip().lower().removesuffix(".")
    with naming("kubeAPI"):
        if data.get("hostIP"):
            reading.options["api_address"] = checked_address(data["hostIP"].strip(), "hostIP")
        if data.get("hostPort", "").strip() not in ("", "0", "random"):
            reading.options["api_port"] = checked_port(data["hostPort"].strip(), "hostPort")
        if host not in WILDCARDS:
            if not (is_address(host) or is_dns_name(host)):
                raise KubeError(f"the host {host!r} is neither a host name nor an IP address.")
            reading.cluster["kubeAPI.host"] = host


def _entries(data: Mapping[str, Any], key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    return ((f"{key}[{index}]", entry) for index, entry in enumerate(data.get(key, ())))


def _nodes_only(entry: Mapping[str, Any], field: str, nodes: Filters, reading: Reading) -> list[str]:
    selectors = nodes.select(entry.get("nodeFilters", ()))
    if any(filters.parse(text)[0] == BALANCER for text in entry.get("nodeFilters", ())):
        reading.ignore(f"{field} on {BALANCER}", "the balancer is our HAProxy, not k3d's", "Take that filter out.")
    return [selector for selector in selectors if selector != BALANCER]


def _proxied(data: Mapping[str, Any], nodes: Filters, reading: Reading) -> list[tuple[Port, list[str]]]:
    """Returns the ports that go through the load balancer, each with its selectors. Adds direct ones to `reading`."""
    balanced: list[tuple[Port, list[str]]] = []
    for field, entry in _entries(data, "ports"):
        with naming(field):
            ports, ways = _port_range(needed(entry, "port")), _ways(entry.get("nodeFilters") or [ALL], nodes)
            reading.for_nodes += [] if _has_address(entry["port"]) else map(str, ports)
            if "direct" in ways:
                chosen = nodes.nodes(ways["direct"])
                if len(chosen) != 1:
                    raise KubeError(f"a direct port needs one node, and its filters give {len(chosen)}.")
                reading.ports += [replace(port, node=chosen[0]) for port in ports]
            balanced += [(port, ways["proxy"]) for port in ports if "proxy" in ways]
            if len(reading.ports) + len(balanced) > _MOST_LISTED_PORTS:
                raise KubeError(f"the entries list over {_MOST_LISTED_PORTS} ports, and {MOST_PORTS} can be published.")
    return balanced


def _balance(balanced: list[tuple[Port, list[str]]], nodes: Filters, reading: Reading) -> None:
    # As in k3d, all entries that lead to one port of the nodes share their targets.
    targets: dict[int, set[str]] = {}
    for port, own in balanced:
        targets.setdefault(port.container_port, set()).update(own if port.balanced else ())
    for port, own in balanced:
        if not port.balanced:
            reading.ports.append(replace(port, node=own[0]))
            if len(nodes.nodes(own)) > 1 and own != [ALL]:
                reason = "only TCP is balanced, so it goes to the first of its nodes"
                reading.ignore(f"filter of the port {port} beyond one node", reason, "Name one node.")
            continue
        selectors = sorted(targets[port.container_port])
        if ALL in selectors or set(selectors) >= {role.value for role in Role}:
            selectors = [ALL]
        elif len(selectors) > 1 or names_one_node(selectors[0]):
            reading.port_targets[str(port.container_port)], selectors = nodes.nodes(selectors), [ALL]
        reading.ports.append(replace(port, node=selectors[0]))


def _ways(texts: list[str], nodes: Filters) -> dict[str, list[str]]:
    """Returns a port's selectors by the suffix of their filters, proxy or direct."""
    ways: dict[str, list[str]] = {}
    for text in texts:
        group, _subset, suffix = filters.parse(text)
        if suffix not in ("", "proxy", "direct"):
            raise KubeError(f"the suffix of the node filter {text!r} is neither proxy nor direct.")
        if group == BALANCER:
            return {"proxy": [ALL]}
        ways.setdefault(suffix or "proxy", []).append(text.strip().removesuffix(f":{suffix}"))
    return {way: [s for s in nodes.select(found) if s != BALANCER] for way, found in ways.items()}


def _has_address(text: str) -> bool:
    match = _PORT.fullmatch(text.strip())
    return bool(match and match["address"])


def _port_range(text: str) -> list[Port]:
    match = _PORT.fullmatch(text.strip())
    if not match:
        raise KubeError(f"{text!r} is not [ADDRESS:][HOST_PORT:]PORT[/PROTOCOL].")
    chosen = match["host"] not in (None, "", "0")
    host = match["host"] if chosen else match["inner"].partition("/")[0]
    ports = parse_ports([":".join(filter(None, (match["address"], host, match["inner"])))])
    return [port if chosen else replace(port, host_port=ANY_PORT) for port in ports]


def _volumes(data: Mapping[str, Any], nodes: Filters, reading: Reading) -> None:
    for field, entry in _entries(data, "volumes"):
        with naming(field):
            source, *rest = needed(entry, "volume").strip().split(":")
            selectors = _nodes_only(entry, field, nodes, reading)
            if not rest:
                reading.give(selectors, "volumes", {_path_in_node(source): {}})
                continue
            ours = {"source": source, "target": _path_in_node(rest[0]), "options": ":".join(rest[1:])}
            check_mount_count(len(reading.mounts) + len(selectors))
            for selector in selectors:
                reading.mounts += parse_mounts([{**ours, "node": selector}], cwd=str(Path.cwd()), home=str(Path.home()))


def _path_in_node(text: str) -> str:
    first, slash, rest = text.partition("/")
    path = posixpath.normpath(_SHORTCUTS.get(first, first) + slash + rest).replace("//", "/")
    if not path.startswith("/") or path == "/" or "\x00" in path:
        raise KubeError(f"{text!r} is not an absolute path, and starts with none of {', '.join(_SHORTCUTS)}.")
    return path


def _environment(data: Mapping[str, Any], nodes: Filters, reading: Reading) -> None:
    for field, entry in _entries(data, "env"):
        with naming(field):
            name, equals, value = needed(entry, "envVar").partition("=")
            if not equals or not re.fullmatch(r"[^\s\x00]+", name) or "\x00" in value:
                raise KubeError("envVar must be NAME=VALUE.")
            selectors = _nodes_only(entry, field, nodes, reading)
            if name not in (reading.given.get("env") or ()):
                reading.give(selectors, "env", {name: value})


def _files(data: Mapping[str, Any], nodes: Filters, reading: Reading) -> None:
    size = 0
    for field, entry in _entries(data, "files"):
        with naming(field):
            source, path = needed(entry, "source"), _path_in_node(needed(entry, "destination"))
            if path.startswith(("/run/", "/var/run/", "/proc/", "/sys/", "/dev/")):
                raise unsupported(field, f"a node makes the folder of {path} anew at each start")
            content = source.encode() if "\n" in source else documents.read_bytes(reading.folder / source, "the source")
            selectors = _nodes_only(entry, field, nodes, reading)
            size += len(content) * len(selectors)
            if size > _MOST_FILE_BYTES:
                raise KubeError("every node keeps a copy of all files, so they can take 4 MiB at most. Use a volume.")
            reading.give(selectors, "files", {path: base64.b64encode(content).decode()})


def _host_aliases(data: Mapping[str, Any], reading: Reading) -> None:
    hosts: dict[str, list[str]] = {}
    for field, entry in _entries(data, "hostAliases"):
        with naming(field):
            given = dict.fromkeys(needed(entry, "hostnames"), needed(entry, "ip"))
            for name, addresses in parse_hosts(given, need_addresses=True).items():
                hosts[name] = sorted({*hosts.get(name, ()), *addresses})
    if hosts:
        reading.cluster["hostAliases"] = hosts
