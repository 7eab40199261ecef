"""Reading limits, routes and busy ports where the engine runs, which may not be this machine."""

from __future__ import annotations

import errno
import os
import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import IPv4Network, ip_address
from pathlib import Path
from typing import Any

from ..._core.deadline import Deadline, attempt
from ..._core.errors import KubeError
from ..model.ports import Port
from ..plan.preflight import Host
from .api_objects import PROBE_LABEL, image_reference
from .client import Engine, EngineError
from .machine import Machine

# Each line is a tag and its words. $1 is the user whose inotify instances count; $2 a path on the engine's disk.
_SCRIPT = r"""
echo instances $(cat /proc/sys/fs/inotify/max_user_instances)
echo watches $(cat /proc/sys/fs/inotify/max_user_watches)
echo used $(find /proc/[0-9]*/fd -maxdepth 1 -user "$1" -lname anon_inode:inotify | wc -l)
echo lowest $(cat /proc/sys/net/ipv4/ip_unprivileged_port_start)
sed -n 's/^MemAvailable:/memory/p' /proc/meminfo
[ -z "$2" ] || df -Pk "$2" | sed -n '2s/^/disk /p'
sed '1d; s/^/route /' /proc/net/route
[ -e /proc/net/ip_tables_names ] || echo iptables 0
cat /proc/net/tcp /proc/net/tcp6 | sed -n '/ 0A /s/^/tcp /p'
cat /proc/net/udp /proc/net/udp6 | sed -n '/ 07 /s/^/udp /p'
true
"""
# The HostConfig with which a container sees its host's processes and network.
SEES_HOST = {"Privileged": True, "PidMode": "host", "NetworkMode": "host", "UsernsMode": "host"}
_INOTIFY = Path("/proc/sys/fs/inotify")
# How long a probe runs if a killed task leaves it behind. It must outlast its use on the slowest machine.
_PROBE_SECONDS = 600
# VPN clients replace the default route with a few very wide ones, which claim no range in particular.
_WIDEST_REAL_ROUTE = 8
_CLEAN_UP_SECONDS = 120


@dataclass(frozen=True)
class ProbeResult:
    """The limits of the engine's host, its routes with their devices, and the ports that are in use."""

    host: Host = field(default_factory=Host)
    routes: dict[str, str] = field(default_factory=dict)
    ports: tuple[Port, ...] = ()
    # Whether the kernel has ip_tables, loaded or built in.
    iptables: bool = True


@contextmanager
def probe(
    engine: Engine, cluster: str, image: str, deadline: Deadline, *, unique: bool = False, **overrides: Any
) -> Iterator[Machine]:
    """Yields a temporary container that is not yet started. Its label lets a later run clear one that was left.

    A task that does not hold the cluster's lock asks for a `unique` name, so as not to remove another task's probe.
    """
    machine = Machine(engine, f"{cluster}-evenkeel-probe{f'-{os.urandom(4).hex()}' if unique else ''}")
    if PROBE_LABEL in ((machine.inspect(deadline) or {}).get("Config", {}).get("Labels") or {}):
        machine.remove(deadline)
    body = {
        "Image": image_reference(image, engine.facts),
        "Entrypoint": ["sleep"],
        "Cmd": [str(_PROBE_SECONDS)],
        "Labels": {PROBE_LABEL: cluster},
        "StopSignal": "SIGKILL",
    }
    machine.create({**body, **overrides}, deadline)
    try:
        yield machine
    finally:
        attempt(lambda: machine.remove(deadline.overtime(_CLEAN_UP_SECONDS)))


def has_image(engine: Engine, image: str, deadline: Deadline) -> bool:
    return engine.image(image_reference(image, engine.facts), deadline) is not None


