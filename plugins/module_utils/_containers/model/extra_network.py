"""The option `network`: a network of the user's, which nodes join besides the cluster's own.

It may be removed and made again at any time, as `docker compose down` and `up` do. So no address on it is relied on.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from ..._core.errors import KubeError, Problem
from ..._model.health import START_REMEDY
from . import settings
from .addresses import overlaps
from .capabilities import Capabilities
from .observed import Observed, Power
from .record import ContainerNode, Record

WITHOUT_NAMES = ("host", "bridge", "none", "podman")


def parse_name(text: str) -> str:
    name = text.strip()
    if name in WITHOUT_NAMES:
        raise KubeError(f"Containers do not find each other by name on the network {name}. Give one that you created.")
    if name and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]*", name):
        raise KubeError(f"{name!r} is not a network's name.")
    return name


def obstacles(record: Record, observed: Observed, capabilities: Capabilities) -> Iterator[Problem]:
    """Yields the reasons why nodes cannot join the record's extra network."""
    name = record.extra_network
    if name and name not in observed.surroundings.networks:
        yield _missing(name)
    for subnet in observed.surroundings.networks.get(name, ()):
        for inner in settings.inner_ranges(record, capabilities):
            if overlaps(subnet, inner):
                message = f"The network {name} has the range {subnet}, which overlaps {inner}, used inside the cluster."
                yield Problem("subnet_clash", message, "Give that network another range.")


def must_leave(node: ContainerNode, record: Record, observed: Observed) -> bool:
    """Returns whether the node's extra network is no longer wanted, or has been removed since it joined."""
    name, container = node.extra_network, observed.containers.get(node.name)
    if not name or container is None:
        return False
    # Podman removes no network that a container is on. Docker does if that is stopped, and then cannot start it.
    joined = "" if observed.engine.podman else container.network_ids.get(name)
    gone = name not in observed.surroundings.networks or bool(
        joined and joined not in observed.surroundings.network_ids
    )
    return name != record.extra_network or gone


def must_join(node: ContainerNode, record: Record, observed: Observed) -> bool:
    name, container = record.extra_network, observed.containers.get(node.name)
    joined = container is not None and name == node.extra_network and name in container.addresses
    return name in observed.surroundings.networks and (not joined or must_leave(node, record, observed))


def problems(record: Record, observed: Observed) -> Iterator[Problem]:
    name = record.extra_network
    if name and name not in observed.surroundings.networks:
        yield _missing(name)
    for node in record.members:
        if observed.power(node.name) is Power.STARTED and must_join(node, record, observed):
            yield Problem("no_network", f"{node.name} is not on the network {name}.", START_REMEDY, node.name)


def _missing(name: str) -> Problem:
    remedy = "Create it, as `docker compose up` does, and run the task again. To do without, give an empty network."
    return Problem("no_network", f"The network {name}, which the nodes are to join, does not exist.", remedy)
