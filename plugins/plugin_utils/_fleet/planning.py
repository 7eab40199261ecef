"""From what hosts ask for and what they showed, to one cluster's plan."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...module_utils._core.errors import KubeError, Problem, RefusalError, refusal, warning
from ...module_utils._hosts.model.fleet import Fleet, assess, check_not_restoring
from ...module_utils._hosts.model.state import Data, FleetHost, HostSpec, Membership
from ...module_utils._hosts.plan.backup import plan_backup
from ...module_utils._hosts.plan.fleet_plan import FleetPlan
from ...module_utils._hosts.plan.removal import named_hosts, plan_removal
from ...module_utils._hosts.plan.reset import plan_reset
from ...module_utils._hosts.plan.restore import claimed, plan_restore
from ...module_utils._hosts.plan.rolling import plan_reboot
from ...module_utils._hosts.plan.site import plan_preflight, plan_site
from ...module_utils._hosts.plan.upgrade import plan_upgrade
from . import archives
from .cluster_inventory import ClusterInventory
from .dispatch import HostStatus
from .host_variables import HostVariables
from .table import RULES


def observed(
    cluster_inventory: ClusterInventory, enlisted: Mapping[str, HostVariables], looks: Mapping[str, HostStatus]
) -> Fleet:
    hosts = []
    for name, role in cluster_inventory.roles.items():
        look, spec = looks[name], enlisted[name].spec if name in enlisted else None
        hosts.append(FleetHost(name, role, spec, look.facts, look.failure, look.asked_at, look.answered_at))
    fleet = assess(cluster_inventory.name, RULES[cluster_inventory.distribution].capabilities, hosts)
    return replace(fleet, ignore_problems=cluster_inventory.choices.ignore_problems)


def plan(cluster_inventory: ClusterInventory, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """`others` are the other clusters of the run."""
    rules, choices = RULES[cluster_inventory.distribution], cluster_inventory.choices
    if choices.operation not in ("restore", "reset") and not _passes_by(cluster_inventory, others):
        check_not_restoring(fleet)
    planners: dict[str, Callable[[], FleetPlan]] = {
        "site": lambda: _site(cluster_inventory, fleet),
        "preflight": lambda: plan_preflight(fleet, rules.needs(fleet)),
        "reboot": lambda: plan_reboot(fleet, choices.batch, choices.removal),
        "remove_node": lambda: _removal(cluster_inventory, fleet, others),
        "reset": lambda: plan_reset(fleet),
        "backup": lambda: _backup(cluster_inventory, fleet),
        "restore": lambda: _restore(cluster_inventory, fleet),
        "upgrade": lambda: _upgrade(cluster_inventory, fleet),
    }
    return planners[choices.operation]()


def _passes_by(cluster_inventory: ClusterInventory, others: Sequence[Fleet]) -> bool:
    """Whether the run only removes hosts of other clusters."""
    elsewhere = {host.host for other in others for host in other.hosts}
    return cluster_inventory.choices.operation == "remove_node" and elsewhere.issuperset(
        cluster_inventory.choices.remove
    )


def _site(cluster_inventory: ClusterInventory, fleet: Fleet) -> FleetPlan:
    rules = RULES[cluster_inventory.distribution]
    fleet = replace(fleet, hosts=tuple(_completed(host, fleet, cluster_inventory) for host in fleet.hosts))
    return plan_site(fleet, rules.needs(fleet), expects_dns=rules.expects_dns(fleet))


def _backup(cluster_inventory: ClusterInventory, fleet: Fleet) -> FleetPlan:
    rules, choices = RULES[cluster_inventory.distribution], cluster_inventory.choices
    return plan_backup(
        fleet, rules, choices.snapshot, archives.existing(cluster_inventory), choices.retention, now=time.time()
    )


def _restore(cluster_inventory: ClusterInventory, fleet: Fleet) -> FleetPlan:
    rules, snapshot = RULES[cluster_inventory.distribution], archives.read(cluster_inventory)
    fleet = claimed(fleet, snapshot)
    spec_problems = {host.host: tuple(rules.archive_problems(host, snapshot)) for host in fleet.hosts}
    specs = {
        host.host: rules.spec_for_archive(host.spec, snapshot, founds=host.is_new and not fleet.servers)
        for host in fleet.hosts
        if host.spec
    }
    fleet = replace(fleet, hosts=tuple(replace(host, spec=specs.get(host.host)) for host in fleet.hosts))
    hosts = (_completed(host, fleet, cluster_inventory) for host in fleet.hosts)
    fleet = replace(
        fleet, hosts=tuple(replace(h, spec_problems=(*h.spec_problems, *spec_problems[h.host])) for h in hosts)
    )
    return plan_restore(
        fleet, rules, snapshot, cluster_inventory.choices.snapshot, force=cluster_inventory.choices.force
    )


def _upgrade(cluster_inventory: ClusterInventory, fleet: Fleet) -> FleetPlan:
    hosts = (replace(host, spec=_with_files(host.spec)) if host.spec else host for host in fleet.hosts)
    fleet, choices = replace(fleet, hosts=tuple(hosts)), cluster_inventory.choices
    path = archives.before_upgrade(cluster_inventory)
    return plan_upgrade(fleet, RULES[cluster_inventory.distribution], choices.batch, choices.removal, path)


def _completed(host: FleetHost, fleet: Fleet, cluster_inventory: ClusterInventory) -> FleetHost:
    if host.spec is None or host.sighting is None or host.membership is Membership.OTHER_CLUSTER:
        return host
    try:
        return RULES[cluster_inventory.distribution].complete(replace(host, spec=_with_files(host.spec)), fleet)
    except KubeError as error:
        problem = Problem("bad_file", f"For {host.host}: {error}", "Correct that file.", host.name)
        return replace(host, spec_problems=error.problems or (problem,))


def _with_files(spec: HostSpec) -> HostSpec:
    if "folder" not in spec.source:
        return spec
    return replace(spec, source={**spec.source, "files": _files_in(spec.source["folder"])})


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


def _removal(cluster_inventory: ClusterInventory, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """An inventory name counts before a Node's, which two clusters may share."""
    listed_elsewhere = {host.host for other in others for host in other.hosts}
    going = named_hosts(fleet, [name for name in cluster_inventory.choices.remove if name not in listed_elsewhere])
    for name in going.keys() - cluster_inventory.roles.keys():
        rivals = [other.name for other in others if named_hosts(other, [name])]
        if rivals:
            message = f"Both {fleet.name} and {rivals[0]} have a node named {name}."
            raise refusal("ambiguous_node", message, "Use --limit to run on one cluster.", name)
    unknown = [
        n for n in cluster_inventory.choices.remove if not any(named_hosts(each, [n]) for each in (fleet, *others))
    ]
    if not going and not (unknown and fleet.authority and not fleet.answers):
        result = FleetPlan()
    else:
        result = plan_removal(fleet, list(going.values()), cluster_inventory.choices.removal, unknown)
    result.warnings += (warning("no_such_node", f"{fleet.name} has no node {n}.", "Check the name.") for n in unknown)
    return result


def check_variables(cluster_inventory: ClusterInventory, enlisted: Mapping[str, HostVariables]) -> None:
    hosts_by_error: dict[str, list[str]] = {}
    for host in cluster_inventory.enlisted:
        hosts_by_error.setdefault(enlisted[host].error, []).append(host)
    problems = [
        Problem("bad_variable", f"{', '.join(hosts[:5])}{'...' if hosts[5:] else ''}: {error}", "Nothing was changed.")
        for error, hosts in hosts_by_error.items()
        if error
    ]
    if problems:
        raise RefusalError(*problems)
