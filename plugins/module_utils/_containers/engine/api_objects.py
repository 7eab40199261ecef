"""Parsing the engine's description of a container, and the labels and settings for creating one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ..._core.times import parse_time
from ..._model.dual_stack import ipv6_for
from ..._model.node import Role
from ..model import addresses
from ..model.mounts import Mount
from ..model.observed import Container, EngineFacts, Power
from ..model.ports import Port
from ..model.record import FORMAT, Record
from .client import without_tag_if_digest

FORMAT_LABEL = "evenkeel.format"
CLUSTER_LABEL = "evenkeel.cluster"
DISTRIBUTION_LABEL = "evenkeel.distribution"
IMAGE_LABEL = "evenkeel.image"
PROBE_LABEL = "evenkeel.probe"
# Its default of 2048 processes is for one program, not for a node. Rootless, the user's own limit holds.
PODMAN_PIDS_LIMIT = 65536
HOST_GATEWAY = "host-gateway"
_IPV6 = {"net.ipv6.conf.all.disable_ipv6": "0", "net.ipv6.conf.all.forwarding": "1"}
_POWER = {"running": Power.STARTED, "paused": Power.PAUSED, "restarting": Power.RESTARTING}


def our_labels(record: Record) -> dict[str, str]:
    return {FORMAT_LABEL: str(FORMAT), CLUSTER_LABEL: record.name, DISTRIBUTION_LABEL: record.distribution}


def parse_container(data: Mapping[str, Any], role: Role | None) -> Container:
    config, state, host = data["Config"], data["State"], data["HostConfig"]
    labels = config.get("Labels") or {}
    power = _POWER.get(state["Status"], Power.STOPPED)
    networks = data["NetworkSettings"].get("Networks") or {}
    binds = [bind.split(":") for bind in host.get("Binds") or ()]
    binds += [
        [mount["Source"], mount["Target"], "ro" if mount.get("ReadOnly") else ""]
        for mount in host.get("Mounts") or ()
        if mount.get("Type") == "bind"
    ]
    return Container(
        name=data["Name"].lstrip("/"),
        power=power,
        role=role,
        ours=FORMAT_LABEL in labels,
        image=config["Image"],
        addresses={name: net.get("IPAddress", "") for name, net in networks.items()},
        network_ids={name: net.get("NetworkID", "") for name, net in networks.items()},
        network=host["NetworkMode"] if host["NetworkMode"] in networks else next(iter(networks), ""),
        volumes=tuple(mount["Name"] for mount in data.get("Mounts") or () if mount.get("Name")),
        published=published_ports(data),
        mounts=tuple(Mount(*bind[:3]) for bind in binds if len(bind) > 1),
        env=dict(entry.partition("=")[::2] for entry in config.get("Env") or ()),
        labels=labels,
        # Podman 4 gives one text.
        entrypoint=tuple([entrypoint] if isinstance(entrypoint := config.get("Entrypoint") or (), str) else entrypoint),
        command=tuple(config.get("Cmd") or ()),
        started_at=0 if power is Power.STOPPED else parse_time(state["StartedAt"]),
    )


def published_ports(data: Mapping[str, Any]) -> tuple[Port, ...]:
    live = data["NetworkSettings"].get("Ports") or {}
    ports = []
    for inner, bindings in (data["HostConfig"].get("PortBindings") or {}).items():
        number, _slash, protocol = inner.partition("/")
        # A port that the engine chooses at each start is only known while the container runs.
        chosen = all(binding.get("HostPort") not in ("", "0", None) for binding in bindings or ())
        ports += [
            Port(int(binding["HostPort"]), int(number), protocol or "tcp", binding.get("HostIp") or "0.0.0.0")  # noqa: S104
            for binding in (bindings if chosen else live.get(inner)) or ()
        ]
    return tuple(sorted(ports))


def image_reference(image: str, engine: EngineFacts) -> str:
    """Returns an image's name as this engine accepts it. Podman refuses one with both a tag and a digest."""
    return without_tag_if_digest(image) if engine.podman else image


def host_address(record: Record, engine: EngineFacts) -> str:
    """Returns the address of the user's machine for containers. In a VM or a user namespace it is not the gateway."""
    behind_a_vm = not engine.local and engine.host is None
    return HOST_GATEWAY if behind_a_vm or (engine.rootless and engine.podman) else addresses.gateway(record.subnet)


def container_body(record: Record, name: str, address: str | None, ports: Iterable[Port]) -> dict[str, Any]:
    """Returns the settings that a cluster's containers share: fixed ports, a restart policy and any fixed address."""
    bindings: dict[str, list[dict[str, str]]] = {}
    for port in ports:
        binding = {"HostIp": port.address, "HostPort": str(port.host_port)}
        bindings.setdefault(f"{port.container_port}/{port.protocol}", []).append(binding)
    pinned = {"IPv4Address": address} if address else {}
    if address and record.config.has_ipv6:
        pinned["IPv6Address"] = ipv6_for(address)
    return {
        "Hostname": name,
        "Labels": our_labels(record),
        "ExposedPorts": {inner: {} for inner in bindings},
        "HostConfig": {
            "NetworkMode": record.network,
            "PortBindings": bindings,
            "RestartPolicy": {"Name": "unless-stopped"},
            "Init": False,
            **({"Sysctls": dict(_IPV6)} if record.config.has_ipv6 else {}),
        },
        "NetworkingConfig": {"EndpointsConfig": {record.network: {"IPAMConfig": pinned} if pinned else {}}},
    }
