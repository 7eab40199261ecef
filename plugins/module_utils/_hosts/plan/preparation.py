"""Preflight as part of a plan: what is wrong with the hosts, and the waves that make them fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from ..._core.errors import Problem
from ..model.fleet import Fleet
from ..model.host import FleetHost, Membership
from ..model.system_facts import Firewall, SystemFacts
from ..preflight import checks
from ..preflight.needs import Candidate, Needs
from ..preflight.probes import plan_probes
from ..preflight.setup import Setup, plan_setups
from . import steps
from .fleet_plan import FleetPlan, step_for


def problems(fleet: Fleet, needs: Needs) -> list[Problem]:
    """Returns what the preflight checks find, unless all hosts have them switched off."""
    return checks.problems(_candidates(fleet), needs, _control_plane_count(fleet)) if _is_checked(fleet) else []


def first_probes(plan: FleetPlan, fleet: Fleet, needs: Needs) -> None:
    """Adds the waves that try the ports of the hosts whose firewall need not be opened first."""
    candidates = _candidates(fleet)
    _probe(plan, fleet, candidates, needs, _opening_firewall(plan_setups(candidates, needs)))


def prepare(plan: FleetPlan, fleet: Fleet, needs: Needs) -> None:
    """Adds the waves that try the ports and prepare the hosts. A port is tried after its firewall has been opened."""
    candidates = _candidates(fleet)
    setups = plan_setups(candidates, needs)
    opening = _opening_firewall(setups)
    plan.together(
        step_for(host, steps.ProbeDatastore(host.datastore_addresses))
        for host in fleet.control_planes
        if host.is_new and host.datastore_addresses and _is_checked(fleet)
    )
    _probe(plan, fleet, candidates, needs, opening)
    plan.together(
        step_for(host, steps.Prepare(setup, tolerant=not host.is_new), why=setup.changes)
        for host in fleet.hosts
        if (setup := setups.get(host.host))
    )
    if opening:
        _probe(plan, fleet, candidates, needs, {host.host for host in fleet.hosts} - opening)


def _opening_firewall(setups: Mapping[str, Setup]) -> set[str]:
    return {host for host, setup in setups.items() if setup.opens_firewall}


def _probe(plan: FleetPlan, fleet: Fleet, candidates: Sequence[Candidate], needs: Needs, skip: Collection[str]) -> None:
    probes = plan_probes(candidates, needs, skip)
    if not _is_checked(fleet) or not probes.connect:
        return
    listeners = [host for host in fleet.hosts if host.host in probes.listen]
    # With one fork, the last probe comes long after the first listener.
    seconds = 120 + 10 * len(probes.connect)
    plan.together(step_for(h, steps.Listen(probes.listen[h.host], seconds), critical=True) for h in listeners)
    plan.together(
        step_for(host, steps.ProbePorts(probes.connect[host.host]), critical=True)
        for host in fleet.hosts
        if host.host in probes.connect
    )
    plan.together(step_for(host, steps.StopListening(), critical=False) for host in listeners)


def _is_checked(fleet: Fleet) -> bool:
    return any(host.spec.preflight for host in fleet.hosts if host.spec)


def _is_node(host: FleetHost) -> bool:
    return host.membership is Membership.MEMBER or (host.managed and host.is_new)


def _control_plane_count(fleet: Fleet) -> int:
    """Returns how many control planes the cluster is to have, with those that do not answer or were not asked."""
    if fleet.has_external_datastore:
        # None of them votes, so any number will do.
        return 0
    listed = [host for host in fleet.control_planes if _is_node(host) or host.membership is Membership.UNREACHABLE]
    return max(len(listed), len(fleet.store.members)) if fleet.capabilities.makes_nodes else 0


def _candidates(fleet: Fleet) -> list[Candidate]:
    def relevant(host: FleetHost, system: SystemFacts) -> SystemFacts:
        """Hides a firewall that the user manages, so that it gets no rules.

        The port probes still find what it blocks.
        """
        return replace(system, firewall=Firewall()) if host.spec and not host.spec.manage_firewall else system

    return [
        Candidate(
            host=host.host,
            name=host.name,
            role=host.role if fleet.capabilities.makes_nodes else None,
            address=host.address,
            system=relevant(host, host.facts.system),
            asked_at=host.asked_at,
            answered_at=host.answered_at,
            new=host.is_new,
            managed=host.managed,
            rejoining=host.is_new and host.installation is not None and host.installation.joined,
        )
        for host in fleet.hosts
        if host.facts and _is_node(host)
    ]
