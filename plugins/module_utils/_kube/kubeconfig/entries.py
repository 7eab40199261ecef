"""Checking, writing and removing a cluster's entries in the kubeconfig files of the machine that runs the task."""

from __future__ import annotations

import base64
import os
import shlex
import socket
import ssl
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import KubeError, refusal
from ..._model.certificates import parse_certificate
from .file import editing, load, parse

_EXTENSION = "evenkeel.kube"
_RENEW_SECONDS = 30 * 24 * 3600


@dataclass(frozen=True)
class Identity:
    """The names of a cluster's entries, and the engine or API URL that tells it from another of the same name."""

    context: str
    user: str
    engine: str
    server: str = ""


@dataclass(frozen=True)
class Credentials:
    """A cluster's CA certificate in base64, and the body of its administrator's user entry."""

    ca: str
    user: dict[str, Any] = field(repr=False)


def private_path(cluster: str) -> str:
    """Returns the default path of the kubeconfig that holds only this cluster."""
    return str(Path.home() / ".kube" / "evenkeel" / f"{cluster}.yaml")


def kubectl_paths() -> list[str]:
    """Returns the files that kubectl reads, starting with the one that it would write to."""
    listed = [str(Path(path).absolute()) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    existing = [path for path in listed if Path(path).exists()]
    return existing or listed[-1:] or [str(Path.home() / ".kube" / "config")]


def parse_credentials(content: bytes) -> Credentials:
    config = parse(content, "the cluster's own kubeconfig")
    try:
        return Credentials(config["clusters"][0]["cluster"]["certificate-authority-data"], config["users"][0]["user"])
    except (LookupError, TypeError) as error:
        raise KubeError("The cluster's own kubeconfig lacks its certificate authority or its user.") from error


def holds(path: str, identity: Identity) -> bool:
    """Returns whether the file has an entry for this very cluster."""
    cluster = _entry(load(path), "clusters", identity.context).get("cluster")
    return bool(cluster and _is_ours(cluster, identity))


def our_servers(path: str) -> dict[str, str]:
    """Returns the server of each cluster entry that the collection has written, by the entry's name."""
    clusters = ((entry.get("name"), entry.get("cluster") or {}) for entry in load(path)["clusters"])
    return {str(name): str(cluster.get("server")) for name, cluster in clusters if _engine_of(cluster)}


def _is_ours(cluster: dict[str, Any], identity: Identity) -> bool:
    engine = _engine_of(cluster)
    return engine == identity.engine or (engine is None and _leads_to(cluster, identity.server))


def is_current(path: str, identity: Identity, credentials: Credentials) -> bool:
    """Returns whether the file's entries have the cluster's address and CA, and credentials that will last."""
    config = load(path)
    cluster = _entry(config, "clusters", identity.context).get("cluster") or {}
    user = _entry(config, "users", identity.user).get("user") or {}
    return (
        _leads_to(cluster, identity.server)
        and cluster.get("certificate-authority-data") == credentials.ca
        # Each control plane has a certificate of its own, and any of them will do.
        and (
            user == credentials.user
            or ("client-key-data" in user and _is_far_from_expiry(user.get("client-certificate-data")))
        )
        and _context(config, identity.context).get("cluster") == identity.context
    )


def _leads_to(cluster: dict[str, Any], server: str) -> bool:
    # kind and k3d write the address that the port is bound to, and a client that dials 0.0.0.0 reaches loopback.
    found, expected = (str(url).replace("://0.0.0.0:", "://127.0.0.1:") for url in (cluster.get("server"), server))
    return found == expected


def _is_far_from_expiry(data: object) -> bool:
    certificate = parse_certificate("", f"client-certificate-data: {data}")
    return certificate is not None and certificate.expires > time.time() + _RENEW_SECONDS


def check_writable(path: str, identity: Identity, credentials: Credentials | None, *, merge: bool) -> None:
    """Refuses a file that cannot be written, or in which our entries would replace or hide another cluster's."""
    config = load(path)
    folder = next(parent for parent in Path(path).resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise refusal("kubeconfig", f"The kubeconfig {path} cannot be written in {folder}.", "Choose another path.")
    if config["clusters"] and not merge and not _entry(config, "clusters", identity.context):
        message = f"The kubeconfig {path} belongs to another cluster ({config['clusters'][0].get('name')})."
        raise refusal("kubeconfig", message, "Choose another path, or set merge_kubeconfig: true.")
    _check_names(path, config, identity, credentials)
    # kubectl takes each name from the first of its files that has it, so ours would hide an entry in a later one.
    shared = kubectl_paths()
    for later in shared[shared.index(path) + 1 :] if path in shared else ():
        if other := attempt(partial(load, later)):
            _check_names(later, other, identity, credentials)


def _check_names(path: str, config: dict[str, Any], identity: Identity, credentials: Credentials | None) -> None:
    """Refuses if a cluster, context or user entry that has one of our names belongs to another cluster."""

    def refuse(kind: str, name: str, found: str) -> NoReturn:
        command = shlex.join(("kubectl", "--kubeconfig", path, "config", f"delete-{kind}", name))
        remedy = f"Choose another path or cluster name. If that entry is no longer needed, run `{command}`."
        raise refusal("kubeconfig", f"The kubeconfig {path} holds {found}.", remedy)

    name, user = identity.context, identity.user
    cluster = _entry(config, "clusters", name).get("cluster") or {}
    if cluster and not _is_ours(cluster, identity) and not (credentials and _ca_of(config, name) == credentials.ca):
        refuse("cluster", name, f"another cluster named {name}, on {_engine_of(cluster) or cluster.get('server')}")
    owner = _context(config, name).get("cluster")
    if owner and owner != name:
        refuse("context", name, f"a context named {name} for the cluster {owner}")
    secret = _entry(config, "users", user).get("user")
    if not secret or (credentials and secret == credentials.user):
        return
    owners, our_ca = _clusters_using(config, user), _ca_of(config, name)
    for owner in owners:
        # An entry with our certificate authority is another way to our cluster, such as a tunnel.
        if owner != name and not (our_ca and _ca_of(config, owner) == our_ca):
            refuse("user", user, f"a user named {user} for the cluster {owner}")
    if not owners and not cluster:
        refuse("user", user, f"a user named {user} with other credentials")


def write(path: str, identity: Identity, credentials: Credentials, deadline: Deadline, *, switch: bool = True) -> None:
    """Adds or updates the cluster's entries. With `switch`, a new context becomes the current one."""
    cluster = {
        "server": identity.server,
        "certificate-authority-data": credentials.ca,
        "extensions": [{"name": _EXTENSION, "extension": {"engine": identity.engine}}],
    }
    with editing(path, deadline) as config:
        _check_names(path, config, identity, credentials)
        # The user may have given the context a namespace.
        context = _entry(config, "contexts", identity.context).get("context")
        if (switch and context is None) or not config.get("current-context"):
            config["current-context"] = identity.context
        links = {"cluster": identity.context, "user": identity.user}
        _put(config, "cluster", identity.context, cluster)
        _put(config, "user", identity.user, credentials.user)
        _put(config, "context", identity.context, {**(context or {}), **links})


def remove(path: str, identity: Identity, deadline: Deadline) -> None:
    """Removes the cluster's entry, and its context and user unless another cluster uses them."""
    name = identity.context
    with editing(path, deadline) as config:
        _drop(config, "clusters", name)
        if _context(config, name).get("cluster", name) == name:
            _drop(config, "contexts", name)
            if config.get("current-context") == name:
                config["current-context"] = ""
        if all(owner == name for owner in _clusters_using(config, identity.user)):
            _drop(config, "users", identity.user)


def check_reachable(server: str, credentials: Credentials, deadline: Deadline) -> None:
    """Raises NotYetError unless a TLS handshake with the server succeeds, as it must for kubectl."""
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
    extension = _entry(cluster, "extensions", _EXTENSION).get("extension")
    return extension.get("engine") if isinstance(extension, dict) else None


def _entry(config: dict[str, Any], section: str, name: str) -> dict[str, Any]:
    return next((entry for entry in config.get(section) or () if entry.get("name") == name), {})


def _context(config: dict[str, Any], name: str) -> dict[str, Any]:
    return _entry(config, "contexts", name).get("context") or {}


def _ca_of(config: dict[str, Any], cluster: str) -> str | None:
    return (_entry(config, "clusters", cluster).get("cluster") or {}).get("certificate-authority-data")


def _clusters_using(config: dict[str, Any], user: str) -> list[str]:
    contexts = [entry.get("context") or {} for entry in config["contexts"]]
    return [context["cluster"] for context in contexts if context.get("user") == user and context.get("cluster")]


def _put(config: dict[str, Any], kind: str, name: str, body: dict[str, Any]) -> None:
    section = f"{kind}s"
    names = [entry.get("name") for entry in config[section]]
    _drop(config, section, name)
    config[section].insert(names.index(name) if name in names else len(names), {"name": name, kind: body})


def _drop(config: dict[str, Any], section: str, name: str) -> None:
    config[section] = [entry for entry in config[section] if entry.get("name") != name]
