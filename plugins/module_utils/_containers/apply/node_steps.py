"""The steps by which nodes bootstrap, join and leave a cluster. Each checks again what its plan relied on."""

from __future__ import annotations

import threading
from dataclasses import replace

from ..._core.deadline import attempt
from ..._core.errors import KubeError
from ..._kube import node_operations, nodes
from ..._kube.api import Kube
from ..._kube.dns.coredns import CoreDns
from ..._kube.local_data import in_cluster
from ..._model.labels import CONTROL_PLANE_TAINT, LabelsAndTaints
from ..._model.local_data import check_removable
from ..._model.node import Phase
from ..._model.spec import Removal
from ..distributions import node_hosts
from ..distributions.base import Cluster
from ..model.observed import Observed
from ..model.record import ContainerNode, Record, Task
from ..observe.local_data import LostData, paths_with_files
from ..observe.records import Recorder
from ..plan.steps import Step
from .container_steps import host_names

_CLEAN_UP_SECONDS = 30
_BRIEF_SECONDS = 3
_TAINT_BEFORE_1_25 = "node-role.kubernetes.io/master:NoSchedule"


class NodeSteps:
    def __init__(
        self, cluster: Cluster, recorder: Recorder, removal: Removal, observed: Observed, lost_data: LostData
    ) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._removal = removal
        self._observed = observed
        self._lost_data = lost_data
        self._distribution, self._deadline = cluster.distribution, cluster.deadline
        self._finished: set[str] = set()
        self._cleared_to_leave: set[str] = set()
        self._lock = threading.Lock()

    def configure(self, name: str) -> None:
        self._distribution.configure(self._cluster, self._node(name), lambda kube: self.add_host_records(name, kube))

    def add_host_records(self, name: str, kube: Kube) -> bool:
        """Adds the names of the user's machine to the cluster's DNS, and returns whether that changed any record."""
        # Only the engine knows what host-gateway stands for, and it has told the node.
        table = self._cluster.machine(name).run(["cat", "/etc/hosts"], self._deadline).text
        record = self._cluster.record
        hosts = [*host_names(record, self._distribution.capabilities), *record.config.cluster.get("hostAliases", ())]
        ours = node_hosts.from_engine(table, hosts)
        before, after = CoreDns(kube).edit(lambda now: now.with_records({**now.records, **ours}), self._deadline)
        return before != after

    def finish(self, name: str) -> None:
        self._distribution.finish(self._cluster, self._node(name))
        with self._lock:
            self._finished.add(name)
            # All at once: a control plane left over would take itself for the first, and make a new CA.
            if all(node.name in self._finished for node in self._cluster.record.in_phase(Phase.BOOTSTRAPPING)):
                self._recorder.save(_bootstrapped)

    def join(self, name: str) -> None:
        cluster, node = self._cluster, self._node(name)
        if node.is_control_plane:
            node_operations.check_may_join(cluster.etcd(avoid=name), name, self._deadline)
        kube = cluster.api(avoid=name)
        if kube.get(f"{nodes.NODES}/{name}", self._deadline):
            self.remove_node(name)
        try:
            self._distribution.join(cluster, self._node(name))
        except KubeError:
            self._abandon(node)
            raise

        given = self._node(name).labels_and_taints
        # Others may change their labels and taints, so these are read again before each join.
        ours = replace(given, other_labels={}, other_taints={})
        if given != LabelsAndTaints():
            node_operations.label_after_join(kube, name, given, self._deadline)
            now = self._labels_and_taints(kube, name)
            ours = replace(ours, our_labels=now.our_labels, our_taints=now.our_taints)
        self._recorder.save(lambda record: record.with_node(name, phase=Phase.MEMBER, labels_and_taints=ours))

    def restart_service(self, name: str) -> None:
        self._distribution.restart_service(self._cluster.machine(name), self._deadline)

    def reconfigure(self, name: str) -> None:
        self._distribution.reconfigure(self._cluster, self._node(name))
        self._recorder.save(lambda record: record.with_node(name, stale=False))

    def migrate_datastore(self) -> None:
        datastore = self._distribution.migrate_datastore(self._cluster)
        self._recorder.save(lambda record: replace(record, datastore=datastore).finishing(Task.MIGRATE_DATASTORE))

    def lift_cordons(self) -> None:
        """Lifts the cordons that another tool set when it stopped the cluster, and would have lifted at the start."""
        kube = self._cluster.api()
        for node in self._cluster.record.control_planes:
            nodes.edit_node(kube, node.name, lambda now: replace(now, cordoned=False), self._deadline)
        self._recorder.save(lambda record: record.finishing(Task.LIFT_CORDONS))

    def mark(self, step: Step) -> None:
        kube, name = self._cluster.api(), str(step.node)
        if self._cluster.record.pinned:
            # The record brings them back if the Node is deleted. It comes first, so that none that was removed returns.
            new = self._labels_and_taints(kube, name).with_ours(step.labels, step.taints)
            kept = new.kept_for_rejoin()
            ours = LabelsAndTaints(kept.labels, kept.taints, new.our_labels, new.our_taints)
            self._recorder.save(lambda record: record.with_node(name, labels_and_taints=ours))
        node_operations.set_labels_and_taints(kube, name, step.labels, step.taints, self._deadline)

    def uncordon(self, name: str) -> None:
        node_operations.uncordon(self._cluster.api(), name, self._deadline)

    def open_control_planes(self) -> None:
        """Lets workloads run on the control planes."""

        def untaint(now: LabelsAndTaints) -> LabelsAndTaints:
            lifted = {CONTROL_PLANE_TAINT, _TAINT_BEFORE_1_25}.difference(now.our_taints)
            return replace(now, taints={key: value for key, value in now.taints.items() if key not in lifted})

        kube = self._cluster.api()
        for node in self._cluster.record.control_planes:
            nodes.edit_node(kube, node.name, untaint, self._deadline)

    def transfer_leadership(self, name: str) -> None:
        node_operations.prepare_to_stop(self._cluster.etcd(), self._node(name), self._deadline)

    def drain(self, name: str, *, staying: bool) -> None:
        if not staying:
            self._check_may_leave(name)
        kube, service = self._cluster.api(), self._cluster.services([name]).get(name)
        running = service is not None and service.running
        ignore = self._removal.ignore_disruption_budgets
        node_operations.drain(kube, name, self._deadline, ignore_budgets=ignore, staying=staying, running=running)

    def prepare_removal(self, name: str) -> None:
        """Checks that a node may leave, and records that it is leaving."""
        self._check_may_leave(name)
        self._recorder.save(lambda record: record.with_node(name, phase=Phase.LEAVING))

    def remove_member(self, name: str) -> None:
        node_operations.remove_member(self._cluster.etcd(), self._node(name), self._deadline)

    def remove_node(self, name: str) -> None:
        # A kubelet that is still running would register the Node again.
        machine, node = self._cluster.machine(name), self._node(name)
        if node.phase is Phase.LEAVING:
            machine.stop(self._deadline, grace=0)
        elif machine.status(self._deadline) == "running":
            self._distribution.abandon_join(machine, self._deadline)
        if node.is_control_plane:
            # While it ran, it may have added itself again.
            self.remove_member(name)
        kube = self._cluster.api(avoid=name)
        rejoining = node.phase is Phase.JOINING
        if rejoining:
            self._lost_data.report()
            self._save_labels_and_taints(kube, name)
        node_operations.delete_node(kube, name, self._deadline, rejoining=rejoining)
        self._distribution.forget_node(kube, name, self._deadline)

    def _node(self, name: str) -> ContainerNode:
        return self._cluster.record.node(name)

    def _labels_and_taints(self, kube: Kube, name: str) -> LabelsAndTaints:
        found = self._deadline.poll(lambda: nodes.registered(kube, name, self._deadline), f"the Node {name}")
        return nodes.labels_and_taints_of(found)

    def _save_labels_and_taints(self, kube: Kube, name: str) -> None:
        """Stores the Node's labels and taints in the record, which a plan made without the API could not do."""
        live, planned = nodes.lasting_labels_and_taints(kube, name, self._deadline), self._node(name).labels_and_taints
        if live is None:
            return
        if self._observed.api is None and (live.labels or live.taints):
            planned = replace(planned, labels=live.labels, taints=live.taints)
        merged = planned.with_others_of(live)
        if merged != self._node(name).labels_and_taints:
            self._recorder.save(lambda record: record.with_node(name, labels_and_taints=merged))

    def _check_may_leave(self, name: str) -> None:
        if name in self._cleared_to_leave:
            return
        if not self._removal.delete_local_data:
            data = in_cluster(self._cluster.api(), self._deadline)
            check_removable(name, data, paths_with_files(self._cluster, self._node(name), data), self._removal)
        if self._node(name).is_control_plane:
            node_operations.check_may_leave(self._cluster.etcd().observe_when_stable(self._deadline), self._node(name))
        self._cleared_to_leave.add(name)

    def _abandon(self, node: ContainerNode) -> None:
        """Undoes a failed join, since a learner that is left behind would keep every later member out."""
        machine, deadline = self._cluster.machine(node.name), self._deadline.overtime(_CLEAN_UP_SECONDS)
        if node.is_control_plane:
            store = self._cluster.etcd(avoid=node.name).observe(deadline.within(_BRIEF_SECONDS))
            if store.member_of(node) and not store.learner_of(node):
                # The quorum may need it by now. The next run removes it in good order.
                return
        attempt(lambda: self._distribution.abandon_join(machine, deadline.within(_BRIEF_SECONDS)))
        if node.is_control_plane:
            etcd = self._cluster.etcd(avoid=node.name)
            attempt(lambda: etcd.remove(lambda store: store.learner_of(node), deadline))


def _bootstrapped(record: Record) -> Record:
    for node in record.in_phase(Phase.BOOTSTRAPPING):
        record = record.with_node(node.name, phase=Phase.MEMBER)
    return record
