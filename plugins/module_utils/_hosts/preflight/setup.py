"""Works out the kernel modules, sysctls and firewall rules that each host must be given."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..model.system_facts import (
    ANYWHERE,
    BRIDGE_SYSCTLS,
    FORWARD_FROM,
    FORWARD_TO,
    INPUT,
    UFW,
    VRRP,
    Module,
    Rule,
    Sysctl,
    SystemFacts,
)
from .firewall import MissingRules
from .needs import Candidate, Needs

_MOST_NAMED = 4
# A module that the facts do not cover is taken to be loadable, and modprobe will tell.
_UNKNOWN_MODULE = Module(loadable=True)


@dataclass(frozen=True)
class Setup:
    """The changes to make on one host, which `changes` describes for the user.

    A setup only adds things and raises values, so two setups that share a host cannot undo each other.
    """

    modules: tuple[str, ...] = ()
    boot_modules: tuple[str, ...] = ()
    sysctls: Mapping[str, int] = field(default_factory=dict)
    boot_sysctls: Mapping[str, int] = field(default_factory=dict)
    firewall: str = ""
    rules: tuple[Rule, ...] = ()
    changes: tuple[str, ...] = ()
    opens_firewall: bool = False


def plan_setups(candidates: Sequence[Candidate], needs: Needs) -> dict[str, Setup]:
    """Returns the setup of each host that needs one and that we may change, by its name in the inventory."""
    missing_rules = MissingRules(candidates, needs)
    # Like hosts share one tuple of rules, which can be long.
    texts: dict[int, tuple[str, ...]] = {}
    found = {}
    for candidate in candidates:
        if candidate.managed:
            rules = missing_rules.for_host(candidate)
            if id(rules) not in texts:
                texts[id(rules)] = tuple(_rule_texts(candidate.system.firewall.kind, rules))
            setup = _setup(candidate.system, needs, rules, texts[id(rules)])
            if setup.changes:
                found[candidate.host] = setup
    return found


def _setup(system: SystemFacts, needs: Needs, rules: tuple[Rule, ...], rule_texts: tuple[str, ...]) -> Setup:
    states = {name: system.modules.get(name, _UNKNOWN_MODULE) for name in needs.modules}
    ours = {name: state for name, state in states.items() if state.loadable and not state.disabled_by}
    modules = tuple(name for name, state in ours.items() if not state.loaded)
    boot_modules = tuple(name for name, state in ours.items() if not state.at_boot)
    live, boot = {}, {}
    for name, floor, state in needs.sysctls(system):
        appears = name in BRIDGE_SYSCTLS and "br_netfilter" in modules
        if state.writable and (state.live is not None or appears):
            # Newer kernels size some limits by memory, so the floor alone could lower one at the next boot.
            value = max(floor, state.live or 0, state.ours or 0, state.theirs or 0)
            if (state.live or 0) < floor:
                live[name] = value
            if not _survives_boot(state, floor):
                boot[name] = value
    changes = (
        *(f"load {name}" for name in modules),
        *(f"load {name} at boot" for name in boot_modules),
        *(f"set {name} to {value}" for name, value in live.items()),
        *(f"set {name} to {value} at boot" for name, value in boot.items()),
        *rule_texts,
    )
    return Setup(modules, boot_modules, live, boot, system.firewall.kind if rules else "", rules, changes, bool(rules))


def _survives_boot(state: Sysctl, floor: int) -> bool:
    if state.ours is None:
        return (state.theirs or 0) >= floor
    return state.ours >= max(floor, state.theirs or 0)


def _rule_texts(kind: str, rules: Sequence[Rule]) -> Iterator[str]:
    verbs = {INPUT: "trust", FORWARD_FROM: "forward from" if kind == UFW else "trust", FORWARD_TO: "forward to"}
    grouped: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        opened = "VRRP" if rule.protocol == VRRP else f"{rule.ports()}/{rule.protocol}"
        action = f"open {opened} to" if rule.protocol else verbs[rule.way]
        grouped.setdefault((action, rule.zone), []).append("anyone" if rule.network == ANYWHERE else rule.network)
    for (action, zone), networks in grouped.items():
        more = f" and {len(networks) - _MOST_NAMED} more" if networks[_MOST_NAMED:] else ""
        yield f"{action} {', '.join(networks[:_MOST_NAMED])}{more} in {kind}{f' (zone {zone})' if zone else ''}"
