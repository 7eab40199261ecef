"""Finding the variable that a misspelt name stands for."""

from __future__ import annotations

import re

from .names import MICROK8S, PREFIXES, Target, Variable, known

# Natural guesses at an option's name, which other roles may use as well.
_GUESSES = {
    "cluster": "name",
    "cluster_name": "name",
    "config_file": "config",
    "config_path": "config",
    "kubeconfig_file": "kubeconfig",
    "kubeconfig_path": "kubeconfig",
    "node_image": "image",
    **dict.fromkeys(("extra_mounts", "volumes", "extra_volumes"), "mounts"),
    **dict.fromkeys(("extra_ports", "port_mappings", "extra_port_mappings"), "ports"),
    **dict.fromkeys(("k8s_version", "kube_version", "kubernetes_version", "cluster_version"), "version"),
    **dict.fromkeys(("api_server_port", "apiserver_port"), "api_port"),
    **dict.fromkeys(("api_server_address", "apiserver_address"), "api_address"),
}
# A number of nodes, as in worker_count, num_masters or agent_nodes, and the option for each word in the middle.
_COUNT = re.compile(r"(?:num_|number_of_)?(\w+?)s?(?:_nodes?)?(?:_count|_num|_replicas)?")
_COUNTED = {
    **dict.fromkeys(("control_plane", "controlplane", "master"), "control_planes"),
    **dict.fromkeys(("worker", "node"), "workers"),
    "server": "servers",
    "agent": "agents",
}
# From this length on, an option may have two typing errors.
_LONG = 12


def misspelt(name: str, target: Target) -> list[Variable]:
    """Return the variables that an unknown name differs from by a typing error, or by the prefix evenkeel_."""
    prefix, _underscore, option = name.lower().partition("_")
    # Not so for the short prefixes, where k8s_version would pass for k3s_version.
    prefix = "evenkeel" if _within(1, prefix, "evenkeel") else prefix
    if prefix not in PREFIXES:
        return []
    prefixes = {prefix, target.distribution} if prefix == "evenkeel" else {prefix}
    found = [
        variable
        for variable in known().values()
        if variable.prefix in prefixes and _within(1 + (len(option) >= _LONG), option, variable.name.partition("_")[2])
    ]
    return sorted(found, key=lambda variable: variable.prefix != prefix)


def guessed(name: str, target: Target) -> list[Variable]:
    """Return the variables that an unknown name is another word for, or has with another prefix."""
    prefix, _underscore, option = name.partition("_")
    if prefix not in ("evenkeel", "k3d", target.distribution):
        return []
    if option in ("distribution", "ignore_problems"):
        return [known()[f"evenkeel_{option}"]]
    count = _COUNT.fullmatch(option)
    guess = _GUESSES.get(option) or (_COUNTED.get(count[1]) if count else None)
    if prefix != "k3d" and not guess:
        return []
    if guess == "version" and target == MICROK8S:
        return [known()["microk8s_channel"]]
    option = guess or option
    if prefix == "k3d":
        # k3d_version is that of the program.
        meant = {"config": "k3s_k3d_config", "version": "k3s_version" if guess else ""}.get(option, f"k3s_{option}")
    else:
        meant = target.config_file if option == "config" and not target.on_hosts else target.variable(option)
    return [known()[meant]] if meant in known() else []


def _within(errors: int, one: str, other: str) -> bool:
    """Return whether so many added, missing, wrong or swapped letters make one word of the other."""
    while one and other and one[0] == other[0]:
        one, other = one[1:], other[1:]
    if one == other:
        return True
    if not errors:
        return False
    rests = ((one[1:], other), (one, other[1:]), (one[1:], other[1:]), (one[1:2] + one[:1] + one[2:], other))
    return any(_within(errors - 1, *rest) for rest in rests)
