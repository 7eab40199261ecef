"""The files that a k3s node needs, and which of them, or of its datastore's, are damaged."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from ...._core.deadline import Deadline
from ...._k3s.certificates import KUBELET_LEAVES, SERVER_LEAVES, SHARED_KEYS
from ...._k3s.paths import RANCHER
from ...._model import damaged_files as whole
from ...._model.damaged_files import DamagedFile, IsWhole
from ...._model.local_data import is_below
from ...._model.node import Role
from ...engine import files
from ...engine.files import Files
from ...engine.machine import Machine
from ...model.observed import Container, Power
from ...model.record import ContainerNode, Record, Task
from ..node_files import damaged_among, etcd_damage
from .entrypoint import ADMIN_KUBECONFIG, DATA, JOIN, SCRIPT, SETTINGS
from .node import K3D_ENTRYPOINT, given_settings

TLS, CREDENTIALS, AGENT = f"{DATA.root}/server/tls", f"{DATA.root}/server/cred", f"{DATA.root}/agent"
SETTINGS_FILE, JOIN_FILE = f"{RANCHER}/{SETTINGS}", f"{RANCHER}/{JOIN}"
SHARED = tuple(f"{TLS}/{name}" for name in SHARED_KEYS)
_KUBELET_FILES = (
    *(f"{AGENT}/{name}.{part}" for name in KUBELET_LEAVES for part in ("crt", "key")),
    f"{AGENT}/kubelet.kubeconfig",
)
_KUBECONFIGS = tuple(f"{CREDENTIALS}/{name}.kubeconfig" for name in ("admin", "controller", "scheduler"))
_CHECKS: dict[str, IsWhole] = {
    ".crt": whole.is_whole_pem,
    ".key": whole.is_whole_pem,
    ".kubeconfig": whole.is_whole_kubeconfig,
}


def file_paths(node: ContainerNode) -> list[str]:
    own = [TLS, CREDENTIALS, DATA.token, ADMIN_KUBECONFIG] if node.is_control_plane else []
    return [str(PurePosixPath(JOIN_FILE).parent), K3D_ENTRYPOINT, *_KUBELET_FILES, *own]


def damaged_files(record: Record, node: ContainerNode, container: Container, found: Files) -> list[DamagedFile]:
    """Returns the damaged files among those of `file_paths`, without those that a start would write anyway."""
    expected = _our_files(record, node, container)
    if container.power is Power.STARTED:
        # Each start writes these, and the kubelet's last.
        written = [found[path].written for path in _KUBELET_FILES if path in found]
        if written and max(written) >= int(container.started_at):
            expected.update({path: _CHECKS[PurePosixPath(path).suffix] for path in _KUBELET_FILES})
            expected.update({ADMIN_KUBECONFIG: whole.is_whole_kubeconfig} if node.is_control_plane else {})
    if node.is_control_plane:
        pairs = [(f"{TLS}/{leaf}.crt", f"{TLS}/{leaf}.key") for leaf in SERVER_LEAVES]
        # Which leaves there are depends on the release and the datastore, and a start makes those that are gone.
        paths = [path for pair in pairs if any(one in found for one in pair) for path in pair]
        paths += [path for path in found if str(PurePosixPath(path).parent) in (TLS, f"{TLS}/etcd", CREDENTIALS)]
        for path in (*SHARED, *_KUBECONFIGS, *paths):
            if PurePosixPath(path).suffix in _CHECKS:
                expected[path] = _CHECKS[PurePosixPath(path).suffix]
        expected[DATA.token] = whole.ends_a_line
    mounted = record.mount_targets(node)
    return damaged_among(found, {path: check for path, check in expected.items() if not is_below(path, mounted)})


def _our_files(record: Record, node: ContainerNode, container: Container) -> dict[str, IsWhole]:
    if not record.pinned or (record.adopted and Task.ATTACH in record.unfinished):
        return {}
    if not container.ours:
        # It has settings of ours only once they have changed. k3d writes its own entrypoint when it starts a node.
        return {
            JOIN_FILE: whole.ends_a_line,
            K3D_ENTRYPOINT: lambda text: text == SCRIPT or not SCRIPT.startswith(text),
        }
    given = {} if node.stale else given_settings(record, node)
    keys = ["node-ip", *(["tls-san"] if node.is_control_plane else []), *(key for key in given if given[key] != [])]

    def has_every_key(text: str) -> bool:
        return whole.ends_a_line(text) and set(keys) <= set(re.findall(r"(?m)^(\S+?)\+?: ", text))

    def has_token(text: str) -> bool:
        return whole.ends_a_line(text) and ("token:" in text or "server:" not in text)

    return {SETTINGS_FILE: has_every_key, JOIN_FILE: has_token}


def damaged_data(machine: Machine, record: Record, _found: Files, deadline: Deadline) -> str:
    if record.settings_of(Role.CONTROL_PLANE).keys() & {"datastore-endpoint", "disable-etcd"}:
        return ""
    damage = etcd_damage(machine, f"{DATA.database}/etcd", deadline)
    if not damage:
        return ""
    # SQLite holds the data until a move to etcd has ended.
    name = PurePosixPath(DATA.sqlite).name
    size = files.sizes(machine, DATA.database, [name], deadline).get(name)
    if size is None:
        return damage
    return "" if size else "its database is empty"
