"""What a kind or k3d config file gives a cluster that no option of ours does. The record keeps it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..._model.node import Role
from .selectors import ALL

# Plain JSON values, by the name of their field in the file. A field that has its default is left out.
Section = Mapping[str, Any]

# The key in `Config.cluster` that lists what a k3d file publishes without an address: ports, and REGISTRY.
FOR_NODES = "ports without an address"
REGISTRY = "registry"
# The key in `Config.nodes` for the settings that give a role's labels and taints to new nodes of an adopted cluster.
REGISTRATION = "registration"

_SECRET = re.compile(r"token|passw|secret|^auth$|authorization|access-key|vpn-auth$", re.IGNORECASE)


@dataclass(frozen=True)
class Config:
    """The fields of a config file, for the cluster and for its nodes. The field names are keys in the stored record."""

    cluster: Section = field(default_factory=dict)
    # By selector: all, a role, or a node's name.
    nodes: Mapping[str, Section] = field(default_factory=dict)
    # For each balanced port that is for some nodes only, their names.
    port_targets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # The options that the file gave, so that taking the last entry out of it is seen as a change.
    options: Sequence[str] = field(default_factory=list)

    @property
    def has_ipv6(self) -> bool:
        return "ipFamily" in self.cluster

    @property
    def ipv6_first(self) -> bool:
        """Whether the API server, and so etcd, uses IPv6. The first range of Services decides that."""
        return ":" in self.cluster.get("serviceSubnet", "").partition(",")[0]

    def of(self, name: str, role: Role) -> dict[str, Any]:
        """Returns the fields for one node. A role's win over those for all nodes, and a node's own over both."""
        found: dict[str, Any] = {}
        for selector in dict.fromkeys((ALL, role.value, name)):
            for key, value in self.nodes.get(selector, {}).items():
                found[key] = {**found.get(key, {}), **value} if isinstance(value, Mapping) else value
        return found

    def without(self, key: str) -> Config:
        """Returns the config with that field taken from all nodes."""
        nodes = {name: {k: v for k, v in section.items() if k != key} for name, section in self.nodes.items()}
        return replace(self, nodes={name: section for name, section in nodes.items() if section})

    def renamed(self, names: Mapping[str, str]) -> Config:
        """Returns the config with the nodes' old names replaced by their new ones."""
        return replace(
            self,
            nodes={names.get(name, name): section for name, section in self.nodes.items()},
            port_targets={port: [names.get(n, n) for n in nodes] for port, nodes in self.port_targets.items()},
        )

    def outline(self) -> dict[str, list[str]]:
        """Returns the names of the fields, for diffs and reports. Their values may be secret."""
        sections = {"cluster": self.cluster, **{f"nodes: {name}": section for name, section in self.nodes.items()}}
        return {name: sorted(section) for name, section in sections.items() if section}

    def secrets(self) -> list[str]:
        """Returns the values that must be masked in output."""
        values = [value for section in self.nodes.values() for value in section.get("env", {}).values()]
        return [*values, *secrets_below([self.cluster, self.nodes])]


def secrets_below(value: object, key: str = "") -> Iterator[str]:
    """Yields the texts anywhere in a JSON value whose keys suggest a secret."""
    if isinstance(value, Mapping):
        # Arguments in kubeadm's v1beta4, and JSON 6902 operations, say what a value is beside it.
        beside = str(value.get("name") or value.get("path") or "")
        for inner, item in value.items():
            yield from secrets_below(item, beside if inner == "value" else str(inner))
    elif isinstance(value, list):
        for item in value:
            yield from secrets_below(item, key)
    elif isinstance(value, str) and _SECRET.search(key.rpartition("/")[2]):
        yield value
