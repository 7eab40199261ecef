"""The planner for one node. It leaves every other node as it is."""

from __future__ import annotations

from ..._core.errors import RefusalError, refusal
from ..._model.actions import Action
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase, Role
from ..._model.policy import check_quorum
from ..._model.spec import NodeSpec, State
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task
from . import adoption, desired_record, healing, upgrade
from .cluster import finish_tasks, needs_pinning
from .sequences import Sequences
from .steps import Plan, Step


def plan_node(wanted: NodeSpec, observed: Observed, capabilities: Capabilities) -> Plan:
    record = observed.record
    if record is None or not record.has_node(wanted.name):
        if wanted.state is State.ABSENT and not (record and _left_behind(wanted.name, observed)):
            return Plan(record=record)
        if record is None:
            raise refusal("no_cluster", f"There is no cluster named {wanted.cluster}.", "Create it with cluster first.")
    if record.restoring:
        raise RefusalError(*record.unfinished_restore())
    if record.in_phase(Phase.FOUNDING) or record.recovering_on:
        raise refusal(
            "unfinished", f"{record.name} is only half made or recovered.", "Run cluster with state: started."
        )
    if renaming := upgrade.finish_replacing(record, observed):
        return renaming
    plan = _plan(wanted, record, observed, capabilities)
    if needs_pinning(record, plan, observed, capabilities):
        plan = _plan(wanted, adoption.pinned_record(record, observed, capabilities), observed, capabilities)
    return plan


def _left_behind(name: str, observed: Observed) -> bool:
    """An adopted cluster may hold the Node of a container that was deleted before we kept a record."""
    known = observed.kube_node(name)
    return observed.record is not None and observed.record.adopted and known is not None and bool(known.not_ready)


