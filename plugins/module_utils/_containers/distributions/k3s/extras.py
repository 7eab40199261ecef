"""What a k3d config gives a node besides k3s's settings: files, and its container's limits."""

from __future__ import annotations

import base64
from typing import Any

from ...model.record import ContainerNode
from ..base import Cluster
from .entrypoint import MEMORY_VARIABLE


def complete_body(body: dict[str, Any], own: dict[str, Any]) -> None:
    """Adds a node's labels, volumes and limits from the config to the request that creates its container."""
    host, memory = body["HostConfig"], own.get("serversMemory") or own.get("agentsMemory")
    body["Labels"].update(own.get("runtime.labels", {}))
    if "volumes" in own:
        body["Volumes"] = own["volumes"]
    if memory:
        host["Memory"] = memory
        body["Env"].append(f"{MEMORY_VARIABLE}={memory // 1024}")
    if "ulimits" in own:
        host["Ulimits"] = [{"Name": name, "Soft": soft, "Hard": hard} for name, (soft, hard) in own["ulimits"].items()]
    if "gpuRequest" in own:
        host["DeviceRequests"] = [own["gpuRequest"]]
    if own.get("hostPidMode"):
        # Podman refuses an init process that cannot be the first.
        host.update(PidMode="host", Init=False)


def write_files(cluster: Cluster, node: ContainerNode) -> None:
    """Copies the config's `files` into a node, which may be stopped."""
    volumes = cluster.distribution.capabilities.volumes.values()
    for path, content in cluster.record.config.of(node.name, node.role).get("files", {}).items():
        # Podman reaches a stopped container's volume only through the folder that it is given.
        folder = next((volume for volume in volumes if path.startswith(f"{volume}/")), "/")
        files = {path.removeprefix(folder).lstrip("/"): base64.b64decode(content)}
        cluster.machine(node.name).put(folder, files, cluster.deadline, mode=0o644)
