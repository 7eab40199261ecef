"""Taking a plan's steps, wave by wave, and explaining the ones that fail."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import groupby

from ..._core.deadline import attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, Problem, RefusalError, ReplanError
from ..._kube.kubeconfig import entries
from ..._model.actions import Action
from ..._model.spec import Removal
from ..distributions.base import Cluster, Distribution, NodeError
from ..engine.machine import Machine
from ..job import EngineJob
from ..model.observed import Observed
from ..model.record import Task
from ..observe import kubeconfigs
from ..observe.local_data import LostData
from ..observe.records import Recorder
from ..plan import upgrade
from ..plan.steps import WAITS, Plan, Step
from ..target import Target
from . import maintenance_steps, mount_sources, recovery, registry_steps, waits
from .backups import Unpacked
from .container_steps import ContainerSteps
from .node_steps import NodeSteps

Handlers = Mapping[Action, Callable[[Step], object]]

_EXPLAIN_SECONDS = 8
_MOST_LOGS = 3
_HAS_LOG = ("running", "restarting", "exited")
# Many short commands, of which none leaves a process behind.
_SHARE_SHELLS = WAITS | {
    *(Action.START, Action.MAKE_AUTHORITY, Action.FOUND, Action.CONFIGURE),
    *(Action.FINISH, Action.JOIN, Action.WRITE_KUBECONFIG),
}


def apply(target: Target, plan: Plan, observed: Observed, removal: Removal, archive: Unpacked | None) -> None:
    """Takes the plan's waves in order, and the steps of each in parallel. `archive` is what a restore loads."""
    job, name, distribution = target.job, target.name, target.distribution
    job.deadline.extend(upgrade.extra_seconds(plan))
    if plan.record is None:
        handlers = _destroying(job, kubeconfigs.identity_of(name, distribution, observed.engine, observed.record))
    else:
        handlers = _converging(job, target.cluster(plan.record), observed, removal, archive)

    def take(step: Step) -> KubeError | None:
        try:
            with job.step(step.action.value, step.node, step.subject, changes=step.action not in WAITS):
                handlers[step.action](step)
        except KubeError as error:
            return error
        return None

    def take_all(wave: Sequence[Step]) -> None:
        failures = [(step, error) for step, error in zip(wave, in_parallel(take, wave)) if error]
        for _step, error in failures:
            if isinstance(error, (ReplanError, RefusalError)):
                raise error
        if failures:
            raise _explained(
                job, distribution, [node.name for node in plan.record.nodes] if plan.record else [], failures
            )

    for sharing, waves in groupby(plan.waves, lambda wave: all(step.action in _SHARE_SHELLS for step in wave)):
        with job.engine.shells.kept() if sharing else nullcontext():
            for wave in waves:
                take_all(wave)


def _destroying(job: EngineJob, identity: entries.Identity) -> Handlers:
    engine, deadline = job.engine, job.deadline
    return {
        Action.REMOVE_KUBECONFIG: lambda step: entries.remove(str(step.subject), identity, deadline),
        Action.REMOVE_CONTAINER: lambda step: Machine(engine, str(step.node)).remove(deadline),
        Action.REMOVE_VOLUME: lambda step: engine.remove_volume(str(step.subject), deadline),
        Action.REMOVE_NETWORK: lambda step: engine.remove_network(str(step.subject), deadline),
    }


