"""Keeps all servers on one datastore. A server that is led to an empty one starts a second cluster there."""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.deadline import attempt
from ....._core.errors import Problem
from ....._k3s.datastore_endpoint import ENDPOINT, Endpoint, is_external, parse_endpoint
from ....._k3s.settings import Values
from ....model.fleet import Fleet
from ....model.host import FleetHost
from .settings import SettingLayers, cluster_values, first_server, installed_settings

_MOVED = "datastore_changed"


def is_used(host: FleetHost, values: Values) -> bool:
    """Returns whether a server with these settings is on an external datastore. k3s prefers etcd's data on its disk."""
    if host.installation and not host.is_new:
        return host.installation.external_datastore
    return host.is_control_plane and is_external(values.get(ENDPOINT, ""))


def addresses(values: Values) -> tuple[str, ...]:
    endpoint = _endpoint(values)
    return endpoint.addresses if endpoint else ()


def secrets(values: Values) -> list[str]:
    endpoint = _endpoint(values)
    return list(endpoint.passwords if endpoint else filter(None, [values.get(ENDPOINT)]))


def problems(host: FleetHost, fleet: Fleet, now: SettingLayers, desired: SettingLayers) -> Iterator[Problem]:
    """Yields the reasons why a server cannot have the datastore that its settings name."""
    if not host.is_control_plane:
        return
    before, after, server = now.effective, desired.effective, first_server(fleet)
    if host.spec and host.spec.source.get("needs_external_datastore") and ENDPOINT not in after:
        message = f"use_external_database is true, and {host.host} has no {ENDPOINT}."
        yield Problem("bad_variable", message, "Give that setting in server_config_yaml.", host.name)
    if ("datastore-certfile" in after) != ("datastore-keyfile" in after):
        message = f"{host.host} has only one of datastore-certfile and datastore-keyfile."
        yield Problem("bad_variable", message, "Give both.", host.name)
    if host.is_new and server and server.host != host.host:
        # The first server may be about to follow its datastore to another place.
        theirs = (cluster_values(fleet), installed_settings(server.installation).effective)
        external = is_used(server, theirs[0])
        if external != (ENDPOINT in after) or (external and not any(_is_same(one, after) for one in theirs)):
            message = f"{host.host} would use another datastore than {server.host}, and start a second cluster."
            yield Problem("fixed_option", message, f"Give all servers the same {ENDPOINT}, or none.", host.name)
    elif not host.is_new and (ENDPOINT in before) != (ENDPOINT in after):
        message = f"{host.host} cannot {'lose' if ENDPOINT in before else 'get'} a {ENDPOINT}: k3s moves no data."
        yield Problem("fixed_option", message, "Set it back, or build a new cluster.", host.name)
    elif not host.is_new and not _is_same(before, after) and _MOVED not in fleet.ignore_problems:
        message = f"The new {ENDPOINT} of {host.host} names another datastore. If that is empty, so is the cluster."
        remedy = "Set it back. If you have moved the data and stopped the old one, add this code to ignore_problems."
        yield Problem("datastore_changed", message, remedy, host.name)


def _is_same(first: Values, second: Values) -> bool:
    one, other = _endpoint(first), _endpoint(second)
    return one.is_same_datastore(other) if one and other else first.get(ENDPOINT) == second.get(ENDPOINT)


def _endpoint(values: Values) -> Endpoint | None:
    """Returns None also for one that another tool has written in a form that we do not know."""
    return attempt(lambda: parse_endpoint(values[ENDPOINT])) if ENDPOINT in values else None
