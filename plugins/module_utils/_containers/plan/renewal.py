"""Renewing the certificates that have expired or soon will."""

from __future__ import annotations

from ..._model import policy
from ..._model.actions import Action
from ..._model.certificates import due_leaves
from ..model.capabilities import Capabilities
from ..model.observed import Observed
from ..model.record import ContainerNode, Record
from .builder import PlanBuilder
from .steps import Step


def due_nodes(record: Record, observed: Observed) -> list[ContainerNode]:
    """Returns the members that have a certificate that is due for renewal."""
    members = record.members
    return [node for node in members if due_leaves(observed.certificates.get(node.name, ()), observed.engine.now)]


def with_restarts(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with the due nodes marked for a restart, if a start is what renews their certificates."""
    for node in due_nodes(record, observed) if capabilities.renews_at_start else ():
        record = record.with_node(node.name, stale=True)
    return record


def renew(builder: PlanBuilder, capabilities: Capabilities) -> None:
    """Renews the certificates that are due. It comes before any wait, which an expired one would never let end."""
    due = [] if capabilities.renews_at_start else due_nodes(builder.record, builder.observed)
    if builder.observed.api:
        # The other API servers go on serving.
        for node in policy.rolling_order((node for node in due if node.is_control_plane), builder.observed.view_of):
            builder.plan.then(Step(Action.RENEW, node.name))
            builder.await_datastore([node])
    together = [node.name for node in due if not (builder.observed.api and node.is_control_plane)]
    builder.plan.each(Action.RENEW, together)
    builder.acted_on.update(node.name for node in due)
