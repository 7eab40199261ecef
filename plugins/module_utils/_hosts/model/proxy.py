"""A host's HTTP proxy, and the addresses that must bypass it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from ipaddress import ip_interface
from urllib.parse import urlsplit

from ..._core.codec import Data
from ..._core.errors import KubeError
from .fleet import Fleet
from .host import FleetHost

_NAMES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# Neither systemd nor a shell reads any of these as more than text.
_PLAIN = re.compile(r"[\w.,:/@%+=~*\[\]-]*", re.ASCII)


def parse_proxy(value: object) -> dict[str, str]:
    """Parses one URL for both protocols, or a mapping. Its errors never quote a value, which may hold a password."""
    given = value if isinstance(value, Mapping) else dict.fromkeys(_NAMES[:2], value)
    proxy = {}
    for key, entry in given.items():
        name = f"{str(key).upper().removesuffix('_PROXY')}_PROXY"
        if name not in _NAMES:
            raise KubeError(f"evenkeel_proxy has the key {key!r}; its keys are http_proxy, https_proxy and no_proxy.")
        text = ",".join(map(str, entry)) if isinstance(entry, list) else str(entry or "")
        text = re.sub(r"\s*,\s*", ",", text.strip())
        if not _PLAIN.fullmatch(text):
            raise KubeError(f"evenkeel_proxy's {name} has a space or a special character. Write it as %XX.")
        if text and name != "NO_PROXY" and not re.match(r"(https?|socks5h?)://.", text):
            raise KubeError(f"evenkeel_proxy's {name} must be a URL such as http://proxy.example.com:3128.")
        if text:
            proxy[name] = text
    return proxy


def complete_proxy(kept: Data, host: FleetHost, fleet: Fleet, inner: Iterable[str]) -> dict[str, object]:
    """Adds "proxy_env", for the node's services, to the kept settings.

    `inner` are the cluster's ranges and domain. Subnets are only ever added, so that a control plane that does not
    answer causes no restart.
    """
    proxy = kept.get("proxy") or {}
    if not proxy.keys() - {"NO_PROXY"}:
        return {key: value for key, value in kept.items() if key not in ("proxy_env", "subnets")}
    nearby = (_subnet(other) for other in (host, *fleet.control_planes))
    subnets = sorted({*kept.get("subnets", ()), *filter(None, nearby)})
    endpoint = urlsplit(f"//{kept.get('api_endpoint') or ''}").hostname
    direct = (*proxy.get("NO_PROXY", "").split(","), "localhost", "127.0.0.0/8", ".svc", *inner, *subnets, endpoint)
    env = {**proxy, "NO_PROXY": ",".join(dict.fromkeys(filter(None, direct)))}
    return {**kept, "subnets": subnets, "proxy_env": env}


def _subnet(host: FleetHost) -> str:
    own = (entry for entry in host.facts.system.addresses) if host.facts else ()
    return next((str(ip_interface(entry).network) for entry in own if entry.partition("/")[0] == host.address), "")
