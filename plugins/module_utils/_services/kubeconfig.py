"""Kubeconfig files on the machine that runs the task."""

from __future__ import annotations

import base64
import fcntl
import os
import re
import socket
import ssl
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .._machines.deadline import Deadline, NotYetError
from .._machines.packages import require
from .._plan.errors import KubeError, refusal
from .._plan.ports import WILDCARDS

_SECTIONS = ("clusters", "users", "contexts")
_EXTENSION = "evenkeel.kube"
_LOCK_SECONDS = 30
_RENEW_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Identity:
    """Which entries are a cluster's: its names, and the engine or API that tells it from a namesake."""

    context: str
    user: str
    engine: str
    server: str = ""


@dataclass(frozen=True)
class Credentials:
    ca: str
    user: dict[str, Any] = field(repr=False)


def private_path(cluster: str) -> str:
    return str(Path.home() / ".kube" / "evenkeel" / f"{cluster}.yaml")


def kubectl_paths() -> list[str]:
    """The files that kubectl reads, with the one it would write to first."""
    listed = [str(Path(path).absolute()) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    existing = [path for path in listed if Path(path).exists()]
    return existing or listed[-1:] or [str(Path.home() / ".kube" / "config")]


def parse_credentials(content: bytes) -> Credentials:
    config = _parse(content, "the cluster's own kubeconfig")
    return Credentials(config["clusters"][0]["cluster"]["certificate-authority-data"], config["users"][0]["user"])


def holds(path: str, identity: Identity) -> bool:
    cluster = _entry(_load(path), "clusters", identity.context).get("cluster")
    if not cluster:
        return False
    engine = _engine_of(cluster)
    return engine == identity.engine or (engine is None and cluster.get("server") == identity.server)


def is_current(path: str, identity: Identity, credentials: Credentials) -> bool:
    config = _load(path)
    cluster = _entry(config, "clusters", identity.context).get("cluster") or {}
    user = _entry(config, "users", identity.user).get("user") or {}
    return (
        (cluster.get("server"), cluster.get("certificate-authority-data")) == (identity.server, credentials.ca)
        # Each control plane has a certificate of its own, and any of them will do.
        and (user == credentials.user or ("client-key-data" in user and _lasts(user.get("client-certificate-data"))))
        and bool(_entry(config, "contexts", identity.context))
    )


def _lasts(certificate: object) -> bool:
    try:
        content = base64.b64decode(str(certificate)).decode().partition(ssl.PEM_FOOTER)[0] + ssl.PEM_FOOTER
        # In DER the validity is the first pair of times.
        validity = re.search(rb"\x17\x0d[0-9]{12}Z\x17\x0d([0-9]{12})Z", ssl.PEM_cert_to_DER_cert(content))
    except ValueError:
        return False
    soon = time.strftime("%y%m%d%H%M%S", time.gmtime(time.time() + _RENEW_SECONDS))
    return validity is not None and validity[1].decode() > soon


def check_writable(path: str, identity: Identity, credentials: Credentials | None, *, merge: bool) -> None:
    config = _load(path)
    folder = next(parent for parent in Path(path).resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise refusal("kubeconfig", f"The kubeconfig {path} cannot be written in {folder}.", "Choose another path.")
    cluster = _entry(config, "clusters", identity.context).get("cluster")
    if cluster is None:
        if config["clusters"] and not merge:
            message = f"The kubeconfig {path} belongs to another cluster ({config['clusters'][0].get('name')})."
            raise refusal("kubeconfig", message, "Choose another path, or set merge_kubeconfig: true.")
        return
    # An entry that names no engine and a local port was left by an earlier cluster of this name.
    local = urlsplit(cluster.get("server", "")).hostname in ("127.0.0.1", "::1", "localhost", *WILDCARDS)
    engine = _engine_of(cluster)
    same = credentials is not None and cluster.get("certificate-authority-data") == credentials.ca
    if not same and (engine != identity.engine if engine else not local):
        place = engine or cluster.get("server")
        message = f"The kubeconfig {path} holds another cluster named {identity.context}, on {place}."
        raise refusal("kubeconfig", message, "Choose another path or name, or delete that entry.")


def write(path: str, identity: Identity, credentials: Credentials, deadline: Deadline) -> None:
    cluster = {
        "server": identity.server,
        "certificate-authority-data": credentials.ca,
        "extensions": [{"name": _EXTENSION, "extension": {"engine": identity.engine}}],
    }
    with _editing(path, deadline) as config:
        # The user may have given the context a namespace.
        context = _entry(config, "contexts", identity.context).get("context")
        if context is None or not config.get("current-context"):
            config["current-context"] = identity.context
        _drop(config, identity)
        config["clusters"].append({"name": identity.context, "cluster": cluster})
        config["users"].append({"name": identity.user, "user": credentials.user})
        links = {"cluster": identity.context, "user": identity.user}
        config["contexts"].append({"name": identity.context, "context": {**(context or {}), **links}})


def remove(path: str, identity: Identity, deadline: Deadline) -> None:
    with _editing(path, deadline) as config:
        _drop(config, identity)
        if config.get("current-context") == identity.context:
            config["current-context"] = ""


def check_reachable(server: str, credentials: Credentials, deadline: Deadline) -> None:
    """Shakes hands as a client of the kubeconfig would."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=base64.b64decode(credentials.ca).decode())
    url = urlsplit(server)

    def shake_hands() -> None:
        with socket.create_connection((url.hostname, url.port or 443), deadline.remaining + 1) as connection:
            context.wrap_socket(connection, server_hostname=url.hostname).close()

    try:
        deadline.call(shake_hands, server)
    except OSError as error:
        raise NotYetError(str(error)) from error


def _engine_of(cluster: dict[str, Any]) -> str | None:
    extension = _entry(cluster, "extensions", _EXTENSION).get("extension") or {}
    return extension.get("engine")


def _entry(config: dict[str, Any], section: str, name: str) -> dict[str, Any]:
    return next((entry for entry in config.get(section) or () if entry.get("name") == name), {})


def _drop(config: dict[str, Any], identity: Identity) -> None:
    for section, name in zip(_SECTIONS, (identity.context, identity.user, identity.context)):
        config[section] = [entry for entry in config[section] if entry.get("name") != name]


def _load(path: str) -> dict[str, Any]:
    try:
        return _parse(Path(path).read_bytes(), path)
    except FileNotFoundError:
        return _parse(b"", path)
    except OSError as error:
        raise refusal("kubeconfig", f"{path} cannot be read: {error.strerror}.", "Choose another path.") from error


def _parse(content: bytes, origin: str) -> dict[str, Any]:
    require("yaml", "PyYAML")
    import yaml

    remedy = "Correct it, or choose another path; it has not been touched."
    try:
        documents = [document for document in yaml.safe_load_all(content) if document is not None]
    except yaml.YAMLError as error:
        # Only the position: the error's own text quotes the file, which holds keys.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise refusal("kubeconfig", f"{origin} is not valid YAML{where}.", remedy) from error
    if len(documents) > 1:
        raise refusal("kubeconfig", f"{origin} holds {len(documents)} YAML documents; a kubeconfig has one.", remedy)
    config = documents[0] if documents else {"apiVersion": "v1", "kind": "Config"}
    if isinstance(config, dict) and (config.get("kind") == "Config" or "clusters" in config):
        sections = {section: config.get(section) or [] for section in _SECTIONS}
        if all(isinstance(part, list) and all(isinstance(e, dict) for e in part) for part in sections.values()):
            return {**config, **sections}
    raise refusal("kubeconfig", f"{origin} is not a kubeconfig.", remedy)


@contextmanager
def _editing(path: str, deadline: Deadline) -> Iterator[dict[str, Any]]:
    import yaml

    target = Path(path).resolve()
    try:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _locked(target, deadline.within(_LOCK_SECONDS)):
            config = _load(path)
            yield config
            if not any(config[section] for section in _SECTIONS) and not Path(path).is_symlink():
                target.unlink(missing_ok=True)
                return
            with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=target.parent, delete=False) as file:
                yaml.safe_dump(config, file, allow_unicode=True, sort_keys=False)
                file.flush()
                os.fsync(file.fileno())
            if target.exists() and os.geteuid() == 0:
                os.chown(file.name, target.stat().st_uid, target.stat().st_gid)
            Path(file.name).replace(target)
    except OSError as error:
        raise KubeError(f"The kubeconfig {path} cannot be written: {error.strerror}.") from error


@contextmanager
def _locked(target: Path, deadline: Deadline) -> Iterator[None]:
    """Waits for kubectl's lock file, but locks the folder instead: that lock ends with a killed run."""
    folder = os.open(target.parent, os.O_RDONLY)

    def lock() -> None:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise NotYetError("another run is writing it") from error
        if Path(f"{target}.lock").exists():
            raise NotYetError(f"{target}.lock exists; delete it if no other program is writing")

    try:
        deadline.poll(lock, f"the kubeconfig {target}", 0.05)
        yield
    finally:
        os.close(folder)
