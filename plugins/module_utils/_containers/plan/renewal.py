"""Renewing the certificates that have expired or soon will."""

from __future__ import annotations

from ..._model import policy
from ..._model.actions import Action
from ..._model.certificates import due_leaves
from ..._model.node import Phase
from ..model.capabilities import Capabilities
from ..model.observed import Observed
from ..model.record import ContainerNode, Record
from .sequences import Sequences
from .steps import Step


def due_nodes(record: Record, observed: Observed) -> list[ContainerNode]:
    members = record.in_phase(Phase.MEMBER)
    return [node for node in members if due_leaves(observed.certificates.get(node.name, ()), observed.engine.now)]


def with_restarts(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Where a start renews them, a node restarts as it would for a new setting."""
    for node in due_nodes(record, observed) if capabilities.renews_at_start else ():
        record = record.with_node(node.name, stale=True)
    return record


def renew(steps: Sequences, capabilities: Capabilities) -> None:
    """Comes before any wait, which an expired certificate would never let end."""
    due = [] if capabilities.renews_at_start else due_nodes(steps.record, steps.observed)
    if steps.observed.api:
        # The other API servers go on serving.
        for node in policy.rolling_order((node for node in due if node.is_control_plane), steps.observed.view_of):
            steps.plan.then(Step(Action.RENEW, node.name))
            steps.await_datastore([node])
    together = [node.name for node in due if not (steps.observed.api and node.is_control_plane)]
    steps.plan.each(Action.RENEW, together)
    steps.acted_on.update(node.name for node in due)
