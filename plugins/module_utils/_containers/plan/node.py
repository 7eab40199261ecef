"""The planner for one node. It leaves every other node as it is."""

from __future__ import annotations

from ..._core.errors import RefusalError, refusal
from ..._model.actions import Action
from ..._model.health import START_REMEDY
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase, Role
from ..._model.policy import check_quorum
from ..._model.spec import NodeSpec, State
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task
from . import adoption, deleted_objects, desired_record, file_repairs, healing, upgrade
from .builder import PlanBuilder
from .cluster import finish_tasks, needs_pinning
from .steps import Plan, Step


def plan_node(spec: NodeSpec, observed: Observed, capabilities: Capabilities) -> Plan:
    """Returns the steps that bring one node to its spec, or raises a refusal that says why they cannot."""
    record = observed.record
    if record is None or not record.has_node(spec.name):
        if spec.state is State.ABSENT and not (record and _left_behind(spec.name, observed)):
            return Plan(record=record)
        if record is None:
            raise refusal(
                "no_cluster",
                f"There is no cluster named {spec.cluster}.",
                "To create it, run cluster with state: started.",
            )
    if record.restoring:
        raise RefusalError(*record.unfinished_restore())
    if record.in_phase(Phase.BOOTSTRAPPING) or record.recovering_on:
        raise refusal("unfinished", f"{record.name} is only half made or recovered.", START_REMEDY)
    if renaming := upgrade.finish_replacing(record, observed):
        return renaming
    plan = _plan(spec, record, observed, capabilities)
    if needs_pinning(record, plan, observed, capabilities):
        plan = _plan(spec, adoption.pinned_record(record, observed, capabilities), observed, capabilities)
    return plan


def _left_behind(name: str, observed: Observed) -> bool:
    """Returns whether an adopted cluster holds the Node of a container that was deleted before we kept a record."""
    known = observed.kube_node(name)
    return observed.record is not None and observed.record.adopted and known is not None and bool(known.not_ready)


