"""A distribution's own settings: which may change, and which nodes must then restart."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ..._core.errors import Problem
from ..._model.node import Phase, Role
from ..._model.settings import Settings
from .capabilities import Capabilities
from .record import ContainerNode, Record


def revised(record: Record, desired: Settings) -> Record:
    """Returns the record with the desired settings, and with the nodes marked that must restart for them."""
    settings = {}
    for role in Role:
        inherited = record.inherited_settings.get(role.value, {})
        own = {key: value for key, value in desired.get(role.value, {}).items() if inherited.get(key) != value}
        if own:
            settings[role.value] = own
        if own != record.settings.get(role.value, {}):
            record = with_stale(record, role)
    if settings != record.settings and record.members and not record.working_settings:
        record = replace(record, working_settings={role.value: record.settings.get(role.value, {}) for role in Role})
    return replace(record, settings=settings)


def rolled_back(record: Record, working: Settings, before: Record) -> Record:
    """Returns the record with the working settings. `before` is the record from before they were changed.

    A node that was still waiting for its restart is spared it, unless something else has changed too.
    """
    # The record's own settings are the bad ones, and must never count as working.
    reverted = replace(revised(record, working), working_settings={})
    others = ("tls_sans", "registries", "config")
    if differing(before.settings, working) or any(getattr(before, name) != getattr(record, name) for name in others):
        return reverted
    for node in before.members:
        if not node.stale and record.has_node(node.name) and record.node(node.name).stale:
            reverted = reverted.with_node(node.name, stale=False)
    return reverted


def nodes_with_new_settings(record: Record) -> list[ContainerNode]:
    """Returns the members that have been given settings other than the last working ones."""
    changed = [role for role in Role if record.settings.get(role.value, {}) != record.working_settings.get(role.value)]
    return [node for node in record.members if node.role in changed and not node.stale]


def without_flags(given: Settings, flags: Collection[str]) -> Settings:
    """Returns the settings without these flags, be they k3s's own or passed on to one of its programs."""

    def rest(key: str, value: Any) -> Any:
        passed_on = key.endswith("-arg") and isinstance(value, list)
        return [item for item in value if item.lstrip("-").partition("=")[0] not in flags] if passed_on else value

    return {
        role: {key: rest(key, value) for key, value in values.items() if key not in flags and rest(key, value) != []}
        for role, values in given.items()
    }


def differing(first: Settings, second: Settings) -> list[str]:
    """Returns the names of the settings that differ for any role."""
    pairs = [(first.get(role.value, {}), second.get(role.value, {})) for role in Role]
    return sorted({key for one, other in pairs for key in (*one, *other) if one.get(key) != other.get(key)})


def with_stale(record: Record, role: Role) -> Record:
    """Returns the record with the existing nodes of a role marked for a restart."""
    for node in record.in_phase(Phase.MEMBER, Phase.BOOTSTRAPPING):
        if node.role is role:
            record = record.with_node(node.name, stale=True)
    return record


def unchangeable(before: Record, after: Record, capabilities: Capabilities, remedy: str) -> Iterator[Problem]:
    """Yields a problem for each changed setting that cannot change. It gives only the name: values may be secret."""
    reasons = {}
    for role in Role:
        if not any(node.role is role for node in before.nodes):
            continue
        old, new = before.settings_of(role), after.settings_of(role)
        for key, default in capabilities.fixed_settings.items():
            if old.get(key, default) != new.get(key, default):
                reasons[key] = "once nodes exist"
        for key, value in before.inherited_settings.get(role.value, {}).items():
            # A list adds to that of the command line.
            if not isinstance(value, list) and new[key] != value:
                reasons[key] = "while it is on the command line of adopted nodes"
    for key, reason in sorted(reasons.items()):
        yield Problem("fixed_option", f"The setting {key} cannot change {reason}.", remedy)


def inner_ranges(record: Record, capabilities: Capabilities) -> list[str]:
    """Returns the ranges of pods and Services, which the nodes' subnet and any proxy must stay out of."""
    settings = {**record.config.cluster, **record.settings_of(Role.CONTROL_PLANE)}
    return [
        part for key, default in capabilities.inner_ranges.items() for part in settings.get(key, default).split(",")
    ]
