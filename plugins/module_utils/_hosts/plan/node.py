"""The planner for one node, on the one host that runs the task."""

from __future__ import annotations

from ..._core.errors import refusal
from ..._model.policy import check_downtime, check_restart, has_shared_quorum
from ..._model.spec import NodeSpec, State
from ..model.fleet import Fleet, check_not_restoring
from ..model.host import FleetHost, Membership
from . import steps
from .fleet_plan import FleetPlan, step_for
from .removal import named_hosts, plan_removal

_ADD = "Add its host to the inventory, and run evenkeel.kube.site."
_DELEGATE = "Run the task on a control plane, with delegate_to."


def plan_node(fleet: Fleet, own: FleetHost, spec: NodeSpec) -> FleetPlan:
    """Plans what the node module does with `runtime: host`. `own` is the host that runs the task."""
    check_not_restoring(fleet)
    if own.installation is None and spec.name == own.name and spec.state is State.ABSENT:
        return FleetPlan()
    if own.membership is not Membership.MEMBER:
        raise refusal("node_missing", f"{own.name}, which runs this task, is not a node of a cluster.", _ADD, own.name)
    if spec.name != own.name or spec.state is State.ABSENT or (spec.labels, spec.taints) != (None, None):
        require_control_plane(own, "change a Node")
    if spec.state is State.ABSENT:
        return _removal(fleet, own, spec)
    subject = own if spec.name == own.name else _other(fleet, spec)
    if spec.role not in (None, subject.role):
        message = f"{subject.name} is a {subject.role.value}, and a role cannot change."
        raise refusal("fixed_option", message, "Remove it with evenkeel.kube.remove_node, then add it.", subject.name)
    plan, labelling = FleetPlan(), _labelling(fleet, subject, own, spec)
    if subject is own:
        _power(plan, fleet, own, spec.state)
    # The API that takes the labels may be the one that is about to stop, or to start.
    plan.waves = labelling.waves + plan.waves if spec.state is State.STOPPED else plan.waves + labelling.waves
    return plan


def require_control_plane(own: FleetHost, purpose: str) -> None:
    if not own.is_control_plane:
        raise refusal(
            "not_control_plane", f"{own.name} is a worker, and has no right to {purpose}.", _DELEGATE, own.name
        )


def _power(plan: FleetPlan, fleet: Fleet, own: FleetHost, state: State) -> None:
    """Adds the steps that start, stop or restart the task's own host."""
    store, faults = fleet.store, own.installation.faults if own.installation else ()
    member, needs_restart = store.member_of(own.node), bool(own.installation and own.installation.faults_need_restart)
    if state is State.STOPPED and own.running:
        # The only voter may stop, since hosts have no other way to stop a whole cluster.
        # A member that is down hands over too: it may be back by then, and that step checks quorum under the lock.
        if member and has_shared_quorum(store):
            check_downtime(store, member, "Stopping")
            plan.then(step_for(own, steps.TransferLeadership()))
        plan.then(step_for(own, steps.Stop()))
    elif own.running and (state is State.RESTARTED or (state is State.STARTED and needs_restart)):
        check_restart(store, member, "Restarting")
        plan.then(step_for(own, steps.Restart(settings={}, renew=())))
    elif state in (State.STARTED, State.RESTARTED) and (faults or not own.running):
        plan.then(step_for(own, steps.Start(settings={}, servers=()), why=faults))


def _other(fleet: Fleet, spec: NodeSpec) -> FleetHost:
    """Returns a node on another host, of which only the labels and taints can be changed from here."""
    _require_api(fleet)
    known = fleet.kube_node(spec.name)
    if known is None:
        raise refusal("node_missing", f"{fleet.name} has no node {spec.name}.", _ADD, spec.name)
    if spec.state in (State.STOPPED, State.RESTARTED) or (spec.state is State.STARTED and known.not_ready):
        message = f"{spec.name} can be {spec.state.value} only by a task on its own host."
        raise refusal("other_host", message, "Run it there or, for labels and taints, use state: present.", spec.name)
    return FleetHost(known.name, known.role, name=known.name, address=known.address)


def _labelling(fleet: Fleet, subject: FleetHost, own: FleetHost, spec: NodeSpec) -> FleetPlan:
    plan, known = FleetPlan(), fleet.kube_node(subject.name)
    if (spec.labels, spec.taints) == (None, None):
        return plan
    if spec.state in (State.STOPPED, State.PRESENT):
        _require_api(fleet)
    if known is None or known.labels_and_taints.with_ours(spec.labels, spec.taints) != known.labels_and_taints:
        plan.then(step_for(subject, steps.Label(spec.labels, spec.taints), own))
    return plan


def _removal(fleet: Fleet, own: FleetHost, spec: NodeSpec) -> FleetPlan:
    _require_api(fleet)
    if spec.name == own.name and len(fleet.store.members) > 1:
        message = f"{own.name} cannot remove itself: it would lose its way to the cluster half-way."
        raise refusal("other_host", message, "Use evenkeel.kube.remove_node.", own.name)
    going = list(named_hosts(fleet, [spec.name]).values())
    return plan_removal(fleet, going, spec.removal) if going else FleetPlan()


def _require_api(fleet: Fleet) -> None:
    if fleet.view.api is None:
        remedy = "Run the task on a control plane that works, or run evenkeel.kube.site."
        raise refusal("api_down", f"The API of {fleet.name} does not answer on this host.", remedy)
