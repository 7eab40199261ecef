"""Which paths of the engine's host a plan needs for its mounts, and which of them may be made."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.errors import Problem
from ..._model.actions import Action
from ..model import registries
from ..model.mounts import Mount
from ..model.observed import Observed, Power
from ..model.record import Record
from .steps import Plan

_STOPPING = (Action.SAVE_RECORD, Action.TRANSFER_LEADERSHIP, Action.STOP)


def missing_problem(path: str, container: str) -> Problem:
    message = f"{container} mounts {path}, which no longer exists where the engine runs."
    return Problem("missing_mount", message, "Put it back; an empty folder will do if it was one.", container)


def vanished(observed: Observed) -> Iterator[Problem]:
    """Yields a problem for each mounted path that no longer exists."""
    for name, container in sorted(observed.containers.items()):
        yield from (missing_problem(path, name) for path in container.missing_sources)


def blocking(plan: Plan, observed: Observed) -> list[Problem]:
    """Returns the vanished sources that rule the plan out. Their containers can still be stopped and removed."""
    if plan.steps and all(step.action in _STOPPING for step in plan.steps):
        return []
    going = plan.nodes_of(Action.REMOVE, Action.REMOVE_REGISTRY, Action.CREATE_REGISTRY)
    running = [name for name, container in observed.containers.items() if container.power is not Power.STOPPED]
    needed = {*running, *plan.nodes_of(Action.START)}.difference(going)
    return [problem for problem in vanished(observed) if problem.node in needed]


def to_check(plan: Plan, record: Record, observed: Observed) -> list[tuple[Mount, str]]:
    """Returns the mounts of paths that new containers get, each with its container, and new read-only ones."""
    found = [(mount, node.name) for node in plan.given_containers for mount in record.mounts_of(node)]
    found += [(mount, name) for name in plan.nodes_of(Action.CREATE_REGISTRY) for mount in registries.volumes(record)]
    before = {*observed.record.mounts, *registries.volumes(observed.record)} if observed.record else set()
    stored = (*record.mounts, *registries.volumes(record))
    found += [(mount, record.name) for mount in stored if mount.read_only and mount not in before]
    return [(mount, name) for mount, name in found if mount.is_path]


def in_use(observed: Observed) -> set[str]:
    """Returns the sources that have been mounted. An empty folder in the place of one would hide a loss."""
    record = observed.record
    mounts = {mount for container in observed.containers.values() for mount in container.mounts}
    if record:
        mounts.update(mount for node in record.nodes for mount in record.mounts_of(node))
    return {mount.source for mount in mounts}
