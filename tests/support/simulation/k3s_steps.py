"""The steps of container_steps.py that k3s takes in its own way."""

from __future__ import annotations

from dataclasses import replace

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from support.simulation.container_steps import Steps, until


class K3sSteps(Steps):
    def make_authority(self, name):
        self._box(name)
        identity = self.engine.identities[name]
        if identity.authority is None:
            identity.authority, identity.founds = f"authority-{next(self.engine.numbers)}", True
            yield "token"

    def found(self, name):
        yield from until(lambda: name in self.engine.apis(), "the API")

    def _finish(self, name):
        yield from self._registered(name)
        identity = self.engine.identities[name]
        identity.founds = False
        yield "membership written"
        identity.joined = True
        yield "marked"

    def _hold(self, name):
        self._box(name)
        self.engine.identities[name].held = True
        yield from self.start(name)
        return self._inside(name)

    def _join(self, node):
        store = yield from self._api(node.name)
        _box, data, identity = yield from self._hold(node.name)
        identity.joined, data.replica = False, None
        yield "reset"
        identity.authority, identity.founds = store.authority, False
        yield "membership written"
        identity.held = False
        yield "released"
        yield from self._registered(node.name)
        identity.joined = True
        yield "marked"

    def rejoin(self, name):
        yield from self._join(self.current.node(name))

    def _abandon(self, name):
        self._box(name)
        self.engine.identities[name].held = True
        yield from self.stop(name)

    _silence = _abandon

    def _reconfigure(self, name):
        self._box(name)
        identity, replica = self.engine.identities[name], self.engine.data[name].replica
        if self.current.node(name).phase is Phase.MEMBER and identity.authority is None:
            if replica is None:
                raise KubeError(f"{name} has no token.")
            identity.authority, identity.joined = replica.store.authority, True
        yield "settings"

    def restart_service(self, name):
        yield from self.stop(name)
        yield from self.start(name)

    def take_over(self, name):
        yield from self.stop(name)

    def migrate_datastore(self):
        name = next(node.name for node in self.current.in_phase(Phase.MEMBER) if node.is_control_plane)
        self._box(name)
        identity, replica = self.engine.identities[name], self.engine.data[name].replica
        datastore = SQLITE
        if len(self.current.control_planes) > 1 or replica.store.kind != SQLITE:
            datastore = "etcd"
            yield from self.stop(name)
            identity.founds = True
            yield from self.start(name)
            yield from until(lambda: name in self.engine.apis() and replica.store.kind != SQLITE, "the migration")
            identity.founds = False
            yield "membership written"
        yield from self._save(replace(self.current, datastore=datastore).finishing(Task.MIGRATE_DATASTORE))

    def halt(self, name):
        _box, data, identity = yield from self._hold(name)
        if self.current.node(name).is_control_plane:
            identity.joined, data.replica = False, None
            yield "data set aside"

    def restore(self, name):
        source, (box, data, identity) = self.archive.replica, self._inside(name)
        identity.authority, identity.founds = source.store.authority, False
        data.replica = self.engine.new_replica(
            self.current.datastore, name, box.address, authority=identity.authority, source=source
        )
        self.engine.succeed(data.replica.store)
        yield "data replaced"
        identity.held = False
        yield "released"
        identity.joined = True
        yield "marked"

    def upgrade(self, name):
        yield from self.stop(name)
        if self._box(name).ours:
            yield from self.remove_container(name)
            yield from self.create(name, self.current.upgrading_to)
        else:
            self._box(name).image = self.current.upgrading_to
        yield from self._reconfigure(name)
        yield from self.start(name)
