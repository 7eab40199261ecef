"""The hosts.toml files that tell a node's containerd where to pull from, and the certificates that they name."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .mirrors import ANY, HUB, HUB_SERVER, PEM_KEYS, Sources, config_of, fingerprint, host_of


def hosts_files(sources: Sources) -> dict[str, str]:
    """Returns the files' texts by their paths below containerd's config_path, which it reads at every pull."""
    mirrors, files = dict(sources.get("mirrors", {})), {}
    if ANY in mirrors:
        # MicroK8s comes with a folder for it, which would hide the default one.
        mirrors.setdefault(HUB, mirrors[ANY])
    for host in {*mirrors, *(HUB if name == HUB_SERVER else name for name in sources.get("configs", {}))}:
        folder, pems = "_default" if host == ANY else host, dict[str, str]()
        lines = _tls_lines(config_of(sources, host), pems)
        urls = mirrors.get(host, {}).get("endpoint", ())
        for url in urls:
            lines += [f"[host.{toml_string(url)}]", 'capabilities = ["pull", "resolve"]']
            lines += ["override_path = true"] if urlsplit(url).path not in ("", "/v2") else []
            lines += _tls_lines(config_of(sources, host_of(url)), pems)
        # containerd 1 ignores a file without this table.
        lines += [] if urls else ["[host]"]
        texts = {**pems, "hosts.toml": "".join(f"{line}\n" for line in lines)}
        files.update({f"{folder}/{name}": text for name, text in texts.items()})
    return files


def _tls_lines(config: Mapping[str, Any], pems: dict[str, str]) -> list[str]:
    tls, paths = config.get("tls", {}), {}
    for key in PEM_KEYS:
        if key in tls:
            pems[pem_name(key, tls[key])] = tls[key]
        if key in tls or f"{key}_file" in tls:
            paths[key] = toml_string(tls.get(f"{key}_file") or pem_name(key, tls[key]))
    return [
        *([f"ca = {paths['ca']}"] if "ca" in paths else ()),
        *([f"client = [[{paths['cert']}, {paths['key']}]]"] if "cert" in paths else ()),
        *(["skip_verify = true"] if tls.get("insecure_skip_verify") else ()),
    ]


def pem_name(key: str, text: str) -> str:
    """Returns the file name for a certificate or a key, which changes with its content."""
    return f"evenkeel-{key}-{fingerprint({key: text})[:12]}.pem"


def toml_string(text: str) -> str:
    """Quotes a text for TOML. It escapes $ too, since MicroK8s replaces variables in its template."""
    return json.dumps(text, ensure_ascii=False).replace("$", r"\u0024").replace("\x7f", r"\u007f")
