"""Finding the variables of a host that would be ignored. Each fault is a sentence that names the right variable."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from . import spelling
from .inventory import NODE_GROUPS, Host, Inventory
from .names import (
    ALIASES,
    FLEETS,
    K3S_IN_CONTAINERS,
    K3S_ON_HOSTS,
    KIND,
    PREFIXES,
    Target,
    Variable,
    counterparts,
    known,
)


def of_role(host: Host, target: Target, inventory: Inventory) -> list[str]:
    """Return the faults for a role in a user's play, whose other roles may read any variable of another prefix."""
    unread = [one for one in host.named(*PREFIXES) if one.prefix == target.distribution or one.name in host.direct]
    return [*_misspelt(host, target), *_unread(unread, host, target, inventory), *_disagreeing(host, target)]


def of_playbook(host: Host, target: Target, inventory: Inventory) -> list[str]:
    """Return the faults for one of the collection's playbooks."""
    # A scenario's inventory may have settings for each distribution.
    in_scenario = host.is_in_scenario and not target.on_hosts
    return [
        *_misspelt(host, target),
        *_unread([] if in_scenario else host.named(*PREFIXES), host, target, inventory),
        *_disagreeing(host, target),
        *_overruled(host, target),
    ]


def misspellings(host: Host, target: Target) -> list[str]:
    """Return only the faults of spelling, for where variables of other clusters are welcome."""
    return [*_misspelt(host, target), *_disagreeing(host, target)]


def container_options(host: Host, target: Target) -> dict[str, Any]:
    """Return the options of the module cluster that a variable can give in more than one form."""
    options = {option: value for option in ALIASES for value in _spellings(host, target, option).values()}
    if codes := listed(host, "evenkeel_ignore_problems"):
        options["ignore_problems"] = codes
    return options


def listed(host: Host, name: str) -> list[str]:
    """Return the entries of a variable that is a list, or text with commas."""
    given = host.variables.get(name) or []
    entries = given if isinstance(given, list) else str(given).split(",")
    return [str(entry).strip() for entry in entries if str(entry).strip()]


def _misspelt(host: Host, target: Target) -> Iterator[str]:
    for name in host.variables:
        # molecule_create writes evenkeel_kubeconfig into the scenario's inventory.
        if name in known() or (name == "evenkeel_kubeconfig" and name not in host.direct):
            continue
        candidates = spelling.misspelt(name, target)
        if name in host.direct:
            candidates += _guessed(name, host, target)
        else:
            # Beside the right name, a similar one is the user's own.
            candidates = [one for one in candidates if target in one.readers and one.name not in host.variables]
        meant = next((one for one in candidates if one.accepts(host.value(name))), None)
        if meant:
            yield f"There is no variable {name}. {_correction(name, meant, host, target)}"


def _may_be_k3s(host: Host, target: Target) -> bool:
    """Return whether the cluster counts as kind only because nothing says otherwise."""
    return target == KIND and host.stated_distribution is None


def _guessed(name: str, host: Host, target: Target) -> list[Variable]:
    """Return the variables that were meant, but for those that take their value from this name, as an inventory may."""
    found = spelling.guessed(name, target)
    if not found and _may_be_k3s(host, target):
        found = spelling.guessed(name, K3S_IN_CONTAINERS)
    return [one for one in found if str(host.value(one.name)) != str(host.value(name))]


def _correction(name: str, meant: Variable, host: Host, target: Target) -> str:
    if target in meant.readers:
        counts_all = meant.option == "workers" and "node" in name and "worker" not in name and "agent" not in name
        return f"Use {target.variable('control_planes')} and {meant.name}." if counts_all else f"Use {meant.name}."
    if _may_be_k3s(host, target) and K3S_IN_CONTAINERS in meant.readers:
        instead = counterparts(meant, target)
        return f"Use {meant.name} for k3s{f', or {instead[0]} for kind' if instead else ''}."
    return _remedy(meant, host, target)


