"""Plans a change of the setting agent-token: the servers restart with it, and then the agents.

A server takes the agents' password from its settings at each start, and writes it to cred/passwd. The datastore keeps
the first one for ever, and a later start is fatal if that file differs from its copy. So once the setting has changed,
a server deletes the file before each start, and k3s writes it anew.
"""

from __future__ import annotations

from ....._core.codec import Data
from ....._core.errors import refusal
from ....._k3s.settings import Values
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ....plan import steps
from ....plan.fleet_plan import step_for
from ....plan.procedure import Procedure, in_rolling_order, obstacle_to
from ..layout import Layout
from .settings import installed_settings, server_values

SETTING = "agent-token"
# In a server's record.
CHANGED = "agent_token_changed"


def noted(host: FleetHost, kept: Data, before: Values, after: Values) -> Data:
    """Returns the settings for a server's record, which says from now on that the setting has changed, if it does."""
    changes = host.is_control_plane and not host.is_new and before.get(SETTING) != after.get(SETTING)
    return {**kept, CHANGED: True} if changes else kept


def may_differ(host: FleetHost, kept: Data, layout: Layout, values: Values) -> bool:
    """Returns whether the datastore may have another agent token than the server, which must then forget the file."""
    present = host.installation.files.get(layout.drop_in, "") if host.installation else ""
    # These two give a new server a datastore whose history is not known.
    inherits = host.is_new and (layout.external_datastore or bool(host.spec and host.spec.source.get("restores")))
    changed = kept.get(CHANGED) or SETTING in values or layout.paths.passwords in present
    return host.is_control_plane and bool(changed or inherits)


def current(fleet: Fleet) -> str:
    """Returns the agent token that all servers have been changed to, or ""."""
    changed = any(host.record and host.record.settings.get(CHANGED) for host in fleet.servers)
    tokens = {_installed(host) for host in fleet.servers} if changed else {""}
    return tokens.pop() if len(tokens) == 1 else ""


def plan(fleet: Fleet) -> Procedure:
    """Returns the restarts of the servers whose agent token differs. The next plan gives it to the agents."""
    changing = [host for host in fleet.servers if host.managed and SETTING in host.drift.needs_restart]
    if not changing:
        return Procedure()
    if len({server_values(host).get(SETTING) for host in fleet.servers}) > 1:
        message = f"The setting {SETTING} would differ between the servers of {fleet.name}."
        raise refusal("fixed_option", message, "Give all servers the same value, and include them all in the run.")
    obstacle = obstacle_to(fleet, "A new agent token", begun=len(changing) < len(fleet.servers))
    if obstacle:
        return Procedure(obstacle=obstacle)
    ordered = in_rolling_order(fleet, changing)
    restarts = ((host, steps.Restart(host.settings, (), host.drift.needs_restart)) for host in ordered)
    return Procedure(waves=[[step_for(host, args, why=args.changes)] for host, args in restarts], restarted=ordered)


def _installed(host: FleetHost) -> str:
    return str(installed_settings(host.installation).effective.get(SETTING, ""))
