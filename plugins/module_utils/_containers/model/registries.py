"""Where a cluster's nodes pull images from: the record's mirrors, and the registries beside the cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from ipaddress import ip_address, ip_network
from itertools import count
from typing import Any

from ..._core.errors import Problem, refusal
from ..._core.names import host_and_port
from ..._core.ports import LOOPBACK, WILDCARDS
from ..._core.yaml_values import as_yaml
from ..._model.node import Role
from ..._registries import mirrors
from ..._registries.mirrors import Sources
from . import addresses, settings
from .capabilities import Capabilities
from .mounts import Mount
from .observed import Observed, Power
from .ports import Port
from .record import Record, Task

Data = Mapping[str, Any]
# macOS holds the usual port.
_FIRST_PORT = 5001
_USUAL_PORT = 5000


def secrets_in(registries: Data) -> list[str]:
    password = registries.get("local", {}).get("proxy", {}).get("password")
    return [*mirrors.secrets_in(registries), *([password] if password else ())]


def revised(record: Record, desired: Data | None, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with the desired registries, and with the nodes marked that must restart for them.

    Once a cluster has had registries its record keeps the key, so that a node that was away is still cleared.
    """
    before = record
    if desired or (desired is not None and record.registries):
        record = replace(record, registries=_completed(record, desired or {}, observed))
    if not record.registries:
        return record
    if desired or _may_clash_anew(observed.record, record):
        _check(record, capabilities)
    if local_of(record):
        local = {**local_of(record), "ip": _address(record, observed, capabilities)}
        record = replace(record, registries={**record.registries, "local": local})
    if hosting(record) != hosting(before):
        record = record.beginning(Task.CONFIGURE_REGISTRIES)
    if capabilities.reads_registries_at_start:
        stale = settings.with_stale(settings.with_stale(record, Role.CONTROL_PLANE), Role.WORKER)
        for name in behind(record, observed):
            record = record.with_node(name, stale=stale.node(name).stale)
    return record


def local_of(record: Record) -> Data:
    """Returns the settings of the cluster's own registry; empty if it has none."""
    return dict(record.registries.get("local", {}))


def used_by(record: Record) -> list[str]:
    """Returns the names of the other registries' containers that the cluster uses."""
    return [entry["name"] for entry in record.registries.get("use", ())]


def volumes(record: Record) -> list[Mount]:
    """Returns the mounts of the cluster's own registry."""
    return [Mount(*entry.split(":")) for entry in local_of(record).get("volumes", ())]


def binding(local: Data) -> Port:
    return Port(local["port"], local["container_port"], address=local["address"])


def build_of(local: Data) -> str:
    """Returns the fingerprint of a registry container's settings. It goes in a label, so it omits the password."""
    return mirrors.fingerprint({**local, "proxy": {**local.get("proxy", {}), "password": ""}})


def proxy_environment(local: Data) -> dict[str, str]:
    """Returns the variables that make the registry a cache of another. It reads each value as YAML."""
    names = {"url": "REMOTEURL", "username": "USERNAME", "password": "PASSWORD"}
    return {
        f"REGISTRY_PROXY_{names[key]}": value if key == "url" else as_yaml(value)
        for key, value in local.get("proxy", {}).items()
    }


def sources(record: Record) -> Sources:
    """Returns the nodes' mirrors and credentials: the registries beside the cluster by each name, then the user's."""
    local, found = local_of(record), {}
    for entry in (*record.registries.get("use", ()), *([local] if local else ())):
        name, port, inner = entry["name"].lower(), entry["port"], entry["container_port"]
        # By address, since the nodes' proxy is not asked for the subnet.
        endpoint = {"endpoint": [f"http://{entry.get('ip', name)}:{inner}"]}
        names = [
            f"{host}:{port}" for host in ("localhost", LOOPBACK, name, f"{name.removesuffix('.localhost')}.localhost")
        ]
        names += [f"{name}:{inner}", _outer_name(entry)]
        if "proxy" in entry:
            cached = mirrors.host_of(entry["proxy"]["url"]) or mirrors.ANY
            names.append(mirrors.HUB if cached == mirrors.HUB_SERVER else cached)
        found.update(dict.fromkeys(names, endpoint))
    parts = {"mirrors": {**found, **record.registries.get("mirrors", {})}, "configs": record.registries.get("configs")}
    return {key: part for key, part in parts.items() if part}


