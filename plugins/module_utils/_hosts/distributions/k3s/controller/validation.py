"""Finds why a host cannot be given what its variables ask for. Problems quote no values, which may be secret."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....._core.errors import Problem
from ....._core.ports import API_PORT
from ....._k3s import paths
from ....._k3s.settings import FIXED, ROLLING, Values, pod_ranges
from ....._model.pod_ranges import problems as pod_range_problems
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ....model.keepalived import VIRTUAL_ADDRESS
from ....model.spec import HostSpec
from ..layout import OUR_UNIT
from . import agent_token
from .options import named_files
from .settings import SettingLayers, cluster_values, first_server, installed_settings, server_values

_FIXED = {**FIXED, "data-dir": paths.DEFAULT_DATA, "https-listen-port": str(API_PORT), "node-name": None}
_FREE_TO_DIFFER = ("snapshotter", "node-label", "node-taint", "node-name", "data-dir", "token", "agent-token")


def spec_problems(host: FleetHost, fleet: Fleet, now: SettingLayers, desired: SettingLayers) -> Iterator[Problem]:
    spec = host.spec or HostSpec()
    yield from _setting_problems(host, fleet, now, desired)
    yield from _token_problems(host, fleet, spec)
    yield from _unsupported(host, now, spec)
    yield from _pod_range_problems(host, fleet, now, desired)
    bound = desired.effective.get("bind-address", "")
    if host.is_control_plane and spec.settings.get(VIRTUAL_ADDRESS) and bound.strip("0.:"):
        message = f"The API of {host.host} would not listen on the virtual address, because of its bind-address."
        yield Problem("bad_variable", message, "Take that setting out.", host.name)
    for key, path in named_files(spec.settings.get("config", {})).items():
        if host.facts and path not in host.facts.present_paths:
            message = f"The setting {key} of {host.host} names {path}, which is not on that host."
            yield Problem("bad_variable", message, "Put the file there first.", host.name)


def _token_problems(host: FleetHost, fleet: Fleet, spec: HostSpec) -> Iterator[Problem]:
    token, variable = spec.source.get("token", ""), spec.source.get("token_variable", "k3s_token")
    if host.is_control_plane and not fleet.ca_digest and token.startswith("K10") and "::" in token:
        message = f"{variable} names the certificate authority of an existing cluster, and {fleet.name} would be new."
        yield Problem("bad_variable", message, "Give only the part after the last ':', or leave it out.")


def _pod_range_problems(host: FleetHost, fleet: Fleet, now: SettingLayers, desired: SettingLayers) -> Iterator[Problem]:
    """Yields the problems of the pod range, for a new host and for a server that is to divide it differently."""
    if host.is_new or (host.is_control_plane and pod_ranges(now.effective) != pod_ranges(desired.effective)):
        values = desired.effective if host.is_control_plane else cluster_values(fleet)
        yield from pod_range_problems(pod_ranges(values), fleet.node_count)


def _unsupported(host: FleetHost, now: SettingLayers, spec: HostSpec) -> Iterator[Problem]:
    """Yields a problem for each k3s-ansible variable that we cannot set up, unless another tool already has."""
    present = host.installation.files if host.installation else {}
    adopted = not host.is_new and now.layout and not present.get(now.layout.unit_path, "").startswith(OUR_UNIT)
    for entry in spec.source.get("only_if_adopted", ()):
        if not (
            adopted and entry["settings"].items() <= now.effective.items() and entry["env"].items() <= now.env.items()
        ):
            yield Problem("bad_variable", entry["message"], entry["remedy"])


def _setting_problems(host: FleetHost, fleet: Fleet, now: SettingLayers, desired: SettingLayers) -> Iterator[Problem]:
    rebuild = "Set it back, or build a new cluster."
    after, server = desired.effective, first_server(fleet)
    changes = [] if host.is_new else list(_fixed_changes(now.effective, after))
    for key in (key for key in changes if key not in (*ROLLING, agent_token.SETTING)):
        yield Problem("fixed_option", f"The setting {key} of {host.host} cannot change.", rebuild, host.name)
    if host.is_new and host.is_control_plane and server and server.host != host.host:
        agreed = installed_settings(server.installation).effective if fleet.servers else cluster_values(fleet)
        for key in (key for key in _fixed_changes(agreed, after) if key not in (*_FREE_TO_DIFFER, *ROLLING)):
            yield _disagreement(key, host, server, rebuild)
        yield from _rolling_problems(host, after, [server])
    elif host.is_control_plane and set(changes) & set(ROLLING):
        yield from _rolling_problems(host, after, [other for other in fleet.servers if other.host != host.host])
    for key, value in desired.ours.items():
        if key in desired.flags and not isinstance(value, list):
            message = f"The setting {key} of {host.host} is on its unit's command line, which no file can override."
            yield Problem("fixed_option", message, "Take it out of the unit.", host.name)
    if now.layout and now.effective.get("data-dir", now.layout.data).rstrip("/") != now.layout.data:
        message = f"The data-dir of {host.host} is written in a way that cannot be read on the host."
        yield Problem("unsupported", message, "Write it on a line of its own, as data-dir: PATH.", host.name)


def _rolling_problems(host: FleetHost, values: Values, others: Sequence[FleetHost]) -> Iterator[Problem]:
    """Yields a problem for each setting that can change, but that one of the other servers would not share."""
    differing = {key: other for other in others for key in _fixed_changes(server_values(other), values)}
    remedy = "Give all servers the same value, and include them all in the run."
    return (_disagreement(key, host, other, remedy) for key, other in differing.items() if key in ROLLING)


def _disagreement(key: str, host: FleetHost, other: FleetHost, remedy: str) -> Problem:
    message = f"The setting {key} of {host.host} differs from that of {other.host}, and servers must agree."
    return Problem("fixed_option", message, remedy, host.name)


def unchangeable(values: Values) -> Values:
    """Returns those of the settings that one node cannot change by itself."""
    fixed = {key: value for key, value in values.items() if key in _FIXED or key.startswith("datastore-")}
    return {**fixed, "disable": values["disable"]} if "servicelb" in values.get("disable", ()) else fixed


def _fixed_changes(before: Values, after: Values) -> Iterator[str]:
    """Yields the settings that differ, of those that one node cannot change by itself."""
    yield from (key for key, default in _FIXED.items() if before.get(key, default) != after.get(key, default))
    if ("servicelb" in before.get("disable", ())) != ("servicelb" in after.get("disable", ())):
        yield "disable: servicelb"
