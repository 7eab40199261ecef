"""Translating k3d's node filters into our node selectors."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ....._core.errors import KubeError
from ....._model.node import Role
from ....model.selectors import ALL, ROLES

BALANCER = "loadbalancer"
_FILTER = re.compile(
    rf"(?P<group>server|agent|{BALANCER}|{ALL})s?"
    r"(?::(?P<subset>[0-9]{1,4}(?:,[0-9]{1,4})*,?|[0-9]{0,4}-[0-9]{0,4}|\*))?(?::(?P<suffix>[a-z]+))?"
)


@dataclass(frozen=True)
class Filters:
    names: Mapping[Role, Sequence[str]]

    def select(self, filters: Sequence[str]) -> list[str]:
        """Returns the selectors for these filters. A wildcard gives a role, so it also holds for nodes added later."""
        found = {selector for text in filters or [ALL] for selector in self._one(text)}
        if found >= {role.value for role in Role}:
            found.add(ALL)
        covered = {name for role in Role if found & {ALL, role.value} for name in self.names[role]}
        return sorted(found - covered - ({role.value for role in Role} if ALL in found else set()))

    def nodes(self, selectors: Sequence[str]) -> list[str]:
        """Returns the names of the nodes that the selectors match."""
        return [name for role in Role for name in self.names[role] if {ALL, role.value, name}.intersection(selectors)]

    def _one(self, text: str) -> list[str]:
        group, subset, suffix = parse(text)
        if suffix:
            raise KubeError(f"the node filter {text!r} has a suffix, which only a port's can.")
        if group in (ALL, BALANCER):
            return [group, BALANCER]
        if not subset:
            raise KubeError(f"the node filter {text!r} does not say which: write {group}:* or {group}:0.")
        if subset == "*":
            return [ROLES[group].value]
        names = self.names[ROLES[group]]
        first, dash, last = subset.partition("-")
        ends = [int(first or 0), int(last or len(names) - 1)] if dash else [int(n) for n in subset.split(",") if n]
        if not all(0 <= index < len(names) for index in ends) or (dash and ends[0] > ends[1]):
            raise KubeError(f"the node filter {text!r} is out of range for {len(names)} {group}(s), counted from 0.")
        return list(names[ends[0] : ends[1] + 1]) if dash else [names[index] for index in ends]


def parse(text: str) -> tuple[str, str, str]:
    """Returns a filter's group, subset and suffix. v1alpha2 writes server[0] and agent[0:2]."""
    modern = re.sub(r"\[([^\[\]]*)\]", lambda match: ":" + match[1].replace(":", "-"), text.strip() or ALL)
    match = _FILTER.fullmatch(modern)
    if not match:
        raise KubeError(f"the node filter {text!r} is not such as all, loadbalancer, server:0, agent:1-3 or agent:*.")
    return match["group"], match["subset"] or "", match["suffix"] or ""
