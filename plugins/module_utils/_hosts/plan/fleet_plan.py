"""The plan for a cluster of hosts, and what every planner builds its steps with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._core.codec import Data
from ..._core.errors import Problem
from ..._model.plan import Plan
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.step import Step, StepArgs
from .steps import AwaitDns, AwaitReady


@dataclass
class FleetPlan(Plan[Step]):
    # Why nothing will be changed. Its waves then only look for more reasons.
    refusal: list[Problem] = field(default_factory=list)
    # Whether another plan follows once all its steps have succeeded.
    continues: bool = False
    # The archive that the run is about, as results show it.
    snapshot: Data | None = None


def step_for(
    host: FleetHost,
    args: StepArgs,
    on: FleetHost | None = None,
    *,
    critical: bool | None = None,
    why: Sequence[str] = (),
) -> Step:
    """Returns a step about `host` that runs there, or else `on` another. By default, a control plane's is critical."""
    ends_all = host.is_control_plane if critical is None else critical
    return Step(args, host.host, (on or host).host, host.node, ends_all, tuple(why))


def await_nodes(plan: FleetPlan, hosts: Sequence[FleetHost], delegate: FleetHost) -> None:
    """Adds a wait until the hosts' Nodes are Ready."""
    plan.then(step_for(delegate, AwaitReady({host.host: host.name for host in hosts}, {}, nodes_only=True)))


def await_ready(
    plan: FleetPlan,
    fleet: Fleet,
    hosts: Sequence[FleetHost],
    delegate: FleetHost,
    *,
    dns: bool | None = None,
    trust_others: bool = False,
) -> None:
    """Adds a wait until the API shows the hosts' Nodes and DNS as ready, and then one for DNS to answer each host."""
    starts = {
        host.name: (host.facts.system.booted_at, host.installation.service.started_at)
        for host in fleet.members
        if host.facts and host.installation and host.running
    }
    awaited = {host.host: host.name for host in hosts}
    plan.then(step_for(delegate, AwaitReady(awaited, starts, dns, trust_others=trust_others)))
    plan.together(step_for(host, AwaitDns(), critical=False) for host in hosts)
