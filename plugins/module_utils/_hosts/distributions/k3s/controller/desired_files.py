"""The files that a host's k3s should have, and how they differ from those that it has."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ....._core.codec import Data
from ....._k3s import paths
from ....._k3s.settings import Values, config_file
from ....model.host import Drift, FleetHost
from ...controller.yaml_text import mapping
from ..host.installed import text_digest, unquoted
from ..layout import ENVIRONMENT_FILE, Layout
from . import agent_token
from .settings import SettingLayers, differing


def desired_files(desired: SettingLayers, kept: Data, layout: Layout, host: FleetHost) -> tuple[Data, Data]:
    """Returns the text, by path, of the files that need a restart and of those that do not.

    A file with no text is to be deleted.
    """
    restarting = {
        layout.inherited: config_file(desired.inherited).decode() if desired.inherited else "",
        layout.settings: config_file(desired.ours).decode() if desired.ours else "",
        ENVIRONMENT_FILE: _environment(kept, {} if host.is_new else desired.env),
    }
    if "registries" in kept:
        restarting[paths.REGISTRIES] = kept["registries"]
    prefix = layout.manifest("").removesuffix(".yaml")
    old = [path for path in host.installation.files if path.startswith(prefix)] if host.installation else []
    before = host.record.settings if host.record else {}
    old += (f"{layout.manifests}/{name}" for name in before.get("extra_manifests", ()))
    manifests = {layout.manifest(name): text for name, text in kept.get("manifests", {}).items()}
    manifests.update((f"{layout.manifests}/{name}", text) for name, text in kept.get("extra_manifests", {}).items())
    restarting.update({**dict.fromkeys(before.get("registry_files", ()), ""), **kept.get("registry_files", {})})
    drop_in = layout.drop_in_text(forgets_passwords=agent_token.may_differ(host, kept, layout, desired.effective))
    return restarting, {layout.drop_in: drop_in, **dict.fromkeys(old, ""), **manifests}


def _environment(kept: Data, theirs: Mapping[str, str]) -> str:
    """Returns our environment file: the proxy, and the variables that the unit's own file does not already give."""
    given = {**kept.get("inherited_env", {}), **kept.get("env", {})}
    env = {name: value for name, value in given.items() if theirs.get(name) != unquoted(value)}
    return "".join(f"{name}={value}\n" for name, value in {**env, **kept.get("proxy_env", {})}.items())


def _has_file(host: FleetHost, path: str, text: str) -> bool:
    found = host.installation
    if found and path not in found.files and path in found.facts.get("digests", ()):
        return bool(text) and found.facts["digests"][path] == text_digest(text)
    return (found.files if found else {}).get(path, "") == text


def drift_of(
    host: FleetHost, now: SettingLayers, desired: SettingLayers, settings: Data, package: tuple[str, ...]
) -> Drift:
    """Returns the names of what differs on the host, split by whether it needs a restart."""
    present = host.installation.files if host.installation else {}
    restart = [*differing(now.inherited, desired.inherited), *differing(now.ours, desired.ours)]
    text, sent = settings["files"].get(paths.REGISTRIES), settings["kept"].get("registry_files", {})
    changed = text is not None and mapping(text, "k3s_registries") != _registries(present.get(paths.REGISTRIES, ""))
    if changed or not all(_has_file(host, path, pem) for path, pem in sent.items()):
        restart.append("registries")
    if present.get(ENVIRONMENT_FILE, "") != settings["files"][ENVIRONMENT_FILE]:
        restart.append("environment" if "env" in settings["kept"] else "proxy")
    if host.record is None:
        return Drift(tuple(restart), ("take it over", *package))
    quiet = [
        path.rpartition("/")[2] + ("" if text else " goes, and its objects stay")
        for path, text in settings["quiet_files"].items()
        if not _has_file(host, path, text)
    ]
    quiet += ["its unit is missing"] if now.layout and now.layout.unit_path not in present else []
    quiet += ["copies of our files"] if host.installation and host.installation.facts.get("uncopied") else []
    if not (restart or quiet) and without_empty(host.record.settings) != without_empty(settings["kept"]):
        quiet.append("its record")
    return Drift(tuple(restart), (*quiet, *package))


def without_empty(kept: Data) -> dict[str, Any]:
    """Returns the settings that are not empty. One for servers alone is empty on an agent, which is no change."""
    return {name: value for name, value in kept.items() if value}


def _registries(text: str) -> Values:
    return mapping(text, paths.REGISTRIES)
