"""Builds a cluster from its hosts' variables and facts, and calls the planner of the run's operation."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...module_utils._core.codec import Data
from ...module_utils._core.errors import KubeError, Problem, RefusalError, refusal, warning
from ...module_utils._hosts.model.fleet import Fleet, assess, check_not_restoring
from ...module_utils._hosts.model.host import FleetHost, Membership
from ...module_utils._hosts.model.spec import HostSpec
from ...module_utils._hosts.plan.backup import plan_backup
from ...module_utils._hosts.plan.fleet_plan import FleetPlan
from ...module_utils._hosts.plan.parts import NODES, narrowed, plan_without_nodes
from ...module_utils._hosts.plan.recovery import plan_recovery
from ...module_utils._hosts.plan.removal import named_hosts, plan_removal
from ...module_utils._hosts.plan.reset import plan_reset
from ...module_utils._hosts.plan.restore import plan_restore, with_restore_membership
from ...module_utils._hosts.plan.rolling import plan_reboot
from ...module_utils._hosts.plan.site import plan_preflight, plan_site
from ...module_utils._hosts.plan.upgrade import plan_upgrade
from ...module_utils._hosts.plan.virtual_address import with_shared_address
from . import archives
from .cluster_inventory import ClusterInventory
from .dispatch import HostStatus
from .host_variables import HostVariables
from .table import PROVIDERS


def observed(
    cluster: ClusterInventory, variables: Mapping[str, HostVariables], statuses: Mapping[str, HostStatus]
) -> Fleet:
    hosts = []
    for name, role in cluster.roles.items():
        status, spec = statuses[name], variables[name].spec if name in variables else None
        hosts.append(FleetHost(name, role, spec, status.facts, status.failure, status.asked_at, status.answered_at))
    fleet = assess(cluster.name, PROVIDERS[cluster.distribution].capabilities, hosts)
    return replace(fleet, ignore_problems=cluster.options.ignore_problems)


def plan(cluster: ClusterInventory, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """Returns the plan of the run's operation for this cluster. `others` are the other clusters of the run."""
    provider, options = PROVIDERS[cluster.distribution], cluster.options
    if options.operation == "status":
        return FleetPlan()
    if options.operation not in ("restore", "reset") and not _removes_only_elsewhere(cluster, others):
        check_not_restoring(fleet)
        provider.check_supported(fleet)
    if options.operation in ("backup", "upgrade"):
        provider.check_can_be_saved(fleet)
    if options.operation in ("site", "preflight"):
        fleet = replace(fleet, hosts=tuple(narrowed(host, options.parts) for host in fleet.hosts))
    planners: dict[str, Callable[[], FleetPlan]] = {
        "site": lambda: _recovery(cluster, fleet, others) if options.recover else _site(cluster, fleet),
        "preflight": lambda: plan_preflight(fleet, provider.needs(fleet)),
        "reboot": lambda: plan_reboot(fleet, options.batch, options.removal),
        "remove_node": lambda: _removal(cluster, fleet, others),
        "reset": lambda: plan_reset(fleet),
        "backup": lambda: _backup(cluster, fleet),
        "restore": lambda: _restore(cluster, fleet),
        "upgrade": lambda: _upgrade(cluster, fleet),
    }
    return planners[options.operation]()


def _removes_only_elsewhere(cluster: ClusterInventory, others: Sequence[Fleet]) -> bool:
    """Returns whether the run only removes hosts of other clusters."""
    elsewhere = {host.host for other in others for host in other.hosts}
    return cluster.options.operation == "remove_node" and elsewhere.issuperset(cluster.options.remove)


def _site(cluster: ClusterInventory, fleet: Fleet) -> FleetPlan:
    provider, fleet = PROVIDERS[cluster.distribution], with_shared_address(fleet)
    fleet = replace(fleet, hosts=tuple(_completed(host, fleet, cluster) for host in fleet.hosts))
    if NODES not in (parts := cluster.options.parts):
        return plan_without_nodes(fleet, provider.needs(fleet), parts, expects_dns=provider.expects_dns(fleet))
    return plan_site(
        fleet, provider.needs(fleet), expects_dns=provider.expects_dns(fleet), procedure=provider.procedure
    )


