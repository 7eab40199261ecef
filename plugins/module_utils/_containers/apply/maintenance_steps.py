"""The steps of renewals, restores and upgrades."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ..._core.deadline import NotYetError, in_parallel
from ..._core.errors import ReplanError
from ..._kube import nodes
from ..._kube.dns.coredns import CoreDns
from ..._model.actions import Action
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase
from ..._model.versions import numbers
from ..distributions.base import Cluster
from ..engine import recreate
from ..model.record import ContainerNode, Record
from ..observe import volumes
from ..observe.records import Recorder
from ..plan.steps import Step
from . import backups
from .container_steps import ContainerSteps
from .node_steps import NodeSteps

Handlers = dict[Action, Callable[[Step], object]]


def _on_node(cluster: Cluster, handler: Callable[[Cluster, ContainerNode], None]) -> Callable[[Step], None]:
    return lambda step: handler(cluster, cluster.record.node(str(step.node)))


def restoring(cluster: Cluster, recorder: Recorder, node_steps: NodeSteps, source: backups.Unpacked) -> Handlers:
    distribution, deadline = cluster.distribution, cluster.deadline

    def settle(_step: Step) -> None:
        kube, record = cluster.api(), cluster.record
        listed = [item["metadata"]["name"] for item in kube.items(nodes.NODES, deadline)]
        for stranger in [name for name in listed if not record.has_node(name)]:
            nodes.delete_node(kube, stranger, deadline)
            distribution.forget_node(kube, stranger, deadline)
        distribution.maintenance.settle(cluster)
        ours = not record.adopted and distribution.expectations(record, kube, deadline).dns
        if ours and node_steps.add_host_records(kube.machine.name, kube):
            # Those that have started would give the archive's addresses for another minute.
            CoreDns(kube).delete_pods(deadline)

    def mark(node: ContainerNode) -> None:
        def unless_restored(marks: LabelsAndTaints) -> LabelsAndTaints:
            return (
                marks if marks.our_labels or marks.our_taints else marks.wanting(node.marks.labels, node.marks.taints)
            )

        nodes.mark_once_registered(cluster.api(), node.name, unless_restored, deadline)

    def finish(_step: Step) -> None:
        in_parallel(mark, [node for node in cluster.record.in_phase(Phase.MEMBER) if node.marks != LabelsAndTaints()])
        recorder.save(lambda record: replace(record, restoring="", restored=source.snapshot.id))

    return {
        Action.HALT: _on_node(cluster, distribution.maintenance.halt),
        Action.FIND_VOLUMES: lambda _step: volumes.note_missing(cluster, recorder, source.snapshot),
        Action.RESTORE: _on_node(
            cluster, lambda _, node: distribution.maintenance.restore(cluster, node, source.folder)
        ),
        Action.SETTLE: settle,
        Action.REJOIN: _on_node(cluster, distribution.maintenance.rejoin),
        Action.FINISH_RESTORE: finish,
    }


class UpgradeSteps:
    def __init__(self, cluster: Cluster, recorder: Recorder, containers: ContainerSteps) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._containers = containers
        self._maintenance, self._deadline = cluster.distribution.maintenance, cluster.deadline

    def handlers(self) -> Handlers:
        cluster, replacing = self._cluster, self._cluster.distribution.capabilities.upgrades_by_replacing
        return {
            Action.RENEW: _on_node(cluster, self._maintenance.renew),
            Action.SNAPSHOT: lambda step: backups.back_up(cluster, Path(str(step.subject))),
            Action.BEGIN_UPGRADE: lambda step: self._aim_at(str(step.subject)),
            Action.STAGE: lambda _step: self._stage(),
            Action.UPGRADE: _on_node(cluster, self._replace if replacing else self._maintenance.upgrade),
            Action.ROLL_BACK: _on_node(cluster, self._roll_back),
            Action.TAKE_NAME: lambda step: self._take_name(str(step.node)),
            Action.CONFIRM_UPGRADE: lambda step: self._confirm(str(step.node)),
            Action.FINISH_UPGRADE: lambda _step: self._finish(),
        }

    def _stage(self) -> None:
        record = self._cluster.record
        self._maintenance.stage(
            self._cluster, [node for node in record.in_phase(Phase.MEMBER) if node.name not in record.upgraded]
        )

    def _replace(self, cluster: Cluster, node: ContainerNode) -> None:
        self._restart_on(node, cluster.record.upgrading_to)

    def _roll_back(self, cluster: Cluster, node: ContainerNode) -> None:
        self._restart_on(node, cluster.record.image_of(node))
        self._aim_at("")
        raise ReplanError(f"{node.name} has its old image back.")

    def _restart_on(self, node: ContainerNode, image: str) -> None:
        self._containers.recreate(node.name, image)
        self._cluster.distribution.reconfigure(self._cluster, node)
        self._containers.start(node.name)

    def _take_name(self, name: str) -> None:
        recreate.take_name(self._cluster.machine(name), self._deadline)
        raise ReplanError(f"{name} has its container back.")

    def _confirm(self, name: str) -> None:
        kube, deadline = self._cluster.api(), self._deadline
        wanted = self._maintenance.version(self._cluster.machine(name), deadline)

        def reported() -> None:
            found = nodes.registered(kube, name, deadline)["status"]["nodeInfo"]["kubeletVersion"]
            if wanted and numbers(found)[:3] != numbers(wanted)[:3]:
                raise NotYetError(f"its kubelet says {found}")

        def done(record: Record) -> Record:
            return replace(
                record,
                image=record.upgrading_to,
                config=record.config.without("image"),
                upgraded=(*record.upgraded, name),
            )

        deadline.poll(reported, f"{name} to run {wanted}")
        # Recorded first: until then, the cordon tells the next run to go on with this node.
        self._recorder.save(done)
        nodes.uncordon(kube, name, deadline)

    def _finish(self) -> None:
        self._maintenance.finish_upgrade(self._cluster)
        self._aim_at("")

    def _aim_at(self, image: str) -> None:
        self._recorder.save(lambda record: replace(record, upgrading_to=image, upgraded=()))
