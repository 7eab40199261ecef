"""Finding the variable that a misspelt name stands for."""

from __future__ import annotations

from .names import PREFIXES, Target, Variable, known

# Natural guesses at an option's name, which other roles may use as well.
_GUESSES = {
    "cluster": "name",
    "cluster_name": "name",
    "config_file": "config",
    "config_path": "config",
    "kubeconfig_path": "kubeconfig",
    "masters": "control_planes",
    "node_image": "image",
}
# From this length on, an option may have two typing errors.
_LONG = 12


def misspelt(name: str, target: Target) -> list[Variable]:
    """Return the variables that an unknown name differs from by a typing error, or by the prefix evenkeel_."""
    prefix, _, option = name.lower().partition("_")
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
    prefix, _, option = name.partition("_")
    if prefix not in ("evenkeel", "k3d", target.distribution):
        return []
    if option in ("distribution", "ignore_problems"):
        return [known()[f"evenkeel_{option}"]]
    if prefix != "k3d" and option not in _GUESSES:
        return []
    option = _GUESSES.get(option, option)
    if prefix == "k3d":
        # k3d_version is that of the program.
        meant = {"config": "k3s_k3d_config", "version": ""}.get(option, f"k3s_{option}")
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
