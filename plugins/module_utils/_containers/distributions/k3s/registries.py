"""The registries.yaml of a node container, which k3s reads as it starts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...._core.deadline import Deadline
from ...._core.yaml_values import as_yaml
from ...._k3s.paths import CONFIG_FOLDER, RANCHER
from ...._registries.containerd_files import pem_name
from ...._registries.mirrors import PEM_KEYS, Sources
from ...engine.machine import Machine


def write(machine: Machine, sources: Sources, before: Mapping[str, Any], deadline: Deadline) -> dict[str, Any]:
    files = {f"k3s/{name}": text.encode() for name, text in files_for(sources, CONFIG_FOLDER).items()}
    # Nothing can be deleted from a stopped container.
    machine.put(RANCHER, {**dict.fromkeys(before.get("files", ()), b""), **files}, deadline)
    return {"files": sorted(files)}


def files_for(sources: Sources, folder: str) -> dict[str, str]:
    """Returns registries.yaml and the certificates that it names, by their paths below k3s's config folder."""
    files, configs = {}, {}
    for host, config in sources.get("configs", {}).items():
        tls = dict(config.get("tls", {}))
        for key in PEM_KEYS:
            if key in tls:
                name = f"registries.d/{pem_name(key, tls[key])}"
                files[name], tls[f"{key}_file"] = tls.pop(key), f"{folder}/{name}"
        configs[host] = {**config, **({"tls": tls} if tls else {})}
    content = {"mirrors": sources.get("mirrors", {}), "configs": configs}
    return {**files, "registries.yaml": as_yaml(content, indent=2) + "\n"}
