"""From what hosts ask for and what they showed, to one cluster's plan."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...module_utils._plan.errors import KubeError, Problem, RefusalError, refusal, warning
from ...module_utils._plan.fleet.backup import plan_backup
from ...module_utils._plan.fleet.orders import FleetPlan
from ...module_utils._plan.fleet.removal import named_hosts, plan_removal
from ...module_utils._plan.fleet.reset import plan_reset
from ...module_utils._plan.fleet.restore import claimed, plan_restore
from ...module_utils._plan.fleet.rolling import plan_reboot
from ...module_utils._plan.fleet.site import plan_preflight, plan_site
from ...module_utils._plan.fleet.standing import Fleet, assess, check_not_restoring
from ...module_utils._plan.fleet.state import Data, FleetHost, Sighting, Standing, Wish
from ...module_utils._plan.fleet.upgrade import plan_upgrade
from . import archives
from .codec import decode
from .dispatch import Look
from .enlisting import Enlistment
from .roster import Roster
from .table import RULES


def observed(roster: Roster, enlisted: Mapping[str, Enlistment], looks: Mapping[str, Look]) -> Fleet:
    hosts = []
    for name, role in roster.roles.items():
        look, wish = looks[name], enlisted[name].wish if name in enlisted else None
        sighting = decode(Sighting, look.sighting) if look.sighting else None
        hosts.append(FleetHost(name, role, wish, sighting, look.silence, look.asked_at, look.answered_at))
    fleet = assess(roster.name, RULES[roster.distribution].traits, hosts)
    return replace(fleet, ignore_problems=roster.choices.ignore_problems)


def plan(roster: Roster, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """`others` are the other clusters of the run."""
    rules, choices = RULES[roster.distribution], roster.choices
    if choices.operation not in ("restore", "reset") and not _passes_by(roster, others):
        check_not_restoring(fleet)
    planners: dict[str, Callable[[], FleetPlan]] = {
        "site": lambda: _site(roster, fleet),
        "preflight": lambda: plan_preflight(fleet, rules.needs(fleet)),
        "reboot": lambda: plan_reboot(fleet, choices.batch, choices.removal),
        "remove_node": lambda: _removal(roster, fleet, others),
        "reset": lambda: plan_reset(fleet),
        "backup": lambda: _backup(roster, fleet),
        "restore": lambda: _restore(roster, fleet),
        "upgrade": lambda: _upgrade(roster, fleet),
    }
    return planners[choices.operation]()


def _passes_by(roster: Roster, others: Sequence[Fleet]) -> bool:
    """Whether the run only removes hosts of other clusters."""
    elsewhere = {host.host for other in others for host in other.hosts}
    return roster.choices.operation == "remove_node" and elsewhere.issuperset(roster.choices.remove)


def _site(roster: Roster, fleet: Fleet) -> FleetPlan:
    rules = RULES[roster.distribution]
    fleet = replace(fleet, hosts=tuple(_completed(host, fleet, roster) for host in fleet.hosts))
    return plan_site(fleet, rules.needs(fleet), expects_dns=rules.expects_dns(fleet))


def _backup(roster: Roster, fleet: Fleet) -> FleetPlan:
    rules, choices = RULES[roster.distribution], roster.choices
    return plan_backup(fleet, rules, choices.snapshot, archives.existing(roster), choices.retention, now=time.time())


def _restore(roster: Roster, fleet: Fleet) -> FleetPlan:
    rules, snapshot = RULES[roster.distribution], archives.read(roster)
    fleet = claimed(fleet, snapshot)
    objections = {host.host: tuple(rules.archive_problems(host, snapshot)) for host in fleet.hosts}
    wishes = {
        host.host: rules.wish_for_archive(host.wish, snapshot, founds=host.is_new and not fleet.servers)
        for host in fleet.hosts
        if host.wish
    }
    fleet = replace(fleet, hosts=tuple(replace(host, wish=wishes.get(host.host)) for host in fleet.hosts))
    hosts = (_completed(host, fleet, roster) for host in fleet.hosts)
    fleet = replace(fleet, hosts=tuple(replace(h, objections=(*h.objections, *objections[h.host])) for h in hosts))
    return plan_restore(fleet, rules, snapshot, roster.choices.snapshot, force=roster.choices.force)


def _upgrade(roster: Roster, fleet: Fleet) -> FleetPlan:
    hosts = (replace(host, wish=_with_files(host.wish)) if host.wish else host for host in fleet.hosts)
    fleet, choices = replace(fleet, hosts=tuple(hosts)), roster.choices
    path = archives.before_upgrade(roster)
    return plan_upgrade(fleet, RULES[roster.distribution], choices.batch, choices.removal, path)


def _completed(host: FleetHost, fleet: Fleet, roster: Roster) -> FleetHost:
    if host.wish is None or host.sighting is None or host.standing is Standing.FOREIGN:
        return host
    try:
        return RULES[roster.distribution].complete(replace(host, wish=_with_files(host.wish)), fleet)
    except KubeError as error:
        problem = Problem("bad_file", f"For {host.host}: {error}", "Correct that file.", host.name)
        return replace(host, objections=error.problems or (problem,))


def _with_files(wish: Wish) -> Wish:
    if "folder" not in wish.source:
        return wish
    return replace(wish, source={**wish.source, "files": _files_in(wish.source["folder"])})


@cache
def _files_in(folder: str) -> Data:
    try:
        paths = sorted(path for path in Path(folder).iterdir() if path.is_file() and not path.name.startswith("."))
        return {path.name: {"path": str(path), "sha256": _checksum(path)} for path in paths}
    except OSError as error:
        raise KubeError(f"{error.filename} cannot be read on the controller: {error.strerror}.") from error


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _removal(roster: Roster, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """An inventory name counts before a Node's, which two clusters may share."""
    listed_elsewhere = {host.host for other in others for host in other.hosts}
    going = named_hosts(fleet, [name for name in roster.choices.remove if name not in listed_elsewhere])
    for name in going.keys() - roster.roles.keys():
        rivals = [other.name for other in others if named_hosts(other, [name])]
        if rivals:
            message = f"Both {fleet.name} and {rivals[0]} have a node named {name}."
            raise refusal("ambiguous_node", message, "Use --limit to run on one cluster.", name)
    unknown = [n for n in roster.choices.remove if not any(named_hosts(each, [n]) for each in (fleet, *others))]
    if not going and not (unknown and fleet.authority and not fleet.answers):
        result = FleetPlan()
    else:
        result = plan_removal(fleet, list(going.values()), roster.choices.removal, unknown)
    result.warnings += (warning("no_such_node", f"{fleet.name} has no node {n}.", "Check the name.") for n in unknown)
    return result


def check_variables(roster: Roster, enlisted: Mapping[str, Enlistment]) -> None:
    hosts_by_error: dict[str, list[str]] = {}
    for host in roster.enlisted:
        hosts_by_error.setdefault(enlisted[host].error, []).append(host)
    problems = [
        Problem("bad_variable", f"{', '.join(hosts[:5])}{'...' if hosts[5:] else ''}: {error}", "Nothing was changed.")
        for error, hosts in hosts_by_error.items()
        if error
    ]
    if problems:
        raise RefusalError(*problems)