def _converging(
    job: EngineJob, cluster: Cluster, observed: Observed, removal: Removal, archive: Unpacked | None
) -> Handlers:
    holders = [name for name, container in observed.containers.items() if container.role or container.ours]
    recorder, distribution = Recorder(cluster, holders), cluster.distribution
    containers, lost_data = ContainerSteps(cluster, recorder, observed), LostData(cluster, observed, job.warnings)
    nodes = NodeSteps(cluster, recorder, removal, observed, lost_data)

    upgrades = maintenance_steps.UpgradeSteps(cluster, recorder, containers)

    def on_node(handler: Callable[[str], None]) -> Callable[[Step], None]:
        return lambda step: handler(str(step.node))

    def finishing(task: Task, work: Callable[[Cluster], None], _step: Step) -> None:
        work(cluster)
        recorder.save(lambda record: record.finishing(task))

    def await_ready(step: Step) -> None:
        # For containers that were made again around their volumes, and did not have to join.
        lost_data.report()
        job.warnings.extend(waits.await_ready(cluster, step.awaited))

    def recover(_step: Step) -> None:
        if not recovery.recover(cluster, recorder):
            waits.await_datastore(cluster, (), observed)

    return {
        **upgrades.handlers(),
        **(maintenance_steps.restoring(cluster, recorder, nodes, archive) if archive else {}),
        Action.MAKE_FOLDER: lambda step: mount_sources.make_folder(cluster, str(step.subject)),
        Action.RECORD: lambda _step: recorder.save(),
        Action.CREATE_NETWORK: lambda _step: containers.create_network(),
        Action.TAKE_OVER: on_node(nodes.take_over),
        Action.ATTACH: lambda _step: containers.attach(),
        Action.CREATE_BALANCER: on_node(containers.create_balancer),
        Action.CONFIGURE_BALANCER: on_node(containers.configure_balancer),
        Action.CREATE: on_node(containers.create),
        **registry_steps.handlers(cluster, recorder, containers, job.warnings),
        Action.STOP: on_node(containers.stop),
        Action.REMOVE: on_node(containers.remove),
        Action.RESTART_SERVICE: on_node(nodes.restart_service),
        Action.RECONFIGURE: on_node(nodes.reconfigure),
        Action.HAND_OVER: on_node(nodes.hand_over),
        Action.MAKE_AUTHORITY: on_node(nodes.make_authority),
        Action.FOUND: on_node(nodes.found),
        Action.CONFIGURE: on_node(nodes.configure),
        Action.FINISH: on_node(nodes.finish),
        Action.JOIN: on_node(nodes.join),
        Action.MARK: nodes.mark,
        Action.OPEN_CONTROL_PLANES: lambda _step: nodes.open_control_planes(),
        Action.DRAIN: lambda step: nodes.drain(str(step.node), staying=step.staying),
        Action.UNCORDON: on_node(nodes.uncordon),
        Action.RELEASE: on_node(nodes.release),
        Action.REMOVE_MEMBER: on_node(nodes.remove_member),
        Action.REMOVE_NODE: on_node(nodes.remove_node),
        Action.REPAIR_ADDRESSES: partial(finishing, Task.REPAIR_ADDRESSES, distribution.repair_addresses),
        Action.RENEW_CERTIFICATES: partial(finishing, Task.RENEW_CERTIFICATES, distribution.renew_certificates),
        Action.MOVE_ENDPOINT: partial(finishing, Task.MOVE_ENDPOINT, distribution.move_endpoint),
        Action.MIGRATE_DATASTORE: lambda _step: nodes.migrate_datastore(),
        Action.LIFT_CORDONS: lambda _step: nodes.lift_cordons(),
        Action.KEEP_HOST_NAMES: partial(finishing, Task.KEEP_HOST_NAMES, distribution.keep_host_names),
        Action.READDRESS_NODES: partial(finishing, Task.READDRESS_NODES, distribution.readdress_nodes),
        Action.RECOVER: recover,
        Action.CLEAR_ALARM: lambda _step: cluster.etcd().clear_space_alarm(cluster.deadline),
        Action.WRITE_KUBECONFIG: lambda step: kubeconfigs.write_kubeconfig(cluster, str(step.subject)),
        Action.AWAIT_DATASTORE: lambda step: waits.await_datastore(cluster, step.awaited, observed),
        Action.AWAIT_READY: await_ready,
    }


def _explained(
    job: EngineJob, distribution: Distribution, nodes: Sequence[str], failures: Sequence[tuple[Step, KubeError]]
) -> KubeError:
    """Says which step failed on which node, then which nodes are not running, then what the suspects last logged."""
    remedy = "Remove the cause and run the task again; it goes on from here."
    problems = [
        Problem(
            "timeout" if isinstance(error, DeadlineError) else "step_failed",
            f"The step {step.action.value}{f' on {step.node}' if step.node else ''} failed: {error}",
            remedy,
            error.node if isinstance(error, NodeError) else step.node,
        )
        for step, error in failures
    ]
    text = "\n".join(problem.message for problem in problems)
    named = [name for name in nodes if re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text)]
    suspects = (named or [name for step, _error in failures for name in step.awaited])[:_MOST_LOGS]
    deadline = job.deadline.overtime(_EXPLAIN_SECONDS)

    def evidence(name: str) -> str:
        machine = Machine(job.engine, name)
        status = machine.status(deadline)
        said = distribution.log(machine, deadline) if name in suspects and status in _HAS_LOG else ""
        if said:
            return f"{name} is {status}, and last logged:\n{said}"
        return f"{name} is {status}." if status in ("paused", "exited", "restarting", "dead") else ""

    found = in_parallel(lambda name: attempt(partial(evidence, name)), nodes)
    return KubeError("\n".join((text, *filter(None, found))), problems)
