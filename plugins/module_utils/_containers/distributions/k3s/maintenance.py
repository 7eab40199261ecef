"""k3s's certificates and snapshots. It renews the former whenever it starts, and is upgraded by a new container."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...._k3s.certificates import CAS, KUBELET_LEAVES, SERVER_LEAVES
from ...._k3s.node_passwords import forget_password
from ...._k3s.paths import RANCHER
from ...._k3s.restore import SQLITE_FILE, TOKEN_FILE, restore_flags, settings_to_match
from ...._kube.etcd import snapshot
from ...._kube.etcd.snapshot import ETCD_FILE
from ...._model.certificates import Certificate
from ...._model.datastore import SQLITE
from ...._model.node import Role
from ...engine import files
from ...model.record import ContainerNode
from .. import aside
from ..base import Cluster, Maintenance
from ..node_files import certificates_in
from . import datastore, images, joining, k3d
from . import node as k3s_node
from .entrypoint import DATA, JOINED

_FILES = {
    **{name: f"{DATA.root}/server/tls/{name}.crt" for name in (*CAS, *SERVER_LEAVES)},
    **{name: f"{DATA.root}/agent/{name}.crt" for name in KUBELET_LEAVES},
}
_SQLITE_FILES = (SQLITE_FILE, f"{SQLITE_FILE}-wal")
_WORK = f"{DATA.root}/evenkeel"
_UNPAUSE_SECONDS = 120
# k3s refuses to start with files that are newer than those in its datastore.
_SET_ASIDE = f"""
rm -f {RANCHER}/{JOINED}
for name in db tls cred token; do [ ! -e "{DATA.root}/server/$name" ] || mv "{DATA.root}/server/$name" "$aside"; done
rm -f {DATA.root}/server/node-token {DATA.root}/server/agent-token
rmdir "$aside" 2>/dev/null || sync
"""


class K3sMaintenance(Maintenance):
    data_folder = DATA.root
    ca_file = DATA.server_ca
    aside_folder = _WORK
    content_store = f"{DATA.root}/agent/containerd/io.containerd.content.v1.content"

    version = staticmethod(images.version)
    rejoin = staticmethod(joining.join)

    def certificates(self, node: ContainerNode, found: files.Files) -> list[Certificate]:
        return certificates_in(found, _FILES, authorities=CAS)

    def fixed_settings(self, cluster: Cluster, node: ContainerNode, version: str) -> Mapping[str, str]:
        return settings_to_match(cluster.record.settings_of(Role.CONTROL_PLANE))

    def capture(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Copies the token and the datastore.

        It does not use `k3s etcd-snapshot`, which some releases send to whichever server the load balancer picks.
        """
        machine, deadline = cluster.machine(node.name), cluster.deadline
        (folder / TOKEN_FILE).write_text(joining.token_of(cluster, node))
        if cluster.record.datastore != SQLITE:
            command = [*k3s_node.etcd_client(), "create", "--raw", snapshot.PATH, "-f", "-"]
            snapshot.save(lambda sink: machine.run(command, deadline, b"{}", sink=sink), folder / ETCD_FILE)
            return
        # The image has no sqlite3. A database and its log agree while nothing runs.
        machine.pause(deadline)
        try:
            for name in _SQLITE_FILES:
                files.download(machine, f"{DATA.database}/{name}", folder / name, deadline)
        finally:
            machine.unpause(deadline.overtime(_UNPAUSE_SECONDS))

    def halt(self, cluster: Cluster, node: ContainerNode) -> None:
        machine = cluster.machine(node.name)
        k3s_node.hold(machine, cluster.deadline)
        if node.is_control_plane:
            machine.shell(aside.for_restore(cluster.record, _WORK, "db") + _SET_ASIDE, cluster.deadline)

    def prepare(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        machine = cluster.machine(node.name)
        # A new node waits only for its token, which `restore` writes before it loads the data.
        k3s_node.hold(machine, cluster.deadline)
        k3s_node.write_settings(cluster, node)
        machine.run(["mkdir", "-p", _WORK], cluster.deadline)

    def restore(self, cluster: Cluster, node: ContainerNode, folder: Path, _revisions_since: int) -> None:
        machine, deadline = cluster.machine(node.name), cluster.deadline
        token = (folder / TOKEN_FILE).read_text()
        if cluster.record.datastore == SQLITE:
            machine.run(["mkdir", "-p", DATA.database], deadline)
            for file in filter(Path.exists, (folder / name for name in _SQLITE_FILES)):
                files.upload(machine, file, DATA.database, deadline)
            k3s_node.write_join(machine, {"token": token}, deadline)
            k3s_node.release(machine, deadline)
        else:
            files.upload(machine, folder / ETCD_FILE, _WORK, deadline)
            datastore.reset(cluster, node, token, *restore_flags(f"{_WORK}/{ETCD_FILE}"))
            machine.run(["rm", f"{_WORK}/{ETCD_FILE}"], deadline)
        joining.mark_joined(machine, deadline)

    def settle(self, cluster: Cluster) -> None:
        """Corrects the Nodes' addresses and deletes their passwords, since the archive may have others."""
        k3d.readdress_nodes(cluster)
        kube = cluster.api()
        for node in cluster.record.nodes:
            forget_password(kube, node.name, cluster.deadline)