def takes_address(engine: Engine, network: str, subnet: str, deadline: Deadline) -> bool:
    """Returns whether a network takes fixed addresses, which nothing in its description says."""
    endpoints = {"EndpointsConfig": {network: {"IPAMConfig": {"IPv4Address": str(IPv4Network(subnet)[-2])}}}}
    return engine.facts.podman or "user configured subnets" not in objection(
        engine, deadline, NetworkingConfig=endpoints
    )


def objection(engine: Engine, deadline: Deadline, **settings: Any) -> str:
    """Returns what Docker has against a container with these settings, and creates none.

    Docker checks mounts and networks first, and then refuses a container that has no image and no command.
    """
    try:
        engine.call("check settings", lambda api: api.create_container_from_config({"Image": "", **settings}), deadline)
    except EngineError as error:
        return str(error)
    return ""


def lacks_address_here(address: str) -> bool:
    """Returns whether this machine lacks an address."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as listener:
            listener.bind((address, 0))
    except OSError as error:
        return error.errno in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return False


def lacks_address_there(engine: Engine, cluster: str, image: str, address: str, deadline: Deadline) -> bool:
    """Returns whether the engine's host lacks an address, by having the engine publish a free port on it."""
    bindings = {"PortBindings": {"9/tcp": [{"HostIp": address, "HostPort": ""}]}}
    try:
        with probe(engine, cluster, image, deadline, ExposedPorts={"9/tcp": {}}, HostConfig=bindings) as machine:
            machine.start(deadline)
    except EngineError as error:
        return "assign requested address" in str(error)
    return False


def read_through(machine: Machine, deadline: Deadline) -> ProbeResult:
    """Reads the facts of the engine's host from inside a running container."""
    return _parse(machine.run(["sh", "-c", _SCRIPT, "sh", "0", "/"], deadline).text)


def read_here(deadline: Deadline, user: int = 0) -> ProbeResult:
    """Reads this machine's facts without a container. It misses other users' processes and the engine's disk."""
    command = ["sh", "-c", _SCRIPT, "sh", str(user), ""]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=deadline.remaining, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise KubeError(f"This machine's limits could not be read: {error}") from error
    return _parse(done.stdout)


def raisable_limits_here() -> Host:
    """Reads only this machine's inotify limits, which takes no time. It gives none if they are read-only."""
    try:
        if os.statvfs(_INOTIFY).f_flag & os.ST_RDONLY:
            return Host()
        instances, watches = (int((_INOTIFY / f"max_user_{name}").read_text()) for name in ("instances", "watches"))
    except (OSError, ValueError):
        return Host()
    return Host(inotify_limit=instances, inotify_watches=watches)


def _parse(output: str) -> ProbeResult:
    lines = [line.split() for line in output.splitlines() if line.strip()]

    def number(tag: str, column: int = 1, unit: int = 1) -> int | None:
        return next((int(words[column]) // unit for words in lines if words[0] == tag and words[column:]), None)

    routes = {
        IPv4Network(f"{_address(words[2])}/{_address(words[8])}"): words[1] for words in lines if words[0] == "route"
    }
    listeners = [(words[0], *words[2].split(":")) for words in lines if words[0] in ("tcp", "udp")]
    return ProbeResult(
        Host(
            inotify_limit=number("instances"),
            inotify_used=number("used") or 0,
            inotify_watches=number("watches"),
            memory_mib=number("memory", unit=1024),
            disk_mib=number("disk", 4, 1024),
            lowest_unprivileged_port=number("lowest") or 0,
        ),
        {str(route): device for route, device in routes.items() if route.prefixlen >= _WIDEST_REAL_ROUTE},
        tuple(Port(int(port, 16), 0, protocol, _address(address)) for protocol, address, port in listeners),
        iptables=number("iptables") != 0,
    )


def _address(text: str) -> str:
    """Parses an address of /proc/net, which the kernel prints as little-endian 32-bit words."""
    address = ip_address(b"".join(bytes.fromhex(word)[::-1] for word in re.findall(".{8}", text)))
    return str(getattr(address, "ipv4_mapped", None) or address)
