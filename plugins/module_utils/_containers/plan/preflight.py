"""The checks, before anything is created, that a plan can work where the engine runs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address

from ..._core.errors import Problem, warning
from ..._core.names import is_address
from ..._core.ports import WILDCARDS
from ..._model.actions import Action
from ..model import balancer_layout, podman
from ..model.addresses import overlaps
from ..model.capabilities import Capabilities
from ..model.observed import EngineFacts, Observed
from ..model.ports import Port
from ..model.record import ContainerNode, Record
from .steps import Plan

_OLDEST_API = (1, 41)


@dataclass(frozen=True)
class Host:
    """The limits of the machine where the engine runs. None means that a value could not be read."""

    inotify_limit: int | None = None
    inotify_used: int = 0
    inotify_watches: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None
    lowest_unprivileged_port: int = 0


@dataclass(frozen=True)
class _Requirement:
    """What a control plane and a worker need of a resource. Below `least` they cannot work; below `usual`, may not."""

    least: tuple[int, int]
    usual: tuple[int, int]


# The least figures lie just below what nodes that run only the system's pods take; the usual ones fit public reports.
_MEMORY_MIB = _Requirement((300, 70), (1024, 300))
_DISK_MIB = _Requirement((500, 200), (2500, 1500))


def engine_problems(engine: EngineFacts) -> Iterator[Problem]:
    """Yields the reasons why this engine cannot run nodes."""
    if engine.operating_system != "linux" or engine.architecture not in ("amd64", "arm64"):
        found, needed = f"{engine.operating_system}/{engine.architecture}", "linux/amd64 or linux/arm64"
        message = f"The engine runs {found} containers, and nodes need {needed}."
        yield Problem("engine_platform", message, "Use another engine.", found=found, needed=needed)
    if podman.is_unsupported(engine) or engine.api_version < _OLDEST_API:
        needed = podman.SUPPORTED if engine.podman else "Docker 20.10"
        message = f"The engine has version {engine.version}, and nodes need {needed} or later."
        yield Problem("engine_version", message, "Upgrade it.", found=engine.version, needed=needed)
    if engine.rootless and engine.cgroup_version == 1:
        message, remedy = "A rootless engine needs cgroup v2.", "Boot with systemd.unified_cgroup_hierarchy=1."
        yield Problem("cgroup_version", message, remedy, found=1, needed=2)
    elif engine.rootless and not engine.limits_resources:
        yield Problem(
            "cgroup_delegation",
            "The rootless engine has not been given the cpu, memory and pids controllers.",
            "Set Delegate=yes in a drop-in for user@.service and log in again.",
            found="not delegated",
            needed="cpu memory pids",
        )


def host_problems(host: Host, nodes: Sequence[ContainerNode]) -> Iterator[Problem]:
    """Yields each shortage of memory or disk for these new nodes."""
    if host.memory_mib is not None:
        remedy = "Free memory, give the engine's VM more, or use fewer nodes."
        yield from _shortage("memory", "MiB of memory", host.memory_mib, _MEMORY_MIB, nodes, remedy)
    if host.disk_mib is not None:
        remedy = "Free space where the engine keeps its data."
        yield from _shortage("disk", "MiB of disk", host.disk_mib, _DISK_MIB, nodes, remedy)


def _needs(figures: tuple[int, int], nodes: Sequence[ContainerNode]) -> int:
    return sum(figures[0] if node.is_control_plane else figures[1] for node in nodes)


def _shortage(
    code: str, what: str, free: int, requirement: _Requirement, nodes: Sequence[ContainerNode], remedy: str
) -> Iterator[Problem]:
    for severity, amount, figures in (
        ("error", "at least", requirement.least),
        ("warning", "about", requirement.usual),
    ):
        needed = _needs(figures, nodes)
        if free < needed:
            message = f"Only {free} {what} are free, and {len(nodes)} more node(s) need {amount} {needed}."
            yield Problem(code, message, remedy, severity=severity, found=free, needed=needed)
            return


def clash_problems(
    plan: Plan, record: Record, observed: Observed, host: Host, capabilities: Capabilities
) -> Iterator[Problem]:
    """Yields each name, port or subnet that the plan needs and something else has."""
    created = plan.nodes_of(Action.CREATE, Action.CREATE_BALANCER, Action.PUBLISH_PORTS)
    volumes = {volume for name in plan.nodes_of(Action.CREATE) for volume in capabilities.volume_names(name)}
    around = observed.surroundings
    for kind, taken in (
        ("container", around.container_names.intersection(created).difference(observed.containers)),
        ("volume", around.volume_names.intersection(volumes) - observed.volumes),
    ):
        for name in sorted(taken):
            message = f"A {kind} named {name} exists and is not part of this cluster."
            yield Problem("name_clash", message, "Remove it, or choose another name.", found=name, needed="a free name")
    for port, container in new_ports(plan, record).items():
        yield from _port_problems(port, {container, record.balancer, record.port_forwarder}, observed, host)
    if any(step.action is Action.CREATE_NETWORK for step in plan.steps) or not record.generation:
        yield from _network_problems(record, observed)


def new_ports(plan: Plan, record: Record) -> dict[Port, str | None]:
    """Returns the ports that new containers publish, each with its container."""
    replaced = plan.nodes_of(Action.CREATE_BALANCER, Action.PUBLISH_PORTS)
    balanced = balancer_layout.published(record) if replaced else ()
    of_nodes = {port: node.name for node in plan.given_containers for port in record.ports_of(node)}
    return {**of_nodes, **dict.fromkeys(balanced, record.balancer)}


def foreign_address(address: str, record: Record) -> Problem:
    """Returns the problem of a port on an address that the engine's host does not have."""
    remedy = "Give one of its addresses, or 0.0.0.0 for all."
    if address == record.config.cluster.get("kubeAPI.host") == record.api_address:
        remedy = "Set kubeAPI.hostIP to one of its addresses, or to 0.0.0.0 for all."
    message = f"A port is to be published on {address}, which is not an address of the engine's host."
    return Problem("foreign_address", message, remedy, found=address, needed="an address of the engine's host")


