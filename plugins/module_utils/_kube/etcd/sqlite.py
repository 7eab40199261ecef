"""The SQLite store of a lone k3s server, which the quorum rules see as an etcd of one member."""

from __future__ import annotations

from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from ..._model.datastore import SQLITE, Datastore, Member
from ..api import Kube
from .client import Etcd


class Sqlite(Etcd):
    def __init__(self, kube: Kube, name: str) -> None:
        super().__init__(())
        self._name = name
        self._kube = kube

    def observe(self, deadline: Deadline) -> Datastore:
        name, self.last_error = self._name, ""
        try:
            self._kube.check_ready(deadline)
        except KubeError as error:
            self.last_error = str(error)
        return Datastore((Member(0, name, (), node=name, healthy=not self.last_error),), type=SQLITE)
