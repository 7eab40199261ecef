"""A run on hosts: observe, then for each cluster plan and carry out, until nothing is left or something fails."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

from ...module_utils._core.codec import decode
from ...module_utils._core.errors import KubeError
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.step import Observe, Step
from ...module_utils._hosts.plan.removal import named_hosts
from ...module_utils._hosts.plan.steps import CHANGES_NOTHING, PORT_CHECKS
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._locking.leases import Tell, busy, taken_by
from ...module_utils._model.actions import Action
from ...module_utils._model.health import GRACE_SECONDS, may_pass
from ...module_utils._model.local_data import paths_of
from ...module_utils._model.node import Node, Role
from ...module_utils._model.plan import MOST_PLANS
from . import controller_lock, host_leases, planning
from .cluster_inventory import ClusterInventory, rosters
from .dispatch import Dispatch, Wave, step_id
from .host_variables import HostVariables
from .kubeconfig import Access
from .report import Journal, JournalEntry, conclude, unmet
from .run_directory import RunDirectory
from .table import RULES

_READ_LOCAL_DATA = ("remove_node", "reset", "backup", "restore", "upgrade")
_SETTLE_PAUSE_SECONDS = 5


@dataclass(frozen=True)
class _State:
    rosters: tuple[ClusterInventory, ...]
    round: int = 0
    # Of the clusters that are not finished.
    journals: Mapping[str, Journal] = field(default_factory=dict)


def begin(
    distribution: str,
    play: Sequence[str],
    listed: Mapping[str, Role],
    kin: Callable[[str], str],
    await_turn: Callable[[Sequence[ClusterInventory]], None],
) -> dict[str, Any]:
    run_directory = RunDirectory.lobby().renamed()
    enlisted = _enlisted(run_directory, play)
    found = rosters(distribution, enlisted, listed if RULES[distribution].capabilities.makes_nodes else {}, kin)
    await_turn(found if RULES[distribution].capabilities.makes_nodes else ())
    run_directory.put(
        "state", _State(tuple(found), 0, {cluster_inventory.name: Journal() for cluster_inventory in found})
    )
    waves = [Dispatch(run_directory, r.name).issue(r, [_looks(r, enlisted, list(r.roles))], 0) for r in found]
    return {"run": run_directory.name, "waves": _side_by_side(waves)}


@contextmanager
def _uncollected() -> Iterator[None]:
    """A plan makes many objects and no cycles, and each collection would walk through all of Ansible's too."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@_uncollected()
def advance(run_directory: RunDirectory, tell: Tell = str, *, check_mode: bool) -> dict[str, Any]:
    """The next waves. With none, every cluster has its report."""
    state = decode(_State, run_directory.get("state"))
    enlisted = _enlisted(
        run_directory, [host for cluster_inventory in state.rosters for host in cluster_inventory.enlisted]
    )
    active = [cluster_inventory for cluster_inventory in state.rosters if cluster_inventory.name in state.journals]
    looks = {r.name: {host: Dispatch(run_directory, r.name).status(host) for host in r.roles} for r in active}
    fleets = {r.name: planning.observed(r, enlisted, looks[r.name]) for r in active}
    journals, issued, pauses = {}, [], []
    for cluster_inventory in active:
        dispatch, journal, fleet = (
            Dispatch(run_directory, cluster_inventory.name),
            state.journals[cluster_inventory.name],
            fleets[cluster_inventory.name],
        )
        overtaken = dispatch.has_lost_lease(state.round)
        journal.plans -= overtaken
        replan = journal.take_results(dispatch, last=journal.plans >= MOST_PLANS, overtaken=overtaken)
        turn = host_leases.own_turn() if fleet.capabilities.makes_nodes and not check_mode else None
        other = host_leases.rival(looks[cluster_inventory.name].values()) if turn else None
        waves: Sequence[Sequence[Step]] = ()
        try:
            if state.round == 0 or replan:
                planning.check_variables(cluster_inventory, enlisted)
                journal.continues = overtaken or other is not None
                if journal.continues:
                    pauses.append(_give_way(cluster_inventory, journal, other, tell))
                    waves = [_looks(cluster_inventory, enlisted, list(cluster_inventory.roles))]
                elif unexamined := _unexamined(cluster_inventory, fleet):
                    journal.continues = True
                    waves = [_looks(cluster_inventory, enlisted, unexamined, paths_of(fleet.local_data))]
                else:
                    waves = _next_waves(
                        cluster_inventory, enlisted, fleets, journal, state.round + 1, check_mode=check_mode
                    )
        except KubeError as error:
            journal.refuse(error)
        if not waves and not check_mode and _is_settling(cluster_inventory, fleet, journal):
            pauses.append(_SETTLE_PAUSE_SECONDS)
            waves = [_looks(cluster_inventory, enlisted, [host.host for host in fleet.hosts if host.sighting])]
        if waves:
            journals[cluster_inventory.name] = journal
            issued.append(dispatch.issue(cluster_inventory, waves, state.round + 1, turn))
        else:
            conclude(run_directory, cluster_inventory, fleet, journal, check_mode=check_mode)
    run_directory.put("state", _State(state.rosters, state.round + 1, journals))
    if not journals:
        controller_lock.give_back()
    elif len(pauses) == len(journals):
        time.sleep(min(pauses))
    return {"run": run_directory.name, "waves": _side_by_side(issued)}


