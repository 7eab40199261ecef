"""Mirrors, credentials and certificates for registries, in the shape of k3s's registries.yaml, checked."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from .._core.errors import KubeError
from .._core.options import as_text, check_keys
from .._core.ports import checked_port

# Has the keys mirrors and configs, where it has anything for them.
Sources = Mapping[str, Any]
ANY = "*"
HUB, HUB_SERVER = "docker.io", "registry-1.docker.io"
PEM_KEYS = ("ca", "cert", "key")
_HOST = re.compile(r"(?:[a-z0-9_](?:[a-z0-9_.-]*[a-z0-9])?|\[[0-9a-f:]+\])(?::([0-9]+))?")
_PEM = re.compile(r"-----BEGIN ([A-Z ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def section(value: object, where: str, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
    """Checks that a value is a mapping, and returns it. With `keys`, it may have no others, and nulls are dropped.

    No error quotes a value, which may be secret.
    """
    if value in (None, ""):
        return {}
    if not isinstance(value, Mapping):
        raise KubeError(f"{where} must be a mapping.")
    if keys is None:
        return {str(key): entry for key, entry in value.items()}
    try:
        check_keys(value, (), keys)
    except KubeError as error:
        raise KubeError(f"{where} is not valid: {error}") from error
    return {key: entry for key, entry in value.items() if entry is not None}


def parse_sources(given: Mapping[str, Any], option: str, locate: Callable[[str], str] = str) -> dict[str, Any]:
    """Checks and normalises mirrors and configs. `locate` may make the path of a certificate's file absolute."""
    parsed: dict[str, Any] = {}
    for key, parse in (("mirrors", _mirror), ("configs", lambda entry, where: _config(entry, where, locate))):
        for typed, entry in section(given.get(key), f"{option}.{key}").items():
            host = _host(typed, f"{option}.{key}")
            if host in parsed.setdefault(key, {}):
                raise KubeError(f"{option}.{key} has {host} twice.")
            parsed[key][host] = parse(entry, f"{option}.{key}.{host}")
    if "auth" in parsed.get("configs", {}).get(ANY, {}):
        raise KubeError(f"{option}.configs.* cannot have auth: credentials are for one registry.")
    return parsed


def parse_url(value: object, where: str) -> str:
    """Returns an endpoint as a full URL. The default scheme is HTTPS, as in k3s, or HTTP for a port on localhost."""
    text = as_text(value, where).strip()
    if "@" in text:
        raise KubeError(f"{where} holds credentials. Give them as username and password.")
    plain = re.match(r"(localhost|127\.0\.0\.1):(?!443\b)", text)
    url = text if "://" in text else f"{'http' if plain else 'https'}://{text}"
    found = re.fullmatch(r"(https?)://([^/]+)(/[\w./~%+:-]*)?", url, re.ASCII | re.IGNORECASE)
    if found is None or found[2] == ANY:
        raise KubeError(f"{where} has {text!r}, which is not a URL such as https://HOST[:PORT][/PATH].")
    return f"{found[1].lower()}://{_host(found[2], where)}{(found[3] or '').rstrip('/')}"


def host_of(url: str) -> str:
    return urlsplit(url).netloc


def config_of(sources: Sources, host: str) -> Mapping[str, Any]:
    """Returns a registry's credentials and TLS settings. Docker Hub's are found under either of its names."""
    configs = sources.get("configs", {})
    names = (HUB_SERVER, HUB) if host in (HUB, HUB_SERVER) else (host,)
    return next((configs[name] for name in names if name in configs), {})


def check_no_rewrites(sources: Sources, option: str, distribution: str) -> None:
    for host, mirror in sources.get("mirrors", {}).items():
        if "rewrite" in mirror:
            raise KubeError(
                f"{option}.mirrors.{host}.rewrite needs k3s's own containerd, which {distribution} lacks. "
                "To add a prefix to names, end the endpoint with /v2/PREFIX."
            )


def node_paths(sources: Sources) -> list[str]:
    """Returns the paths of the certificates and keys that the nodes must already have."""
    settings = [config.get("tls", {}) for config in sources.get("configs", {}).values()]
    return sorted({tls[f"{key}_file"] for tls in settings for key in PEM_KEYS if f"{key}_file" in tls})


def secrets_in(sources: Sources) -> list[str]:
    found = []
    for config in sources.get("configs", {}).values():
        auth = config.get("auth", {})
        found += [value for key, value in auth.items() if key != "username"]
        if "password" in auth:
            found.append(base64.b64encode(f"{auth['username']}:{auth['password']}".encode()).decode())
        found += config.get("tls", {}).get("key", "").splitlines()[1:-1]
    return found


