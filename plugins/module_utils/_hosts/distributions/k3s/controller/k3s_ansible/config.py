"""k3s's settings from k3s-ansible's extra_*_args and *_config_yaml."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ......_core.codec import Data
from ......_core.errors import KubeError
from ......_core.options import as_text
from ......_k3s.settings import Values, parse_flags
from ......_model.node import Role
from ....controller.yaml_text import mapping
from ..options import config_for
from ..settings import layered, setting_value

SECTIONS = {Role.CONTROL_PLANE: "servers", Role.WORKER: "agents"}
VARIABLES = {
    Role.CONTROL_PLANE: ("server_config_yaml", "extra_server_args"),
    Role.WORKER: ("agent_config_yaml", "extra_agent_args"),
}
# k3s reads YAML 1.1.
_BOOLEANS = {**dict.fromkeys(("true", "yes", "on"), "true"), **dict.fromkeys(("false", "no", "off"), "false")}


def read(variables: Data, role: Role) -> tuple[Values, dict[str, str]]:
    """Returns the settings, and for each the variable that gives it. As in k3s, a flag beats the file."""
    file, args = VARIABLES[role]
    layers = {file: _from_yaml(variables.get(file, ""), file), args: _from_args(variables.get(args, ""), args)}
    return layered(*layers.values()), {key: name for name, values in layers.items() for key in values}


def checked(values: Values, origins: Mapping[str, str], role: Role) -> Values:
    """Checks them like those of k3s_config, with errors that name the user's variable."""
    found: Values = {}
    for key, value in values.items():
        try:
            found.update(config_for({SECTIONS[role]: {key: value}}, role))
        except KubeError as error:
            raise KubeError(re.sub(r"k3s_config(\.agents)?", origins[key], str(error))) from error
    return found


def merged(ours: Values, theirs: Values, origins: Mapping[str, str]) -> Values:
    """Lists add up. Two values for one setting, or for one argument of a component, are refused."""
    for key in sorted(ours.keys() & theirs.keys()):
        if isinstance(ours[key], list):
            own, other = (dict(item.lstrip("-").partition("=")[::2] for item in v[key]) for v in (ours, theirs))
            clashes = [f"{key} {name}" for name, value in own.items() if other.get(name, value) != value]
        else:
            clashes = [key] if ours[key] != theirs[key] else []
        if clashes:
            raise KubeError(f"k3s_config and {origins[key]} disagree on {clashes[0]}. Set it in only one of them.")
    return layered(theirs, ours)


def _from_args(given: object, name: str) -> Values:
    if not isinstance(given, str):
        raise KubeError(f"{name} must be one text of flags, such as '--disable traefik'.")
    try:
        words = shlex.split(given.replace("\\\n", " "))
    except ValueError as error:
        raise KubeError(f"{name} has a quote that is never closed.") from error
    # The install script takes k3s's command from the same text.
    flags, strays = parse_flags(words[1:] if words[:1] in (["server"], ["agent"]) else words)
    if strays:
        raise KubeError(f"{name} has a word that is neither a flag nor its value. Put a value with spaces in quotes.")
    return layered(*({key: setting_value(key, value)} for key, value in flags))


def _from_yaml(given: object, name: str) -> Values:
    found = mapping(given.removeprefix("\ufeff"), name) if isinstance(given, str) else given
    if not isinstance(found, Mapping):
        raise KubeError(f"{name} must be the text of k3s's config.yaml.")
    values: Values = {}
    for typed, value in found.items():
        key = str(typed).removesuffix("+")
        if isinstance(value, Mapping) or (isinstance(value, list) and any(isinstance(v, (dict, list)) for v in value)):
            raise KubeError(f"In {name}, {key} needs a value or a list of values. Quote one that holds ': '.")
        if value not in (None, "", []):
            text = value if isinstance(value, list) else as_text(value, f"{name}'s {key}")
            text = _BOOLEANS.get(text.lower(), text) if isinstance(text, str) else text
            values = layered(values, {key: setting_value(key, text)})
    return values
