"""The `registries` of a k3d file, as our option of that name."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ....._core.errors import KubeError
from ....._core.names import is_address
from ....model.config import REGISTRY
from ...config_files import documents
from ...config_files.reading import Reading
from ...config_files.schema import naming, validated

CREATE = {
    **dict.fromkeys(("name", "host", "hostPort", "image"), str),
    "proxy": dict.fromkeys(("remoteURL", "username", "password"), str),
    "volumes": [str],
    "enforcePortMatch": bool,
}
_REGISTRIES_YAML = {
    "mirrors": {str: {"endpoint": [str], "rewrite": {str: str}}},
    "configs": {
        str: {
            "auth": dict.fromkeys(("username", "password", "auth", "identity_token"), str),
            "tls": {**dict.fromkeys(("ca_file", "cert_file", "key_file"), str), "insecure_skip_verify": bool},
        }
    },
}
_PORT_INSIDE = 5000


def read(data: Mapping[str, Any], reading: Reading) -> None:
    found = {**_config(data.get("config", ""), reading), "use": data.get("use")}
    if data.get("create"):
        found["local"] = _local({} if data["create"] is True else data["create"], reading)
    reading.options["registries"] = {key: value for key, value in found.items() if value} or None


def _config(text: str, reading: Reading) -> dict[str, Any]:
    if not text.strip():
        return {}
    with naming("registries.config"):
        if "\n" not in text:
            # k3d looks in the working directory, where the file usually is; a task's is seldom that folder.
            path = os.path.expanduser(text)  # noqa: PTH111 - Path's raises for an unknown user
            here = os.path.exists(path)  # noqa: PTH110 - Path's raises for a long name
            text = documents.read_text(Path(path) if here else reading.folder / path, "the file")
        found = documents.load(text, "it", typed=False)
        if len(found) > 1:
            raise KubeError(f"it has {len(found)} documents, and takes one.")
    return dict(validated(found[0], _REGISTRIES_YAML, "registries.config")) if found else {}


def _local(data: Mapping[str, Any], reading: Reading) -> dict[str, Any]:
    host, proxy = data.get("host", ""), data.get("proxy", {})
    if host and not is_address(host):
        reading.ignore("registries.create.host", "a port is published on an address, not on a name", "Give an address.")
    if not is_address(host) and "local" not in (reading.given.get("registries") or ()):
        reading.for_nodes.append(REGISTRY)
    upstream = {"url": proxy.get("remoteURL"), "username": proxy.get("username"), "password": proxy.get("password")}
    local = {
        "name": data.get("name") or f"k3d-{reading.name}-registry",
        "address": host if is_address(host) else None,
        "port": None if data.get("hostPort") in ("random", "0") else data.get("hostPort"),
        "container_port": None if data.get("enforcePortMatch") else _PORT_INSIDE,
        "image": data.get("image"),
        "volumes": data.get("volumes"),
        "proxy": {key: value for key, value in upstream.items() if value},
    }
    return {key: value for key, value in local.items() if value}
