"""Which programs each step depends on, and so which failures end it early.

A step that is not listed here waits for none. It may be the very one that mends a program that keeps crashing.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.actions import Action
from ..._model.programs import ADD_ONS, API_SERVER, ETCD, STATIC_PODS
from ..distributions.base import Cluster
from ..observe.watch import Watch
from ..plan.steps import WAITS, Step

# These wait for the programs of their own nodes.
_AWAIT_NODES = WAITS | {
    *(Action.BOOTSTRAP, Action.CONFIGURE, Action.FINISH, Action.JOIN),
    *(Action.RESTORE, Action.RESUME, Action.REJOIN, Action.UPGRADE, Action.CONFIRM_UPGRADE, Action.REGISTER_NODE),
}
_AWAIT_CONTROL_PLANES = {Action.REPAIR_ADDRESSES, Action.MIGRATE_DATASTORE}
# These work on any control plane that does.
_USE_THE_API = {
    *(Action.RESTART_PODS, Action.APPLY_MANIFESTS),
    *(Action.LABEL, Action.DRAIN, Action.UNCORDON, Action.OPEN_CONTROL_PLANES, Action.LIFT_CORDONS),
    *(Action.TRANSFER_LEADERSHIP, Action.PREPARE_REMOVAL, Action.REMOVE_MEMBER, Action.REMOVE_NODE),
    *(Action.MOVE_ENDPOINT, Action.KEEP_HOST_NAMES, Action.READDRESS_NODES, Action.ANNOUNCE_REGISTRY),
    *(
        Action.CLEAR_ALARM,
        Action.RESTORE_ADDON,
        Action.FIND_VOLUMES,
        Action.ADAPT_RESTORED_DATA,
        Action.MOVE_WORKLOADS,
        Action.FINISH_RESTORE,
        Action.FINISH_UPGRADE,
    ),
}
# What a step needs besides etcd and the API server.
_NEED_CONTROLLERS = {Action.JOIN, Action.UPGRADE}
_NEED_ADD_ONS = {Action.AWAIT_READY, Action.FINISH_UPGRADE}


def watch_for(cluster: Cluster, wave: Sequence[Step]) -> Watch | None:
    """Returns a watch on the programs that these steps depend on, if they depend on any."""
    actions = {step.action for step in wave}
    if cluster.distribution.capabilities.upgrades_by_replacing:
        # That only replaces a container, which may be crashing on its present image.
        actions.discard(Action.UPGRADE)
    if actions.isdisjoint({*_AWAIT_NODES, *_AWAIT_CONTROL_PLANES, *_USE_THE_API}):
        return None
    awaited = {name for step in wave if step.action in _AWAIT_NODES for name in (step.node, *step.awaited) if name}
    if actions & _AWAIT_CONTROL_PLANES:
        awaited.update(node.name for node in cluster.record.control_plane_members)
    pods: tuple[str, ...] = (ETCD, API_SERVER)
    if actions & _NEED_ADD_ONS:
        pods = (*STATIC_PODS, *ADD_ONS)
    elif actions & _NEED_CONTROLLERS:
        pods = STATIC_PODS
    expected = STATIC_PODS if Action.AWAIT_READY in actions else ()
    return Watch(cluster, awaited, pods, expected=expected, started=actions <= WAITS)