def _plan(spec: NodeSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Plan:
    record = adoption.with_etcd_and_balancer(_with_node(spec, record, observed, capabilities), observed, capabilities)
    node = record.node(spec.name)
    damaged_files = _damaged_files(spec, record, observed)
    builder = PlanBuilder(file_repairs.with_restarts(record, damaged_files, capabilities), observed, capabilities)
    builder.damaged_files = damaged_files
    stays_down = spec.state is State.STOPPED or (
        spec.state is State.PRESENT and observed.power(node.name) is Power.STOPPED and node.phase is Phase.MEMBER
    )
    if spec.state is State.ABSENT or (node.phase is Phase.JOINING and not stays_down):
        _check_cluster_answers(observed, f"{'remove' if spec.state is State.ABSENT else 'add'} {node.name}")
    joins = node.phase is Phase.JOINING and not stays_down and spec.state is not State.ABSENT
    if joins and upgrade.would_be_too_new(record, node):
        message = f"{node.name} would be newer than the control planes that an unfinished upgrade has not reached."
        raise refusal("unfinished", message, "Finish the upgrade with cluster and state: started.", node.name)
    builder.save_record()
    _finish_pinning(builder)
    if spec.state is State.ABSENT:
        builder.balancer(shrinking=node.is_control_plane)
        builder.start([record.balancer])
        builder.remove([node], spec.removal)
    elif stays_down:
        _set_labels_and_taints(builder, spec)
        if node.name in builder.power:
            builder.take_down(node, restarting=False)
    elif node.phase is Phase.JOINING:
        builder.balancer()
        builder.start([record.balancer])
        builder.forget([node])
        finish_tasks(builder)
        builder.join([node])
    else:
        _run(builder, node, spec, capabilities)
    _wait(builder, spec)
    return builder.plan


def _with_node(spec: NodeSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with the node added if it is new, or set to join again or restart if it is lost or damaged."""
    if not record.has_node(spec.name):
        known = observed.kube_node(spec.name)
        if spec.state in (State.STOPPED, State.RESTARTED):
            raise refusal("no_node", f"{record.name} has no node named {spec.name}.", "Add it with state: started.")
        if spec.name == record.balancer or (known and not known.not_ready):
            raise refusal("name_clash", f"The name {spec.name} is taken in {record.name}.", "Choose another.")
        new = ContainerNode(spec.name, spec.role or (known.role if known else Role.WORKER), "", counted=False)
        record = desired_record.with_new_nodes(record, [new], observed, capabilities)
    node = record.node(spec.name)
    if spec.state is State.ABSENT:
        return record
    if spec.role not in (None, node.role):
        message = f"{node.name} is a {node.role.value}, and a node's role cannot change."
        raise refusal("fixed_option", message, "Remove the node and add it again.", node.name)
    if node.phase is Phase.LEAVING:
        raise refusal("unfinished", f"{node.name} is half removed.", "Finish that with state: absent.", node.name)
    lost = observed.is_lost(node.name) or healing.is_removed_member(node, record, observed)
    if node.phase is Phase.MEMBER and lost and spec.state is not State.STOPPED:
        healing.check_may_set_aside([node], observed)
        record = healing.rejoining(record, node, observed)
        node = record.node(node.name)
    elif node.phase is Phase.MEMBER and node.name in observed.damage:
        record = record.with_node(node.name, stale=True)
    if node.phase is Phase.JOINING:
        record = record.with_node(
            node.name, labels_and_taints=node.labels_and_taints.overridden(spec.labels, spec.taints)
        )
    return record


def _damaged_files(spec: NodeSpec, record: Record, observed: Observed) -> dict[str, list[str]]:
    if spec.state in (State.ABSENT, State.STOPPED) or (
        spec.state is State.PRESENT and observed.power(spec.name) is Power.STOPPED
    ):
        return {}
    return {name: paths for name, paths in file_repairs.repairable(record, observed).items() if name == spec.name}


def _check_cluster_answers(observed: Observed, change: str) -> None:
    if observed.stopped:
        raise refusal("cluster_stopped", f"Cannot {change}: the cluster is stopped.", START_REMEDY)
    check_quorum(observed.datastore, change)
    if observed.api is None:
        raise refusal("api_down", f"Cannot {change}: the API does not answer.", START_REMEDY)


def _finish_pinning(builder: PlanBuilder) -> None:
    """Restarts an adopted cluster at its pinned addresses, if the record has that left to do."""
    unfinished = builder.record.unfinished
    if Task.ATTACH in unfinished or Task.REPAIR_ADDRESSES in unfinished:
        # A worker that was stopped on purpose stays so; every member is needed for the repair.
        down = {
            n.name
            for n in builder.record.nodes
            if not n.is_control_plane and builder.power.get(n.name) is Power.STOPPED
        }
        builder.network()
        parts = (builder.record.balancer, *builder.record.companions, *(node.name for node in builder.record.nodes))
        builder.start([name for name in parts if name in builder.power and name not in down])
        if Task.REPAIR_ADDRESSES in unfinished:
            builder.plan.then(Step(Action.REPAIR_ADDRESSES))
        builder.await_datastore(builder.record.members)
        builder.finish_take_over()


def _run(builder: PlanBuilder, node: ContainerNode, spec: NodeSpec, capabilities: Capabilities) -> None:
    """Starts or restarts a node that is a member."""
    if spec.state is State.RESTARTED or (node.name in builder.damaged_files and capabilities.renews_at_start):
        builder.take_down(node, restarting=True)
    elif node.name in builder.observed.damage:
        builder.stop([node.name])
    others = [n for n in builder.record.control_planes if n != node and builder.power.get(n.name) is Power.STARTED]
    if builder.power[node.name] is not Power.STARTED and builder.observed.stopped and not others:
        message = f"{node.name} cannot run alone: the cluster is stopped."
        raise refusal("cluster_stopped", message, "Start it with cluster and state: started.", node.name)
    builder.start([node.name])
    file_repairs.repair_running(builder, capabilities)
    if node.is_control_plane and node.name in builder.acted_on and spec.wait:
        builder.await_datastore([node])
    deleted_objects.register_nodes(builder, [node], capabilities)
    _set_labels_and_taints(builder, spec)
    builder.uncordon([node])


def _set_labels_and_taints(builder: PlanBuilder, spec: NodeSpec) -> None:
    """Sets the Node's labels and taints, if they differ from the spec."""
    if spec.labels is None and spec.taints is None:
        return
    known = builder.observed.kube_node(spec.name)
    if known is None and spec.name not in builder.acted_on:
        _check_cluster_answers(builder.observed, f"set labels and taints on {spec.name}")
    current = known.labels_and_taints if known else LabelsAndTaints()
    # A new Node is first given what the record has, which may not be what the spec asks for.
    if current.with_ours(spec.labels, spec.taints) != current or builder.plan.nodes_of(Action.REGISTER_NODE):
        builder.plan.together([Step(Action.LABEL, spec.name, labels=spec.labels, taints=spec.taints)])


def _wait(builder: PlanBuilder, spec: NodeSpec) -> None:
    """Writes the kubeconfig files if the API has moved, and awaits the nodes that the plan acts on."""
    observed = builder.observed
    if observed.record and observed.record.api_port != builder.record.api_port:
        builder.plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in observed.held_kubeconfigs)
    starting = spec.name in healing.still_starting(observed) and not observed.is_ready(spec.name)
    awaited = builder.acted_on | ({spec.name} if starting and builder.power.get(spec.name) is Power.STARTED else set())
    if spec.wait and (awaited or builder.removed):
        builder.await_ready(awaited)
