"""Saves and restores k3s's datastore and keys."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ....._core.deadline import Deadline
from ....._core.errors import KubeError, refusal
from ....._k3s.certificates import CAS
from ....._k3s.paths import NODE_PASSWORD
from ....._k3s.restore import SQLITE_FILE, TOKEN_FILE, restore_flags
from ....._k3s.settings import config_file
from ....._kube.etcd.snapshot import ETCD_FILE
from ....._model.node import Node
from ....system.host import Host
from ...replaced_data import set_aside
from ..layout import MEMBER_MARKER, NOT_INSTALLED, Layout
from . import installed, removal
from .cluster_reset import cluster_reset
from .damage import password_damage
from .etcd import EmbeddedEtcd
from .own_files import OwnFiles

# What all servers share, below server/.
_KEYS = (
    *(f"tls/{name}.{part}" for name in CAS for part in ("crt", "key")),
    "tls/service.key",
    *(f"cred/{name}" for name in ("passwd", "ipsec.psk", "encryption-config.json", "encryption-state.json")),
)
_IDENTITY = ("server/db/*", "server/tls", "server/cred", "server/token")
# k3s's own snapshots and its notes on them. They stay, so that another can be restored after this one.
_SNAPSHOTS, _SNAPSHOT_NOTES = "snapshots", ".metadata"
_AGENT_IDENTITY = ("*.crt", "*.key", "*.kubeconfig", "etc/k3s-*-load-balancer.json")


def set_identity_aside(host: Host, layout: Layout) -> None:
    """Moves a server's datastore and keys aside, and deletes the node's credentials. Volumes and snapshots stay."""
    data = host.path(layout.data)
    host.remove(MEMBER_MARKER)
    removal.delete_staged_token(host, layout)
    OwnFiles(host).write({layout.join: ""})
    if password_damage(host):
        host.remove(NODE_PASSWORD)
    for path in (path for pattern in _AGENT_IDENTITY for path in data.glob(f"agent/{pattern}")):
        path.unlink()
    found = (path for pattern in _IDENTITY for path in data.glob(pattern))
    set_aside([path for path in found if path.name not in (_SNAPSHOTS, _SNAPSHOT_NOTES)], data)


class K3sBackups:
    def __init__(self, host: Host, launch: installed.LaunchConfig | None, deadline: Deadline) -> None:
        self._host, self._deadline = host, deadline
        self._launch = launch or installed.LaunchConfig(NOT_INSTALLED, (), {}, {})
        self._layout = self._launch.layout
        self._server, self._database = host.path(f"{self._layout.data}/server"), host.path(self._layout.paths.database)

    def folders(self) -> Sequence[str]:
        return self._layout.data, self._layout.paths.database

    def size(self) -> int:
        paths = (self._database / name for name in (SQLITE_FILE, f"{SQLITE_FILE}-wal", "etcd/member/snap/db"))
        return sum(path.stat().st_size for path in paths if path.exists())

    def save(self, folder: Path) -> None:
        if installed.has_etcd(self._host, self._layout):
            # Unlike `k3s etcd-snapshot`, this neither uploads to S3 nor leaves a record in the cluster.
            EmbeddedEtcd(str(self._host.path(self._layout.paths.etcd_tls))).snapshot(folder / ETCD_FILE, self._deadline)
        else:
            self._deadline.call(
                lambda: _copy_sqlite(self._database / SQLITE_FILE, folder / SQLITE_FILE), "SQLite's copy"
            )
        (folder / TOKEN_FILE).write_text(f"{installed.server_token(self._host, self._launch)}\n")
        for name in (name for name in _KEYS if (self._server / name).exists()):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._server / name, folder / name)

    def own_snapshots(self) -> Sequence[Path]:
        # `k3s etcd-snapshot ls` needs a server that works. The default folder may have those from before the setting.
        folders = (self._launch.value("etcd-snapshot-dir"), f"{self._layout.paths.database}/{_SNAPSHOTS}")
        files = (file for folder in folders if folder.startswith("/") for file in self._host.path(folder).glob("*"))
        return sorted({file for file in files if file.is_file()})

    def tokens(self, unpacked: Path) -> tuple[str, ...]:
        # A restore that was cut short may have moved the server's own aside.
        brought = (unpacked / TOKEN_FILE).read_text() if (unpacked / TOKEN_FILE).exists() else ""
        return tuple(filter(None, (installed.known_token(self._host, self._launch), brought)))

    def check(self, folder: Path) -> None:
        if not (folder / TOKEN_FILE).exists() or not any((folder / name).exists() for name in (ETCD_FILE, SQLITE_FILE)):
            raise refusal("damaged_archive", "The archive lacks k3s's token or its data.", "Use another backup.")

    def halt(self) -> None:
        removal.stop_node(self._host, self._layout, self._deadline)

    def clear(self) -> None:
        set_identity_aside(self._host, self._layout)

    def load(self, node: Node, folder: Path, *, others_follow: bool, new_credentials: bool) -> None:  # noqa: ARG002
        token = (folder / TOKEN_FILE).read_text().strip()
        self._database.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (name for name in _KEYS if (folder / name).exists()):
            self._place(folder / name, f"{self._layout.data}/server/{name}")
            # k3s stops at a file that is newer than its datastore's copy, and replaces an older one.
            os.utime(self._server / name, (0, 0))
        self._host.write(self._layout.paths.token, f"{token}\n")
        on_etcd = (folder / ETCD_FILE).exists()
        # With others to come, its first start moves SQLite's data to etcd.
        values = {"token": token, "server": "", "cluster-init": on_etcd or others_follow}
        OwnFiles(self._host).write({self._layout.join: config_file(values).decode()})
        if on_etcd:
            cluster_reset(self._host, self._launch, token, restore_flags(str(folder / ETCD_FILE)), self._deadline)
        else:
            self._place(folder / SQLITE_FILE, self._layout.paths.sqlite)
        self._host.write(MEMBER_MARKER, "")

    def _place(self, source: Path, path: str) -> None:
        self._host.path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._host.copy(source, path)


def _copy_sqlite(source: Path, target: Path) -> None:
    """Copies the database as one transaction sees it, while k3s goes on writing, and checks the copy."""
    # Some systems' Python has it in a package of its own.
    try:
        import sqlite3
    except ImportError as error:
        raise KubeError("This host's Python lacks its module sqlite3. Install that.") from error
    try:
        live = sqlite3.connect(f"{source.as_uri()}?mode=ro", uri=True)
        with closing(live), closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
            verdict = copy.execute("PRAGMA quick_check").fetchone()[0]
    except sqlite3.Error as error:
        raise KubeError(f"{source} cannot be copied: {error}.") from error
    if verdict != "ok":
        raise KubeError(f"{source} is damaged: {verdict}")
