"""Finds the problems of a cluster of hosts in its facts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._core.errors import Problem, unignored, warning
from ..._model import certificates
from ..._model.datastore import EXTERNAL, SQLITE
from ..._model.health import api_problems, datastore_problems, datastore_unreachable, not_ready
from ..._model.node import Role
from ..._model.programs import Program, problems_of, root_causes
from . import virtual_address
from .fleet import (
    Fleet,
    node_name,
    other_cluster_problems,
    restore_problems,
    split_brain_problems,
    unidentified_hosts,
    unlisted_nodes,
    unreachable_nodes,
)
from .host import FleetHost, Membership

SITE = "Run evenkeel.kube.site."
BRING_BACK = "Check its power, its network and the login to it."


def state(fleet: Fleet) -> str:
    """Returns the cluster's state as results name it: absent, started, stopped or partial."""
    if not fleet.members:
        return "partial" if any(host.installation or not host.facts for host in fleet.hosts) else "absent"
    if len(fleet.members) < len(fleet.hosts):
        return "partial"
    running = {host.running for host in fleet.hosts}
    return "partial" if len(running) > 1 else "started" if running == {True} else "stopped"


def problems(fleet: Fleet) -> list[Problem]:
    """Returns all the problems of the cluster and its hosts."""
    found = [
        *_program_problems(fleet),
        *restore_problems(fleet),
        *other_cluster_problems(fleet),
        *unreachable_problems(fleet),
        *_maintenance(fleet),
    ]
    if not fleet.members or state(fleet) == "stopped":
        return found
    found += filter(None, (_host_problem(host, fleet) for host in fleet.hosts))
    found += (*_cut_off_from_datastore(fleet), *cluster_problems(fleet))
    found += virtual_address.problems(fleet, SITE)
    for known in unlisted_nodes(fleet):
        # It may be the Node of a host that cannot say so.
        if not unidentified_hosts(fleet, known.role):
            remedy = f"To remove it, run evenkeel.kube.remove_node with evenkeel_remove={known.name}."
            found.append(warning("unknown_node", f"The Node {known.name} is not in the inventory.", remedy, known.name))
    return found


def failures(fleet: Fleet, found: Sequence[Problem]) -> list[Problem]:
    """Returns the problems that fail a run, which leaves out those of hosts outside --limit."""
    unreachable = unreachable_nodes(fleet)
    outside = {name for host in fleet.hosts if host.spec is None for name in (host.host, node_name(host, fleet))}
    return [
        problem
        for problem in unignored(found, fleet.ignore_problems)
        # host_unreachable stands for that host's member too.
        if problem.node not in outside and not (problem.code == "member_unhealthy" and problem.node in unreachable)
    ]


def own_problems(fleet: Fleet) -> list[Problem]:
    """Returns the problems that a module with `runtime: host` can see from the one host that it runs on."""
    own = fleet.hosts[0]
    if own.installation is None:
        return []
    found = [*_program_problems(fleet), *restore_problems(fleet), *other_cluster_problems(fleet), *_maintenance(fleet)]
    found += filter(None, [_host_problem(own, fleet)])
    if not own.running:
        return found
    others = [known for known in fleet.view.api.nodes.values() if known.name != own.name] if fleet.view.api else []
    found += (not_ready(known.name, known.not_ready) for known in others if known.not_ready)
    return [*found, *(cluster_problems(fleet) if own.is_control_plane else api_problems(fleet.view.api, SITE))]


def cluster_problems(fleet: Fleet) -> list[Problem]:
    """Returns the problems of the datastore and the API."""
    found = [*datastore_problems(fleet.store, SITE), *_missing_members(fleet), *api_problems(fleet.view.api, SITE)]
    unreachable = unreachable_nodes(fleet)
    return [
        replace(problem, remedy="Bring its host back.")
        if problem.code == "member_unhealthy" and problem.node in unreachable
        else problem
        for problem in found
    ]


def unreachable_problems(fleet: Fleet) -> Iterator[Problem]:
    for host in fleet.hosts:
        if host.membership is Membership.UNREACHABLE:
            message = f"{host.host} was left as it is, since it did not answer: {host.why_unreachable.rstrip('.')}."
            yield Problem("host_unreachable", message, BRING_BACK, host.host)


