"""Replacing a server's datastore: SQLite by etcd, and an etcd without its majority by one of a single member."""

from __future__ import annotations

from ...._core.deadline import Deadline, NotYetError
from ...._k3s.paths import RANCHER
from ...._k3s.restore import RESET_DONE, RESET_FLAGS, reset_failure
from ...._kube.etcd.client import SNAPSHOT_AT_ONCE, Etcd, committed_entries
from ...._model.datastore import SQLITE
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster, NodeError
from . import joining
from . import node as k3s_node
from .entrypoint import ASIDE, DATA, JOIN

_COPY_ASIDE = f'{ASIDE}; cp -a {DATA.database} "$aside"; sync'
# k3s refuses a reset while it has a server to join, or a flag left by the last one. Only a failure prints anything.
_RESET = f"""
rm -f {DATA.database}/reset-flag
log=/run/evenkeel/reset.log
env -u K3S_URL /bin/k3s "$@" {" ".join(RESET_FLAGS)} --etcd-arg={SNAPSHOT_AT_ONCE} > $log 2>&1 &&
  grep -q '{RESET_DONE}' $log || {{ echo 'The reset has failed.'; tail -n 400 $log; }}
"""


def migrate(cluster: Cluster) -> str:
    """Moves a lone server from SQLite to etcd, and returns the type of datastore that it then has.

    k3s copies the keys at a start with cluster-init, and keeps the old file as state.db.migrated.
    """
    node = cluster.record.control_plane_members[0]
    machine, deadline = cluster.machine(node.name), cluster.deadline

    def asked() -> bool:
        return b"cluster-init:" in (machine.read(f"{RANCHER}/{JOIN}", deadline) or b"")

    def on_sqlite() -> bool:
        return machine.has(DATA.sqlite, deadline)

    def copied() -> None:
        if not asked():
            raise NodeError(
                node.name, f"k3s did not finish copying its data to etcd, so {node.name} is back on SQLite."
            )
        if on_sqlite():
            raise NotYetError("it is still copying")

    if len(cluster.record.control_planes) == 1 and on_sqlite() and not asked():
        # The second server has been given up, after a migration that failed.
        return SQLITE
    k3s_node.write_join(machine, {"cluster-init": True}, deadline)
    k3s_node.restart(machine, deadline)
    deadline.poll(copied, f"{node.name} to move from SQLite to etcd", 1)
    _await_alone(cluster, node)
    joining.write_server_and_token(cluster, node, node)
    return "etcd"


def progress(machine: Machine, deadline: Deadline) -> int | None:
    argv = ["env", "-u", "http_proxy", "wget", "-q", "-T", "5", "-O", "-", "http://127.0.0.1:2381/metrics"]
    return committed_entries(machine.run(argv, deadline, check=False).text)


def rebuild(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    for other in cluster.record.control_planes:
        if other.name != node.name and cluster.machine(other.name).inspect(deadline):
            joining.abandon(cluster.machine(other.name), deadline)
    k3s_node.hold(machine, deadline)
    machine.shell(_COPY_ASIDE, deadline)
    reset(cluster, node, joining.token_of(cluster, node))


def reset(cluster: Cluster, node: ContainerNode, token: str, *flags: str) -> None:
    """Runs `k3s server --cluster-reset` on a server whose k3s is held back, and starts it as the only member."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    k3s_node.write_join(machine, {"token": token}, deadline)
    command = (machine.inspect(deadline) or {}).get("Config", {}).get("Cmd") or ["server"]
    log = machine.shell(_RESET, deadline, *(word for word in command if word != "--cluster-init"), *flags).text
    if log.strip():
        raise reset_failure(log, token)
    joining.write_server_and_token(cluster, node, node)
    # A new start, so that nothing of the reset is left running.
    machine.stop(deadline, grace=0)
    k3s_node.release(machine, deadline)
    machine.start(deadline)
    _await_alone(cluster, node)


def _await_alone(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    etcd = Etcd([k3s_node.KubectlGateway(machine)])

    def serves() -> None:
        k3s_node.kube(machine).check_ready(deadline)
        etcd.check_alone(deadline)

    deadline.poll(serves, f"etcd on {node.name}", 1)
