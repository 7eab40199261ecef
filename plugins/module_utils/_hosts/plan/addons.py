"""The steps of `site` that enable, disable and restore add-ons."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..model.facts import View, arguments_digest
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.step import Step
from . import steps
from .fleet_plan import step_for


def switching(fleet: Fleet, delegate: FleetHost) -> Iterator[Step]:
    """Yields a step for each add-on that is not as its variable asks."""
    for name, arguments in asked_addons(fleet).items():
        change, why = steps.SetAddon(name, arguments), [f"{'disable' if arguments is None else 'enable'} {name}"]
        if name in fleet.capabilities.node_addons:
            for host in (host for host in fleet.control_planes if host.managed):
                yield from _switching_on(host, fleet, change, why)
        elif _differs(change, fleet.view.addons, known=fleet.answers):
            yield step_for(delegate, change, why=why)


def _switching_on(host: FleetHost, fleet: Fleet, change: steps.SetAddon, why: Sequence[str]) -> Iterator[Step]:
    """Yields the steps for an add-on that this control plane has for itself."""
    view = (host.facts.view if host.facts and not host.is_new else None) or View()
    if not _differs(change, view.addons, known=host.is_new or view.api is not None):
        return
    if change.addon not in fleet.capabilities.stopping_addons:
        yield step_for(host, change, why=why)
    # While the API is down, only the next plan can tell whether a member has to stop.
    elif fleet.answers or host.is_new:
        yield step_for(host, steps.TransferLeadership())
        yield step_for(host, change, why=why)
        yield step_for(host, steps.AwaitService())


def _differs(change: steps.SetAddon, enabled: Mapping[str, str], *, known: bool) -> bool:
    current = enabled.get(change.addon)
    if change.arguments is None:
        return current is not None or not known
    # One that somebody else enabled keeps its arguments unless some are given.
    return current != arguments_digest(change.arguments) and (current != "" or bool(change.arguments))


def restoring(fleet: Fleet, delegate: FleetHost) -> Iterator[Step]:
    """Yields a step for each add-on that has deleted objects, unless the user wants them to stay deleted."""
    api = fleet.view.api
    if api is None or "component_missing" in fleet.ignore_problems or not any(host.managed for host in fleet.servers):
        return
    for name, objects in api.deleted.items():
        restore = steps.RestoreAddon(name, asked_addons(fleet).get("dns") or ())
        yield step_for(delegate, restore, why=[f"{name} lacks {', '.join(objects)}"])


def asked_addons(fleet: Fleet) -> Mapping[str, tuple[str, ...] | None]:
    """Returns the arguments of each add-on that the variables name, or None for one to disable."""
    return next((h.spec.addons for h in fleet.hosts if h.managed and h.spec and h.spec.addons is not None), {})
