"""Telling a running node's containerd where to pull from."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...._core.commands import CommandError
from ...._core.deadline import Deadline, NotYetError, attempt
from ...._core.errors import KubeError, refusal
from ...._registries import containerd_config, containerd_files, mirrors
from ...._registries.mirrors import Sources
from ...engine.machine import Machine
from .containerd import CONFIG, FOLDER, dump_toml, parse_toml

HOSTS = f"{FOLDER}/certs.d"
_RESTART_SECONDS = 60
# A kubelet that looks while containerd is away takes some of its pods for lost, and makes them anew.
_RESTART = """
case $(systemctl is-active kubelet) in activ*) trap 'systemctl start kubelet' EXIT; systemctl stop kubelet ;; esac
systemctl reset-failed containerd
systemctl restart containerd
"""
_ANSWERS = "ctr --connect-timeout=3s plugins list | awk '$1 ~ /cri/ || $2 == \"cri\" { print $NF }'"


def with_sources(config: str, sources: Sources, node: str) -> tuple[str, str]:
    """Returns config.toml with a config_path and the registries' credentials, and the folder for hosts.toml files."""
    text = containerd_config.without_credentials(config)
    if not sources:
        return text, HOSTS
    try:
        document = parse_toml(text, f"{CONFIG} on {node}")
    except KubeError as error:
        raise error if error.problems else refusal("registries_clash", str(error), "Correct it.", node) from None
    registry = containerd_config.registry_table(text, document)
    folder = containerd_config.config_path(registry, sources, node)
    if folder and containerd_config.with_credentials(text, sources) == text:
        return text, folder
    # Written anew, the file has no inline tables, to which the block of credentials could not add.
    registry["config_path"] = registry["config_path"] if folder else HOSTS
    return containerd_config.with_credentials(dump_toml(document), sources), folder or HOSTS


def check(machine: Machine, sources: Sources, deadline: Deadline) -> None:
    """Refuses registries that clash with the node's config.toml, and changes nothing."""
    with_sources((machine.read(CONFIG, deadline) or b"").decode(), sources, machine.name)


def write(machine: Machine, sources: Sources, before: Mapping[str, Any], deadline: Deadline) -> dict[str, Any]:
    """Writes hosts.toml files and credentials. If containerd rejects the new settings, it gets the old ones back."""
    old = machine.run(["cat", CONFIG], deadline).text
    new, folder = with_sources(old, sources, machine.name)
    files = {f"{folder}/{name}": text.encode() for name, text in containerd_files.hosts_files(sources).items()}
    if files:
        machine.put("/", {path.lstrip("/"): content for path, content in files.items()}, deadline)
    stale = sorted(set(before.get("files", ())) - set(files))
    if stale:
        machine.shell('for file; do rm -f "$file"; rmdir "${file%/*}" 2>/dev/null || true; done', deadline, *stale)
    # A run may have ended between writing the settings and restarting.
    loaded = mirrors.fingerprint({"config": new})
    if new != old or before.get("config") != loaded:
        try:
            _restart_with(machine, new, deadline.within(_RESTART_SECONDS))
        except KubeError as error:
            attempt(lambda: _restart_with(machine, old, deadline.overtime(_RESTART_SECONDS)))
            raise KubeError(f"containerd did not take the registries, and has its earlier settings. {error}") from error
    return {"files": sorted(files), "config": loaded}


def _restart_with(machine: Machine, config: str, deadline: Deadline) -> None:
    machine.write(CONFIG, config.encode(), deadline)
    machine.shell(_RESTART, deadline)

    def serving() -> None:
        states = machine.shell(_ANSWERS, deadline).text.split()
        if not states:
            raise NotYetError("it does not answer")
        if "error" in states:
            raise CommandError("Its CRI plugin did not load.")

    deadline.poll(serving, f"containerd on {machine.name}", 0.2)