def _program_problems(fleet: Fleet) -> list[Problem]:
    """Returns the problems of the programs that have crashed. They come first, since the others follow from them."""
    units = (program for host in fleet.members for program in _crashed_units(host, fleet))
    # What the API says of the pods on a host that is off is out of date.
    silent = unreachable_nodes(fleet) if fleet.view.programs else ()
    pods = (program for program in fleet.view.programs if program.fatal_line and program.node not in silent)
    return problems_of(root_causes([*units, *pods]), SITE)


def _crashed_units(host: FleetHost, fleet: Fleet) -> list[Program]:
    """Returns a host's units that are down after a crash. One in a crash loop may be seen running between two."""
    crashed = (program for program in (host.facts.programs if host.facts else ()) if program.fatal_line)
    return [
        replace(program, node=host.name, running=False)
        for program in crashed
        if not program.running or (program.has_own_fault and not fleet.is_ready(host))
    ]


def _cut_off_from_datastore(fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem for each control plane that does not reach an external datastore, although another does."""
    for host in fleet.servers if fleet.store.quorum else ():
        if host.facts and host.facts.view and host.facts.view.datastore.unreachable:
            yield datastore_unreachable(host.facts.view.datastore.unreachable, host.name)


def _missing_members(fleet: Fleet) -> list[Problem]:
    """Returns a problem for each control plane that the datastore does not list."""
    store, found = fleet.store, split_brain_problems(fleet)
    if found or not store.quorum or store.type in (SQLITE, EXTERNAL) or fleet.view.api is None:
        return found
    addresses = {address for member in store.members for address in member.hosts}
    names = {member.node for member in store.members}
    return [
        Problem("member_missing", f"{known.name} is not part of the cluster's {store.type}.", SITE, known.name)
        for known in fleet.view.api.nodes.values()
        if known.role is Role.CONTROL_PLANE and known.name not in names and known.address not in addresses
    ]


def _maintenance(fleet: Fleet) -> list[Problem]:
    """Returns the problems of certificates that expire, of damaged files, of RBAC, and of an unfinished upgrade."""
    found: list[Problem] = []
    for host in fleet.members:
        if host.facts and host.installation:
            own = {host.name: host.installation.certificates}
            found += certificates.problems(own, host.facts.system.clock, SITE)
    found += (problem for host in fleet.members if host.installation for problem in host.installation.lost_files)
    for host in (host for host in fleet.servers if host.ignores_rbac):
        message = f"The API server on {host.host} allows every request, although RBAC is said to be on."
        remedy = "Run evenkeel.kube.site on all control planes, with rbac: true in microk8s_addons."
        found.append(warning("rbac_not_enforced", message, remedy, host.name))
    waiting = [host.host for host in fleet.members if host.upgrading]
    if waiting:
        message = f"An upgrade of {fleet.name} has yet to finish on {', '.join(waiting)}."
        found.append(warning("upgrade_unfinished", message, "Run evenkeel.kube.upgrade."))
    return list(dict.fromkeys(found))


def _host_problem(host: FleetHost, fleet: Fleet) -> Problem | None:
    known = fleet.kube_node(host.name)
    if host.is_new and host.damage:
        alone = host.is_control_plane and not fleet.servers
        remedy = "Run evenkeel.kube.site or, if no other control plane has the data, evenkeel.kube.restore."
        message = f"{host.host} cannot run as the node that it was: {host.damage}."
        return Problem("data_lost" if alone else "node_missing", message, remedy if alone else SITE, host.name)
    if host.is_new:
        return Problem("node_missing", f"{host.host} is not part of the cluster.", SITE, host.name)
    # A crash has its own problem, and explains the rest.
    explained = _crashed_units(host, fleet) and not (host.installation and host.installation.faults)
    if host.membership is not Membership.MEMBER or host.installation is None or explained:
        return None
    if not host.running or host.installation.faults:
        said = "; ".join(host.installation.faults) or "it is not running"
        code = "file_damaged" if host.running and host.installation.has_damaged_files else "service_down"
        return Problem(code, f"{fleet.capabilities.name} on {host.host} is unwell: {said}.", SITE, host.name)
    if fleet.view.api and (known is None or known.not_ready):
        return not_ready(host.name, known.not_ready if known else "its Node has not registered")
    return None
