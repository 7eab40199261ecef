"""The variables of a cluster's containers. Those with a password go into a file, since an engine shows the others."""

from __future__ import annotations

import shlex
from collections.abc import Mapping

from ..._model.dual_stack import ipv6_for
from . import settings
from .capabilities import Capabilities
from .record import ContainerNode, Record

_NEVER_PROXIED = ("localhost", "127.0.0.1", ".svc", ".svc.cluster", ".svc.cluster.local")


def node_environment(record: Record, capabilities: Capabilities, node: ContainerNode) -> dict[str, str]:
    """Returns a container's variables. With a proxy, NO_PROXY gets the whole subnet, which covers later nodes too."""
    own = record.config.of(node.name, node.role).get("env", {})
    # A proxy from the task's environment gives way to the file's, in either spelling.
    overruled = {name.upper() for name in own if name.upper().endswith("_PROXY")}
    env = {**{name: value for name, value in record.env.items() if name not in overruled}, **own}
    proxies = {name: env.get(name) or env.get(name.lower()) for name in ("HTTP_PROXY", "HTTPS_PROXY")}
    if not any(proxies.values()):
        return env
    given = f"{env.get('NO_PROXY', '')},{env.get('no_proxy', '')}".replace(" ", ",").split(",")
    ours = (
        record.subnet,
        *settings.inner_ranges(record, capabilities),
        *_NEVER_PROXIED,
        record.balancer,
        *capabilities.host_names,
    )
    ipv6 = ("::1", ipv6_for(record.subnet)) if record.config.has_ipv6 else ()
    proxies["NO_PROXY"] = ",".join(dict.fromkeys(filter(None, (*ours, *ipv6, *given))))
    return {**env, **{spelling: value for name, value in proxies.items() if value for spelling in (name, name.lower())}}


def shown(env: Mapping[str, str]) -> list[str]:
    """Returns the variables without a password as NAME=VALUE, the form that an engine takes."""
    return [f"{name}={value}" for name, value in env.items() if not _has_password(name, value)]


def hidden(env: Mapping[str, str]) -> bytes:
    """Returns a file with the variables that have a password, which both a shell and systemd can read."""
    return "".join(
        f"{name}={shlex.quote(value)}\n" for name, value in env.items() if _has_password(name, value)
    ).encode()


def revealed(file: bytes) -> dict[str, str]:
    """Parses the file that `hidden` returns."""
    return dict(entry.partition("=")[::2] for entry in shlex.split(file.decode()))


def _has_password(name: str, value: str) -> bool:
    return name == "REGISTRY_PROXY_PASSWORD" or (
        name.upper() in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY") and "@" in value
    )


def reading(path: str) -> str:
    """Returns a line of shell that exports the variables in that file, if it exists."""
    return f"set -a; [ ! -e {path} ] || . {path}; set +a"
