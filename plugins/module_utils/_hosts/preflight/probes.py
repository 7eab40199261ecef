"""Chooses the connections to test before a host joins."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..._model.node import Role
from .needs import Candidate, Needs, PortNeed

# How many peers of each role a new host is tried with. etcd advises no more than seven members.
_PEERS = {Role.CONTROL_PLANE: 7, Role.WORKER: 3}


@dataclass(frozen=True)
class Probes:
    """The arguments of port_probe's `listen` and `connect` for each host, by its name in the inventory."""

    listen: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)
    connect: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)


def plan_probes(candidates: Sequence[Candidate], needs: Needs, skip: Collection[str] = ()) -> Probes:
    """Returns the probes between each new host and a sample of its peers. Hosts in `skip` are not connected to."""
    # A wrong address is a problem already, and may be a stranger's.
    nodes = [one for one in candidates if one.role and one.prefix is not None]
    skipped = {*skip, *(one.host for one in nodes if one.rejoining)}
    ports = {one.host: list(_testable_ports(one, needs)) for one in nodes if one.host not in skipped}
    listen: dict[str, dict[tuple[int, str], dict[str, Any]]] = {}
    connect: dict[str, list[dict[str, Any]]] = {}
    for source, target in _pairs(nodes):
        for need, number, held in ports.get(target.host, ()):
            if source.role in need.sources or (need.public and not need.sources):
                port = {"address": target.address, "port": number, "protocol": need.protocol}
                node = target.name if target.new else source.name
                connect.setdefault(source.host, []).append(
                    {**port, "from": source.host, "to": target.host, "node": node}
                )
                if not held:
                    listen.setdefault(target.host, {})[number, need.protocol] = port
    return Probes({host: list(own.values()) for host, own in listen.items()}, connect)


def _testable_ports(target: Candidate, needs: Needs) -> Iterator[tuple[PortNeed, int, bool]]:
    """Yields the ports on which a probe can expect an answer, each with whether something listens there already."""
    for need in needs.ports:
        for number in need.numbers if target.role in need.on else ():
            holders = target.holders(number, need.protocol)
            if need.protocol == "tcp" and any(holder.address in ("", target.address) for holder in holders):
                yield need, number, True
            elif target.new and target.managed and all(one.address not in ("", target.address) for one in holders):
                yield need, number, False


def _pairs(nodes: Sequence[Candidate]) -> Iterator[tuple[Candidate, Candidate]]:
    """Yields each new node with a sample of its peers, in both directions."""
    groups = {role: [one for one in nodes if one.role == role] for role in _PEERS}
    seen: set[tuple[str, str]] = set()
    for position, node in enumerate(nodes):
        for role, group in groups.items() if node.new else ():
            # Each starts elsewhere, so that no worker is everyone's sample.
            around = (group[(position + step) % len(group)] for step in range(min(len(group), _PEERS[role] + 1)))
            for peer in [one for one in around if one.address != node.address][: _PEERS[role]]:
                if (peer.host, node.host) not in seen:
                    seen.add((node.host, peer.host))
                    yield node, peer
                    yield peer, node
