"""The snapshots of etcd that k3s takes by itself, and what can be learned from one before it is restored."""

from __future__ import annotations

import hashlib
import json
import re
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from .._core.deadline import Deadline
from .._core.errors import KubeError, RefusalError, refusal
from .._kube.etcd import database
from .._kube.protobuf import field, mapping, stored_object
from .._model.snapshots import CA_DIGEST, check_room
from .._model.versions import numbers
from .releases import VERSION
from .restore import settings_to_match
from .settings import parse_flags

_ZIP_MAGIC = b"PK\x03\x04"
_START_BYTES, _CHUNK = 32, 1 << 20
# The cluster's keys are stored below it, under the start of the token's digest.
_BOOTSTRAP = b"/bootstrap/"
_NODES, _SECRETS = b"/registry/minions/", b"/registry/secrets/"
# The controller manager copies server-ca.crt into it.
_AUTHORITY = b"/registry/configmaps/kube-system/kube-root-ca.crt"
_ENCRYPTED = b"k8s:enc:"
_SERVER_LABEL, _ARGUMENTS = "node-role.kubernetes.io/control-plane", "k3s.io/node-args"
# The numbers of fields in Kubernetes' messages.
_METADATA, _LABELS, _ANNOTATIONS, _DATA, _KUBELET_VERSION = 1, 11, 12, 2, (3, 7, 7)


@dataclass(frozen=True)
class Contents:
    """What a snapshot tells of its cluster."""

    # That of its newest server.
    version: str
    # As an archive stores them, as far as the snapshot has them.
    fixed: dict[str, str]
    token_digests: tuple[str, ...]

    def password_among(self, tokens: Iterable[str]) -> str:
        """Returns the short form of the token with which the snapshot's keys are encrypted, or "" if none is."""
        passwords = (re.sub(r"^K10[0-9a-f]*::[^:]*:", "", token.strip()) for token in tokens)
        return next((one for one in passwords if one and digest(one).startswith(self.token_digests)), "")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def is_snapshot(path: Path) -> bool:
    """Returns whether the file starts as a snapshot does, be it compressed or not."""
    start = _start(path)
    return start.startswith(_ZIP_MAGIC) or database.is_database(start)


def taken_at(name: str, modified: float) -> float:
    """Returns when a snapshot was taken. k3s ends its name with that time."""
    found = re.search(r"-([0-9]{9,10})(\.zip)?$", name)
    return float(found[1]) if found else modified


def unpack(source: Path, target: Path, name: str, free: int, deadline: Deadline) -> Contents:
    """Writes the snapshot to the target without its compression, verifies it, and reads it.

    k3s is never given a compressed one, since some releases look for that in the wrong folder.
    """
    try:
        if _start(source).startswith(_ZIP_MAGIC):
            _unzip(source, target, name, free, deadline)
        else:
            target.symlink_to(source)
        if not database.is_database(_start(target)):
            raise _foreign(name)
        database.verify(target, deadline)
        return _read(target, name, deadline)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise _damaged(name, "it is cut off or its content is corrupt") from error
    except database.DamagedSnapshotError as error:
        raise _damaged(name, str(error)) from error
    except OSError as error:
        raise KubeError(f"The snapshot {name} cannot be unpacked: {error.strerror}.") from error


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_START_BYTES)


def _unzip(source: Path, target: Path, name: str, free: int, deadline: Deadline) -> None:
    with zipfile.ZipFile(source) as archive:
        members = archive.infolist()
        if len(members) != 1:
            raise _foreign(name)
        check_room(str(target.parent), free, members[0].file_size)
        with archive.open(members[0]) as content, target.open("wb") as output:
            while chunk := content.read(_CHUNK):
                deadline.check(f"{name} to be unpacked")
                output.write(chunk)


def _read(path: Path, name: str, deadline: Deadline) -> Contents:
    stored: dict[bytes, bytes] = {}
    for key, value in database.changes(path, (_BOOTSTRAP, _NODES, _SECRETS, _AUTHORITY), deadline):
        if value is None:
            stored.pop(key, None)
        else:
            stored[key] = value[: len(_ENCRYPTED)] if key.startswith(_SECRETS) else value
    tokens = tuple(key[len(_BOOTSTRAP) :].decode() for key in stored if key.startswith(_BOOTSTRAP))
    if not tokens:
        raise _foreign(name)
    authority = mapping(stored_object(stored.get(_AUTHORITY, b"")), _DATA).get("ca.crt", "").strip()
    nodes = (stored_object(value) for key, value in stored.items() if key.startswith(_NODES))
    servers = {
        field(node, *_KUBELET_VERSION).decode(): node
        for node in nodes
        if _SERVER_LABEL in mapping(field(node, _METADATA), _LABELS)
    }
    version = max(filter(VERSION.fullmatch, servers), key=numbers, default="")
    if not authority or not version:
        message = f"{name} has no server's Node or no certificate authority that can be read."
        raise refusal("foreign_archive", message, "Use a later snapshot, or restore it with k3s's own commands.")
    fixed = _settings(mapping(field(servers[version], _METADATA), _ANNOTATIONS).get(_ARGUMENTS))
    # The flag may be set before the secrets are encrypted.
    fixed["secrets-encryption"] = str(_ENCRYPTED in stored.values()).lower()
    return Contents(version, {**fixed, CA_DIGEST: digest(authority)}, tokens)


def _settings(arguments: str | None) -> dict[str, str]:
    """Returns the settings in a Node's annotation, where k3s lists its flags with those from its files."""
    if arguments is None:
        return {}
    values: dict[str, str] = {}
    for key, value in parse_flags(json.loads(arguments))[0]:
        is_list = key in values and key.endswith(("-cidr", "-dns"))
        values[key] = f"{values[key]},{value}" if is_list else value
    return settings_to_match(values)


def _foreign(name: str) -> RefusalError:
    return refusal("foreign_archive", f"{name} is not a snapshot of k3s's etcd.", "Name another file.")


def _damaged(name: str, reason: str) -> RefusalError:
    return refusal("damaged_archive", f"The snapshot {name} is damaged: {reason}.", "Use another copy or snapshot.")
