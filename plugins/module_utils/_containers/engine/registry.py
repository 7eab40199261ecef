"""The registry container beside a cluster, and the ConfigMap by which tools find it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from ..._core.commands import last_lines
from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError
from ..._kube.api import Kube, Object
from ..model import balancer_layout, environment, registries
from ..model.mounts import Mount
from ..model.record import Record
from . import bind_mounts, host_probe
from .api_objects import container_body, image_reference, our_labels
from .client import Engine, EngineError
from .machine import Machine

IMAGE = "docker.io/library/registry:2.8.3"
# Its value tells the settings that the container was made with.
LABEL = "evenkeel.registry"
_DATA = "/var/lib/registry"
_HIDDEN = "evenkeel-environment"
_PUBLIC = "/api/v1/namespaces/kube-public/configmaps"
_HOSTING = "local-registry-hosting"
_LISTENS_SECONDS = 60
_STAYS_SECONDS = 3


class RegistryDownError(KubeError):
    """The registry has exited by itself. The message quotes the end of its log."""


def image_of(record: Record) -> str:
    return str(registries.local_of(record).get("image") or os.environ.get("EVENKEEL_REGISTRY_IMAGE") or IMAGE)


def create(machine: Machine, record: Record, deadline: Deadline) -> None:
    local, engine = registries.local_of(record), machine.engine
    mounts, ports = registries.volumes(record), balancer_layout.registry_ports(record, engine.facts)
    if not any(mount.target == _DATA for mount in mounts):
        volume = f"{record.name}-registry-images"
        engine.create_volume(volume, our_labels(record), deadline)
        mounts.append(Mount(volume, _DATA))
    body = container_body(record, machine.name, local["ip"], ports)
    body["Labels"][LABEL] = registries.build_of(local)
    bind_mounts.add_mounts(body["HostConfig"], mounts, engine, deadline)
    env = _environment(record)
    body.update(Image=image_reference(image_of(record), engine.facts), Env=environment.shown(env))
    if environment.hidden(env):
        own = (engine.image(body["Image"], deadline) or {}).get("Config") or {}
        body["Entrypoint"] = ["sh", "-c", f'{environment.reading(f"/{_HIDDEN}")}; exec "$@"', "sh"]
        body["Cmd"] = [*(own.get("Entrypoint") or ()), *(own.get("Cmd") or ())]
    machine.create(body, deadline)


def try_image(engine: Engine, record: Record, deadline: Deadline) -> None:
    """Raises if a container of the registry's image does not listen."""
    settings: dict[str, Any] = {"Entrypoint": None, "Cmd": None, "Env": environment.shown(_environment(record))}
    with host_probe.probe(
        engine, record.name, image_of(record), deadline, HostConfig={"NetworkMode": "none"}, **settings
    ) as probe:
        probe.start(deadline)
        await_listening(probe, record, deadline)


def write_environment(machine: Machine, record: Record, deadline: Deadline) -> None:
    """Writes the secret variables to a file. Call it before each start, since a run may be killed after `create`."""
    hidden = environment.hidden(_environment(record))
    if hidden:
        machine.put("/", {_HIDDEN: hidden}, deadline)


def read_environment(machine: Machine, deadline: Deadline) -> dict[str, str]:
    """Returns the secret variables, which the engine does not show."""
    return environment.revealed(machine.read(f"/{_HIDDEN}", deadline) or b"")


def _environment(record: Record) -> dict[str, str]:
    local = registries.local_of(record)
    return {
        "REGISTRY_HTTP_ADDR": f":{local['container_port']}",
        # Version 3 would take port 5001 for this.
        "REGISTRY_HTTP_DEBUG_ADDR": "127.0.0.1:0",
        "REGISTRY_STORAGE_DELETE_ENABLED": "true",
        **registries.proxy_environment(local),
        **{key: value for key, value in record.env.items() if "proxy" in local and key.upper().endswith("_PROXY")},
    }


def await_listening(machine: Machine, record: Record, deadline: Deadline) -> None:
    """Waits until the registry listens, so that the next task can push. Without `cat`, it only has to stay up."""
    port = f":{registries.local_of(record)['container_port']:04X} "
    restarts = (machine.inspect(deadline) or {}).get("RestartCount")
    watching = deadline.within(_STAYS_SECONDS)

    def listening() -> None:
        data = machine.inspect(deadline) or {}
        if data.get("RestartCount") != restarts or data.get("State", {}).get("Status") != "running":
            raise RegistryDownError(f"The registry does not stay up. It said:\n{_last_words(machine, deadline)}")
        try:
            sockets = machine.execute(["cat", "/proc/net/tcp", "/proc/net/tcp6"], deadline).text
        except EngineError:
            sockets = ""
        # A container that ends under the command also shows no sockets.
        if port not in sockets and ("local_address" in sockets or watching.remaining > 0):
            raise NotYetError("it does not listen")

    deadline.within(_LISTENS_SECONDS).poll(listening, f"the registry {machine.name}", 0.1)


def _last_words(machine: Machine, deadline: Deadline) -> str:
    """Returns the end of the log, or the reason for a panic, which Go prints above its stack."""
    said = machine.console(deadline, tail=80)
    return next((line for line in reversed(said.splitlines()) if line.startswith("panic: ")), last_lines(said, 5))


def announce(kube: Kube, hosting: Mapping[str, str], deadline: Deadline) -> None:
    """Writes the ConfigMap local-registry-hosting, or deletes it if `hosting` is empty."""
    path = f"{_PUBLIC}/{_HOSTING}"
    if not hosting:
        kube.delete(path, deadline)
        return
    data = {"localRegistryHosting.v1": "".join(f"{key}: {json.dumps(value)}\n" for key, value in hosting.items())}
    body: Object = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _HOSTING}, "data": data}
    if not kube.update(path, lambda current: current.update(data=data), deadline):
        kube.create(_PUBLIC, body, deadline)
