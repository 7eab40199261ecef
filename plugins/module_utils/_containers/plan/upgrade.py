"""Upgrading a cluster in place: control planes one at a time, then workers in batches."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..._core.names import tag_of
from ..._model import policy
from ..._model.actions import Action
from ..._model.datastore import FEWEST_VOTERS_FOR_ROLLING, check_downtime
from ..._model.node import Phase
from ..._model.versions import check_upgrade
from ..model.capabilities import Capabilities
from ..model.observed import SUCCESSOR, Observed
from ..model.record import ContainerNode, Record
from ..model.spec import Upgrade
from . import healing
from .desired_record import same_image
from .sequences import Sequences
from .steps import Plan, Step

# What an upgrade adds to a task's time for each control plane and each batch of workers. kubeadm takes minutes.
_SECONDS_FOR_EACH = 600


def check(wanted: Upgrade, record: Record, observed: Observed) -> None:
    """Goes by tags until the images themselves have been read."""
    if wanted.image != record.upgrading_to:
        running = observed.versions or {node.name: _tag(record.image_of(node)) for node in record.nodes}
        check_upgrade(running, observed.target_version or _tag(wanted.image))


def finish_replacing(record: Record, observed: Observed) -> Plan | None:
    """Returns the plan that comes before any other, if a node's new container has its files and not yet its name."""
    names = (name.removesuffix(SUCCESSOR) for name in observed.containers if name.endswith(SUCCESSOR))
    steps = tuple(Step(Action.TAKE_NAME, name) for name in names if name not in observed.containers)
    return Plan([steps], record=record) if steps else None


def to_roll_back(wanted: Upgrade, record: Record, observed: Observed) -> list[str]:
    """Returns the first node of an upgrade, if it does not work on the new image and the old one is asked for again."""
    if not record.upgrading_to or record.upgraded or not same_image(wanted.image, record.image):
        return []
    containers = (observed.containers[node.name] for node in record.nodes if node.name in observed.containers)
    return [c.name for c in containers if same_image(c.image, record.upgrading_to) and not observed.is_ready(c.name)]


def would_overtake(record: Record, node: ContainerNode) -> bool:
    """Whether a worker that joined now would get the new image while an API server still has the old one."""
    behind = [other for other in record.in_phase(Phase.MEMBER) if other.name not in record.upgraded]
    return bool(record.upgraded) and not node.is_control_plane and any(other.is_control_plane for other in behind)


def extra_seconds(plan: Plan) -> int:
    """Returns the time that a plan's upgrade needs beyond that of any other task."""
    return _SECONDS_FOR_EACH * sum(wave[0].action is Action.UPGRADE for wave in plan.waves)


def pending(wanted: Upgrade, record: Record) -> list[ContainerNode]:
    done = record.upgraded if wanted.image == record.upgrading_to else ()
    return [node for node in record.nodes if node.name not in done] if wanted.image else []


def upgrade(steps: Sequences, wanted: Upgrade, capabilities: Capabilities, late: Sequence[ContainerNode]) -> None:
    """Adds the steps of an upgrade to those that make the cluster whole. The `late` workers join half-way."""
    record, observed, plan = steps.record, steps.observed, steps.plan
    # What failed last time comes first, so that no second node is taken down beside it.
    todo = sorted(pending(wanted, record), key=lambda node: observed.is_ready(node.name))
    if not record.upgrading_to:
        _await_health(steps, record.nodes)
        plan.then(Step(Action.SNAPSHOT, subject=wanted.snapshot))
    elif todo and observed.api:
        # The node at which the last run stopped may need its upgrade to work at all.
        resumed = [node for node in todo if _was_interrupted(node, record, observed)]
        _await_health(steps, [node for node in record.in_phase(Phase.MEMBER) if node not in resumed])
    if wanted.image != record.upgrading_to:
        plan.then(Step(Action.BEGIN_UPGRADE, subject=wanted.image))
    if todo and not capabilities.upgrades_by_replacing:
        plan.then(Step(Action.STAGE, subject=wanted.image))
    for node in todo:
        if node.is_control_plane:
            _take(steps, [node])
    steps.join(late)
    if late and not capabilities.upgrades_by_replacing:
        plan.then(Step(Action.STAGE, subject=wanted.image))
    workers = [node for node in todo if not node.is_control_plane]
    for start in range(0, len(workers), wanted.batch):
        _take(steps, workers[start : start + wanted.batch])
    plan.then(Step(Action.FINISH_UPGRADE, subject=wanted.image))
    steps.acted_on.update(node.name for node in record.nodes)


def _tag(image: str) -> str:
    """If it reads as a version of Kubernetes."""
    tag = tag_of(image)
    return tag if re.match(r"v1\.[0-9]+\.[0-9]+", tag) else ""


def _await_health(steps: Sequences, nodes: Sequence[ContainerNode]) -> None:
    """Awaits those of the nodes that are starting or being healed, and refuses if another is not ready."""
    observed, names = steps.observed, {node.name for node in nodes}
    coming = (steps.acted_on | healing.still_starting(observed)) & names
    if observed.api and steps.record.balancer in steps.acted_on:
        # Kubelets reach the API through it.
        coming |= {name for name in names if not observed.is_ready(name)}
    if observed.api:
        known = {name: observed.kube_node(name) for name in sorted(names - coming)}
        policy.check_ready_to_drain(known, "An upgrade", "Repair or remove it first.")
    if coming or observed.api is None:
        steps.await_ready(coming)


def _was_interrupted(node: ContainerNode, record: Record, observed: Observed) -> bool:
    """Whether an upgrade had drained the node. A lone node is not drained."""
    known = observed.kube_node(node.name)
    return len(record.nodes) == 1 or (known is not None and known.marks.our_cordon)


def _take(steps: Sequences, nodes: Sequence[ContainerNode]) -> None:
    names, plan, store = [node.name for node in nodes], steps.plan, steps.datastore
    member = store.member_of(nodes[0]) if store else None
    if store and member and len(store.voters) >= FEWEST_VOTERS_FOR_ROLLING:
        check_downtime(store, member, "Upgrading")
    # A lone node's pods have nowhere to go.
    if len(steps.record.nodes) > 1:
        plan.together(Step(Action.DRAIN, name, staying=True) for name in names)
    if nodes[0].is_control_plane:
        plan.then(Step(Action.HAND_OVER, names[0]))
    plan.each(Action.UPGRADE, names)
    steps.await_ready(names)
    # Last, since a new kubelet may restart the datastore's pod once more.
    if nodes[0].is_control_plane:
        steps.await_datastore(nodes)
    plan.each(Action.CONFIRM_UPGRADE, names)
