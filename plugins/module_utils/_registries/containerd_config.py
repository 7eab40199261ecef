"""The part of containerd's config.toml that is about registries: config_path, and credentials.

hosts.toml cannot hold credentials. They go in a marked block at the end of config.toml, which a host can replace
without a TOML parser. Whoever has a parser first checks the rest of the file with `config_path`.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .._core.errors import refusal
from .containerd_files import toml_string
from .mirrors import HUB, HUB_SERVER, Sources, config_of

_BEGIN, _END = "# BEGIN evenkeel.kube", "# END evenkeel.kube"
_OUR_BLOCK = re.compile(rf"^{_BEGIN}\n.*?^{_END}\n", re.DOTALL | re.MULTILINE)
_FORMAT_3_OR_LATER = re.compile(r"""(?m)^[ \t]*["']?version["']?[ \t]*=[ \t]*[3-9]""")
_CONFIG_PATH = re.compile(r"""(?m)^[^#\n]*\bconfig_path["']?[ \t]*=[ \t]*["']([^"':\n]+)""")


def without_credentials(config: str) -> str:
    return _OUR_BLOCK.sub("", config)


def with_credentials(config: str, sources: Sources) -> str:
    """Returns the text with the credentials of these registries in place of those that we wrote before."""
    text, lines = without_credentials(config), []
    for host, auth in _credentials(sources).items():
        lines.append(f"[plugins.{toml_string(_plugin(text))}.registry.configs.{toml_string(host)}.auth]")
        lines += [f"{key.replace('_', '')} = {toml_string(value)}" for key, value in sorted(auth.items())]
    return "\n".join((text.rstrip("\n"), _BEGIN, *lines, _END, "")) if lines else text


def registry_table(config: str, document: dict[str, Any]) -> dict[str, Any]:
    """Returns the table `registry` of the document that was parsed from `config`, and adds it if it is missing."""
    table = document
    for key in ("plugins", _plugin(config), "registry"):
        table = table.setdefault(key, {})
        if not isinstance(table, dict):
            raise refusal("registries_clash", f"In containerd's settings, {key} is not a table.", "Correct that.")
    return table


def config_path(registry: Mapping[str, Any], sources: Sources, node: str) -> str:
    """Returns the folder in which containerd looks for hosts.toml, if it has one. Refuses settings that clash."""
    folder = str(registry.get("config_path", "")).partition(":")[0]
    if not folder and registry.get("mirrors"):
        message = f"containerd on {node} has registry.mirrors in its settings, and cannot also read hosts.toml."
        raise refusal("registries_clash", message, "Move those mirrors into registries.", node)
    for host in _credentials(sources):
        if "auth" in registry.get("configs", {}).get(host, ()):
            message = f"containerd on {node} already has credentials for {host} in its settings."
            raise refusal("registries_clash", message, "Keep them in one place.", node)
    return folder


def sole_config_path(config: str) -> str:
    """Returns the folder that the text sets as config_path, without a parser. It is empty unless there is just one."""
    folders = set(_CONFIG_PATH.findall(without_credentials(config)))
    return str(folders.pop()) if len(folders) == 1 else ""


def _plugin(config: str) -> str:
    return "io.containerd.cri.v1.images" if _FORMAT_3_OR_LATER.search(config) else "io.containerd.grpc.v1.cri"


def _credentials(sources: Sources) -> dict[str, Mapping[str, str]]:
    hosts = sorted({HUB_SERVER if name == HUB else name for name in sources.get("configs", {})})
    return {host: auth for host in hosts if (auth := config_of(sources, host).get("auth"))}
