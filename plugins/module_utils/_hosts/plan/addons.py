"""The steps of `site` that enable, disable and restore add-ons."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ..model.facts import arguments_digest
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.step import Step
from . import steps
from .fleet_plan import step_for


def switching(fleet: Fleet, delegate: FleetHost) -> Iterator[Step]:
    """Yields a step for each add-on that is not as its variable asks."""
    for name, arguments in asked_addons(fleet).items():
        current = fleet.view.addons.get(name)
        if arguments is None:
            differs = current is not None or not fleet.answers
        else:
            # One that somebody else enabled keeps its arguments unless some are given.
            differs = current != arguments_digest(arguments) and (current != "" or bool(arguments))
        if differs:
            why = [f"{'disable' if arguments is None else 'enable'} {name}"]
            yield step_for(delegate, steps.SetAddon(name, arguments), why=why)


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
