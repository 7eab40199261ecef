"""All that the planner may know about a distribution."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from ..._model.node import Role

DOCKER_HOST_NAME = "host.docker.internal"


@dataclass(frozen=True)
class Capabilities:
    """The names that a distribution gives things, and the ways in which its nodes behave differently."""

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
    bootstraps_together: bool
    # The ranges used inside the cluster, by the name of the setting that would change each.
    inner_ranges: Mapping[str, str]
    # The names by which nodes and pods know the user's machine: ours, then those that other tools give it.
    host_names: tuple[str, ...]
    # What the option registries writes in a node.
    registry_paths: tuple[str, ...]
    # The settings that cannot change, with their defaults.
    fixed_settings: Mapping[str, str | None] = field(default_factory=dict)
    # The control planes' settings that a worker fetches from them at its start.
    read_by_workers: tuple[str, ...] = ()
    # The variables that a new cluster takes from the task's environment, besides those of a proxy.
    passed_variables: tuple[str, ...] = ()
    # Whether the API's certificate gains names only when its control plane restarts.
    restarts_for_names: bool = False
    # Whether a node renews its certificates by itself when it starts.
    renews_at_start: bool = False
    # Whether an upgrade gives each node a new container, as opposed to new programs in the old one.
    upgrades_by_replacing: bool = False
    # Whether a node's entrypoint must be the current one before it boots on two networks.
    entrypoint_picks_interface: bool = False
    # Whether a control plane cannot run at a new address, and must be given its old one back.
    keeps_addresses: bool = False
    # Whether the distribution's own tool runs nodes through a script that cordons them, and that we must replace.
    wraps_nodes: bool = False
    # Whether deleting a control plane's Node removes its member of etcd.
    removes_member_with_node: bool = False
    # Nodes read their registries only as they start, from one file in k3s's format, which can also rewrite names.
    reads_registries_at_start: bool = False

    def numbered_names(self, cluster: str, role: Role) -> Iterator[str]:
        """Yields without end the names that the nodes of a role get, in order."""
        for index in count():
            yield self.node_names[role].format(cluster=cluster, index=index, ordinal=index + 1 if index else "")

    def volume_names(self, node: str) -> dict[str, str]:
        """Returns the names of a node's volumes, each with the path at which it is mounted."""
        return {f"{node}-{suffix}": path for suffix, path in self.volumes.items()}
