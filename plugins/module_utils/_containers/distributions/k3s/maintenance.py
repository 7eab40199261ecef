"""k3s's certificates and snapshots. It renews the former whenever it starts, and is upgraded by a new container."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from ...._core.deadline import Deadline
from ...._k3s.restore import settings_to_match
from ...._kube.etcd import snapshot
from ...._model.certificates import Certificate
from ...._model.datastore import SQLITE
from ...._model.node import Role
from ...engine import files
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from ..certificates import read_certificates
from ..maintenance import ETCD_FILE, SQLITE_FILE, Maintenance
from . import datastore, images, joining, k3d
from . import node as k3s_node
from .entrypoint import ASIDE, DATA, DATABASE, JOINED, RANCHER

_AUTHORITIES = ("server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca")
_LEAVES = (
    *("serving-kube-apiserver", "client-kube-apiserver", "client-admin", "client-controller", "client-scheduler"),
    *("client-auth-proxy", "etcd/client", "etcd/server-client", "etcd/peer-server-client"),
)
_AGENT_LEAVES = ("client-kubelet", "serving-kubelet")
_FILES = {
    **{name: f"tls/{name}.crt" for name in (*_AUTHORITIES, *_LEAVES)},
    **{name: f"{name}.crt" for name in _AGENT_LEAVES},
}
_SQLITE_FILES = (SQLITE_FILE, f"{SQLITE_FILE}-wal")
# It encrypts the authorities and their keys, which are in the datastore.
_TOKEN_FILE = "token"  # noqa: S105 - a name
_WORK = f"{DATA}/evenkeel"
_UNPAUSE_SECONDS = 10
# k3s refuses to start with files that are newer than those in its datastore.
_SET_ASIDE = f"""
{ASIDE}
rm -f {RANCHER}/{JOINED}
for name in db tls cred token; do [ ! -e "{DATA}/server/$name" ] || mv "{DATA}/server/$name" "$aside"; done
rm -f {DATA}/server/node-token {DATA}/server/agent-token
rmdir "$aside" 2>/dev/null || sync
"""


class K3sMaintenance(Maintenance):
    data_folder = DATA
    authority_file = f"{DATA}/server/tls/server-ca.crt"

    version = staticmethod(images.version)
    rejoin = staticmethod(joining.join)

    def certificates(self, machine: Machine, node: ContainerNode, deadline: Deadline) -> list[Certificate]:
        paths = [f"{DATA}/agent/{name}.crt" for name in _AGENT_LEAVES]
        paths += [f"{DATA}/server/tls"] if node.is_control_plane else []
        return read_certificates(machine, paths, _FILES, deadline, authorities=_AUTHORITIES)

    def fixed_settings(self, cluster: Cluster, node: ContainerNode) -> Mapping[str, str]:
        return settings_to_match(cluster.record.settings_of(Role.CONTROL_PLANE))

    def capture(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        """Not through `k3s etcd-snapshot`, which some releases send to whichever server the balancer picks."""
        machine, deadline = cluster.machine(node.name), cluster.deadline
        (folder / _TOKEN_FILE).write_text(joining.token_of(cluster, node))
        if cluster.record.datastore != SQLITE:
            command = [*k3s_node.etcd_client(), "create", "--raw", snapshot.PATH, "-f", "-"]
            snapshot.save(lambda sink: machine.run(command, deadline, b"{}", sink=sink), folder / ETCD_FILE)
            return
        # The image has no sqlite3. A database and its log agree while nothing runs.
        machine.pause(deadline)
        try:
            for name in _SQLITE_FILES:
                files.download(machine, f"{DATABASE}/{name}", folder / name, deadline)
        finally:
            machine.unpause(deadline.overtime(_UNPAUSE_SECONDS))

    def halt(self, cluster: Cluster, node: ContainerNode) -> None:
        machine = cluster.machine(node.name)
        k3s_node.hold(machine, cluster.deadline)
        if node.is_control_plane:
            machine.shell(_SET_ASIDE, cluster.deadline)

    def restore(self, cluster: Cluster, node: ContainerNode, folder: Path) -> None:
        machine, deadline = cluster.machine(node.name), cluster.deadline
        token = (folder / _TOKEN_FILE).read_text()
        if cluster.record.datastore == SQLITE:
            machine.run(["mkdir", "-p", DATABASE], deadline)
            for file in filter(Path.exists, (folder / name for name in _SQLITE_FILES)):
                files.upload(machine, file, DATABASE, deadline)
            k3s_node.write_join(machine, {"token": token}, deadline)
            k3s_node.release(machine, deadline)
        else:
            files.upload(machine, folder / ETCD_FILE, _WORK, deadline)
            # With S3 in its settings, k3s would look for the file there.
            datastore.reset(
                cluster, node, token, "--etcd-s3=false", f"--cluster-reset-restore-path={_WORK}/{ETCD_FILE}"
            )
            machine.run(["rm", f"{_WORK}/{ETCD_FILE}"], deadline)
        joining.mark_joined(machine, deadline)

    def settle(self, cluster: Cluster) -> None:
        """The archive may know these names with other addresses and passwords."""
        k3d.readdress_nodes(cluster)
        kube = cluster.api()
        for node in cluster.record.nodes:
            joining.forget_password(kube, node.name, cluster.deadline)
