"""Upgrading a cluster in place: control planes one at a time, then workers in batches."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from ..._core.names import tag_of
from ..._model import policy
from ..._model.actions import Action
from ..._model.policy import NodeView
from ..._model.versions import check_etcd_upgrade, check_upgrade
from ..model.capabilities import Capabilities
from ..model.observed import SUCCESSOR, Observed
from ..model.record import ContainerNode, Record
from ..model.spec import Upgrade
from . import healing
from .builder import PlanBuilder
from .desired_record import same_image
from .steps import Plan, Step

# What an upgrade adds to a task's time for each control plane and each batch of workers. kubeadm takes minutes.
_SECONDS_FOR_EACH = 600


def check(desired: Upgrade, record: Record, observed: Observed) -> None:
    """Refuses a version that the cluster cannot go to. It goes by tags until the images themselves have been read."""
    if desired.image != record.upgrading_to:
        running = observed.versions or {node.name: _tag(record.image_of(node)) for node in record.nodes}
        target = observed.target_version or _tag(desired.image)
        check_upgrade(running, target)
        if desired.checks_etcd:
            check_etcd_upgrade((member.version for member in observed.datastore.members), target)


def finish_replacing(record: Record, observed: Observed) -> Plan | None:
    """Returns the plan that comes before any other, if a node's new container has its files and not yet its name."""
    names = (name.removesuffix(SUCCESSOR) for name in observed.containers if name.endswith(SUCCESSOR))
    steps = tuple(Step(Action.RENAME_CONTAINER, name) for name in names if name not in observed.containers)
    return Plan([steps], record=record) if steps else None


def to_roll_back(desired: Upgrade, record: Record, observed: Observed) -> list[str]:
    """Returns the first node of an upgrade, if it does not work on the new image and the old one is asked for again."""
    if not record.upgrading_to or record.upgraded or not same_image(desired.image, record.image):
        return []
    containers = (observed.containers[node.name] for node in record.nodes if node.name in observed.containers)
    return [c.name for c in containers if same_image(c.image, record.upgrading_to) and not observed.is_ready(c.name)]


def would_be_too_new(record: Record, node: ContainerNode) -> bool:
    """Returns whether a node that joined now would get the new image while an API server still has the old one."""
    behind = (NodeView(n.name, n.role) for n in record.members if n.name not in record.upgraded)
    return bool(record.upgraded) and not policy.may_join_at_new_version(node.role, behind)


def extra_seconds(plan: Plan) -> int:
    """Returns the time that a plan's upgrade needs beyond that of any other task."""
    return _SECONDS_FOR_EACH * sum(wave[0].action is Action.UPGRADE for wave in plan.waves)


def pending(desired: Upgrade, record: Record) -> list[ContainerNode]:
    """Returns the nodes that the upgrade has yet to reach."""
    done = record.upgraded if desired.image == record.upgrading_to else ()
    return [node for node in record.nodes if node.name not in done] if desired.image else []


def upgrade(builder: PlanBuilder, desired: Upgrade, capabilities: Capabilities, late: Sequence[ContainerNode]) -> None:
    """Adds the steps of an upgrade to those that make the cluster whole. The `late` workers join half-way."""
    record, observed, plan = builder.record, builder.observed, builder.plan
    todo = pending(desired, record)
    control_planes = sum(node.is_control_plane for node in todo)
    if record.upgrading_to and observed.api is None and control_planes > 1:
        # The order depends on who leads, so only the API can tell at which control plane the last run stopped.
        builder.await_ready([])
        plan.continues = True
        return
    view = partial(_view, todo, record, observed)
    if not record.upgrading_to:
        _await_health(builder, map(view, record.nodes))
        plan.then(Step(Action.SNAPSHOT, subject=desired.snapshot))
    elif todo and observed.api:
        _await_health(builder, map(view, record.members))
    if desired.image != record.upgrading_to:
        plan.then(Step(Action.BEGIN_UPGRADE, subject=desired.image))
    if todo and not capabilities.upgrades_by_replacing:
        plan.then(Step(Action.STAGE, subject=desired.image))
    batches = policy.rolling_batches(todo, view, desired.batch)
    for batch in batches[:control_planes]:
        _upgrade_batch(builder, batch)
    builder.join(late)
    if late and not capabilities.upgrades_by_replacing:
        plan.then(Step(Action.STAGE, subject=desired.image))
    for batch in batches[control_planes:]:
        _upgrade_batch(builder, batch)
    plan.then(Step(Action.FINISH_UPGRADE, subject=desired.image))
    builder.acted_on.update(node.name for node in record.nodes)


def _tag(image: str) -> str:
    """Returns the image's tag if it is a version of Kubernetes, else nothing."""
    tag = tag_of(image)
    return tag if re.match(r"v1\.[0-9]+\.[0-9]+", tag) else ""


def _await_health(builder: PlanBuilder, nodes: Iterable[NodeView]) -> None:
    """Awaits those of the nodes that are starting or being healed, and refuses if another is not ready."""
    observed, by_name = builder.observed, {node.name: node for node in nodes}
    # The node at which the last run stopped may need its upgrade to work at all.
    expected = {name for name, node in by_name.items() if not node.interrupted}
    coming = (builder.acted_on | healing.still_starting(observed)) & expected
    if observed.api and builder.record.balancer in builder.acted_on:
        # Kubelets reach the API through it.
        coming |= {name for name in expected if not observed.is_ready(name)}
    if observed.api:
        others = (by_name[name] for name in sorted(by_name.keys() - coming))
        policy.check_ready_to_roll(others, "An upgrade", "Repair or remove it first.")
    if coming or observed.api is None:
        builder.await_ready(coming)


def _view(todo: Sequence[ContainerNode], record: Record, observed: Observed, node: ContainerNode) -> NodeView:
    return replace(observed.view_of(node), interrupted=node in todo and _was_interrupted(node, record, observed))


def _was_interrupted(node: ContainerNode, record: Record, observed: Observed) -> bool:
    """Returns whether an unfinished upgrade has drained the node or replaced its container."""
    if not record.upgrading_to:
        return False
    known, container = observed.kube_node(node.name), observed.containers.get(node.name)
    drained = known is not None and known.labels_and_taints.our_cordon
    replaced = container is not None and same_image(container.image, record.upgrading_to)
    # A lone node is never drained.
    return drained or replaced or len(record.nodes) == 1


def _upgrade_batch(builder: PlanBuilder, nodes: Sequence[ContainerNode]) -> None:
    """Drains, upgrades and awaits one control plane, or several workers."""
    names, plan, store = [node.name for node in nodes], builder.plan, builder.datastore
    if store:
        policy.check_restart(store, store.member_of(nodes[0]), "Upgrading")
    # A lone node's pods have nowhere to go.
    if len(builder.record.nodes) > 1:
        plan.together(Step(Action.DRAIN, name, staying=True) for name in names)
    if nodes[0].is_control_plane:
        plan.then(Step(Action.TRANSFER_LEADERSHIP, names[0]))
    plan.each(Action.UPGRADE, names)
    builder.await_ready(names)
    if nodes[0].is_control_plane:
        builder.await_datastore(nodes)
    plan.each(Action.CONFIRM_UPGRADE, names)
