"""The files that tell a node's containerd where to pull from."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from .._core.errors import refusal
from .mirrors import ANY, HUB, HUB_SERVER, PEM_KEYS, Sources, config_of, fingerprint, host_of

_BEGIN, _END = "# BEGIN evenkeel.kube", "# END evenkeel.kube"
_OURS = re.compile(rf"^{_BEGIN}\n.*?^{_END}\n", re.DOTALL | re.MULTILINE)


def hosts_files(sources: Sources) -> dict[str, str]:
    """By their paths below containerd's config_path, which it reads at every pull."""
    mirrors, files = dict(sources.get("mirrors", {})), {}
    if ANY in mirrors:
        # MicroK8s comes with a folder for it, which would hide the default one.
        mirrors.setdefault(HUB, mirrors[ANY])
    for host in {*mirrors, *(HUB if name == HUB_SERVER else name for name in sources.get("configs", {}))}:
        folder, pems = "_default" if host == ANY else host, dict[str, str]()
        lines = _tls_lines(config_of(sources, host), pems)
        urls = mirrors.get(host, {}).get("endpoint", ())
        for url in urls:
            lines += [f"[host.{_quoted(url)}]", 'capabilities = ["pull", "resolve"]']
            lines += ["override_path = true"] if urlsplit(url).path not in ("", "/v2") else []
            lines += _tls_lines(config_of(sources, host_of(url)), pems)
        # containerd 1 ignores a file without this table.
        lines += [] if urls else ["[host]"]
        files.update({f"{folder}/{name}": text for name, text in {**pems, "hosts.toml": _text(lines)}.items()})
    return files


def with_sources(config: str, sources: Sources, folder: str, node: str) -> tuple[str, str]:
    """containerd's own settings with the credentials, which hosts.toml cannot hold; and the config_path they give."""
    text = _OURS.sub("", config)
    plugin = (
        "io.containerd.cri.v1.images" if re.search(r"(?m)^version *= *[3-9]", text) else "io.containerd.grpc.v1.cri"
    )
    table = f"plugins.{_quoted(plugin)}.registry"
    start = rf"""(?m)^[ \t]*\[plugins\.["']{re.escape(plugin)}["']\.registry"""
    header = re.search(rf"{start}\].*\n((?:(?![ \t]*\[).*\n)*)", text + "\n")
    path = re.search(r"""(?m)^[ \t]*config_path *= *["']([^"':]*).*$""", header[1] if header else "")
    lines = []
    if path and path[1]:
        folder = path[1]
    elif sources:
        if re.search(rf"{start}\.mirrors\.", text):
            message = f"containerd on {node} has registry.mirrors in its settings, and cannot also read hosts.toml."
            raise refusal("registries_clash", message, "Move those mirrors into registries.", node)
        setting = f"config_path = {_quoted(folder)}"
        if header:
            body = header[1].replace(path[0], setting) if path else f"{setting}\n{header[1]}"
            text = f"{text}\n"[: header.start(1)] + body + text[header.end(1) :]
        else:
            lines += [f"[{table}]", setting]
    for host in sorted({HUB_SERVER if name == HUB else name for name in sources.get("configs", {})}):
        auth = config_of(sources, host).get("auth")
        if auth and re.search(rf"""{start}\.configs\.["']{re.escape(host)}["']\.auth""", text):
            message = f"containerd on {node} already has credentials for {host} in its settings."
            raise refusal("registries_clash", message, "Keep them in one place.", node)
        if auth:
            lines.append(f"[{table}.configs.{_quoted(host)}.auth]")
            lines += [f"{key.replace('_', '')} = {_quoted(value)}" for key, value in sorted(auth.items())]
    return (text.rstrip("\n") + "\n" + _text([_BEGIN, *lines, _END]) if lines else text), folder


def _tls_lines(config: Mapping[str, Any], pems: dict[str, str]) -> list[str]:
    tls, paths = config.get("tls", {}), {}
    for key in PEM_KEYS:
        if key in tls:
            pems[pem_name(key, tls[key])] = tls[key]
        if key in tls or f"{key}_file" in tls:
            paths[key] = _quoted(tls.get(f"{key}_file") or pem_name(key, tls[key]))
    return [
        *([f"ca = {paths['ca']}"] if "ca" in paths else ()),
        *([f"client = [[{paths['cert']}, {paths['key']}]]"] if "cert" in paths else ()),
        *(["skip_verify = true"] if tls.get("insecure_skip_verify") else ()),
    ]


def pem_name(key: str, text: str) -> str:
    return f"evenkeel-{key}-{fingerprint({key: text})[:12]}.pem"


def _quoted(text: str) -> str:
    """As TOML, and safe from MicroK8s, which replaces variables in its template."""
    return json.dumps(text, ensure_ascii=False).replace("$", r"\u0024").replace("\x7f", r"\u007f")


def _text(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in lines)
