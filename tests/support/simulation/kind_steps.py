"""The steps of container_steps.py that kind takes in its own way."""

from __future__ import annotations

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from support.simulation.container_steps import Steps, until
from support.simulation.truth import Replica, Store


class KindSteps(Steps):
    def make_authority(self, name):
        identity = self._inside(name)[2]
        identity.keys = identity.keys or f"authority-{next(self.engine.numbers)}"
        yield "certificates"

    def found(self, name):
        """The founders' manifests list them all, so those that start make up one store."""
        engine, founders = self.engine, self.current.in_phase(Phase.FOUNDING)
        _box, data, identity = self._inside(name)
        if data.founded:
            return
        authority = self._inside(founders[0].name)[2].keys
        if engine.cluster is None or engine.cluster.authority != authority:
            engine.found(Store("etcd", authority))
            for founder in founders:
                engine.cluster.seat(next(engine.numbers), address=founder.address, node=founder.name, voter=True)
        number = next((number for number, seat in engine.cluster.seats.items() if seat.node == name), 0)
        data.replica = data.replica or Replica(engine.cluster, number, engine.cluster.seats)
        identity.authority = identity.keys = authority
        yield "kubelet started"
        data.founded = True
        yield "founded"

    def _finish(self, name):
        yield from self._registered(name)

    def _join(self, node):
        engine, name = self.engine, node.name
        store = yield from self._api(name)
        box, data, identity = self._inside(name)
        identity.authority = data.replica = None
        yield "reset"
        yield from until(engine.behind_balancer, "the API behind the balancer")
        identity.authority = identity.keys = store.authority
        box.kubelet_off = box.pods_off = False
        yield "kubelet started"
        if node.is_control_plane:
            yield from until(
                lambda: self._inside(name) and engine.takes_learner(store, box.address), "etcd to add a learner"
            )
            engine.add_learner(store, name)
            yield "learner added"
            yield from until(lambda: name in engine.serving(), "the learner")
            store.seat(data.replica.number, voter=True)
            yield "promoted"
        yield from self._registered(name)

    def _abandon(self, name):
        self._box(name, running=True).kubelet_off = True
        yield "kubelet stopped"

    def restart_service(self, name):
        box = self._box(name, running=True)
        box.kubelet_off = box.pods_off = False
        box.started_at = self.engine.now
        yield "kubelet restarted"

    def repair_addresses(self):
        members = [node for node in self.current.in_phase(Phase.MEMBER) if node.is_control_plane]
        for node in members:
            yield from until(lambda node=node: self.engine.member_runs(node.name), f"etcd on {node.name}")
            self._box(node.name).detours = True
            yield f"detours on {node.name}"
        for node in members:
            yield from until(lambda: self.engine.datastore(self.current).quorum, "etcd's quorum")
            member = self.engine.datastore(self.current).member_of(node)
            if member:
                self.engine.view(self.current)[0].store.seat(member.id, address=node.address)
                yield f"{node.name} updated"
        yield from self._save(self.current.finishing(Task.REPAIR_ADDRESSES))

    def _hold(self, name):
        box = self._box(name, running=True)
        box.kubelet_off = box.pods_off = True
        yield f"{name} halted"
        return self._inside(name)

    def _silence(self, name):
        (yield from self._hold(name))[2].authority = None

    def halt(self, name):
        yield from self._hold(name)

    def restore(self, name):
        engine, source = self.engine, self.archive.replica
        _box, data, identity = self._inside(name)
        if self.current.node(name).is_control_plane:
            members = [node for node in self.current.in_phase(Phase.MEMBER) if node.is_control_plane]
            for node in members:
                if node.name not in engine.boxes or engine.identities[node.name].authority is None:
                    raise KubeError(f"{node.name} has no etcd manifest.")
            if self.restored is None:
                self.restored = Store("etcd", source.store.authority, nodes=source.nodes, writes=source.writes)
                for node in members:
                    self.restored.seat(next(engine.numbers), address=node.address, node=node.name, voter=True)
                engine.succeed(self.restored)
            data.replica = Replica(self.restored, next(n for n, s in self.restored.seats.items() if s.node == name))
            data.replica.catch_up()
            yield "data replaced"
        identity.authority = identity.keys = source.store.authority
        yield "certificates issued"

    def upgrade(self, name):
        yield from self._api()
        box = self._box(name, running=True)
        if box.role is self.current.control_planes[0].role:
            box.pods_off = True
            try:
                yield "static pods restart"
            finally:
                # The kubelet does that, also after the run has been killed.
                box.pods_off = False
        box.image, box.started_at = self.current.upgrading_to, self.engine.now
        yield "kubelet replaced"