def _recovery(cluster: ClusterInventory, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    names = [name for name in cluster.options.remove if not any(name == h.host for one in others for h in one.hosts)]
    return plan_recovery(fleet, names, cluster.options.removal, lambda remaining: _site(cluster, remaining))


def _backup(cluster: ClusterInventory, fleet: Fleet) -> FleetPlan:
    provider, options = PROVIDERS[cluster.distribution], cluster.options
    return plan_backup(
        fleet, provider, options.snapshot, archives.existing(cluster), options.retention, now=time.time()
    )


def _restore(cluster: ClusterInventory, fleet: Fleet) -> FleetPlan:
    provider, snapshot = PROVIDERS[cluster.distribution], archives.read(cluster)
    fleet = with_shared_address(with_restore_membership(fleet, snapshot))
    spec_problems = {host.host: tuple(provider.archive_problems(host, snapshot)) for host in fleet.hosts}
    specs = {
        host.host: provider.spec_for_archive(host.spec, snapshot, bootstraps=host.is_new and not fleet.servers)
        for host in fleet.hosts
        if host.spec
    }
    fleet = replace(fleet, hosts=tuple(replace(host, spec=specs.get(host.host)) for host in fleet.hosts))
    hosts = (_completed(host, fleet, cluster) for host in fleet.hosts)
    fleet = replace(
        fleet, hosts=tuple(replace(h, spec_problems=(*h.spec_problems, *spec_problems[h.host])) for h in hosts)
    )
    options = cluster.options
    return plan_restore(fleet, provider, snapshot, options.snapshot, force=options.force, file=cluster.made_archive)


def _upgrade(cluster: ClusterInventory, fleet: Fleet) -> FleetPlan:
    hosts = (replace(host, spec=_with_files(host.spec)) if host.spec else host for host in fleet.hosts)
    fleet, options = replace(fleet, hosts=tuple(hosts)), cluster.options
    path = archives.before_upgrade(cluster)
    return plan_upgrade(fleet, PROVIDERS[cluster.distribution], options.batch, options.removal, path)


def _completed(host: FleetHost, fleet: Fleet, cluster: ClusterInventory) -> FleetHost:
    """Returns the host with the settings, package and drift that its provider works out."""
    if host.spec is None or host.facts is None or host.membership is Membership.OTHER_CLUSTER:
        return host
    try:
        return PROVIDERS[cluster.distribution].complete(replace(host, spec=_with_files(host.spec)), fleet)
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


def _removal(cluster: ClusterInventory, fleet: Fleet, others: Sequence[Fleet]) -> FleetPlan:
    """Plans the removal of the named hosts. An inventory name counts before a Node's, which two clusters may share."""
    listed_elsewhere = {host.host for other in others for host in other.hosts}
    going = named_hosts(fleet, [name for name in cluster.options.remove if name not in listed_elsewhere])
    for name in going.keys() - cluster.roles.keys():
        namesakes = [other.name for other in others if named_hosts(other, [name])]
        if namesakes:
            message = f"Both {fleet.name} and {namesakes[0]} have a node named {name}."
            raise refusal("ambiguous_node", message, "Use --limit to run on one cluster.", name)
    unknown = [n for n in cluster.options.remove if not any(named_hosts(each, [n]) for each in (fleet, *others))]
    if not going and not (unknown and fleet.ca_digest and not fleet.answers):
        result = FleetPlan()
    else:
        result = plan_removal(fleet, list(going.values()), cluster.options.removal, unknown)
    result.warnings += (warning("no_such_node", f"{fleet.name} has no node {n}.", "Check the name.") for n in unknown)
    return result


def check_variables(cluster: ClusterInventory, variables: Mapping[str, HostVariables]) -> None:
    """Refuses the run if any host's variables are wrong."""
    hosts_by_error: dict[str, list[str]] = {}
    for host in cluster.play_hosts:
        hosts_by_error.setdefault(variables[host].error, []).append(host)
    problems = [
        Problem("bad_variable", f"{', '.join(hosts[:5])}{'...' if hosts[5:] else ''}: {error}", "Nothing was changed.")
        for error, hosts in hosts_by_error.items()
        if error
    ]
    if problems:
        raise RefusalError(*problems)
