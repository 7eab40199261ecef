"""Plans turning on secrets-encryption in a cluster that has run without it.

A server that simply restarted with the setting would make up a key of its own, which no other server has.
"""

from __future__ import annotations

from collections.abc import Callable

from ....._core.codec import Data
from ....._core.errors import refusal
from ....._model.versions import numbers
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ....plan import steps
from ....plan.fleet_plan import step_for
from ....plan.procedure import Procedure, in_rolling_order, obstacle_to
from ..host.encryption import ENCRYPTING, HAS_KEYS, PREPARED
from .settings import installed_settings, server_values

SETTING = "secrets-encryption"
# For each minor version, the first release that can do it.
_FIRST_RELEASES = ("v1.33.10+k3s1", "v1.34.6+k3s1", "v1.35.3+k3s1")
_WHY = (SETTING,)


def is_on(host: FleetHost) -> bool:
    """Returns whether the host's files have the setting."""
    return installed_settings(host.installation).effective.get(SETTING) == "true"


def is_unfinished(fleet: Fleet) -> bool:
    """Returns whether the servers have begun to get the setting, after a preparation that makes that safe."""
    return any(_state(host) in (PREPARED, ENCRYPTING) for host in fleet.servers) and any(map(is_on, fleet.servers))


def withheld(host: FleetHost, fleet: Fleet, kept: Data) -> Data:
    """Returns the settings for a server's record, without this one if only `plan` may give it."""
    config = kept.get("config", {})
    if config.get(SETTING) != "true" or not fleet.servers or (host.spec and host.spec.source.get("restores")):
        return kept
    if is_on(fleet.servers[0] if host.is_new else host):
        return kept
    return {**kept, "config": {key: value for key, value in config.items() if not key.startswith(SETTING)}}


def granted(kept: Data) -> Data:
    return {**kept, "config": {**kept.get("config", {}), SETTING: "true"}}


def plan(fleet: Fleet, with_setting: Callable[[FleetHost], FleetHost]) -> Procedure:
    """Returns the steps that are left, if any. `with_setting` completes a server as it is to be in the end."""
    managed, begun = [host for host in fleet.servers if host.managed], is_unfinished(fleet)
    lacking = [host for host in fleet.servers if not is_on(host)]
    asked = any(server_values(host).get(SETTING) == "true" for host in lacking)
    if not managed or not (begun or asked):
        return Procedure()
    if not begun:
        _check_can_begin(fleet)
    obstacle = obstacle_to(fleet, "Encrypting Secrets", begun=begun)
    if obstacle:
        return Procedure(obstacle=obstacle)
    ordered = in_rolling_order(fleet, fleet.servers)
    # The one that makes the key restarts last, since until then the others cannot read what it has encrypted.
    first = next((host for host in ordered if _state(host) in (ENCRYPTING, HAS_KEYS)), ordered[-1])
    waves = [] if begun else [[step_for(first, steps.PrepareEncryption(), why=_WHY)]]
    owing = [host for host in ordered if not (begun and is_on(host)) or (host.record and host.record.unproven)]
    complete = map(with_setting, owing)
    waves += ([step_for(h, steps.Restart(h.settings, (), h.drift.needs_restart), why=_WHY)] for h in complete)
    if any(_state(host) == HAS_KEYS for host in ordered):
        keyless = [host for host in ordered if _state(host) != HAS_KEYS and host not in owing]
    else:
        waves.append([step_for(first, steps.EncryptSecrets(), why=_WHY)])
        keyless = [*(host for host in ordered if host is not first), first]
    waves += ([step_for(host, steps.Restart({}, ()), why=["it needs the key for Secrets"])] for host in keyless)
    return Procedure(waves=waves, restarted=[host for host in ordered if host in owing or host in keyless])


def _check_can_begin(fleet: Fleet) -> None:
    for host in fleet.servers:
        version = host.installation.version if host.installation else ""
        later = (first for first in _FIRST_RELEASES if numbers(first)[:2] >= numbers(version)[:2])
        needed = next(later, _FIRST_RELEASES[-1])
        if numbers(version) < numbers(needed):
            message = f"{host.host} runs k3s {version}, which cannot turn on {SETTING} in a cluster that exists."
            raise refusal("k3s_too_old", message, f"Leave it out until you have upgraded to {needed}.", host.name)
        if _state(host) not in ("", PREPARED):
            message = f"{host.host} already has keys for Secrets, although not every server has {SETTING}."
            raise refusal("fixed_option", message, "Turn it on by hand, with k3s secrets-encrypt.", host.name)
    provider = f"{SETTING}-provider"
    if len({(values.get(SETTING), values.get(provider)) for values in map(server_values, fleet.servers)}) > 1:
        message = f"The setting {SETTING} would differ between the servers of {fleet.name}, and they must agree."
        raise refusal("fixed_option", message, "Give all servers the same value, and include them all in the run.")
    if server_values(fleet.servers[0]).get(provider) == "secretbox":
        message = f"k3s stores a secretbox key only after it has used it, so a restart could cost {fleet.name} Secrets."
        raise refusal("fixed_option", message, f"Leave out {provider} to turn on {SETTING} in a cluster that exists.")


def _state(host: FleetHost) -> str:
    return str(host.installation.facts.get("encryption", "")) if host.installation else ""
