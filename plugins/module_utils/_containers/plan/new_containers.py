"""Which nodes need a new container for a change of ports, mounts or variables, and which cannot get one."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.errors import Problem
from ..model.capabilities import Capabilities
from ..model.environment import node_environment
from ..model.observed import Observed
from ..model.record import ContainerNode, Record


def marked(before: Record, after: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the new record, with the nodes marked whose containers do not fit it."""
    # An entrypoint is part of a container that we made.
    joining = capabilities.entrypoint_picks_interface and after.extra_network and not before.extra_network
    for node in _with_container(before, observed):
        if _changes(node, before, after, capabilities) or (joining and observed.containers[node.name].ours):
            after = after.with_node(node.name, outdated=True)
    return after


def unchangeable(
    before: Record, after: Record, observed: Observed, capabilities: Capabilities, remedy: str
) -> Iterator[Problem]:
    """Yields a problem for each change that a new container cannot bring about."""
    for name in capabilities.passed_variables:
        if before.env.get(name) != after.env.get(name):
            yield Problem("fixed_option", f"env.{name} cannot change, since the nodes' images depend on it.", remedy)
    for node in _with_container(before, observed):
        for option, entries in _changes(node, before, after, capabilities).items():
            if not observed.containers[node.name].ours:
                reason = "which another tool made"
            elif option == "mounts" and "volumes" in before.config.of(node.name, node.role):
                # The engine passes such a volume on only together with all other mounts.
                reason = "which has a volume without a name"
            else:
                continue
            message = f"{option} cannot change on the node {node.name}, {reason} ({', '.join(entries)})."
            yield Problem("fixed_option", message, remedy, node.name)


def _with_container(record: Record, observed: Observed) -> list[ContainerNode]:
    return [node for node in record.nodes if node.name in observed.containers]


def _changes(node: ContainerNode, before: Record, after: Record, capabilities: Capabilities) -> dict[str, list[str]]:
    """Returns by option the entries that differ for a node. It gives only the names of variables."""
    old, new = (node_environment(record, capabilities, node) for record in (before, after))
    differing = {
        "ports": set(map(str, before.ports_of(node))) ^ set(map(str, after.ports_of(node))),
        "mounts": set(map(str, before.mounts_of(node))) ^ set(map(str, after.mounts_of(node))),
        "env": {name for name in (*old, *new) if old.get(name) != new.get(name)},
    }
    return {option: sorted(entries) for option, entries in differing.items() if entries}