def _unread(variables: list[Variable], host: Host, target: Target, inventory: Inventory) -> Iterator[str]:
    for variable in variables:
        if target in variable.readers or not host.sets(variable):
            continue
        if not _has_another_use(variable, host, target, inventory):
            readers = " and ".join(map(str, variable.readers))
            yield f"{variable.name} is for {readers}, and this cluster is {target}. {_remedy(variable, host, target)}"


def _has_another_use(variable: Variable, host: Host, target: Target, inventory: Inventory) -> bool:
    if variable.prefix not in ("evenkeel", target.distribution):
        if _has_counterpart(variable, host, target):
            return True
        if variable.name not in host.direct and _is_kept_for_another_distribution(variable, host, target):
            return True
    return inventory.is_read_elsewhere(variable, host, target)


def _has_counterpart(variable: Variable, host: Host, target: Target) -> bool:
    """Return whether the setting is given for both distributions, so that evenkeel_distribution can switch."""
    return any(name in host.variables for name in counterparts(variable, target))


def _is_kept_for_another_distribution(variable: Variable, host: Host, target: Target) -> bool:
    if host.may_be_another_roles(variable) or not (counterparts(variable, target) or variable.option in ALIASES):
        return True
    # The variables of k3s and MicroK8s differ too much to ask for a counterpart of each.
    is_fleets = target in FLEETS and any(reader in FLEETS for reader in variable.readers)
    return is_fleets and any(_has_counterpart(one, host, target) for one in host.named(variable.prefix))


def _remedy(variable: Variable, host: Host, target: Target) -> str:
    if target.on_hosts and variable.option in ALIASES:
        return f"List the nodes in the inventory's group {variable.option}, and take the variable out."
    if target == K3S_ON_HOSTS and variable.option == "api_port":
        return "Set https-listen-port under servers in k3s_config."
    instead = counterparts(variable, target)
    remedy = f"Use {instead[0]}" if instead else "Take it out"
    if host.stated_distribution is None and variable.prefix not in ("evenkeel", target.distribution):
        return f"{remedy}, or set evenkeel_distribution to {variable.prefix}."
    return f"{remedy}."


def _spellings(host: Host, target: Target, option: str) -> dict[str, Any]:
    """Return the values of a count under its two names. A list or mapping such as k3s_servers is the user's own."""
    name, alias = target.variable(option), target.variable(ALIASES[option])
    found = {name: host.variables.get(name)}
    if not isinstance(host.value(alias), (list, Mapping)):
        found[alias] = host.variables.get(alias)
    return {name: value for name, value in found.items() if value is not None}


def _disagreeing(host: Host, target: Target) -> Iterator[str]:
    if not target.on_hosts:
        pairs = [_spellings(host, target, option) for option in ALIASES]
    elif "k3s_cluster" in host.groups:
        pairs = [{name: host.value(name) for name in names[:2] if host.value(name)} for names in NODE_GROUPS.values()]
    else:
        pairs = []
    for pair in pairs:
        if len(set(map(str, pair.values()))) > 1:
            said = " and ".join(f"{name} is {value}" for name, value in pair.items())
            first, *_others = pair
            yield f"{said}, but they are two names for one setting. Keep only {first}."


def _overruled(host: Host, target: Target) -> Iterator[str]:
    name = target.variable("name")
    if "evenkeel_cluster" in host.direct and name in host.variables:
        own, asked = host.value(name), host.value("evenkeel_cluster")
        if str(own) != str(asked):
            yield f"evenkeel_cluster is {asked}, but {name} is {own} and comes first. Use {name} alone."
    if "evenkeel_cluster_options" in host.direct:
        yield f"evenkeel_cluster_options is for molecule_create. Use the role {target.distribution}'s variables."
    if target.distribution == "k3s":
        runtime = host.value("k3s_runtime")
        if target.on_hosts and runtime not in (None, "host"):
            yield f"k3s_runtime is {runtime}, and this playbook works on hosts. Use evenkeel.kube.up for containers."
        if not target.on_hosts and "k3s_runtime" in host.direct and runtime != "container":
            yield f"k3s_runtime is {runtime}, and this playbook works on containers. Use evenkeel.kube.site for hosts."