def _plan(wanted: NodeSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Plan:
    record = adoption.equipped(_with_wanted_node(wanted, record, observed, capabilities), observed, capabilities)
    node = record.node(wanted.name)
    steps = Sequences(record, observed, capabilities)
    stays_down = wanted.state is State.STOPPED or (
        wanted.state is State.PRESENT and observed.power(node.name) is Power.STOPPED and node.phase is Phase.MEMBER
    )
    if wanted.state is State.ABSENT or (node.phase is Phase.JOINING and not stays_down):
        _check_cluster_answers(observed, f"{'remove' if wanted.state is State.ABSENT else 'add'} {node.name}")
    joins = node.phase is Phase.JOINING and not stays_down and wanted.state is not State.ABSENT
    if joins and upgrade.would_be_too_new(record, node):
        message = f"{node.name} would be newer than the control planes that an unfinished upgrade has not reached."
        raise refusal("unfinished", message, "Finish the upgrade with cluster and state: started.", node.name)
    steps.save_record()
    _finish_pinning(steps)
    if wanted.state is State.ABSENT:
        steps.balancer(shrinking=node.is_control_plane)
        steps.start([record.balancer])
        steps.remove([node], wanted.removal)
    elif stays_down:
        _mark(steps, wanted)
        if node.name in steps.power:
            steps.take_down(node, restarting=False)
    elif node.phase is Phase.JOINING:
        steps.balancer()
        steps.start([record.balancer])
        steps.forget([node])
        finish_tasks(steps)
        steps.join([node])
    else:
        _run(steps, node, wanted)
    _wait(steps, wanted)
    return steps.plan


def _with_wanted_node(wanted: NodeSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    if not record.has_node(wanted.name):
        known = observed.kube_node(wanted.name)
        if wanted.state in (State.STOPPED, State.RESTARTED):
            raise refusal("no_node", f"{record.name} has no node named {wanted.name}.", "Add it with state: started.")
        if wanted.name == record.balancer or (known and not known.not_ready):
            raise refusal("name_clash", f"The name {wanted.name} is taken in {record.name}.", "Choose another.")
        new = ContainerNode(wanted.name, wanted.role or (known.role if known else Role.WORKER), "", counted=False)
        record = desired_record.with_new_nodes(record, [new], observed, capabilities)
    node = record.node(wanted.name)
    if wanted.state is State.ABSENT:
        return record
    if wanted.role not in (None, node.role):
        message = f"{node.name} is a {node.role.value}, and a node's role cannot change."
        raise refusal("fixed_option", message, "Remove the node and add it again.", node.name)
    if node.phase is Phase.LEAVING:
        raise refusal("unfinished", f"{node.name} is half removed.", "Finish that with state: absent.", node.name)
    lost = observed.is_lost(node.name) or healing.is_removed_member(node, record, observed)
    if node.phase is Phase.MEMBER and lost and wanted.state is not State.STOPPED:
        record = healing.rejoining(record, node, observed)
        node = record.node(node.name)
    elif node.phase is Phase.MEMBER and node.name in observed.damage:
        record = record.with_node(node.name, stale=True)
    if node.phase is Phase.JOINING:
        record = record.with_node(node.name, marks=node.marks.overridden(wanted.labels, wanted.taints))
    return record


def _check_cluster_answers(observed: Observed, change: str) -> None:
    if observed.stopped:
        raise refusal("cluster_stopped", f"Cannot {change}: the cluster is stopped.", "Start it first.")
    check_quorum(observed.datastore, change)
    if observed.api is None:
        raise refusal("api_down", f"Cannot {change}: the API does not answer.", "Run cluster with state: started.")


def _finish_pinning(steps: Sequences) -> None:
    unfinished = steps.record.unfinished
    if Task.ATTACH in unfinished or Task.REPAIR_ADDRESSES in unfinished:
        # A worker that was stopped on purpose stays so; every member is needed for the repair.
        down = {
            n.name for n in steps.record.nodes if not n.is_control_plane and steps.power.get(n.name) is Power.STOPPED
        }
        steps.network()
        parts = (steps.record.balancer, *steps.record.companions, *(node.name for node in steps.record.nodes))
        steps.start([name for name in parts if name in steps.power and name not in down])
        if Task.REPAIR_ADDRESSES in unfinished:
            steps.plan.then(Step(Action.REPAIR_ADDRESSES))
        steps.await_datastore(steps.record.in_phase(Phase.MEMBER))
        steps.finish_take_over()


def _run(steps: Sequences, node: ContainerNode, wanted: NodeSpec) -> None:
    if wanted.state is State.RESTARTED:
        steps.take_down(node, restarting=True)
    elif node.name in steps.observed.damage:
        steps.stop([node.name])
    others = [n for n in steps.record.control_planes if n != node and steps.power.get(n.name) is Power.STARTED]
    if steps.power[node.name] is not Power.STARTED and steps.observed.stopped and not others:
        message = f"{node.name} cannot run alone: the cluster is stopped."
        raise refusal("cluster_stopped", message, "Start it with cluster and state: started.", node.name)
    steps.start([node.name])
    if node.is_control_plane and node.name in steps.acted_on and wanted.wait:
        steps.await_datastore([node])
    _mark(steps, wanted)
    steps.uncordon([node])


def _mark(steps: Sequences, wanted: NodeSpec) -> None:
    if wanted.labels is None and wanted.taints is None:
        return
    known = steps.observed.kube_node(wanted.name)
    if known is None and wanted.name not in steps.acted_on:
        _check_cluster_answers(steps.observed, f"set labels and taints on {wanted.name}")
    current = known.marks if known else LabelsAndTaints()
    if current.wanting(wanted.labels, wanted.taints) != current:
        steps.plan.together([Step(Action.MARK, wanted.name, labels=wanted.labels, taints=wanted.taints)])


def _wait(steps: Sequences, wanted: NodeSpec) -> None:
    observed = steps.observed
    if observed.record and observed.record.api_port != steps.record.api_port:
        steps.plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in observed.held_kubeconfigs)
    starting = wanted.name in healing.still_starting(observed) and not observed.is_ready(wanted.name)
    awaited = steps.acted_on | ({wanted.name} if starting and steps.power.get(wanted.name) is Power.STARTED else set())
    if wanted.wait and (awaited or steps.removed):
        steps.await_ready(awaited)
