"""The settings that a host's k3s starts with, by where they come from."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ....._k3s.settings import READ_BY_AGENTS, REPEATABLE, Values
from ....._model.settings import merged_settings
from ....model.facts import Installation
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ...controller.yaml_text import mapping
from ..host.installed import parse_environment, unquoted
from ..layout import Layout

_HOST_SPECIFIC = re.compile(
    r"cluster-(init|reset.*)|server|token(-file)?|agent-token-file|config|with-node-id"
    r"|node-(name|ip|label|taint|external-ip|(in|ex)ternal-dns)|(advertise|bind)-address|vpn-auth(-file)?"
)
_JOIN_SETTINGS = re.compile(r"cluster-(init|reset.*)|server|token(-file)?|config")


@dataclass(frozen=True)
class SettingLayers:
    """The layers of one host's k3s settings. `effective` is what k3s makes of them."""

    layout: Layout | None = None
    # From the files that others wrote, from the unit's command line, and from our two files.
    theirs: Values = field(default_factory=dict)
    flags: Values = field(default_factory=dict)
    inherited: Values = field(default_factory=dict)
    ours: Values = field(default_factory=dict)
    # From the file that k3s's install script writes.
    env: Mapping[str, str] = field(default_factory=dict)
    # The datastore's settings that the unit's environment gives, which all else overrides.
    from_env: Values = field(default_factory=dict)

    @cached_property
    def effective(self) -> Values:
        return layered(self.from_env, self.theirs, self.inherited, self.ours, self.flags)


def installed_settings(found: Installation | None) -> SettingLayers:
    """Returns the settings that an installation has now."""
    if found is None:
        return SettingLayers()
    layout = Layout.from_data(found.facts["layout"])
    theirs: Values = {}
    for path in found.facts["configs"]:
        if path not in (layout.inherited, layout.settings, layout.join):
            theirs = _with_file(theirs, mapping(found.files[path], path))
    flags = layered(*({key: setting_value(key, value)} for key, value in found.facts["flags"]))
    own = (_with_file({}, mapping(found.files.get(path, ""), path)) for path in (layout.inherited, layout.settings))
    inherited, ours = own
    env = parse_environment(found.files.get(layout.unit_environment, "").splitlines())
    env = {name: unquoted(value) for name, value in env.items()}
    return SettingLayers(layout, theirs, flags, inherited, ours, env, found.facts.get("datastore", {}))


def layered(*layers: Values) -> Values:
    """Returns the layers merged: lists add up, and otherwise a later value wins."""
    values: Values = {}
    for layer in filter(None, layers):
        values = merged_settings(values, layer)
    return values


def shareable(values: Values) -> Values:
    """Returns the settings that another node can take over."""
    return {key: value for key, value in values.items() if not _HOST_SPECIFIC.fullmatch(key)}


def without_joining(values: Values) -> Values:
    return {key: value for key, value in values.items() if not _JOIN_SETTINGS.fullmatch(key)}


def additions(values: Values, given: Values) -> Values:
    """Returns what `values` add to the settings that are already `given`."""
    added = {}
    for key, value in values.items():
        if isinstance(value, list):
            value = [item for item in value if item not in _items(given.get(key))]  # noqa: PLW2901
        if value not in ([], given.get(key)):
            added[key] = value
    return added


def differing(first: Values, second: Values) -> list[str]:
    """Returns the names of the settings that differ."""
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


def first_server(fleet: Fleet) -> FleetHost | None:
    return next(iter((*fleet.servers, *(host for host in fleet.control_planes if host.managed))), None)


def cluster_values(fleet: Fleet) -> Values:
    """Returns the first server's settings, as it has them or will."""
    server = first_server(fleet)
    return server_values(server) if server else {}


def server_values(server: FleetHost) -> Values:
    """Returns a server's settings, as it has them or will."""
    now = installed_settings(server.installation)
    asked = server.spec.settings.get("config") if server.spec else None
    return (now if asked is None else replace(now, ours=asked)).effective


def read_by_agents(values: Values) -> list[str]:
    """Returns those of a server's switches that are on, and that an agent fetches from it at its start."""
    return [key for key in READ_BY_AGENTS if values.get(key) == "true"]


def _with_file(values: Values, file: Values) -> Values:
    """Returns the settings after k3s has read one more file, in which a key that ends with + appends."""
    for spelled, raw in file.items():
        key = spelled.removesuffix("+")
        entry = {key: setting_value(key, raw)}
        values = merged_settings(values, entry) if spelled.endswith("+") else {**values, **entry}
    return values


def setting_value(key: str, raw: Any) -> str | list[str]:
    """Returns a setting's value in one spelling, so that those of flags and of files can be compared."""
    texts = [str(item).lower() if item in ("True", "False") else str(item) for item in _items(raw)]
    if key == "disable":
        return [part.strip() for text in texts for part in text.split(",")]
    return texts if REPEATABLE.fullmatch(key) else ",".join(texts)


def _items(value: Any) -> Iterable[Any]:
    return value if isinstance(value, list) else () if value is None else [value]
