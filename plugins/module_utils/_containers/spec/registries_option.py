"""Parsing the option `registries`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..._core.errors import KubeError
from ..._core.names import checked_address, checked_name
from ..._core.options import as_text
from ..._core.ports import LOOPBACK, checked_port
from ..._model.images import full_name
from ..._registries import mirrors
from ..._registries.mirrors import section
from ..model.mounts import absolute, parse_mounts
from ..model.registries import Data

_USED = re.compile(r"(?:https?://)?([A-Za-z0-9][\w.-]*)(?::([0-9]+))?", re.ASCII)


def parse_registries(given: Mapping[Any, Any], *, cwd: str = "/", home: str = "/") -> Data:
    """Parses the option `registries`."""
    data = section(given, "registries", ("mirrors", "configs", "local", "use"))
    parsed = mirrors.parse_sources(data, "registries", lambda path: absolute(path, cwd, home))
    local = str(data.get("local", False)).lower()
    if local not in ("false", "no"):
        parsed["local"] = _local({} if local in ("true", "yes") else data["local"], cwd, home)
    used = data.get("use") or []
    if used:
        parsed["use"] = [_used(entry) for entry in (used if isinstance(used, list) else [used])]
    return parsed


def _local(given: object, cwd: str, home: str) -> Data:
    where = "registries.local"
    data = section(given, where, ("name", "port", "address", "container_port", "image", "volumes", "proxy"))
    texts = {key: as_text(data[key], f"{where}.{key}").strip() for key in data if key not in ("volumes", "proxy")}
    local: dict[str, Any] = {key: checked_port(texts[key], f"{where}.{key}") for key in texts if key.endswith("port")}
    local["address"] = checked_address(texts.get("address", LOOPBACK), f"{where}.address")
    if "name" in texts:
        local["name"] = checked_name(texts["name"], "registry's name")
    if "image" in texts:
        if full_name(texts["image"]) is None:
            raise KubeError(f"{where}.image {texts['image']!r} is not [REGISTRY/]NAME[:TAG][@DIGEST], in lower case.")
        local["image"] = texts["image"]
    if data.get("volumes"):
        listed = data["volumes"] if isinstance(data["volumes"], list) else [data["volumes"]]
        local["volumes"] = [str(mount) for mount in parse_mounts(listed, cwd=cwd, home=home)]
    proxy = section(data.get("proxy"), f"{where}.proxy", ("url", "username", "password"))
    if proxy:
        local["proxy"] = {key: as_text(value, f"{where}.proxy.{key}") for key, value in proxy.items() if value != ""}
        # Some images take "*" for every registry.
        if local["proxy"].get("url") != mirrors.ANY:
            local["proxy"]["url"] = mirrors.parse_url(proxy.get("url", ""), f"{where}.proxy.url")
        elif "image" not in local:
            raise KubeError(f"{where}.proxy.url is '*', and the default image caches one registry. Set its image.")
    return local


def _used(entry: object) -> Data:
    found = _USED.fullmatch(as_text(entry, "an entry of registries.use").strip())
    if found is None:
        raise KubeError(f"The registries.use entry {str(entry).rpartition('@')[2]!r} is not CONTAINER[:PORT].")
    return {"name": found[1], **({"port": checked_port(found[2], "In registries.use, the port")} if found[2] else {})}
