"""A config file against a cluster that exists: what may change, and what the cluster already has."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..._core.errors import Problem, warning
from ..._model.node import Phase
from ..._model.settings import Settings
from ..model.capabilities import Capabilities
from ..model.config import FOR_NODES, REGISTRATION, Config
from ..model.ports import ANY_PORT, Port
from ..model.record import ContainerNode, Record
from ..model.selectors import names_one_node, selects
from ..model.spec import ClusterSpec

# The options that a file can give and take away again, with what each is when empty.
_EMPTY_OPTIONS: Mapping[str, Any] = {"ports": (), "mounts": (), "settings": {}, "registries": {}, "extra_network": ""}
_CHANGEABLE = ("configOverrides", "switchCurrentContext", FOR_NODES)
# Adoption does not read these from a node's command line.
_LABELS_AND_TAINTS = ("node-label", "node-taint")
_UNREAD = ("token", *_LABELS_AND_TAINTS)
_READ_AT_START = ("extraArgs", "files")


def spec_for_existing(desired: ClusterSpec, record: Record) -> ClusterSpec:
    """Returns the spec as it applies to this cluster.

    An option that the file gave before and no longer gives is emptied, and what an adopted cluster has is left out.
    """
    if desired.config is None:
        return desired
    gone = {name: _EMPTY_OPTIONS[name] for name in record.config.options if getattr(desired, name) is None}
    return (
        _without_inherited(replace(desired, **gone), desired.config, record)
        if record.adopted
        else replace(desired, **gone)
    )


def _without_inherited(desired: ClusterSpec, config: Config, record: Record) -> ClusterSpec:
    """Returns the spec without the mounts and settings that an adopted cluster has, and with its own ports.

    The file is likely the one that the other tool made the cluster from, so most of it is there already.
    """

    def existing(port: Port) -> Port:
        held = (*record.ports, *(own for node in record.nodes for own in node.own_ports))
        same = (p for p in held if (p.container_port, p.protocol) == (port.container_port, port.protocol))
        return next((p for p in same if port.host_port in (ANY_PORT, p.host_port)), port)

    if "ports" in config.options:
        desired = replace(desired, ports=tuple(map(existing, desired.ports or ())))
    if "mounts" in config.options:
        held = [(node, mount) for node in record.nodes for mount in (*record.inherited_mounts, *node.own_mounts)]
        new = [
            mount
            for mount in desired.mounts or ()
            if not any(m.target == mount.target and selects(mount.node, n.name, n.role) for n, m in held)
        ]
        desired = replace(desired, mounts=tuple(new))
    if "settings" in config.options:
        settings, nodes = {}, dict(config.nodes)
        for role, values in (desired.settings or {}).items():
            inherited = record.inherited_settings.get(role, {})
            labels_and_taints = {key: values[key] for key in _LABELS_AND_TAINTS if key in values}
            if labels_and_taints:
                nodes[role] = {**nodes.get(role, {}), REGISTRATION: labels_and_taints}
            settings[role] = {
                key: value
                for key, value in values.items()
                if key not in _UNREAD and not (isinstance(value, list) and set(value) <= set(inherited.get(key, ())))
            }
        desired = replace(desired, settings=settings, config=replace(config, nodes=nodes))
    return desired


def revised(before: Record, record: Record, desired: Config | None) -> Record:
    """Returns the record with the new config. Nodes whose arguments or files differ are marked for a restart."""
    if desired is None:
        return record
    if _has_no_stored_config(before):
        # Storing anything pins an adopted cluster's addresses, which restarts it.
        return record if record == before else replace(record, config=desired)
    for node in record.in_phase(Phase.MEMBER, Phase.BOOTSTRAPPING):
        old, new = before.config.of(node.name, node.role), desired.of(node.name, node.role)
        if any(old.get(key) != new.get(key) for key in _READ_AT_START):
            record = record.with_node(node.name, stale=True)
    return replace(record, config=desired)


def unchangeable(before: Record, desired: ClusterSpec, capabilities: Capabilities, remedy: str) -> Iterator[Problem]:
    """Yields a problem for each changed field that cannot change. It gives only the name: values may be secret."""
    if desired.config is None:
        return
    old, new = before.config.cluster, desired.config.cluster
    changed = [key for key in _differing(old, new) if key not in _CHANGEABLE]
    if _has_no_stored_config(before):
        changed = [key for key in changed if key == "ipFamily"]
    for key in changed:
        yield Problem("fixed_option", f"The config's {key} cannot change on an existing cluster.", remedy)
    for node in () if _has_no_stored_config(before) else before.nodes:
        for key in _fixed_on(node, before, desired.config, capabilities, upgrading=bool(desired.upgrade.image)):
            message = f"The config's {key} cannot change on the existing node {node.name}."
            yield Problem("fixed_option", message, remedy, node.name)


def _fixed_on(
    node: ContainerNode, before: Record, after: Config, capabilities: Capabilities, *, upgrading: bool
) -> Iterator[str]:
    """Yields the changed fields of one node that cannot change."""
    old, new = before.config.of(node.name, node.role), after.of(node.name, node.role)
    for key in _differing(old, new):
        if key == REGISTRATION or (key == "env" and not before.adopted):
            continue
        # Another tool's nodes have theirs on the command line.
        if key == "extraArgs" and not before.adopted:
            names = [
                name for name in _differing(old.get(key, {}), new.get(key, {})) if name in capabilities.fixed_settings
            ]
        elif key == "files":
            names = [f"{path} is taken out" for path in old.get(key, {}) if path not in new.get(key, {})]
        elif isinstance(old.get(key, new.get(key)), Mapping):
            names = _differing(old.get(key, {}), new.get(key, {}))
        else:
            # An upgrade gives all nodes one image.
            yield from () if key == "image" and upgrading and key not in new else (key,)
            continue
        if names:
            yield f"{key} ({', '.join(names)})"


def warnings(desired: Config, settings: Settings, before: Record | None, after: Record) -> Iterator[Problem]:
    """Yields warnings about the parts of a config that select no node, or that are not compared with the cluster."""
    for name, section in desired.nodes.items():
        if names_one_node(name) and not after.has_node(name):
            message = f"The config gives {', '.join(section)} to the node {name}, which the cluster does not have."
            yield warning("unknown_node", message, "Raise the count, or take that out of the config.")
    fields = sorted({*desired.cluster, *(key for section in desired.nodes.values() for key in section)} - {FOR_NODES})
    fields += [key for key in _UNREAD if "settings" in desired.options and any(key in s for s in settings.values())]
    if before and before.adopted and fields:
        yield warning(
            "config_not_compared",
            f"Another tool made {after.name}, so its nodes are taken to have the config's {', '.join(fields)}.",
            "If they were made from another file, create the cluster again.",
        )


def _has_no_stored_config(record: Record) -> bool:
    """Returns whether an adopted cluster has no stored config that a file could be compared with."""
    return record.adopted and record.config == Config()


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
