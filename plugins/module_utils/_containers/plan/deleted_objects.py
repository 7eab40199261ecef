"""Planning the repair of deleted Nodes and add-ons."""

from __future__ import annotations

from collections.abc import Sequence

from ..._model.actions import Action
from ..._model.status import Api
from ..model.capabilities import Capabilities
from ..model.record import ContainerNode
from .builder import PlanBuilder
from .steps import Step


def lacks_its_node(node: ContainerNode, api: Api) -> bool:
    """Returns whether a member has no Node, or a new one that lacks what the deleted one was given."""
    known, given = api.nodes.get(node.name), node.labels_and_taints
    if known is None or known.incomplete:
        return True
    now = known.labels_and_taints
    return bool(given.our_labels or given.our_taints) and not (now.our_labels or now.our_taints)


def register_nodes(builder: PlanBuilder, members: Sequence[ContainerNode], capabilities: Capabilities) -> None:
    """Gives members their Nodes back: the control planes one at a time, then all workers together."""
    api = builder.observed.api
    if api is None:
        return
    lacking = [node for node in members if lacks_its_node(node, api) or _is_stuck(builder, node, capabilities)]
    if any(node.name not in api.nodes for node in lacking):
        builder.check_nodes_admitted()
    for node in lacking:
        if node.is_control_plane:
            builder.plan.then(Step(Action.REGISTER_NODE, node.name))
            builder.await_datastore([node])
    builder.plan.each(Action.REGISTER_NODE, [node.name for node in lacking if not node.is_control_plane])
    builder.acted_on.update(node.name for node in lacking)


def _is_stuck(builder: PlanBuilder, node: ContainerNode, capabilities: Capabilities) -> bool:
    """Returns whether a deleted Node waits for ever for the removal of the datastore's only member."""
    known = builder.observed.kube_node(node.name)
    alone = builder.record.control_plane_members == [node]
    return capabilities.removes_member_with_node and alone and known is not None and known.terminating


def restore_addons(builder: PlanBuilder) -> None:
    """Creates the add-ons' deleted objects. Every node needs their pods, so all are awaited afterwards."""
    deleted = builder.observed.api.deleted if builder.observed.api else {}
    if deleted and any(node.stale for node in builder.record.control_planes):
        # Its new settings may be what enables the add-on, and k3s writes the manifest only as it starts with them.
        builder.plan.continues = True
        return
    builder.plan.together(Step(Action.RESTORE_ADDON, subject=name) for name in deleted)
    builder.acted_on.update(node.name for node in builder.record.members if deleted)
