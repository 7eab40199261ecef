"""All that the planner may know about a distribution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import count


class Role(str, Enum):
    CONTROL_PLANE = "control_plane"
    WORKER = "worker"


@dataclass(frozen=True)
class Traits:
    name: str
    longest_cluster_name: int
    # Name patterns. They may use {cluster}; nodes' also {index}, from 0, and {ordinal}: nothing, 2, 3...
    node_names: Mapping[Role, str]
    balancer_name: str
    network_name: str
    # The suffix of each node volume's name, and where it is mounted.
    volumes: Mapping[str, str]
    # The suffixes of those that a node must not bring along when it joins again.
    identity_volumes: tuple[str, ...]
    # Whether all the first control planes can start at once; if not, one starts and the others join it.
    founds_together: bool
    # Ranges used inside the cluster, which the nodes' subnet must avoid.
    inner_ranges: tuple[str, ...]
    host_names: tuple[str, ...]
    # The path on which an API server tells the balancer, without credentials, that it can take requests.
    health_path: str

    def numbered_names(self, cluster: str, role: Role) -> Iterator[str]:
        for index in count():
            yield self.node_names[role].format(cluster=cluster, index=index, ordinal=index + 1 if index else "")

    def volume_names(self, node: str) -> dict[str, str]:
        return {f"{node}-{suffix}": path for suffix, path in self.volumes.items()}
