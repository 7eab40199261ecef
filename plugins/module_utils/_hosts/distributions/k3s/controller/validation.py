"""Why a host cannot be given what its variables ask for. Problems name settings, since values may be secret."""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.errors import Problem
from ....._core.ports import API_PORT
from ....._k3s import paths
from ....._k3s.settings import FIXED, Values, pod_ranges
from ....._model.pod_ranges import problems as pod_range_problems
from ....model.fleet import Fleet
from ....model.state import FleetHost, HostSpec
from ..host.installed import token_digest
from ..layout import OUR_UNIT
from .options import named_files
from .settings import Current, cluster_values, current, first_server

_FIXED = {**FIXED, "data-dir": paths.DEFAULT_DATA, "https-listen-port": str(API_PORT), "node-name": None}
_FREE_TO_DIFFER = ("snapshotter", "node-label", "node-taint", "node-name", "data-dir", "token", "agent-token")


def spec_problems(host: FleetHost, fleet: Fleet, now: Current, wanted: Current) -> Iterator[Problem]:
    spec = host.spec or HostSpec()
    yield from _setting_problems(host, fleet, now, wanted)
    yield from _token_problems(host, fleet, spec)
    yield from _unsupported(host, now, spec)
    yield from _pod_range_problems(host, fleet, now, wanted)
    for key, path in named_files(spec.settings.get("config", {})).items():
        if host.sighting and path not in host.sighting.present_paths:
            message = f"The setting {key} of {host.host} names {path}, which is not on that host."
            yield Problem("bad_variable", message, "Put the file there first.", host.name)


def _token_problems(host: FleetHost, fleet: Fleet, spec: HostSpec) -> Iterator[Problem]:
    token, variable = spec.source.get("token", ""), spec.source.get("token_variable", "k3s_token")
    found = host.installation
    if token and found and not host.is_new and found.facts["token"] not in ("", token_digest(token)):
        message = f"{variable} is not the token of {fleet.name}, as {host.host} has it."
        yield Problem("fixed_option", message, "Leave it out, or give the token that the cluster has.", host.name)
    if host.is_control_plane and not fleet.authority and token.startswith("K10") and "::" in token:
        message = f"{variable} names the certificate authority of an existing cluster, and {fleet.name} would be new."
        yield Problem("bad_variable", message, "Give only the part after the last ':', or leave it out.")


def _pod_range_problems(host: FleetHost, fleet: Fleet, now: Current, wanted: Current) -> Iterator[Problem]:
    """Asked for a host that joins, and for a server that is to divide the range in another way."""
    if host.is_new or (host.is_control_plane and pod_ranges(now.effective) != pod_ranges(wanted.effective)):
        values = wanted.effective if host.is_control_plane else cluster_values(fleet)
        yield from pod_range_problems(pod_ranges(values), fleet.node_count)


def _unsupported(host: FleetHost, now: Current, spec: HostSpec) -> Iterator[Problem]:
    """What we cannot set up is no obstacle on a node to which another tool has already given it."""
    held = host.installation.files if host.installation else {}
    adopted = not host.is_new and now.layout and not held.get(now.layout.unit_path, "").startswith(OUR_UNIT)
    for entry in spec.source.get("only_if_adopted", ()):
        if not (
            adopted and entry["settings"].items() <= now.effective.items() and entry["env"].items() <= now.env.items()
        ):
            yield Problem("bad_variable", entry["message"], entry["remedy"])


def _setting_problems(host: FleetHost, fleet: Fleet, now: Current, wanted: Current) -> Iterator[Problem]:
    rebuild = "Set it back, or build a new cluster."
    after, server = wanted.effective, first_server(fleet)
    if not host.is_new:
        for key in _fixed_changes(now.effective, after):
            yield Problem("fixed_option", f"The setting {key} of {host.host} cannot change.", rebuild, host.name)
    elif host.is_control_plane and server:
        agreed = current(server.installation).effective if fleet.servers else cluster_values(fleet)
        for key in _fixed_changes(agreed, after) if server.host != host.host else ():
            if key not in _FREE_TO_DIFFER:
                message = (
                    f"The setting {key} of {host.host} differs from that of {server.host}, and servers must agree."
                )
                yield Problem("fixed_option", message, rebuild, host.name)
    for key, value in wanted.ours.items():
        if key in wanted.flags and not isinstance(value, list):
            message = f"The setting {key} of {host.host} is on its unit's command line, which no file can override."
            yield Problem("fixed_option", message, "Take it out of the unit.", host.name)
    if now.layout and now.effective.get("data-dir", now.layout.data).rstrip("/") != now.layout.data:
        message = f"The data-dir of {host.host} is written in a way that cannot be read on the host."
        yield Problem("unsupported", message, "Write it on a line of its own, as data-dir: PATH.", host.name)


def _fixed_changes(before: Values, after: Values) -> Iterator[str]:
    yield from (key for key, default in _FIXED.items() if before.get(key, default) != after.get(key, default))
    if ("servicelb" in before.get("disable", ())) != ("servicelb" in after.get("disable", ())):
        yield "disable: servicelb"
