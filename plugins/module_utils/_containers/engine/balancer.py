"""The HAProxy containers in front of a cluster. They need nothing of their image but `haproxy` on the PATH."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from ..._core.deadline import Deadline, attempt
from ..._core.names import host_and_port
from ..._core.ports import API_PORT
from ..model import balancer_layout
from ..model.ports import Port
from ..model.record import Record
from .api_objects import container_body, image_reference
from .machine import Machine

# 3.0.31, for all architectures.
IMAGE = "docker.io/library/haproxy:3.0-alpine@sha256:888a8fa957da809912c9ec4411fd8a85b7a960872a4407375d233fe9151916ba"
FOLDER = "/usr/local/etc/haproxy"
_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_LAYOUT_FILE = "evenkeel-layout"

# Watches and `kubectl exec` stay silent for long; a dead backend must cost a retry, not a failed request.
_PREAMBLE = """\
global
  maxconn {connections}
  hard-stop-after 1h
defaults
  mode tcp
  retries 3
  option redispatch 1
  timeout connect 2s
  timeout check 5s
  timeout client {idle}
  timeout server {idle}
  default-server inter 1s fastinter 500ms downinter 250ms rise 1 fall 3
"""


def render(record: Record) -> str:
    """Returns the content of haproxy.cfg."""
    lines = []
    for port, addresses in sorted(balancer_layout.backends(record).items()):
        lines += _listener(record, port)
        check = "check"
        if port == API_PORT:
            # With anonymous access off, as on k3s, 401 is all that a running API server says.
            lines += ["  option httpchk GET /readyz", "  http-check expect rstatus ^(200|401)$"]
            check = "check check-ssl verify none"
            # An API server without its etcd keeps its clients waiting, until their Nodes count as lost.
            check += " on-marked-down shutdown-sessions" if len(addresses) > 1 else ""
        lines += [f"  server {address} {host_and_port(address, port)} {check}" for address in addresses]
    return _with_preamble(record, lines)


def _with_preamble(record: Record, lines: list[str]) -> str:
    overrides = record.config.cluster.get("configOverrides", {})
    idle = f"{overrides['defaultProxyTimeout']}s" if "defaultProxyTimeout" in overrides else "1h"
    preamble = _PREAMBLE.format(connections=overrides.get("workerConnections", 4000), idle=idle)
    return preamble + "".join(f"{line}\n" for line in lines)


def create(machine: Machine, record: Record, labels: Mapping[str, str], deadline: Deadline) -> None:
    body = container_body(record, machine.name, record.balancer_address, [record.api_binding])
    body["Labels"].update({**record.config.cluster.get("runtime.labels of the loadbalancer", {}), **labels})
    _create(machine, record, body, deadline)
    files = {"haproxy.cfg": render(record).encode(), _LAYOUT_FILE: balancer_layout.fingerprint(record).encode()}
    machine.put(FOLDER, files, deadline)


def create_forwarder(
    machine: Machine,
    record: Record,
    address: str | None,
    ports: Collection[Port],
    labels: Mapping[str, str],
    deadline: Deadline,
) -> None:
    """Creates the container that publishes these ports, and passes their connections on to the balancer."""
    lines = []
    for port in sorted({port.container_port for port in ports}):
        lines += [*_listener(record, port), f"  server balancer {record.balancer_address}:{port}"]
    body = container_body(record, record.name, address, sorted(ports))
    body["Labels"].update(labels)
    _create(machine, record, body, deadline)
    files = {"haproxy.cfg": _with_preamble(record, lines).encode(), _LAYOUT_FILE: record.balancer_address.encode()}
    machine.put(FOLDER, files, deadline)


def _listener(record: Record, port: int) -> list[str]:
    return [f"listen port-{port}", f"  bind :::{port} v4v6" if record.config.has_ipv6 else f"  bind :{port}"]


def _create(machine: Machine, record: Record, body: dict[str, Any], deadline: Deadline) -> None:
    body.update(
        Image=image_reference(record.balancer_image, machine.engine.facts),
        Entrypoint=["haproxy"],
        Cmd=["-W", "-db", "-f", f"{FOLDER}/haproxy.cfg"],
        # Root, to bind ports below 1024; and a stop that does not wait for clients to leave.
        User="0",
        StopSignal="SIGTERM",
    )
    machine.create(body, deadline)


def has_program(probe: Machine, deadline: Deadline) -> bool:
    """Returns whether an unstarted container has `haproxy` on its PATH."""
    env = (probe.inspect(deadline) or {}).get("Config", {}).get("Env") or ()
    path = next((entry.removeprefix("PATH=") for entry in env if entry.startswith("PATH=")), _USUAL_PATH)
    return any(probe.has(f"{folder}/haproxy", deadline) for folder in path.split(":"))


def configure(machine: Machine, record: Record, deadline: Deadline) -> None:
    """Writes the configuration, has HAProxy load it, and only then stores its fingerprint."""
    machine.put(FOLDER, {"haproxy.cfg": render(record).encode()}, deadline)
    if machine.status(deadline) == "running":
        # Not the engine's own kill, after which Docker would count the container as stopped by hand.
        signalled = attempt(lambda: machine.execute(["kill", "-USR2", "1"], deadline))
        if signalled is None or signalled.status:
            machine.stop(deadline)
            machine.start(deadline)
    machine.put(FOLDER, {_LAYOUT_FILE: balancer_layout.fingerprint(record).encode()}, deadline)


def loaded_layout(machine: Machine, deadline: Deadline) -> str:
    """Returns the fingerprint of what the balancer has loaded. For the forwarder, that is the balancer's address."""
    return (machine.read(f"{FOLDER}/{_LAYOUT_FILE}", deadline) or b"").decode()
