"""The planner for a whole cluster."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..._core.errors import RefusalError, refusal
from ..._model import policy
from ..._model.actions import Action
from ..._model.node import Phase
from ..._model.spec import Removal, State
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task
from ..model.spec import ClusterSpec, Upgrade
from . import adoption, desired_record, healing, registry_steps, renewal, upgrade
from .sequences import Sequences
from .steps import WAITS, Plan, Step

# What may be done to an adopted cluster without first pinning its addresses.
_LEAVES_ADDRESSES_ALONE = WAITS | {
    Action.WRITE_KUBECONFIG,
    Action.RESTART_SERVICE,
    Action.UNPAUSE,
    Action.CLEAR_ALARM,
    Action.RENEW,
    Action.UNCORDON,
    Action.MARK,
}


def plan_cluster(wanted: ClusterSpec, observed: Observed, capabilities: Capabilities) -> Plan:
    if wanted.state is State.ABSENT:
        return _destroy(observed)
    record = observed.record
    if record is None:
        _check_nothing_is_left(wanted, observed)
        return _converge(wanted, desired_record.new_record(wanted, observed, capabilities), observed, capabilities)
    if record.restoring:
        raise RefusalError(*record.unfinished_restore())
    if renaming := upgrade.finish_replacing(record, observed):
        return renaming
    for name in upgrade.to_roll_back(wanted.upgrade, record, observed):
        return Plan([(Step(Action.ROLL_BACK, name),)], record=record)
    if wanted.upgrade.image:
        upgrade.check(wanted.upgrade, record, observed)
    plan = _converge(
        wanted, desired_record.revised_record(wanted, record, observed, capabilities), observed, capabilities
    )
    if needs_pinning(record, plan, observed, capabilities):
        pinned = adoption.pinned_record(record, observed, capabilities)
        plan = _converge(
            wanted, desired_record.revised_record(wanted, pinned, observed, capabilities), observed, capabilities
        )
    return plan


def needs_pinning(record: Record, plan: Plan, observed: Observed, capabilities: Capabilities) -> bool:
    changing = any(step.action not in _LEAVES_ADDRESSES_ALONE for step in plan.steps)
    return adoption.is_misplaced(record, observed, capabilities) or (changing and not record.pinned)


def _destroy(observed: Observed) -> Plan:
    plan = Plan(record=None)
    plan.together(Step(Action.REMOVE_KUBECONFIG, subject=path) for path in observed.held_kubeconfigs)
    plan.each(Action.REMOVE_CONTAINER, sorted(observed.containers))
    plan.together(Step(Action.REMOVE_VOLUME, subject=name) for name in sorted(observed.volumes))
    plan.together(Step(Action.REMOVE_NETWORK, subject=name) for name in sorted(observed.our_networks))
    return plan


def _check_nothing_is_left(wanted: ClusterSpec, observed: Observed) -> None:
    if observed.volumes or any(container.role for container in observed.containers.values()):
        left = ", ".join(sorted(observed.volumes or observed.containers))
        raise refusal(
            "orphaned_data",
            f"An earlier cluster named {wanted.name} left its data behind ({left}).",
            "Set recover: true to rebuild the cluster around its volumes, or use state: absent to delete them.",
        )
    if wanted.state in (State.STOPPED, State.RESTARTED):
        raise refusal("no_cluster", f"There is no cluster named {wanted.name}.", "Create it with state: started.")


def _converge(wanted: ClusterSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Plan:
    record = healing.with_network(adoption.equipped(record, observed, capabilities), observed)
    going = [*record.in_phase(Phase.LEAVING), *desired_record.surplus(record, wanted.counts)]
    half_made = bool(record.in_phase(Phase.FOUNDING))
    if wanted.state is State.STOPPED or (wanted.state is State.PRESENT and observed.stopped and not half_made):
        steps = _keep_stopped(wanted, record, going, observed, capabilities)
    else:
        if record.pinned and observed.kubeconfig and observed.stale_kubeconfigs:
            known = dict.fromkeys((observed.kubeconfig, *observed.stale_kubeconfigs, *record.kubeconfigs))
            record = replace(record, kubeconfigs=tuple(known))
        steps = _keep_started(wanted, record, going, observed, capabilities)
    steps.plan.warnings += desired_record.idle_selectors(steps.record)
    return steps.plan


def _keep_stopped(
    wanted: ClusterSpec, record: Record, going: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> Sequences:
    before = observed.record or record
    if len(record.nodes) != len(before.nodes) or any(node.phase is not Phase.LEAVING for node in going):
        raise refusal(
            "cluster_stopped",
            f"The number of nodes of {wanted.name} cannot change while it is stopped.",
            "Change it with state: started.",
        )
    if wanted.upgrade.image != record.upgrading_to:
        raise refusal(
            "cluster_stopped", f"{wanted.name} cannot be upgraded while it is stopped.", "Use state: started."
        )
    steps = Sequences(record, observed, capabilities)
    steps.save_record()
    # Pinned and repaired now, so that it also comes back when started by hand.
    if record.adopted and not observed.stopped:
        steps.network()
    if Task.REPAIR_ADDRESSES in record.unfinished and not observed.stopped:
        steps.start(list(steps.power))
        steps.plan.then(Step(Action.REPAIR_ADDRESSES))
    steps.stop(list(steps.power))
    if record.ports != before.ports or record.balancer_image != before.balancer_image:
        steps.balancer()
    return steps


@dataclass(frozen=True)
class _Nodes:
    """The nodes of a started cluster, by what the plan does with them."""

    # The control planes that start a new cluster.
    bootstrapping: Sequence[ContainerNode]
    # Those that are new, or lost and about to join again.
    joining: Sequence[ContainerNode]
    # The joining workers that must wait until the control planes are upgraded.
    late: Sequence[ContainerNode]
    staying: Sequence[ContainerNode]
    going: Sequence[ContainerNode]

    @classmethod
    def of(cls, record: Record, going: Sequence[ContainerNode], *, upgrading: bool) -> _Nodes:
        going = [record.node(node.name) for node in going]
        joining = [node for node in record.in_phase(Phase.JOINING) if node not in going]
        return cls(
            bootstrapping=record.in_phase(Phase.FOUNDING),
            joining=joining,
            late=[node for node in joining if upgrading and upgrade.would_be_too_new(record, node)],
            staying=[node for node in record.in_phase(Phase.MEMBER) if node not in going],
            going=going,
        )


def _keep_started(
    wanted: ClusterSpec, record: Record, going: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> Sequences:
    """Plans a cluster that is to run. Each case adds steps only if it finds something to do."""
    diagnosis = healing.diagnose(record, observed, capabilities, recover=wanted.recover)
    record = renewal.with_restarts(diagnosis.record, observed, capabilities)
    nodes = _Nodes.of(record, going, upgrading=bool(wanted.upgrade.image))
    healing.check_agreement(record, observed, nodes.going)
    restarting = wanted.state is State.RESTARTED
    rolling = policy.can_roll(observed.datastore) and not record.unfinished

    steps = Sequences(record, observed, capabilities)
    steps.save_record()
    if restarting and not rolling:
        steps.stop(list(steps.power))
    _start_containers(steps, nodes, diagnosis)
    restarted: set[str] = set()
    if nodes.bootstrapping:
        _bootstrap(steps, nodes)
    else:
        renewal.renew(steps, capabilities)
        _repair_datastore(steps, recover=wanted.recover, majority_lost=diagnosis.majority_lost)
        steps.finish_take_over()
        _clear_half_joined_and_half_removed(steps, nodes, wanted.removal)
        finish_tasks(steps)
        replaced = _replace_lost_voters(steps, nodes)
        restarted = _restart_stale(steps, nodes.staying)
        steps.join([node for node in nodes.joining if node not in (*replaced, *nodes.late)])
    if restarting and rolling:
        _rolling_restart(steps, [node for node in nodes.staying if node.name not in restarted])
    steps.remove([node for node in nodes.going if node.name not in steps.removed], wanted.removal)
    _lift_cordons(steps, wanted.upgrade)
    registry_steps.announce(steps)
    if wanted.upgrade.image:
        upgrade.upgrade(steps, wanted.upgrade, capabilities, nodes.late)
    _write_kubeconfigs(steps)
    if wanted.wait and not steps.plan.continues:
        _await_cluster(steps)
    return steps


def _start_containers(steps: Sequences, nodes: _Nodes, diagnosis: healing.Diagnosis) -> None:
    """Provides the network, the balancer and the registries, and starts them with the nodes that have a container."""
    record = steps.record
    steps.network()
    steps.stop_failed_stale()
    steps.balancer(shrinking=any(node.is_control_plane for node in nodes.going))
    if steps.observed.record is None:
        # Claims the ports before anything holds data, so that losing a race for one costs nothing.
        steps.start([record.balancer])
    # Nodes that wait for a new cluster boot meanwhile.
    steps.create([*nodes.bootstrapping, *(nodes.joining if nodes.bootstrapping else ()), *diagnosis.reattached])
    # A half-joined or half-removed control plane may still be a voter that the quorum needs.
    booted = [n for n in record.nodes if n.name in steps.power and (n.is_control_plane or n.phase is not Phase.LEAVING)]
    companions = [*registry_steps.provide(steps), *(name for name in record.companions if name in steps.power)]
    steps.start([record.balancer, *companions, *(node.name for node in booted)])
    registry_steps.configure(steps)


def _bootstrap(steps: Sequences, nodes: _Nodes) -> None:
    """Starts a new cluster on its first control planes, and joins the other nodes to it."""
    steps.bootstrap()
    steps.join(nodes.joining, alongside=[Step(Action.FINISH, node.name) for node in nodes.bootstrapping])


def _repair_datastore(steps: Sequences, *, recover: bool, majority_lost: bool) -> None:
    """Corrects the members' addresses, rebuilds or awaits the datastore, and clears a full disk's alarm."""
    record, observed = steps.record, steps.observed
    repair = [Step(Action.REPAIR_ADDRESSES)] if Task.REPAIR_ADDRESSES in record.unfinished else []
    # Repairing addresses takes a majority, and may be all that a cluster with one needs.
    rebuild_first = bool(record.recovering_on) or majority_lost
    steps.plan.together([] if rebuild_first else repair)
    if repair:
        steps.datastore = None
    members = [node for node in record.in_phase(Phase.MEMBER) if node.is_control_plane]
    if rebuild_first or (recover and not observed.datastore.quorum):
        steps.plan.then(Step(Action.RECOVER))
        steps.plan.together(repair if rebuild_first else [])
        steps.datastore = None
    elif any(node.name in steps.acted_on for node in members) or not (observed.datastore.quorum and observed.api):
        steps.await_datastore(node for node in members if node.name in steps.acted_on)
    if "NOSPACE" in observed.datastore.alarms:
        steps.plan.then(Step(Action.CLEAR_ALARM))


def _clear_half_joined_and_half_removed(steps: Sequences, nodes: _Nodes, removal: Removal) -> None:
    """Removes the going nodes that are no longer members, and what is left of those that will join again.

    The dead go first, since quorum may not allow a working member to go before them.
    """
    observed, store = steps.observed, steps.observed.datastore
    going = [node for node in nodes.going if node.phase is not Phase.MEMBER]
    dead = [node for node in going if observed.is_lost(node.name) or (store.quorum and not store.works_on(node))]
    steps.remove(dead, removal)
    steps.forget(nodes.joining)
    steps.remove([node for node in going if node not in dead], removal)


def finish_tasks(steps: Sequences) -> None:
    unfinished = steps.record.unfinished
    if Task.MIGRATE_DATASTORE in unfinished:
        steps.plan.then(Step(Action.MIGRATE_DATASTORE))
        steps.acted_on.update(node.name for node in steps.record.in_phase(Phase.MEMBER))
        steps.datastore = None
    if Task.RENEW_CERTIFICATES in unfinished:
        steps.plan.then(Step(Action.RENEW_CERTIFICATES))
    if Task.MOVE_ENDPOINT in unfinished:
        steps.plan.then(Step(Action.MOVE_ENDPOINT))
        steps.acted_on.update(node.name for node in steps.record.in_phase(Phase.MEMBER))


def _replace_lost_voters(steps: Sequences, nodes: _Nodes) -> list[ContainerNode]:
    """Joins and returns the nodes that replace a lost voter, if others must restart. They may be too few until then."""
    store = steps.observed.datastore
    replacements = [node for node in nodes.joining if steps.stale and store.member_of(node) in store.voters]
    steps.join(replacements)
    return replacements


def _restart_stale(steps: Sequences, nodes: Sequence[ContainerNode]) -> set[str]:
    """Restarts the nodes that lack a new setting, one at a time so that a bad one takes down only the first.

    Returns their names.
    """
    stale = [node for node in nodes if node.name in steps.stale]
    done = [node.name for node in nodes if not node.is_control_plane and node not in stale]
    doubtful = [name for name in done if name in steps.acted_on or not steps.observed.is_ready(name)]
    if stale and doubtful:
        # An earlier run may have given them the setting, and failed on it.
        steps.await_ready(doubtful)
    for node in policy.rolling_order(stale, steps.observed.view_of):
        steps.restart(node)
        if not node.is_control_plane:
            steps.await_ready([node.name])
    return {node.name for node in stale}


def _rolling_restart(steps: Sequences, nodes: Sequence[ContainerNode]) -> None:
    """Restarts the control planes one at a time, then all workers together."""
    for node in policy.rolling_order((node for node in nodes if node.is_control_plane), steps.observed.view_of):
        steps.restart(node)
    workers = [node.name for node in nodes if not node.is_control_plane]
    steps.stop(workers)
    steps.start(workers)


def _lift_cordons(steps: Sequences, wanted: Upgrade) -> None:
    """Uncordons the nodes whose drain was cut short. On a node yet to be upgraded, the cordon shows where to go on."""
    outdated = upgrade.pending(wanted, steps.record)
    steps.uncordon(node for node in steps.record.nodes if node not in outdated)


def _write_kubeconfigs(steps: Sequences) -> None:
    """Writes the kubeconfig files that are out of date, before the last wait so that its failure can be looked into."""
    observed, record = steps.observed, steps.record
    moved = observed.record is None or observed.record.api_port != record.api_port
    paths = observed.stale_kubeconfigs
    if moved or any(node.is_control_plane for node in renewal.due_nodes(record, observed)):
        paths = tuple(dict.fromkeys((*paths, *observed.held_kubeconfigs)))
    steps.plan.together(Step(Action.WRITE_KUBECONFIG, subject=path) for path in paths)


def _await_cluster(steps: Sequences) -> None:
    """Awaits the nodes that the plan acts on or that are still starting, if it leaves anything to wait for."""
    starting = {name for name in healing.not_up_yet(steps.observed) if steps.power.get(name) is Power.STARTED}
    if steps.acted_on or steps.removed or starting or steps.observed.api is None:
        steps.await_ready(steps.acted_on | starting)
