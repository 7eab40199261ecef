"""Finds the hosts that make up each cluster of a run, including those outside the play."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils._model.node import Role
from .host_variables import HostVariables, RunOptions


@dataclass(frozen=True)
class ClusterInventory:
    name: str
    distribution: str
    options: RunOptions = field(default_factory=RunOptions)
    # All its hosts, in the inventory's order.
    roles: Mapping[str, Role] = field(default_factory=dict)
    # Those in the play. Only they run tasks, some on behalf of the others.
    play_hosts: tuple[str, ...] = ()
    # The archive that a restore has made from the snapshot in its options, if that is one of k3s's own.
    made_archive: str = ""


def find_clusters(
    distribution: str,
    variables: Mapping[str, HostVariables],
    listed: Mapping[str, Role],
    cluster_key: Callable[[str], str],
) -> list[ClusterInventory]:
    """Groups hosts into clusters.

    `variables` has the hosts of the play, and `listed` those of the node groups. A host outside the play runs no task
    that could read its variables, so it goes with the hosts of the play whose `cluster_key` is equal to its own.
    """
    play_hosts: dict[str, list[str]] = {}
    for host, own in variables.items():
        play_hosts.setdefault(own.cluster, []).append(host)
    outside = {host: cluster_key(host) for host in listed if host not in variables}
    clusters = []
    for name, hosts in play_hosts.items():
        keys = {cluster_key(host) for host in hosts} if outside else set()
        members = {*hosts, *(host for host, key in outside.items() if key in keys)}
        roles = {host: role for host, role in listed.items() if host in members}
        roles.update((host, variables[host].role) for host in hosts)
        clusters.append(ClusterInventory(name, distribution, _options(hosts, variables), roles, tuple(hosts)))
    return clusters


def _options(hosts: Sequence[str], variables: Mapping[str, HostVariables]) -> RunOptions:
    """Returns the options of the first control plane whose variables are valid, or else those of a worker."""
    return min((variables[host] for host in hosts), key=lambda own: (bool(own.error), own.role is Role.WORKER)).options
