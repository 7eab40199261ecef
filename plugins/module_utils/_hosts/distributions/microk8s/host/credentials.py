"""Finds the certificates, keys and kubeconfigs that a crash has damaged, and restores them from our copies.

MicroK8s makes none of them again by itself. The script that copies the args files at each start copies these too.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from ....._core.errors import Problem
from ....._model.damaged_files import CUT_OFF, MISSING, damage_of, key_lost, pem_damage
from ....system.host import Host
from ..layout import CERTS, DATA, DB, OURS, is_worker
from .dqlite import parse_entries

SAVED = f"{OURS}/credentials"
# A closed segment has the indexes of its first and last entries as its name.
_DQLITE_LOG = re.compile(r"[0-9]{16}-[0-9]{16}|open-[0-9]+|snapshot-.*")
_PAIRS_OF_A_WORKER = ("kubelet", "proxy")
_CLIENTS = (*_PAIRS_OF_A_WORKER, "client", "controller", "scheduler")
_PAIRS_OF_A_CONTROL_PLANE = (
    *_CLIENTS,
    *("ca", "front-proxy-ca", "server", "front-proxy-client", "apiserver-kubelet-client"),
)


def read(host: Host, path: str) -> str | None:
    """Returns the text of one of these files, or of our copy if the file is damaged."""
    return host.read(intact(host, path))


def intact(host: Host, path: str) -> str:
    """Returns the path of one of these files, or that of our copy if the file is damaged."""
    return _copy_path(path) if _damage(host, path) and _copy(host, path) else path


def repairable(host: Host) -> dict[str, str]:
    """Returns the damage, by path, of the files that `restore` can bring back."""
    return {path: how for path, how in _damaged(host).items() if _copy(host, path)}


def restore(host: Host, path: str) -> None:
    existed = host.has(path)
    host.write(path, _copy(host, path), None if existed else 0o660)
    if not existed:
        # The members of MicroK8s's group need it for `microk8s kubectl`.
        os.chown(host.path(path), -1, host.path(path).parent.stat().st_gid)


def problems(host: Host, node: str) -> Iterator[Problem]:
    """Yields a problem for each damaged file without a copy. One that is missing may be unknown to this release."""
    remedy = "Run evenkeel.kube.remove_node for it and then evenkeel.kube.site or, on the only control plane, restore."
    for path, how in _damaged(host).items():
        if how != MISSING and not _copy(host, path):
            yield key_lost(path, how, node, remedy)


def _damaged(host: Host) -> dict[str, str]:
    worker = is_worker(host)
    pairs, clients = (_PAIRS_OF_A_WORKER,) * 2 if worker else (_PAIRS_OF_A_CONTROL_PLANE, _CLIENTS)
    paths = [f"{CERTS}/{name}.{part}" for name in pairs for part in ("crt", "key")]
    paths += [f"{CERTS}/{'ca.remote.crt' if worker else 'serviceaccount.key'}"]
    paths += [f"{DATA}/credentials/{name}.config" for name in clients]
    return {path: how for path in (*paths, *_dqlite_files(host)) if (how := _damage(host, path))}


def has_dqlite_log(host: Host) -> bool:
    return any(_DQLITE_LOG.fullmatch(path.name) for path in host.path(DB).glob("*"))


def _dqlite_files(host: Host) -> list[str]:
    """Returns the files of dqlite's identity, if our copies are those of the member whose log is there."""
    members = {(entry["ID"], entry["Address"]) for entry in parse_entries(host.read(f"{DB}/cluster.yaml") or "")}
    known = any((entry["ID"], entry["Address"]) in members for entry in parse_entries(_copy(host, "info.yaml")))
    usable = known and not is_worker(host) and has_dqlite_log(host)
    return [f"{DB}/{name}" for name in ("cluster.crt", "cluster.key", "info.yaml")] if usable else []


def _damage(host: Host, path: str) -> str:
    text = host.read(path)
    if path.endswith((".crt", ".key")):
        return pem_damage(text)
    copy, start = _copy(host, path), (text or "").rstrip("\0")
    # The user's credentials come last, so no shorter beginning of a kubeconfig is of any use.
    return damage_of(text) or (CUT_OFF if copy.startswith(start) and copy.strip() != start.strip() else "")


def _copy(host: Host, path: str) -> str:
    return host.read(_copy_path(path)) or ""


def _copy_path(path: str) -> str:
    return f"{SAVED}/{path.rpartition('/')[2]}"
