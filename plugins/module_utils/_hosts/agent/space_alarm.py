"""The steps that free etcd's space on a k3s server, and clear its alarm."""

from __future__ import annotations

from collections.abc import Callable

from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError
from ..._kube.etcd.client import Etcd
from . import rollback
from .context import Context
from .local_node import LocalNode
from .watching import watching_node


def defragment(context: Context) -> None:
    """Frees this server's space. Each server does so itself, since k3s serves etcd's gateway only on loopback.

    It is also the wait after a restart with a new quota, so it takes back settings with which k3s does not start.
    """
    with rollback.rolling_back(context, lambda: _await_member(context, context.local)):
        _await_member(context, rollback.with_time_to_roll_back(context.local))
    _repeat(context, lambda etcd, deadline: etcd.defragment(deadline), "etcd to be defragmented")


def clear_alarm(context: Context) -> None:
    _repeat(context, lambda etcd, deadline: etcd.disarm_space_alarm(deadline), "etcd to clear its alarm")


def _await_member(context: Context, local: LocalNode) -> None:
    def works() -> None:
        etcd = _etcd(context)
        if not etcd.observe(local.deadline).works_on(context.node):
            raise NotYetError(etcd.last_error or "it has no leader")

    with watching_node(local, context.node.name):
        local.deadline.poll(works, f"the etcd member of {context.node.name}", 1)


def _repeat(context: Context, work: Callable[[Etcd, Deadline], None], what: str) -> None:
    """Repeats the work until it succeeds. k3s may end at any moment, as its controllers cannot renew their Leases."""
    with watching_node(context.local, context.node.name):
        context.deadline.poll(lambda: work(_etcd(context), context.deadline), what, 1)


def _etcd(context: Context) -> Etcd:
    store = context.distribution.store()
    if not isinstance(store, Etcd):
        raise KubeError(f"{context.node.name} has no etcd.")
    return store
