"""The hosts of a run with their variables, and the distribution that those state or imply."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from ansible.errors import AnsibleError

from ...module_utils._core.errors import KubeError
from .names import FLEETS, K3S_IN_CONTAINERS, K3S_ON_HOSTS, KIND, Target, Variable, known

LOCALHOST = ("localhost", "127.0.0.1")
# For each role of a node: our variable that names its group, that of k3s-ansible, and the usual groups.
NODE_GROUPS = {
    "control_plane": ("evenkeel_control_plane_group", "server_group", ("control_planes", "server")),
    "worker": ("evenkeel_worker_group", "agent_group", ("workers", "agent")),
}
_K3S_ANSIBLE_VARIABLES = (
    *("extra_server_args", "extra_agent_args", "server_config_yaml", "agent_config_yaml", "registries_config_yaml"),
    *("extra_service_envs", "extra_install_envs", "k3s_server_location", "use_external_database", "user_kubectl"),
)
# Roles that install k3s, or the program kind, have these options too.
_OPTIONS_OF_OTHER_ROLES = ("version", "channel", "state", "token", "api_port", "registries")


@dataclass(frozen=True)
class Host:
    """An inventory host with its variables and groups."""

    name: str
    # Templated when read.
    variables: Mapping[str, Any]
    groups: Collection[str] = ()
    # The names that were given to this very run or role. The others may be there for something else.
    direct: Collection[str] = ()

    def value(self, name: str) -> Any:
        """Return a variable's value, or None if it has none here. One that is not ours may well fail to render."""
        try:
            return self.variables.get(name)
        except AnsibleError:
            return None

    def sets(self, variable: Variable) -> bool:
        return variable.accepts(self.value(variable.name))

    def named(self, *prefixes: str) -> list[Variable]:
        """Return the collection's variables that are defined, without rendering them, which may run lookups."""
        return [one for name, one in known().items() if name in self.variables and one.prefix in prefixes]

    def may_be_another_roles(self, variable: Variable) -> bool:
        return variable.name not in self.direct and variable.option in _OPTIONS_OF_OTHER_ROLES

    @property
    def stated_distribution(self) -> str | None:
        return str(self.variables["evenkeel_distribution"]) if "evenkeel_distribution" in self.variables else None

    @property
    def is_in_scenario(self) -> bool:
        """Whether molecule_create, which writes this variable, has made a cluster for the host's scenario."""
        return "_evenkeel_created_on" in self.variables

    @cached_property
    def role(self) -> str | None:
        """Its role in a fleet, by its groups. roles/fleet/vars/main.yml has the same rule."""
        for role, (ours, theirs, usual) in NODE_GROUPS.items():
            named = self.value(ours) or (self.value(theirs) if "k3s_cluster" in self.groups else None)
            if any(group in self.groups for group in ([named] if named else usual)):
                return role
        return None

    @property
    def is_for_k3s_ansible(self) -> bool:
        has_endpoint = "api_endpoint" in self.variables and any(group in self.groups for group in ("server", "agent"))
        return (
            "k3s_cluster" in self.groups
            or has_endpoint
            or any(map(self.variables.__contains__, _K3S_ANSIBLE_VARIABLES))
        )


class Inventory:
    """The inventory's hosts. `load` is called at most once for each, and only for those that a question needs."""

    def __init__(self, names: Sequence[str], play: Sequence[str], load: Callable[[str], Host]) -> None:
        self.names, self.play = names, play
        self._load = cache(load)
        self._readers: dict[tuple[str, Target], bool] = {}

    def __getitem__(self, name: str) -> Host:
        return self._load(name)

    def __iter__(self) -> Iterator[Host]:
        return map(self.__getitem__, self.names)

    def _fleet_hosts(self) -> Iterator[Host]:
        """Return all hosts but a localhost that is no node, whose variables are for the playbooks of containers."""
        return (host for host in self if host.name not in LOCALHOST or host.role)

    @cached_property
    def states_a_fleet(self) -> bool:
        return any(host.stated_distribution is not None for host in self._fleet_hosts())

    @cached_property
    def has_control_planes(self) -> bool:
        return any(host.role == "control_plane" for host in self)

    def implied_fleet(self) -> dict[str, str]:
        """Return the distribution of each node, in an inventory that states none and whose variables allow only one."""
        if self.states_a_fleet or not self.has_control_planes:
            return {}
        nodes = [host for host in self if host.role]
        nodes = [host for host in nodes if "k3s_cluster" in host.groups] or nodes
        signs = {one.prefix: one.name for host in nodes for one in host.named("k3s", "microk8s") if host.sets(one)}
        if any(host.is_for_k3s_ansible for host in nodes):
            signs.setdefault("k3s", "the groups or variables of k3s-ansible")
        if len(signs) > 1:
            raise KubeError(
                f"The inventory has both {signs['k3s']} and {signs['microk8s']}. "
                "Set evenkeel_distribution to k3s or microk8s for each node."
            )
        return {host.name: distribution for distribution in signs for host in nodes}

    def implied_container(self, host: Host) -> str | None:
        """Return k3s if the host's variables are for that alone. Those given to the run outweigh the inventory's."""
        signs = [
            variable
            for variable in host.named("kind", "k3s")
            if variable.readers != (K3S_ON_HOSTS,) and not host.may_be_another_roles(variable) and host.sets(variable)
        ]
        signs = [variable for variable in signs if variable.name in host.direct] or [
            variable for variable in signs if not self._is_read_by_a_fleet(variable)
        ]
        return "k3s" if {variable.prefix for variable in signs} == {"k3s"} else None

    def _is_read_by_a_fleet(self, variable: Variable) -> bool:
        return K3S_ON_HOSTS in variable.readers and any(host.role and variable.name in host.variables for host in self)

    def is_read_elsewhere(self, variable: Variable, host: Host, target: Target) -> bool:
        """Return whether another cluster has this variable too and reads it, as when it is set for the group all."""
        key = (variable.name, target)
        if key not in self._readers:
            if variable.name in host.direct:
                others = [name for name in self.play if self[name].role or self[name].stated_distribution]
            elif variable.prefix in ("evenkeel", target.distribution):
                others = list(self.names)
            else:
                # The implicit localhost inherits from the group all, and the playbook up may give it a cluster.
                others = [*self.names, "localhost"]
            self._readers[key] = any(
                variable.name in other.variables and _possible_targets(other).intersection(variable.readers)
                for other in map(self.__getitem__, others)
                if other.name != host.name
            )
        return self._readers[key]


def _possible_targets(host: Host) -> set[Target]:
    """Return the clusters that a playbook or a role may manage on the host."""
    stated = host.stated_distribution
    if stated == "kind":
        return {KIND}
    in_containers = host.value("k3s_runtime") == "container" or (host.name in LOCALHOST and not host.role)
    if in_containers and stated != "microk8s":
        return {K3S_IN_CONTAINERS} if stated else {KIND, K3S_IN_CONTAINERS}
    if not host.role:
        return set()
    return {one for one in FLEETS if one.distribution == stated or (not stated and host.named(one.distribution))}
