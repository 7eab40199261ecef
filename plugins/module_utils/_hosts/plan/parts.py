"""The parts of `site` that its tags select, and the planner of a run that leaves the nodes alone."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from ..._core.errors import Problem, RefusalError
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.spec import HostSpec
from ..preflight.needs import Needs
from . import addons, steps
from .fleet_plan import FleetPlan, await_ready, step_for
from .node_objects import labelling
from .refusals import check_answers
from .site import plan_preflight

PREFLIGHT, NODES, ADDONS, LABELS, KUBECONFIG = ALL_PARTS = ("preflight", "nodes", "addons", "labels", "kubeconfig")
# The settings that hold the manifests which k3s deploys as its add-ons.
_MANIFESTS = ("manifests", "extra_manifests")
_WITH_NODES = "Run evenkeel.kube.site with the tag nodes too, or leave that host out with --limit."


def narrowed(host: FleetHost, parts: Collection[str]) -> FleetHost:
    """Returns the host without the variables of the other parts. What a spec leaves out stays as it is."""
    spec = host.spec
    if spec is None or len(parts) == len(ALL_PARTS):
        return host
    if ADDONS not in parts:
        settings = {key: value for key, value in spec.settings.items() if key not in _MANIFESTS}
        spec = replace(spec, settings=settings, addons=None, source={**spec.source, "skips_addons": True})
    # A node that joined without its taints would get pods that are not meant for it.
    if LABELS not in parts and not host.is_new:
        spec = replace(spec, labels=None, taints=None)
    checks = PREFLIGHT in parts and (spec.preflight or NODES not in parts)
    return replace(host, spec=replace(spec, preflight=checks))


def plan_without_nodes(fleet: Fleet, needs: Needs, parts: Collection[str], *, expects_dns: bool) -> FleetPlan:
    """Plans the parts for hosts that have been `narrowed` to them. No node is installed, started or joined."""
    check_answers(fleet, f"run only {', '.join(parts)}")
    managed, delegate = [host for host in fleet.hosts if host.managed and host.facts], fleet.delegates()[0]
    if problems := [problem for host in managed for problem in _problems(host, fleet, parts)]:
        raise RefusalError(*problems)
    plan = plan_preflight(fleet, needs) if PREFLIGHT in parts else FleetPlan()
    if plan.refusal:
        return plan
    plan.together(
        step_for(h, steps.Configure(package=h.package, settings=h.settings, restart_follows=False), why=h.drift.quiet)
        for h in managed
        if _has_manifests_to_write(h)
    )
    if switches := list(addons.switching(fleet, delegate)):
        for step in switches:
            plan.then(step)
        await_ready(plan, fleet, [delegate], delegate, dns=expects_dns)
    if LABELS in parts:
        plan.together(filter(None, (labelling(h, fleet, delegate, acted_on=False) for h in managed if not h.is_new)))
    return plan


def _has_manifests_to_write(host: FleetHost) -> bool:
    return bool(host.drift.quiet) and host.spec is not None and any(key in host.spec.settings for key in _MANIFESTS)


def _problems(host: FleetHost, fleet: Fleet, parts: Collection[str]) -> Iterator[Problem]:
    """Yields the reasons why the host cannot get these parts without the rest."""
    spec = host.spec or HostSpec()
    has_addons = ADDONS in parts and host.is_control_plane
    has_labels = LABELS in parts and bool(spec.labels or spec.taints)
    if has_addons:
        yield from host.spec_problems
    if (host.is_new and (has_addons or has_labels)) or (has_labels and not fleet.kube_node(host.name)):
        yield Problem("needs_nodes", f"{host.host} is not a node of {fleet.name} yet.", _WITH_NODES, host.name)
    elif has_addons and "RBAC" in host.drift.needs_restart:
        message = f"{host.host} must restart in order to enforce RBAC."
        yield Problem("needs_nodes", message, _WITH_NODES, host.name)
    elif _has_manifests_to_write(host) and (host.drift.needs_restart or host.record is None):
        # Its record would then have settings that the node does not run with.
        waiting = ", ".join(host.drift.needs_restart) or "it has yet to be taken over"
        message = f"The manifests of {host.host} cannot change alone, since other changes wait there ({waiting})."
        yield Problem("needs_nodes", message, _WITH_NODES, host.name)
