"""The steps of an upgrade."""

from __future__ import annotations

from dataclasses import replace

from ..._core.deadline import NotYetError
from ..._core.errors import ReplanError
from ..._kube import node_operations, nodes
from ..._model.versions import numbers
from ..distributions.base import Cluster
from ..engine import recreate
from ..model.record import ContainerNode, Record
from ..observe.records import Recorder
from .container_steps import ContainerSteps


class UpgradeSteps:
    def __init__(self, cluster: Cluster, recorder: Recorder, containers: ContainerSteps) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._containers = containers
        self._maintenance, self._deadline = cluster.distribution.maintenance, cluster.deadline

    def stage(self) -> None:
        """Brings the new version's files to the nodes that are not upgraded yet."""
        record = self._cluster.record
        self._maintenance.stage(self._cluster, [node for node in record.members if node.name not in record.upgraded])

    def upgrade(self, name: str) -> None:
        cluster, node = self._cluster, self._cluster.record.node(name)
        if cluster.distribution.capabilities.upgrades_by_replacing:
            self._restart_on(node, cluster.record.upgrading_to)
        else:
            self._maintenance.upgrade(cluster, node)

    def roll_back(self, name: str) -> None:
        node = self._cluster.record.node(name)
        self._restart_on(node, self._cluster.record.image_of(node))
        self.set_target("")
        raise ReplanError(f"{name} has its old image back.")

    def take_name(self, name: str) -> None:
        """Finishes replacing a container, which a killed task has left under its temporary name."""
        recreate.take_name(self._cluster.machine(name), self._deadline)
        raise ReplanError(f"{name} has its container back.")

    def confirm(self, name: str) -> None:
        """Waits until the node's kubelet reports the new version, records that, and uncordons the node."""
        kube, deadline = self._cluster.api(), self._deadline
        expected = self._maintenance.version(self._cluster.machine(name), deadline)

        def reported() -> None:
            found = nodes.registered(kube, name, deadline)["status"]["nodeInfo"]["kubeletVersion"]
            if expected and numbers(found)[:3] != numbers(expected)[:3]:
                raise NotYetError(f"its kubelet says {found}")

        def done(record: Record) -> Record:
            return replace(
                record,
                image=record.upgrading_to,
                config=record.config.without("image"),
                upgraded=(*record.upgraded, name),
            )

        deadline.poll(reported, f"{name} to run {expected}")
        # Recorded first: until then, the cordon tells the next run to go on with this node.
        self._recorder.save(done)
        node_operations.uncordon(kube, name, deadline)

    def finish(self) -> None:
        self._maintenance.finish_upgrade(self._cluster)
        self.set_target("")

    def set_target(self, image: str) -> None:
        """Records the image that the cluster is being upgraded to, or with an empty one that it is not."""
        self._recorder.save(lambda record: replace(record, upgrading_to=image, upgraded=()))

    def _restart_on(self, node: ContainerNode, image: str) -> None:
        self._containers.recreate(node.name, image)
        self._cluster.distribution.reconfigure(self._cluster, node)
        self._containers.start(node.name)
