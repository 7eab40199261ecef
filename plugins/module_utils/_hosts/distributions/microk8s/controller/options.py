"""Checks the variables of the role microk8s, and turns them into a host's spec."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ....._core.codec import Data
from ....._core.errors import KubeError
from ....._core.options import as_text
from ....model.spec import HostSpec
from ..channels import parse_channel

_ADDON = re.compile(r"([a-z0-9][a-z0-9_-]*/)?[a-z0-9][a-z0-9_-]*")
_USER = re.compile(r"\w[\w.@\\-]*\$?", re.ASCII)
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}


def parse_spec(options: Data, common: HostSpec) -> HostSpec:
    given = {name: value for name, value in options.items() if value is not None and value != ""}
    settings: dict[str, Any] = {**common.settings, "hold": _boolean(given.get("hold", True))}
    if settings["hold"] is None:
        raise KubeError("microk8s_hold must be true or false.")
    if "channel" in given:
        settings["channel"] = parse_channel(as_text(given["channel"], "microk8s_channel").strip())
    if "users" in given:
        settings["users"] = _users(given["users"])
    source: dict[str, Any] = {"folder": str(given["snap_dir"])} if "snap_dir" in given else {}
    if "registries" in given:
        source.update(registries=given["registries"], registry_files=given["registry_files"])
    addons = _addons(given["addons"]) if "addons" in given else None
    paths = tuple(path for path in source.get("registry_files", ()) if path.startswith("/"))
    return replace(common, settings=settings, source=source, addons=addons, host_paths=paths)


def _boolean(value: object) -> bool | None:
    """Returns the value as a boolean, or None if it is none. An INI inventory and -e give booleans as text."""
    return _BOOLEANS.get(str(value).lower())


def _users(value: object) -> list[str]:
    users = value.split(",") if isinstance(value, str) else value
    if not isinstance(users, list) or not all(
        isinstance(user, str) and _USER.fullmatch(user.strip()) for user in users
    ):
        raise KubeError("microk8s_users must be a list of the names of accounts.")
    return sorted({user.strip() for user in users})


def _addons(value: object) -> dict[str, tuple[str, ...] | None]:
    """Returns each add-on's arguments, or None for one to disable.

    Errors never quote arguments, which may be secret.
    """
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        pairs = [(name, rest or True) for name, _colon, rest in (entry.partition(":") for entry in value)]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        raise KubeError("microk8s_addons must map names to true, false or arguments, or be a list of names.")
    addons: dict[str, tuple[str, ...] | None] = {}
    for typed, entry in pairs:
        name = str(typed).removeprefix("core/")
        if not _ADDON.fullmatch(name):
            raise KubeError(f"microk8s_addons has {re.split('[ :=]', name)[0]!r}, which is not just an add-on's name.")
        if name in addons:
            raise KubeError(f"microk8s_addons has {name} twice.")
        addons[name] = _arguments(name, entry)
    if addons.get("ha-cluster", ()) != ():
        raise KubeError("microk8s_addons cannot change ha-cluster: disabling it wipes the cluster.")
    return addons


def _arguments(name: str, entry: object) -> tuple[str, ...] | None:
    if isinstance(entry, list):
        return tuple(as_text(word, f"an argument of the add-on {name}") for word in entry)
    enabled = True if entry is None else _boolean(entry)
    if enabled is not None:
        return () if enabled else None
    try:
        return tuple(shlex.split(as_text(entry, f"the add-on {name}")))
    except ValueError as error:
        raise KubeError(f"The arguments of the add-on {name} cannot be split into words: {error}.") from error
