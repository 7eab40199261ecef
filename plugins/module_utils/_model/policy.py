"""Rules about order and versions that the planners of containers and of hosts both follow."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from .._core.errors import Problem, RefusalError
from .datastore import Datastore
from .node import Node
from .status import KubeNode
from .versions import numbers

T = TypeVar("T")


def version_for_new_node(api_servers: Iterable[str]) -> str:
    """Returns the oldest of the API servers' versions, since no kubelet may be newer than any of them."""
    return min(filter(numbers, api_servers), key=numbers, default="")


def removal_order(going: Iterable[tuple[Node, T]], store: Datastore) -> list[T]:
    """Orders nodes for removal: control planes whose member is down, then workers, then the other control planes.

    If any order keeps quorum, this one does.
    """

    def place(pair: tuple[Node, T]) -> int:
        node = pair[0]
        return 1 if not node.is_control_plane else 2 if store.works_on(node) else 0

    return [item for _node, item in sorted(going, key=place)]


def check_ready_to_drain(nodes: Mapping[str, KubeNode | None], operation: str, remedy: str) -> None:
    """Refuses to drain working nodes while any of these, given by name with its Node, could not take their pods."""
    reasons = {name: known.not_ready if known else "it has no Node" for name, known in nodes.items()}
    problems = [
        Problem("node_not_ready", f"{operation} needs every node, and {name} is not ready: {why}.", remedy, name)
        for name, why in reasons.items()
        if why
    ]
    if problems:
        raise RefusalError(*problems)
