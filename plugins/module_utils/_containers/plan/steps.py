"""Steps, and the plan that orders them into waves."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._model import plan
from ..._model.actions import Action
from ..._model.manifests import Change
from ..model.record import ContainerNode, Record

WAITS = frozenset({Action.AWAIT_DATASTORE, Action.AWAIT_READY, Action.AWAIT_MANIFESTS})


@dataclass(frozen=True)
class Step:
    action: Action
    node: str | None = None
    # An image, volume, network or file, for steps that are not about a node.
    subject: str | None = None
    # The nodes that a wait is for, or that one step serves together.
    awaited: tuple[str, ...] = ()
    labels: Mapping[str, str] | None = None
    taints: Mapping[str, str] | None = None
    # For a drain: whether the node comes back.
    staying: bool = False
    objects: tuple[dict[str, Any], ...] = field(default=(), repr=False)


@dataclass
class Plan(plan.Plan[Step]):
    # What the steps work towards; None when there will be no cluster.
    record: Record | None = None
    # Whether it leaves work to a second plan, which can be made only once the API is up.
    continues: bool = False
    # What applying the manifests changes, as far as that is known.
    changed_objects: tuple[Change, ...] = ()

    def each(self, action: Action, nodes: Iterable[str]) -> None:
        self.together(Step(action, node) for node in nodes)

    @property
    def changes(self) -> bool:
        return any(step.action not in WAITS for step in self.steps)

    @property
    def given_containers(self) -> list[ContainerNode]:
        """The nodes that get a new container, from this plan or at their next start."""
        created = self.nodes_of(Action.CREATE)
        return [node for node in self.record.nodes if node.name in created or node.outdated] if self.record else []

    def nodes_of(self, *actions: Action) -> list[str]:
        return list(dict.fromkeys(step.node for step in self.steps if step.node and step.action in actions))
