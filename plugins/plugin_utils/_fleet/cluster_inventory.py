"""Which hosts make up each cluster of a run, those outside the play included."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ...module_utils._model.node import Role
from .host_variables import Choices, HostVariables


@dataclass(frozen=True)
class ClusterInventory:
    name: str
    distribution: str
    choices: Choices = field(default_factory=Choices)
    # In the inventory's order.
    roles: Mapping[str, Role] = field(default_factory=dict)
    # The hosts of the play. Only they run tasks, some on behalf of the others.
    enlisted: tuple[str, ...] = ()


def rosters(
    distribution: str, enlisted: Mapping[str, HostVariables], listed: Mapping[str, Role], kin: Callable[[str], str]
) -> list[ClusterInventory]:
    """`listed` has the hosts of the node groups. `kin` is equal for hosts whose inventory names the same cluster."""
    clusters: dict[str, list[str]] = {}
    for host, host_variables in enlisted.items():
        clusters.setdefault(host_variables.cluster, []).append(host)
    outsiders = {host: kin(host) for host in listed if host not in enlisted}
    found = []
    for name, hosts in clusters.items():
        kinds = {kin(host) for host in hosts} if outsiders else set()
        roles = {host: role for host, role in listed.items() if _belongs(host, name, enlisted, outsiders, kinds)}
        roles.update((host, enlisted[host].role) for host in hosts)
        found.append(ClusterInventory(name, distribution, _first_choices(hosts, enlisted), roles, tuple(hosts)))
    return found


def _belongs(
    host: str, name: str, enlisted: Mapping[str, HostVariables], outsiders: Mapping[str, str], kinds: set[str]
) -> bool:
    return enlisted[host].cluster == name if host in enlisted else outsiders[host] in kinds


def _first_choices(hosts: Sequence[str], enlisted: Mapping[str, HostVariables]) -> Choices:
    """A control plane's, if there is one."""
    return min((enlisted[host] for host in hosts), key=lambda one: (bool(one.error), one.role is Role.WORKER)).choices
