"""Choosing the clusters that one of the collection's playbooks acts on, and refusing variables that it would ignore."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ...module_utils._core.errors import KubeError
from ...module_utils._hosts.plan.parts import ALL_PARTS
from . import checks, paths, tags
from .inventory import LOCALHOST, Host, Inventory
from .names import DISTRIBUTIONS, KIND, Target

# These act on a fleet if the inventory has one, and else on a cluster in containers.
_FOR_BOTH = ("backup", "restore", "diagnose", "status")
# Someone with a fleet may take these to be for it. Each has what to do there instead.
_NOT_FOR_FLEETS = {
    "restart": "To restart a fleet's hosts one at a time, run evenkeel.kube.reboot.",
    "load": "To load an archive into a fleet's hosts, use the module evenkeel.kube.image with runtime: host.",
}
_NEED_A_NAME = ("backup", "restore", "diagnose", "load")
_NOT_FOR_KIND = ("reboot", "remove_node")
_MOST_HOSTS_NAMED = 5


def for_containers(playbook: str, host: Host, inventory: Inventory) -> dict[str, Any]:
    """Return under `implied` the host's distribution, if it states none and its variables imply one."""
    asked = host.value("evenkeel_hosts")
    if asked is not None and host.value("_evenkeel_container_hosts") != asked:
        raise KubeError(f"evenkeel_hosts is {asked}, which matches no host of the inventory.")
    if playbook in _NOT_FOR_FLEETS and not host.is_in_scenario and _has_fleet(host, inventory):
        raise KubeError(
            f"{playbook} is for clusters in containers, and the inventory has a fleet. {_NOT_FOR_FLEETS[playbook]} "
            "For a cluster in containers, set evenkeel_hosts to localhost or to the hosts of its engine."
        )
    stated = host.stated_distribution
    if stated not in (None, "kind", "k3s"):
        raise KubeError(f"evenkeel_distribution is '{stated}', and a cluster in containers is either kind or k3s.")
    implied = inventory.implied_container(host) if stated is None else None
    target = Target(stated or implied or "kind", on_hosts=False)
    refuse({host.name: _faults(playbook, host, target, inventory, in_fleet=False)})
    return {"implied": {host.name: implied} if implied else {}, "has_fleet": False}


def for_either(playbook: str, host: Host, inventory: Inventory) -> dict[str, Any]:
    """Return what `for_containers` does, unless the playbook is to act on the inventory's fleet."""
    if _has_fleet(host, inventory):
        return {"implied": {}, "has_fleet": True}
    return for_containers(playbook, host, inventory)


def for_status(host: Host, inventory: Inventory) -> dict[str, Any]:
    """Return what `for_fleet` does if the inventory has a fleet, and otherwise only that it has none."""
    if not host.is_in_scenario and _has_fleet(host, inventory):
        return {**for_fleet("status", host, inventory), "parts": list(ALL_PARTS)}
    # Only --limit puts another host first.
    if host.name not in LOCALHOST and "evenkeel_hosts" not in host.variables:
        raise KubeError(_nothing_to_act_on("status", limited=True))
    return {"has_fleet": False}


def for_fleet(playbook: str, first: Host, inventory: Inventory, parts: Sequence[str] = ALL_PARTS) -> dict[str, Any]:
    """Check all hosts of the play for these parts. Return under `implied` the distributions that are not stated."""
    if playbook in _FOR_BOTH and not _has_fleet(first, inventory):
        return {"implied": {}, "has_fleet": False}
    if not inventory.names:
        raise KubeError(
            f"The inventory has no hosts, so {playbook} has nothing to act on. Give one with -i. "
            "For a cluster in containers on this machine, use evenkeel.kube.up and evenkeel.kube.destroy."
        )
    if "evenkeel_hosts" in first.direct and playbook not in _FOR_BOTH:
        raise KubeError(f"evenkeel_hosts is for clusters in containers, and {playbook} would ignore it. Use --limit.")
    implied, faults, acted_on = inventory.implied_fleet(), {}, set()
    for host in (inventory[name] for name in inventory.play if name in inventory.names):
        distribution = implied.get(host.name, host.stated_distribution)
        if distribution is None:
            # The misspelt name may be that of evenkeel_distribution itself.
            faults[host.name] = [fault for fault in checks.misspellings(host, KIND) if "evenkeel_distribution" in fault]
        elif distribution not in DISTRIBUTIONS:
            faults[host.name] = [f"evenkeel_distribution is '{distribution}', and it is one of k3s, microk8s and kind."]
        elif host.role or distribution == "kind" or host.name not in LOCALHOST:
            target = Target(distribution, distribution != "kind")
            faults[host.name] = _faults(playbook, host, target, inventory, in_fleet=True)
            acted_on.add(distribution)
    refuse(faults)
    if not acted_on:
        raise KubeError(_nothing_to_act_on(playbook, limited=inventory.states_a_fleet or bool(implied)))
    if playbook in _NOT_FOR_KIND and acted_on == {"kind"}:
        raise KubeError(
            f"{playbook} is for k3s and MicroK8s on hosts, and these hosts have kind clusters. "
            "Run site with kind_state=restarted to restart those, or with fewer kind_workers to remove nodes."
        )
    tags.check_for_kind(playbook, parts, acted_on)
    return {"implied": implied, "has_fleet": True}


def refuse(faults: Mapping[str, Sequence[str]]) -> None:
    """Raise one error for the faults of all hosts, if there are any."""
    hosts_by_fault: dict[str, list[str]] = {}
    for host, own in faults.items():
        for fault in own:
            hosts_by_fault.setdefault(fault, []).append(host)
    if hosts_by_fault:
        lines = [f"{_some(hosts)}: {fault}" if len(faults) > 1 else fault for fault, hosts in hosts_by_fault.items()]
        raise KubeError(" ".join(lines))


def _some(hosts: Sequence[str]) -> str:
    return ", ".join(hosts[:_MOST_HOSTS_NAMED]) + ("..." if hosts[_MOST_HOSTS_NAMED:] else "")


def _has_fleet(host: Host, inventory: Inventory) -> bool:
    """Return whether the playbook is to act on a fleet.

    Control planes without a distribution count, or a local cluster would be saved or restored in their place.
    """
    return "evenkeel_hosts" not in host.variables and (inventory.states_a_fleet or inventory.has_control_planes)


def _faults(playbook: str, host: Host, target: Target, inventory: Inventory, *, in_fleet: bool) -> list[str]:
    faults = checks.of_playbook(host, target, inventory)
    faults += paths.written_into_collection(playbook, host, target, in_fleet=in_fleet)
    is_named = target.variable("name") in host.variables or "evenkeel_cluster" in host.variables
    if playbook in _NEED_A_NAME and not target.on_hosts and target.config_file in host.variables and not is_named:
        faults.append(f"{playbook} does not read {target.config_file}. Name the cluster with evenkeel_cluster.")
    if playbook == "load" and not checks.listed(host, "evenkeel_images"):
        faults.append("evenkeel_images must name the images to load, as in -e evenkeel_images=web:1,api:1.")
    return faults


def _nothing_to_act_on(playbook: str, *, limited: bool) -> str:
    if limited:
        return f"No host of this run has evenkeel_distribution, so {playbook} has nothing to act on. Check --limit."
    local = " For a cluster in containers on this machine, set evenkeel_hosts to localhost."
    return (
        f"No host has evenkeel_distribution, so {playbook} has nothing to act on. Set it to k3s, microk8s or kind "
        f"for the cluster's hosts.{local if playbook in _FOR_BOTH else ''}"
    )
