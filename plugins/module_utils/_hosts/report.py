"""Describes a cluster of hosts for the `cluster` of a result."""

from __future__ import annotations

from collections.abc import Sequence

from .._core.errors import Problem
from .._model import certificates
from .._model.health import is_healthy
from .._model.results import Data, describe_datastore, describe_kube_node, empty_cluster
from .._model.status import KubeNode
from .model import health
from .model.fleet import Fleet
from .model.host import FleetHost, Membership


def describe(fleet: Fleet, problems: Sequence[Problem], api_url: str | None) -> Data:
    state = health.state(fleet)
    listed = {host.name: _node(host, fleet) for host in fleet.hosts if host.membership is Membership.MEMBER}
    others = fleet.view.api.nodes.values() if fleet.view.api else ()
    return {
        **empty_cluster(fleet.name, fleet.capabilities.name),
        "state": state,
        "healthy": state == "started" and is_healthy(list(problems)),
        "api_url": api_url,
        "nodes": [*listed.values(), *(describe_kube_node(known) for known in others if known.name not in listed)],
        "datastore": describe_datastore(fleet.store),
        "certificates": _certificates(fleet),
    }


def _certificates(fleet: Fleet) -> list[Data]:
    """Describes the members' certificates, each by its own host's clock."""
    seen = ((host.name, host.installation, host.facts) for host in fleet.members)
    lists = (
        certificates.described({name: own.certificates}, facts.system.clock)
        for name, own, facts in seen
        if own and facts
    )
    return sorted((entry for entries in lists for entry in entries), key=lambda entry: entry["expires"])


def _node(host: FleetHost, fleet: Fleet) -> Data:
    known = fleet.kube_node(host.name) or KubeNode(host.name, host.role, not_ready="unknown")
    state = "started" if host.running else "stopped"
    return {**describe_kube_node(known), "role": host.role.value, "address": host.address or None, "state": state}