def behind(record: Record, observed: Observed) -> list[str]:
    """Returns the nodes whose registry files differ from what the record gives."""
    desired, held = mirrors.fingerprint(sources(record)), observed.registries.on_nodes
    return [n.name for n in record.nodes if n.name in observed.containers and held.get(n.name, "") != desired]


def hosting(record: Record) -> dict[str, str]:
    """Returns the content of the ConfigMap by which tools find the registry."""
    entry: Data = local_of(record) or record.registries.get("use", [{}])[0]
    if not entry:
        return {}
    host, inner = _outer_name(entry), f"{entry['name']}:{entry['container_port']}"
    return {"host": host, "hostFromContainerRuntime": host, "hostFromClusterNetwork": inner}


def described(record: Record | None, observed: Observed) -> dict[str, Any] | None:
    """Returns the cluster's own registry as results show it, or None if it has none."""
    if record is None or not local_of(record):
        return None
    local, names = local_of(record), hosting(record)
    power = observed.power(local["name"])
    return {
        "name": local["name"],
        "host": names["host"],
        "cluster_host": names["hostFromClusterNetwork"],
        "address": local["ip"],
        "state": power.value if power else "absent",
    }


def outline(record: Record) -> dict[str, Any]:
    """Returns the registries as diffs show them, with only the names of credentials and certificates."""
    configs = record.registries.get("configs", {})
    local = {key: value for key, value in local_of(record).items() if key != "proxy"}
    parts = {
        "mirrors": record.registries.get("mirrors"),
        "configs": {host: {part: sorted(config[part]) for part in config} for host, config in configs.items()},
        "local": {**local, "proxy": local_of(record).get("proxy", {}).get("url")} if local else None,
        "use": used_by(record),
    }
    shown = {key: part for key, part in parts.items() if part}
    return {"registries": shown} if shown else {}


def problems(record: Record, observed: Observed, remedy: str) -> Iterator[Problem]:
    """Yields a problem if the cluster's own registry is not running."""
    local = local_of(record)
    name = local.get("name")
    if name and observed.power(name) is not Power.STARTED:
        # A cache exits again and again while it cannot reach its upstream, and nodes pull without it.
        severity = "warning" if "proxy" in local and name in observed.containers else "error"
        yield Problem("registry_down", f"The registry {name} is not running.", remedy, severity=severity)


def _outer_name(entry: Data) -> str:
    address = entry.get("address", LOOPBACK)
    return host_and_port("localhost" if address in (LOOPBACK, *WILDCARDS) else address, entry["port"])


def _completed(record: Record, desired: Data, observed: Observed) -> Data:
    """Returns the option as the record stores it, with the names and ports that it leaves open filled in."""
    completed = {"mirrors": {}, **{key: desired[key] for key in ("mirrors", "configs") if key in desired}}
    # Nodes of k3d would otherwise forget the registry that it made for them.
    companions = [{"name": name} for name in record.companions if name in observed.containers]
    used = {
        entry["name"]: entry for entry in (_found(e, record, observed) for e in (*companions, *desired.get("use", ())))
    }
    if "local" in desired:
        name = desired["local"].get("name", f"{record.name}-registry")
        if name == record.balancer or record.has_node(name):
            raise refusal("name_clash", f"The registry cannot have the name of {name}.", "Choose another.")
        if name not in used:
            port = desired["local"].get("port") or _chosen_port(record, observed)
            completed["local"] = {"container_port": port, **desired["local"], "name": name, "port": port}
            completed["local"]["ip"] = local_of(record).get("ip", "")
    return {**completed, **({"use": list(used.values())} if used else {})}