def fingerprint(data: Mapping[str, Any]) -> str:
    """Returns a checksum of the data, or an empty text if there is none."""
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest() if data else ""


def _host(typed: str, where: str) -> str:
    host = typed.strip().lower()
    found = _HOST.fullmatch(host)
    if host != ANY and found is None:
        shown = typed.rpartition("@")[2]
        raise KubeError(f"{where} has {shown!r}, which is not HOST[:PORT]. Leave out any scheme and path.")
    if found and found[1]:
        checked_port(found[1], f"In {where}, the port")
    return host


def _mirror(entry: object, where: str) -> dict[str, Any]:
    given = section(entry, where, ("endpoint", "rewrite"))
    listed = given.get("endpoint") or []
    urls = [parse_url(url, f"{where}.endpoint") for url in (listed if isinstance(listed, list) else [listed])]
    rewrite = {
        key: as_text(to, f"{where}.rewrite") for key, to in section(given.get("rewrite"), f"{where}.rewrite").items()
    }
    return {"endpoint": list(dict.fromkeys(urls)), **({"rewrite": rewrite} if rewrite else {})}


def _config(entry: object, where: str, locate: Callable[[str], str]) -> dict[str, Any]:
    given = section(entry, where, ("auth", "tls"))
    parts = {"auth": _auth(given.get("auth"), f"{where}.auth"), "tls": _tls(given.get("tls"), f"{where}.tls", locate)}
    return {key: part for key, part in parts.items() if part}


def _auth(entry: object, where: str) -> dict[str, str]:
    given = section(entry, where, ("username", "password", "auth", "identity_token"))
    # A value that was read from a file ends with that file's last line break.
    auth = {key: as_text(value, f"{where}.{key}").rstrip("\r\n") for key, value in given.items() if value != ""}
    if ("username" in auth) != ("password" in auth):
        raise KubeError(f"{where} needs both username and password.")
    if "auth" in auth and b":" not in _decoded(auth["auth"]):
        raise KubeError(f"{where}.auth must be USERNAME:PASSWORD in base64.")
    return auth


def _tls(entry: object, where: str, locate: Callable[[str], str]) -> dict[str, Any]:
    given = section(entry, where, (*PEM_KEYS, *(f"{key}_file" for key in PEM_KEYS), "insecure_skip_verify"))
    tls: dict[str, Any] = {}
    for key in PEM_KEYS:
        text, path = given.get(key), given.get(f"{key}_file")
        if text and path:
            raise KubeError(f"{where} has both {key} and {key}_file.")
        if text:
            tls[key] = parse_pem(
                as_text(text, f"{where}.{key}"),
                key,
                f"{where}.{key}",
                f"Name a file as {key}_file, or read it with lookup('file', PATH).",
            )
        elif path:
            tls[f"{key}_file"] = locate(as_text(path, f"{where}.{key}_file").strip())
            if not tls[f"{key}_file"].startswith("/"):
                raise KubeError(f"{where}.{key}_file must be an absolute path in the nodes. For PEM text, use {key}.")
    if len({name.removesuffix("_file") for name in tls} & {"cert", "key"}) == 1:
        raise KubeError(f"{where} needs both a client's certificate and its key.")
    skip = _BOOLEANS.get(str(given.get("insecure_skip_verify", False)).lower())
    if skip is None:
        raise KubeError(f"{where}.insecure_skip_verify must be true or false.")
    return {**tls, **({"insecure_skip_verify": True} if skip else {})}


def parse_pem(text: str, key: str, where: str, hint: str) -> str:
    """Returns the certificates or the key in a text as clean PEM, without what editors and YAML add."""
    label = "PRIVATE KEY" if key == "key" else "CERTIFICATE"
    blocks = [(name, "".join(body.split())) for name, body in _PEM.findall(text) if name.endswith(label)]
    if "ENCRYPTED" in text and key == "key":
        raise KubeError(f"{where} has a passphrase, which containerd cannot ask for.")
    if not blocks or not all(_decoded(body) for _name, body in blocks):
        raise KubeError(f"{where} holds no {label.lower()} as PEM text. {hint}")
    lines = (
        line
        for name, body in blocks
        for line in (f"-----BEGIN {name}-----", *re.findall(".{1,64}", body), f"-----END {name}-----")
    )
    return "".join(f"{line}\n" for line in lines)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return b""