def _port_problems(port: Port, replaced: set[str | None], observed: Observed, host: Host) -> Iterator[Problem]:
    holders = {holder for taken, holder in observed.surroundings.ports if taken.clashes_with(port)}
    # The engine listens on behalf of our own containers, which give the port up when they are replaced.
    if holders and holders.isdisjoint(replaced):
        user = f"the container {max(holders)}" if max(holders) else "another program"
        message = f"Host port {port.host_port}/{port.protocol} is taken by {user}."
        yield Problem("port_clash", message, "Free it or choose another.", found=port.host_port, needed="a free port")
    if observed.engine.rootless and port.host_port < host.lowest_unprivileged_port:
        yield Problem(
            "privileged_port",
            f"A rootless engine cannot publish port {port.host_port}.",
            "Choose a higher one, or lower net.ipv4.ip_unprivileged_port_start.",
            found=port.host_port,
            needed=host.lowest_unprivileged_port,
        )


def _network_problems(record: Record, observed: Observed) -> Iterator[Problem]:
    around = observed.surroundings
    if record.network in around.networks:
        if record.network not in observed.our_networks and not (record.adopted or "network" in record.config.cluster):
            message = f"A network named {record.network} exists and is not ours."
            yield Problem("name_clash", message, "Remove it.", found=record.network, needed="a free name")
        return
    networks = {subnet: f"the network {name}" for name, subnets in around.networks.items() for subnet in subnets}
    routes = {subnet: f"a route through {device}" for subnet, device in around.routes.items()}
    for subnet, owner in {**routes, **networks}.items():
        if overlaps(subnet, record.subnet):
            # A narrower route wins, so a wide one only hides part of a remote network; the engine allows that.
            severity = "error" if subnet in networks or _prefix(subnet) >= _prefix(record.subnet) else "warning"
            message = f"The subnet {record.subnet} overlaps {subnet}, which is {owner}."
            remedy = "Choose another subnet, or leave it out to have one chosen."
            yield Problem("subnet_clash", message, remedy, severity=severity, found=subnet, needed="a free range")


def _prefix(subnet: str) -> int:
    return int(subnet.partition("/")[2])


def setting_problems(record: Record, engine: EngineFacts) -> Iterator[Problem]:
    """Yields warnings about settings that are allowed but will probably not do what the user expects."""
    yield from _proxy_problems(record.env)
    if engine.host and record.api_address not in WILDCARDS and ip_address(record.api_address).is_loopback:
        yield warning(
            "api_on_remote_loopback",
            f"The API will listen on {record.api_address} of {engine.host}, which this machine cannot reach.",
            "Set api_address, or tunnel the port.",
        )
    count = len(record.control_planes)
    if count % 2 == 0:
        yield warning(
            "even_control_planes",
            f"{count} control planes tolerate no more failures than {count - 1}.",
            "Use an odd number.",
        )


def _proxy_problems(env: Mapping[str, str]) -> Iterator[Problem]:
    for name, value in sorted(env.items()):
        match = re.match(r"(?:\w+://)?(?:.*@)?(?:\[([^\]]+)\]|([^:/]+))", value)
        host = (match[1] or match[2]) if match else ""
        loopback = host.lower() == "localhost" or (is_address(host) and ip_address(host).is_loopback)
        if name.upper() in ("HTTP_PROXY", "HTTPS_PROXY") and loopback:
            # Only a warning: a cluster comes up on the images that it carries.
            yield Problem(
                "proxy_on_loopback",
                f"{name} points at {host}, which in a node is the node itself, so image pulls will fail.",
                "Have the proxy listen where containers can reach it, and name it in env as host.evenkeel.internal.",
                severity="warning",
                found=host,
                needed="an address that containers can reach",
            )