def _unexamined(cluster_inventory: ClusterInventory, fleet: Fleet) -> list[str]:
    """Returns the hosts that are to be uninstalled, and whose disks have yet to be searched for local data."""
    if not paths_of(fleet.local_data):
        return []
    going = (
        fleet.hosts
        if cluster_inventory.choices.operation == "reset"
        else named_hosts(fleet, cluster_inventory.choices.remove).values()
    )
    return [host.host for host in going if host.sighting and host.sighting.paths_with_files is None]


def _is_settling(cluster_inventory: ClusterInventory, fleet: Fleet, journal: Journal) -> bool:
    """Whether a run that is over should look again, since the problems that would fail it may pass by themselves."""
    failing = [problem for problem in unmet(cluster_inventory, fleet, journal) if problem.code != "host_unreachable"]
    if journal.refused or journal.failures or not may_pass(failing):
        return False
    journal.continues, journal.settling_since = False, journal.settling_since or time.time()
    return time.time() - journal.settling_since < min(GRACE_SECONDS, cluster_inventory.choices.timeout)


def _give_way(cluster_inventory: ClusterInventory, journal: Journal, other: LeaseHolder | None, tell: Tell) -> float:
    """Returns the seconds until it should look again."""
    reason = f"the cluster {cluster_inventory.name}: {taken_by(other.holder if other else '')}"
    journal.waiting_since = journal.waiting_since or time.time()
    if time.time() - journal.waiting_since >= cluster_inventory.choices.timeout:
        raise busy(f"Timed out waiting for {reason}.")
    tell(f"Waiting for {reason}")
    return host_leases.pause(other, journal.waiting_since, cluster_inventory.choices.timeout)


def _next_waves(
    cluster_inventory: ClusterInventory,
    enlisted: Mapping[str, HostVariables],
    fleets: Mapping[str, Fleet],
    journal: Journal,
    round_number: int,
    *,
    check_mode: bool,
) -> Sequence[Sequence[Step]]:
    fleet = fleets[cluster_inventory.name]
    if cluster_inventory.choices.operation == "site":
        Access(cluster_inventory, fleet).check()
    if journal.plans:
        # The first plan has done what was forced.
        cluster_inventory = replace(cluster_inventory, choices=replace(cluster_inventory.choices, force=False))
    journal.plans += 1
    plan = planning.plan(cluster_inventory, fleet, [other for other in fleets.values() if other is not fleet])
    journal.warnings += [*plan.warnings]
    journal.refused += plan.refusal
    journal.continues, journal.snapshot = plan.continues and not check_mode, plan.snapshot or journal.snapshot
    if cluster_inventory.choices.operation == "reset" and all(host.managed for host in fleet.servers):
        journal.access_changed |= Access(cluster_inventory, fleet).remove(check_mode=check_mode)
    waves: list[Sequence[Step]] = []
    for wave in plan.waves:
        claims = host_leases.claims(fleet, waves[-1] if waves else None, wave, cluster_inventory.choices.timeout)
        waves += [claims] if claims and fleet.capabilities.makes_nodes and not check_mode else []
        # In check mode a port behind a firewall that is yet to be opened cannot be tried.
        runs = not check_mode or (wave[0].action in PORT_CHECKS and len(waves) == plan.waves.index(wave))
        keys = [step_id(round_number, len(waves), step) if runs else "" for step in wave]
        journal.steps += (
            JournalEntry(
                o.action.value, o.host, o.node.name, o.why, o.label, key, o.critical, o.action not in CHANGES_NOTHING
            )
            for o, key in zip(wave, keys)
        )
        waves += [wave] if runs else []
    if any(wave[0].action not in (*PORT_CHECKS, Action.PREPARE, Action.TAKE_TURN) for wave in waves):
        waves.append(_looks(cluster_inventory, enlisted, [host.host for host in fleet.hosts if host.sighting]))
    return waves


def _looks(
    cluster_inventory: ClusterInventory,
    enlisted: Mapping[str, HostVariables],
    hosts: Sequence[str],
    data_paths: Sequence[str] = (),
) -> list[Step]:
    def look(host: str) -> Step:
        spec, port = (
            enlisted[host].spec if host in enlisted else None,
            RULES[cluster_inventory.distribution].capabilities.api_port,
        )
        endpoint = (
            spec.settings.get("api_endpoint", "")
            if spec and cluster_inventory.roles[host] is Role.CONTROL_PLANE
            else ""
        )
        endpoint = f"{endpoint}:{port}" if endpoint and ":" not in endpoint else endpoint
        inquiry = (
            RULES[cluster_inventory.distribution].inquiry(spec)
            if spec and cluster_inventory.choices.operation == "upgrade"
            else None
        )
        local_data = cluster_inventory.choices.operation in _READ_LOCAL_DATA
        args = Observe(endpoint, local_data, tuple(data_paths), spec.host_paths if spec else (), inquiry)
        return Step(args, host, host, Node(host, cluster_inventory.roles[host], ""), critical=False)

    return [look(host) for host in hosts]


def _enlisted(run_directory: RunDirectory, hosts: Sequence[str]) -> dict[str, HostVariables]:
    found = ((host, run_directory.get(f"enlistment {host}")) for host in hosts)
    return {host: decode(HostVariables, data) for host, data in found if data}


def _side_by_side(clusters: Sequence[Sequence[Wave]]) -> list[dict[str, Any]]:
    """Each wave of the run has one wave of every cluster."""
    merged = []
    for parts in zip_longest(*clusters, fillvalue={}):
        steps = {host: own for part in parts for host, own in part.items()}
        actions = dict.fromkeys(step["action"] for own in steps.values() for step in own)
        merged.append({"title": ", ".join(actions).replace("_", " ").capitalize(), "steps": steps})
    return merged
