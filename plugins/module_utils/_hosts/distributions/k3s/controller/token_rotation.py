"""Plans a change of the cluster's token: one that k3s_token asks for, one that was cut short, or one made by hand."""

from __future__ import annotations

import re

from ....._core.codec import Data
from ....._core.errors import refusal
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ....plan import steps
from ....plan.fleet_plan import step_for
from ....plan.procedure import Obstacle, Procedure, in_rolling_order, obstacle_to
from ..host.damage import password_of
from ..host.installed import token_digest, token_in
from . import agent_token
from .settings import installed_settings

# The kind that `k3s token create` makes. It is for agents alone, and no rotation concerns it.
_BOOTSTRAP_TOKEN = re.compile(r"(K10[0-9a-f]*::)?[a-z0-9]{6}\.[a-z0-9]{16}")
_WHY = ("the token changes",)


def unfinished(fleet: Fleet) -> str:
    """Returns the token that some servers have yet to start with, or ""."""
    found = (_facts(host).get(key) for key in ("new_token", "rotated_token") for host in fleet.servers)
    return str(next(filter(None, found), ""))


def plan(fleet: Fleet) -> Procedure:
    """Returns the steps that give all nodes one token, if they lack it."""
    if not any(host.managed for host in fleet.servers):
        return Procedure() if unfinished(fleet) else _for_agents(fleet)
    token = _next_token(fleet)
    if not token:
        return _for_agents(fleet)
    servers = [host for host in fleet.servers if _facts(host).get("new_token") or not _has(host, token)]
    agents = _agents_without(fleet, token_digest(token))
    _check_can_switch([*servers, *agents])
    begun = bool(unfinished(fleet))
    obstacle = obstacle_to(fleet, "A new token", begun=begun)
    staging = [
        step_for(host, steps.StageToken(token), why=_WHY) for host in servers if not _facts(host).get("new_token")
    ]
    if obstacle:
        return Procedure(staging if begun else (), obstacle=obstacle)
    _check_keys_agree(fleet)
    ordered = in_rolling_order(fleet, servers)
    waves = [
        staging,
        [step_for(ordered[0], steps.RotateToken(token), why=_WHY)],
        *([step_for(host, steps.SwitchToken(token), why=_WHY)] for host in ordered),
        [step_for(host, steps.SwitchToken(token), why=_WHY) for host in agents],
    ]
    return Procedure(waves=waves, restarted=[*ordered, *agents])


def _next_token(fleet: Fleet) -> str:
    """Returns the token to change to, or "". An unfinished change comes before the one that the variables ask for."""
    given = [host.spec.source for host in fleet.control_planes if host.spec and host.spec.source.get("token")]
    asked, variable = (given[0]["token"], given[0].get("token_variable", "k3s_token")) if given else ("", "")
    present = {_facts(host).get("token") for host in fleet.servers} - {"", None}
    if present and len({token_digest(source["token"]) for source in given}) > 1:
        raise refusal("bad_variable", f"{variable} differs between the servers of {fleet.name}.", "Give them all one.")
    for host in fleet.servers:
        by_hand = _facts(host).get("rotated_token") and not any(_facts(one).get("new_token") for one in fleet.servers)
        if by_hand and token_digest(asked) == token_digest(_configured(host)):
            message = f"The token was rotated on {host.host}, and {variable} would bring back the one before."
            raise refusal("fixed_option", message, "Leave it out, or give the token that the cluster has.", host.name)
    if unfinished(fleet) or not asked or present <= {token_digest(asked)}:
        return unfinished(fleet)
    if (asked.startswith("K10") and token_digest(asked) not in present) or _BOOTSTRAP_TOKEN.fullmatch(asked):
        message = f"{variable} is not the token of {fleet.name}, and has a form that a new token cannot have."
        raise refusal("bad_variable", message, "Give the cluster's token or, to change it, a plain password.")
    return password_of(asked)


def _for_agents(fleet: Fleet) -> Procedure:
    """Returns the steps for the agents that lack a new agent token, or have missed a rotation while they were off."""
    own = password_of(agent_token.current(fleet))
    present = {token_digest(own)} if own else {_facts(host).get("token", "") for host in fleet.servers}
    digest = present.pop() if len(present) == 1 else ""
    lacking = _agents_without(fleet, digest, of_agents=bool(own)) if digest else []
    agents = [host for host in lacking if not _facts(host).get("own_token")]
    known = (own, *(password_of(_configured(host)) for host in fleet.servers)) if agents else ()
    token = next((one for one in known if token_digest(one) == digest), "")
    if not token:
        return Procedure()
    if not fleet.answers and any(host.managed for host in fleet.servers):
        return Procedure(obstacle=Obstacle.SERVERS_DOWN)
    wave = [step_for(host, steps.SwitchToken(token), why=["it has an earlier token"]) for host in agents]
    return Procedure(waves=[wave], restarted=agents)


def _agents_without(fleet: Fleet, digest: str, *, of_agents: bool = False) -> list[FleetHost]:
    """Returns the agents in this run that need this token and lack it. It is the servers', unless it is `of_agents`."""
    if not of_agents and any(_facts(host).get("has_agent_token") for host in fleet.servers):
        return []

    def lacks(host: FleetHost) -> bool:
        token = _configured(host)
        has = _facts(host).get("own_token") or token_digest(token)
        return bool(_facts(host).get("new_token")) or (
            has not in ("", digest) and not _BOOTSTRAP_TOKEN.fullmatch(token)
        )

    return [host for host in fleet.members if host.managed and not host.is_control_plane and lacks(host)]


def _check_can_switch(hosts: list[FleetHost]) -> None:
    for host in hosts:
        if _facts(host).get("own_token"):
            message = f"The token of {host.host} cannot change: it is on its unit's command line or in token-file."
            raise refusal("fixed_option", message, "Move it to config.yaml, as token.", host.name)


def _check_keys_agree(fleet: Fleet) -> None:
    """Refuses while the servers' encryption keys differ. A rotation stores those of one server for all."""
    if len({_facts(host).get("encryption_digest") for host in fleet.servers}) > 1:
        message = f"The token cannot change while the servers of {fleet.name} have different keys for Secrets."
        raise refusal("rotation_unfinished", message, "Finish the rotation of those keys, and restart every server.")


def _has(host: FleetHost, token: str) -> bool:
    """Returns whether a server runs with this token, and will start with it."""
    return {_facts(host).get("token"), token_digest(_configured(host))} <= {"", token_digest(token)}


def _configured(host: FleetHost) -> str:
    """Returns the token that the host's settings give, or ""."""
    found = host.installation
    if found is None:
        return ""
    now = installed_settings(found)
    ours = token_in(found.files.get(now.layout.join)) if now.layout else ""
    return str(now.flags.get("token") or ours or now.theirs.get("token") or now.env.get("K3S_TOKEN", ""))


def _facts(host: FleetHost) -> Data:
    return host.installation.facts if host.installation else {}
