"""The steps for registries."""

from __future__ import annotations

from collections.abc import Callable

from ..._core.errors import Problem, ReplanError, warning
from ..distributions import registries as on_nodes
from ..distributions.base import Cluster
from ..engine import registry
from ..engine.client import EngineError
from ..model import registries
from ..model.record import Task
from ..observe.records import Recorder
from .container_steps import ContainerSteps


class RegistrySteps:
    """They include starting, so that no node, new or back from a stop, runs without the record's registries."""

    def __init__(
        self, cluster: Cluster, recorder: Recorder, containers: ContainerSteps, warnings: list[Problem]
    ) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._containers = containers
        self._warnings = warnings
        self._deadline = cluster.deadline

    def start(self, name: str) -> None:
        self._bring_up(name, self._containers.start)

    def unpause(self, name: str) -> None:
        self._bring_up(name, self._containers.unpause)

    def configure(self, name: str) -> None:
        cluster, record = self._cluster, self._cluster.record
        if record.registries and record.has_node(name):
            on_nodes.configure(cluster.machine(name), cluster.distribution, registries.sources(record), self._deadline)

    def create(self, name: str) -> None:
        machine = self._cluster.machine(name)
        if registry.LABEL in ((machine.inspect(self._deadline) or {}).get("Config", {}).get("Labels") or {}):
            machine.remove(self._deadline)
        registry.create(machine, self._cluster.record, self._deadline)

    def announce(self) -> None:
        registry.announce(self._cluster.api(), registries.hosting(self._cluster.record), self._deadline)
        self._recorder.save(lambda record: record.finishing(Task.CONFIGURE_REGISTRIES))

    def _bring_up(self, name: str, start: Callable[[str], None]) -> None:
        if name == registries.local_of(self._cluster.record).get("name"):
            _start_registry(self._cluster, start, name, self._warnings)
        elif self._cluster.distribution.capabilities.reads_registries_at_start:
            self.configure(name)
            start(name)
        else:
            start(name)
            self.configure(name)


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