def _chosen_port(record: Record, observed: Observed) -> int:
    """Returns the registry's host port. It is part of images' names, so it stays once it has been announced."""
    local = local_of(record)
    others = [port for port, holder in observed.surroundings.ports if holder != local.get("name")]
    busy = {port.host_port for port in (*others, *record.ports, record.api_binding) if port.protocol == "tcp"}
    has_started = observed.power(local.get("name", "")) in (Power.STARTED, Power.RESTARTING)
    untried = Task.CONFIGURE_REGISTRIES in record.unfinished and not has_started
    if local and not (untried and local["port"] in busy):
        return int(local["port"])
    return next(port for port in count(_FIRST_PORT) if port not in busy)


def _found(entry: Data, record: Record, observed: Observed) -> Data:
    """Returns an entry of `use` with its container and ports. For a stopped one, the record gives the ports."""
    around = observed.surroundings
    name = next((n for n in (entry["name"], f"k3d-{entry['name']}") if n in around.container_names), None)
    if name is None:
        message = f"registries.use names {entry['name']}, and the engine has no such container."
        raise refusal("no_registry", message, "Create it, or let registries.local make one.")
    ports = [port for port, holder in around.ports if holder == name]
    ports += observed.containers[name].published if name in observed.containers else ()
    ports.sort(key=lambda port: (port.host_port != entry.get("port"), port.container_port != _USUAL_PORT, port))
    if ports:
        return {"name": name, "port": ports[0].host_port, "container_port": ports[0].container_port}
    port = entry.get("port", _USUAL_PORT)
    known = (other for other in record.registries.get("use", ()) if other["name"] == name)
    return next(known, {"name": name, "port": port, "container_port": _USUAL_PORT})


def _address(record: Record, observed: Observed, capabilities: Capabilities) -> str:
    """Returns the registry's address: the one it has, unless the cluster has moved or a node has taken it."""
    taken, current = {record.balancer_address, *(node.address for node in record.nodes)}, local_of(record).get("ip")
    if current and current not in taken and ip_address(current) in ip_network(record.subnet):
        return str(current)
    taken |= observed.surroundings.addresses
    shared = addresses.shares_network(record, capabilities)
    # Nodes get the addresses just above the balancer's last.
    beside = str(ip_address(addresses.balancer_address(record.subnet)) + 1)
    return addresses.free_addresses(record.subnet, taken, 1, shared=shared)[0] if shared or beside in taken else beside


def _may_clash_anew(before: Record | None, after: Record) -> bool:
    return not before or (before.mounts, before.settings, before.ports) != (after.mounts, after.settings, after.ports)


def _check(record: Record, capabilities: Capabilities) -> None:
    """Refuses registries that clash with a mount, a setting or a port of the cluster."""
    if not capabilities.reads_registries_at_start:
        mirrors.check_no_rewrites(record.registries, "registries", capabilities.name)
    if not sources(record):
        return
    for mount in {*record.mounts, *(mount for node in record.nodes for mount in record.mounts_of(node))}:
        if any(f"{path}/".startswith(f"{mount.target.rstrip('/')}/") for path in capabilities.registry_paths):
            message = f"registries would write into the mount at {mount.target}."
            raise refusal("registries_clash", message, "Move its content into registries, or leave registries out.")
    if any("private-registry" in record.settings_of(role) for role in Role):
        message = "With the setting private-registry, k3s would not read what registries writes."
        raise refusal("registries_clash", message, "Leave one of them out.")
    local = local_of(record)
    for port in (record.api_binding, *record.ports) if local else ():
        if port.clashes_with(binding(local)):
            raise refusal("port_clash", f"The registry's port is also that of {port}.", "Change one of them.")
