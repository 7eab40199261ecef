"""Installs, configures and starts Docker or Podman as a system service of this host."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping, Sequence

from ..._core.commands import CommandError
from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..._core.packages import require
from ..model.container_engine import DOCKER, PODMAN, SOCKETS, System
from .host import Host
from .packages import install_packages, proxy_variables
from .systemd import UNITS, reload_units

_MAIN_UNIT = {DOCKER: "docker.service", PODMAN: "podman.socket"}
_BOOT_UNIT = "podman-restart.service"
_BOOT_FILE = f"{UNITS}/{_BOOT_UNIT}.d/evenkeel.conf"
_HEADER = "# Written by evenkeel.kube.\n"
_BOOT_TEXT = f"""{_HEADER}# This Podman's own unit covers only the restart policy always.
[Service]
ExecStart=/usr/bin/podman start --all --filter label=evenkeel.format --filter restart-policy=unless-stopped
"""
# Outlives a run that is killed between changing the proxy and restarting the engine, but not a reboot.
_RESTART_DUE = "/run/evenkeel-engine-restart"


def read_system(host: Host, family: str, deadline: Deadline) -> System:
    """Returns the host's operating system, the engines that it has, and the Python packages that it lacks."""
    name = host.read_variables("/etc/os-release").get("ID", "").strip()
    engines = tuple(
        engine
        for engine, socket in SOCKETS.items()
        # podman-docker links Docker's socket to its own.
        if _has_unit(host, _MAIN_UNIT[engine], deadline) or (host.has(socket) and not host.path(socket).is_symlink())
    )
    python = f"{sys.version_info.major}{sys.version_info.minor}"
    lacking = tuple(module for module in ("docker", "yaml") if not _can_import(module))
    return System(family, name or "This system", python, engines, lacking)


def _can_import(module: str) -> bool:
    try:
        require(module)
    except KubeError:
        return False
    return True


def _systemctl(host: Host, deadline: Deadline, *words: str) -> str:
    return host.run(["systemctl", *words], deadline, check=False).text.strip()


def _has_unit(host: Host, unit: str, deadline: Deadline) -> bool:
    return _systemctl(host, deadline, "show", "--value", "-p", "LoadState", unit) in ("loaded", "masked")


def install(host: Host, found: System, names: Sequence[str], proxy: Mapping[str, str], deadline: Deadline) -> None:
    """Installs these packages, after enabling EPEL where python3-docker has to come from there."""
    if found.family == "rhel" and "docker" in found.lacking:
        listed = host.run(["dnf", "-q", "info", "python3-docker"], deadline, check=False, env=proxy_variables(proxy))
        if listed.status:
            try:
                install_packages(host, found.family, ["epel-release"], deadline, proxy)
            except CommandError as error:
                raise CommandError(f"{error}\npython3-docker is in EPEL. Enable that repository.") from error
    install_packages(host, found.family, names, deadline, proxy)


def proxy_files(host: Host, engine: str, proxy: Mapping[str, str]) -> dict[str, str]:
    """Returns the new text, by path, of the files that must change for the engine to use this proxy."""
    stem = f"{UNITS}/{engine}.service.d/evenkeel-proxy"
    direct = ",".join(filter(None, ("localhost,127.0.0.0/8", proxy.get("NO_PROXY"))))
    lines = [f"{name}={value}\n" for name, value in sorted({**proxy, "NO_PROXY": direct}.items())] if proxy else []
    # Any user can read a unit's own variables, and these may hold a password.
    desired = {f"{stem}.env": "".join((_HEADER, *lines)), f"{stem}.conf": f"[Service]\nEnvironmentFile={stem}.env\n"}
    if not proxy and not host.has(f"{stem}.conf"):
        return {}
    return {path: text for path, text in desired.items() if host.read(path) != text}


def write_proxy(host: Host, files: Mapping[str, str], deadline: Deadline, *, installed: bool) -> None:
    """Writes the result of `proxy_files`. An engine that is already `installed` is then due for a restart."""
    if installed:
        host.write(_RESTART_DUE, "")
    for path, text in files.items():
        host.write(path, text, 0o600 if path.endswith(".env") else 0o644)
    reload_units(host, deadline)


def restart_is_due(host: Host) -> bool:
    return host.has(_RESTART_DUE)


def restart(host: Host, engine: str, deadline: Deadline) -> None:
    reload_units(host, deadline)
    host.run(["systemctl", "try-restart", f"{engine}.service"], deadline)
    host.remove(_RESTART_DUE)


def is_down(host: Host, engine: str, deadline: Deadline) -> bool:
    """Returns whether the engine's unit is inactive. False if it has no such unit, as when it is a snap."""
    unit = _MAIN_UNIT[engine]
    return _has_unit(host, unit, deadline) and _systemctl(host, deadline, "is-active", unit) != "active"


def start(host: Host, engine: str, deadline: Deadline) -> None:
    _systemctl(host, deadline, "reset-failed", _MAIN_UNIT[engine])
    host.run(["systemctl", "start", _MAIN_UNIT[engine]], deadline)


def disabled_units(host: Host, engine: str, deadline: Deadline) -> list[str]:
    """Returns the engine's units that would not start at boot."""
    units = (_MAIN_UNIT[engine], _BOOT_UNIT) if engine == PODMAN else (_MAIN_UNIT[engine],)
    return [unit for unit in units if _systemctl(host, deadline, "is-enabled", unit) in ("disabled", "enabled-runtime")]


def enable(host: Host, unit: str, deadline: Deadline) -> None:
    host.run(["systemctl", "enable", unit], deadline)


def boot_drop_in_differs(host: Host, engine: str, deadline: Deadline) -> bool:
    """Returns whether the drop-in that makes Podman start our containers at boot must be added or removed.

    Older Podman needs it. After an upgrade it must go, because newer Podman knows which containers were stopped.
    """
    unit = _systemctl(host, deadline, "cat", _BOOT_UNIT) if engine == PODMAN else ""
    covered = re.search("should-start-on-boot|unless-stopped", unit.replace(_BOOT_TEXT.strip(), ""))
    return bool(unit) and bool(covered) == host.has(_BOOT_FILE)


def toggle_boot_drop_in(host: Host, deadline: Deadline) -> None:
    """Adds that drop-in if it is missing, and removes it if it is there."""
    if host.has(_BOOT_FILE):
        host.remove(_BOOT_FILE)
    else:
        host.write(_BOOT_FILE, _BOOT_TEXT, 0o644)
    reload_units(host, deadline)
