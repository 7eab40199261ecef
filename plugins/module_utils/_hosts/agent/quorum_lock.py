"""The lock that lets only one step at a time cost the datastore a vote, whichever host or controller it comes from."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext

from ..._kube.etcd.client import Etcd
from ..._kube.etcd.sqlite import Sqlite
from ..._kube.external_datastore import ExternalDatastore
from ..._locking.datastore_lease import lock_in_api, lock_in_etcd
from ..._locking.leases import Tell
from ..._model.actions import Action
from ..model.step import Step
from .local_node import LocalNode

_COSTS_A_VOTE = frozenset(
    {
        Action.TRANSFER_LEADERSHIP,
        Action.RESTART,
        Action.RENEW_CERTIFICATES,
        Action.SWITCH_TOKEN,
        Action.UPGRADE,
        Action.PREPARE_REMOVAL,
        Action.REMOVE_MEMBER,
        Action.REMOVE_NODE,
    }
)


def guarding_quorum(local: LocalNode, steps: Iterable[Step], tell: Tell = str) -> AbstractContextManager[None]:
    """Returns the lock if these steps need it.

    It must be held from their check of quorum to the change that relies on it.
    """
    nodes = [step.node.name for step in steps if step.action in _COSTS_A_VOTE and step.node.is_control_plane]
    store = local.distribution.store() if nodes else None
    if store is None or isinstance(store, (Sqlite, ExternalDatastore)):
        return nullcontext()
    if isinstance(store, Etcd):
        return lock_in_etcd(store, local.deadline, tell)
    return lock_in_api(local.admin, nodes[0], local.deadline, tell)
