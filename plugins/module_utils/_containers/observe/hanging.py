"""Finding the nodes on which a new setting makes the service hang: it runs, and the node never gets ready."""

from __future__ import annotations

from collections.abc import Collection

from ..._core.deadline import attempt
from ..._model.datastore import majority
from ..distributions.base import Cluster, NodeError
from ..model.observed import Observed
from ..model.record import Record
from ..model.settings import nodes_with_new_settings
from ..plan.healing import still_starting
from .discovery import EngineResources
from .running_nodes import observe_inside


class HangError(NodeError):
    """A node is still not ready with its new settings, and nothing else explains that."""


def find_hang(cluster: Cluster, awaited: Collection[str]) -> HangError | None:
    """Observes the cluster, and returns the error of the first of the awaited nodes that hangs."""

    def observe() -> Observed:
        resources = EngineResources(cluster.engine, cluster.deadline)
        return observe_inside(cluster, resources.cluster(cluster.record.name, cluster.distribution))

    observed = attempt(observe)
    for name in _hanging_nodes(cluster.record, observed) if observed else ():
        if name in awaited:
            return HangError(name, f"{name} runs with its new settings, and is still not ready.")
    return None


def _hanging_nodes(record: Record, observed: Observed) -> list[str]:
    """Returns the nodes that have new settings, have had their time to start, and are not ready.

    A node that works with the settings of its role shows that they are good. No setting is blamed either while
    another control plane is down, since the nodes may only be missing that.
    """
    running = {name for name, service in observed.services.items() if service.running}
    tried = nodes_with_new_settings(record)
    good = {node.role for node in tried if observed.is_ready(node.name)}
    overdue = running - still_starting(observed)
    hanging = [node.name for node in tried if node.role not in good and node.name in overdue]
    others = [node.name for node in record.control_plane_members if node.name not in hanging]
    # If they are too few for quorum, they cannot be ready without the hanging ones.
    have_quorum = len(others) >= majority(len(record.control_plane_members))
    others_work = all(map(observed.is_ready, others)) if have_quorum else running.issuperset(others)
    return hanging if others_work else []
