"""The steps for registries."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..._core.errors import Problem, ReplanError, warning
from ..._model.actions import Action
from ..distributions import registries as on_nodes
from ..distributions.base import Cluster
from ..engine import registry
from ..engine.client import EngineError
from ..model import registries
from ..model.record import Task
from ..observe.records import Recorder
from ..plan.steps import Step
from .container_steps import ContainerSteps


def handlers(
    cluster: Cluster, recorder: Recorder, containers: ContainerSteps, warnings: list[Problem]
) -> Mapping[Action, Callable[[Step], object]]:
    """They include starting, so that no node, new or back from a stop, runs without the record's registries."""
    deadline, capabilities = cluster.deadline, cluster.distribution.capabilities

    def configure(name: str) -> None:
        record = cluster.record
        if record.registries and record.has_node(name):
            on_nodes.configure(cluster.machine(name), cluster.distribution, registries.sources(record), deadline)

    def starting(start: Callable[[str], None], name: str) -> None:
        if name == registries.local_of(cluster.record).get("name"):
            _start_registry(cluster, start, name, warnings)
        elif capabilities.reads_registries_at_start:
            configure(name)
            start(name)
        else:
            start(name)
            configure(name)

    def create(step: Step) -> None:
        machine = cluster.machine(str(step.node))
        if registry.LABEL in ((machine.inspect(deadline) or {}).get("Config", {}).get("Labels") or {}):
            machine.remove(deadline)
        registry.create(machine, cluster.record, deadline)

    def announce(_step: Step) -> None:
        registry.announce(cluster.api(), registries.hosting(cluster.record), deadline)
        recorder.save(lambda record: record.finishing(Task.CONFIGURE_REGISTRIES))

    return {
        Action.START: lambda step: starting(containers.start, str(step.node)),
        Action.UNPAUSE: lambda step: starting(containers.unpause, str(step.node)),
        Action.CONFIGURE_REGISTRIES: lambda step: configure(str(step.node)),
        Action.CREATE_REGISTRY: create,
        Action.REMOVE_REGISTRY: lambda step: cluster.machine(str(step.node)).remove(deadline),
        Action.ATTACH_REGISTRY: lambda step: cluster.machine(str(step.subject)).enter(
            cluster.record.network, (), deadline
        ),
        Action.DETACH_REGISTRY: lambda step: cluster.machine(str(step.subject)).leave(cluster.record.network, deadline),
        Action.ANNOUNCE_REGISTRY: announce,
    }


def _start_registry(cluster: Cluster, start: Callable[[str], None], name: str, warnings: list[Problem]) -> None:
    registry.write_environment(cluster.machine(name), cluster.record, cluster.deadline)
    try:
        start(name)
    except EngineError as error:
        # Two clusters that are made at once choose the same port.
        if Task.CONFIGURE_REGISTRIES in cluster.record.unfinished and "already " in str(error):
            raise ReplanError(str(error)) from error
        raise
    try:
        registry.await_listening(cluster.machine(name), cluster.record, cluster.deadline)
    except registry.RegistryDownError as error:
        if "proxy" not in registries.local_of(cluster.record):
            raise
        # A cache ends when it cannot reach its source, and a laptop's cluster must start offline too.
        remedy = "Check proxy.url and the network. The engine keeps starting it, and nodes pull without it meanwhile."
        warnings.append(warning("cache_down", str(error), remedy))
