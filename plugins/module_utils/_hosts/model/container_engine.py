"""A cluster in containers on an inventory host: which packages its engine takes, and how its API is reached."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from ..._core.errors import refusal
from ..._core.names import host_and_port, is_address, is_dns_name
from ..._core.ports import WILDCARDS

DOCKER, PODMAN = "docker", "podman"
SOCKETS = {DOCKER: "/var/run/docker.sock", PODMAN: "/run/podman/podman.sock"}
_EVERY_ADDRESS = "0.0.0.0"  # noqa: S104 - only when asked to expose the API
_ENGINES: dict[str, dict[str, tuple[str, ...]]] = {
    # Without the last two, which it only recommends, Podman's containers cannot find each other.
    "debian": {DOCKER: ("docker.io",), PODMAN: ("podman", "aardvark-dns", "nftables")},
    "rhel": {PODMAN: ("podman",)},
    "fedora": {DOCKER: ("moby-engine",), PODMAN: ("podman",)},
    "suse": {DOCKER: ("docker",), PODMAN: ("podman",)},
}
_LIBRARIES = {
    "debian": {"docker": "python3-docker", "yaml": "python3-yaml"},
    "rhel": {"docker": "python3-docker", "yaml": "python3-pyyaml"},
    "suse": {"docker": "python{python}-docker", "yaml": "python{python}-PyYAML"},
}


@dataclass(frozen=True)
class System:
    """The facts that decide which engine and which packages a host gets."""

    family: str
    # The ID of os-release.
    name: str
    # As 311, which is how SUSE names the packages of each Python.
    python: str
    engines: tuple[str, ...]
    # The Python modules that cannot be imported.
    lacking: tuple[str, ...]


def choose_engine(system: System, asked: str | None) -> str:
    """Returns the engine that was asked for, or else one that the host has, or else one that it has packages of."""
    return asked or next(iter((*system.engines, *_packaged(system))), DOCKER)


def packages(system: System, engine: str) -> tuple[str, ...]:
    """Returns the packages that the host lacks to run this engine, or refuses if it cannot get them."""
    needed = () if engine in system.engines else _packaged(system).get(engine)
    if system.family not in _LIBRARIES and (needed is None or system.lacking):
        message = f"{system.name} is not of the Debian, RHEL or SUSE family."
        raise refusal("no_engine", message, "Install the engine and the Python packages docker and PyYAML yourself.")
    if needed is None:
        raise refusal("no_engine", f"{system.name} has no package of {engine}.", "Install it yourself, or use podman.")
    return (*needed, *(_LIBRARIES[system.family][name].format(python=system.python) for name in system.lacking))


def _packaged(system: System) -> Mapping[str, tuple[str, ...]]:
    return _ENGINES.get("fedora" if system.name == "fedora" else system.family, {})


def api_names(node_ip: str, contact: str, default_address: str) -> list[str]:
    """Returns the names by which the controller may reach the host, the likeliest first.

    `contact` may be only an alias in SSH's configuration.
    """
    contact = contact.lower().removesuffix(".")
    names = (node_ip, contact) if node_ip else (contact, default_address)
    return list(dict.fromkeys(name for name in names if is_address(name) or is_dns_name(name)))


def exposing(given: Mapping[str, Any], node_ip: str, names: Sequence[str]) -> dict[str, Any]:
    """Returns the options of the cluster module that make its API answer by these names."""
    own = given.get("tls_sans") or []
    return {
        "api_address": given.get("api_address") or node_ip or _EVERY_ADDRESS,
        "tls_sans": [*(own.split(",") if isinstance(own, str) else own), *names],
    }


def with_proxy(env: Mapping[str, Any], proxy: Mapping[str, str]) -> dict[str, Any]:
    """Adds the proxy to the nodes' environment. The user's own variables win, in upper or lower case."""
    own = {str(name).upper() for name in env}
    return {**{name: value for name, value in proxy.items() if name not in own}, **env}


def api_urls(api_url: str, names: Sequence[str]) -> list[str]:
    """Returns the URLs for the controller to try.

    The cluster reports a loopback URL also when it listens on every address.
    """
    url = urlsplit(api_url)
    named = [f"https://{host_and_port(name, url.port or 443)}" for name in names]
    local = url.hostname in ("127.0.0.1", "::1", *WILDCARDS)
    return list(dict.fromkeys(named if local and named else (api_url, *named)))
