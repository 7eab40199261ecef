"""Finds the problems of a cluster's hosts that the user has to fix, because a run cannot."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ..._core.errors import Problem
from ..._model.node import Role
from ..model.system_facts import FORWARDING, INOTIFY_INSTANCES, INOTIFY_WATCHES
from . import lxc
from .firewall import MissingRules, contains
from .needs import Candidate, Needs

_ARCHITECTURES = ("amd64", "arm64")
_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_MOST_NAMED = 5
# etcd complains of a second; with a minute, a new certificate is not yet valid on the other host.
_WARNING_SKEW, _FATAL_SKEW = 2, 60
# An error below the first figure, a warning below the second. The kernel keeps part of a machine's nominal memory.
_DISK_MIB = (1024, 4096)
_WORKER_MEMORY_MIB = (200, 450)
_MEMORY_MIB = (400, 1700)
# A sysctl that cannot be raised: its code, and the value below which a node cannot work.
_READ_ONLY_SYSCTLS = {
    INOTIFY_INSTANCES: ("inotify_instances", 18),
    INOTIFY_WATCHES: ("inotify_watches", 0),
    FORWARDING: ("sysctl_read_only", 1),
}


def problems(candidates: Sequence[Candidate], needs: Needs, control_planes: int | None = None) -> list[Problem]:
    """Returns the errors and warnings of all these hosts.

    `control_planes` is how many the cluster is to have, if some of them are not among the candidates.
    """
    nodes = [one for one in candidates if one.role]
    found = [*_duplicates(nodes), *_clock_skew(nodes)]
    for one in candidates:
        own = chain(_platform(one), _modules(one, needs), _sysctls(one, needs), _memory_and_disk(one, needs))
        if one.role:
            own = chain(own, _address(one, needs), _ports(one, needs))
        if needs.unconfined_lxc:
            own = chain(lxc.problems(one), own)
        # A member's faults must not keep it from being healed.
        found += (replace(each, node=one.name, severity=each.severity if one.new else "warning") for each in own)
    found += _firewalls(nodes, needs)
    count = sum(one.role == Role.CONTROL_PLANE for one in nodes) if control_planes is None else control_planes
    if count and count % 2 == 0:
        message = f"{count} control planes tolerate no more failures than {count - 1}."
        found.append(Problem("even_control_planes", message, "Use an odd number.", None, "warning", count, count + 1))
    return found


def _severity(fatal: bool) -> str:
    return "error" if fatal else "warning"


def _duplicates(nodes: Sequence[Candidate]) -> Iterator[Problem]:
    """Yields a problem for each hostname, Node name, address or machine id that several hosts share."""
    rename = "Give each its own with `hostnamectl set-hostname`."
    renew = (
        "On each clone, delete /etc/machine-id and /var/lib/dbus/machine-id, run systemd-machine-id-setup, and reboot."
    )
    reported = set()
    for code, what, values, remedy in (
        ("duplicate_hostname", "hostname", [one.system.hostname for one in nodes], rename),
        ("duplicate_hostname", "Node name", [one.name for one in nodes], "Give each its own."),
        ("duplicate_address", "address", [one.address for one in nodes], "Give each its own in evenkeel_node_ip."),
        ("duplicate_machine_id", "machine id", [one.system.machine_id for one in nodes], renew),
    ):
        groups: dict[str, list[Candidate]] = {}
        for value, node in zip(values, nodes):
            groups.setdefault(value, []).append(node)
        for value, group in groups.items():
            if value and group[1:] and (key := (code, *(one.host for one in group))) not in reported:
                reported.add(key)
                group.sort(key=lambda one: not one.new)
                more = f" and {len(group) - _MOST_NAMED} more" if group[_MOST_NAMED:] else ""
                message = (
                    f"The hosts {', '.join(one.host for one in group[:_MOST_NAMED])}{more} share the {what} {value}."
                )
                yield Problem(code, message, remedy, group[0].name, _severity(group[0].new), value, f"a unique {what}")


def _clock_skew(nodes: Sequence[Candidate]) -> Iterator[Problem]:
    """Yields a problem for each host whose clock differs from the median.

    A clock was read at some time between our request and the reply. Only skew that holds for any such time counts.
    """
    timed = [one for one in nodes if one.system.clock]
    # The members' time is the cluster's, however many new hosts disagree.
    references = [one for one in timed if not one.new] or timed
    if not references:
        return
    lows = sorted(one.system.clock - one.answered_at for one in references)
    highs = sorted(one.system.clock - one.asked_at for one in references)
    # The controller's clock breaks a tie.
    middle = min((len(references) - 1) // 2, len(references) // 2, key=lambda index: abs(lows[index] + highs[index]))
    for one in timed:
        ahead = one.system.clock - one.answered_at - highs[middle]
        behind = lows[middle] - (one.system.clock - one.asked_at)
        seconds = int(max(ahead, behind))
        if seconds > _WARNING_SKEW:
            way = "ahead of" if ahead > behind else "behind"
            message = f"The clock of {one.host} is at least {seconds} seconds {way} the other hosts'."
            remedy = "Synchronise all hosts with chrony or systemd-timesyncd."
            severity = _severity(one.new and seconds > _FATAL_SKEW)
            yield Problem("clock_skew", message, remedy, one.name, severity, seconds, _WARNING_SKEW)


def _platform(one: Candidate) -> Iterator[Problem]:
    system = one.system
    if system.architecture and system.architecture not in _ARCHITECTURES:
        needed = " or ".join(_ARCHITECTURES)
        message, remedy = f"{one.host} runs on {system.architecture}, and nodes need {needed}.", "Use a 64-bit system."
        yield Problem("host_platform", message, remedy, found=system.architecture, needed=needed)
    if one.role and not system.systemd:
        message, remedy = f"{one.host} was not booted with systemd.", "Use a system that is."
        yield Problem("no_systemd", message, remedy, found="another init", needed="systemd")
    present = _CONTROLLERS if system.cgroup_controllers is None else system.cgroup_controllers
    missing = [name for name in _CONTROLLERS if name not in present]
    if missing:
        if system.container:
            remedy = "Enable them on the container's host, and delegate them to the container."
        elif system.pi_command_line:
            remedy = f"Add `cgroup_memory=1 cgroup_enable=memory` to the line in {system.pi_command_line}, and reboot."
        else:
            remedy = "Remove cgroup_disable from the kernel's command line, or use a kernel that has them, and reboot."
        message = f"{one.host} lacks these cgroup controllers: {', '.join(missing)}."
        yield Problem("cgroup_controllers", message, remedy, found=" ".join(present), needed=" ".join(_CONTROLLERS))


def _modules(one: Candidate, needs: Needs) -> Iterator[Problem]:
    for name in needs.modules:
        state = one.system.modules.get(name)
        if state is None:
            continue
        if state.loadable and (file := state.disabled_by or state.blacklisted_by):
            fatal = bool(state.disabled_by) and not state.loaded
            message = f"On {one.host}, {file} keeps the kernel module {name} from loading{'' if fatal else ' at boot'}."
            yield Problem("module_disabled", message, "Remove that line.", None, _severity(fatal), file, name)
        elif not state.loaded and not state.loadable:
            remedy = (
                "Load it on the container's host, and list it in /etc/modules-load.d there."
                if one.system.container
                else f"Install the modules of kernel {one.system.kernel}, or reboot if the kernel has been upgraded."
            )
            message = f"On {one.host}, the kernel module {name} is neither loaded, built in nor available."
            yield Problem("module_missing", message, remedy, found="missing", needed=name)


def _sysctls(one: Candidate, needs: Needs) -> Iterator[Problem]:
    for name, floor, state in needs.sysctls(one.system):
        if not state.writable and state.live is not None and state.live < floor:
            code, least = _READ_ONLY_SYSCTLS.get(name, ("sysctl_read_only", 0))
            message = f"On {one.host}, {name} is {state.live} and cannot be raised."
            where = "on the container's host" if one.system.container else "where /proc/sys is writable"
            remedy = f"Run `sysctl {name}={floor}` {where}; keep it in /etc/sysctl.d."
            yield Problem(code, message, remedy, None, _severity(state.live < least), state.live, floor)
        elif state.writable and state.later_file and (state.theirs or 0) < floor:
            message = f"On {one.host}, {state.later_file} sets {name} to {state.theirs} at each boot."
            yield Problem("sysctl_overridden", message, "Remove that line.", None, "warning", state.theirs, floor)


def _memory_and_disk(one: Candidate, needs: Needs) -> Iterator[Problem]:
    memory = _WORKER_MEMORY_MIB if one.role == Role.WORKER else _MEMORY_MIB
    disk = one.system.disk_mib.get(needs.data_folder)
    for code, what, found, (least, usual), remedy in (
        ("memory", "of memory", one.system.memory_mib, memory, "Give it more."),
        ("disk", f"free under {needs.data_folder}", disk, _DISK_MIB, "Free space there, or enlarge the disk."),
    ):
        if found is not None and found < usual:
            amount, needed = ("at least", least) if found < least else ("about", usual)
            message = f"{one.host} has only {found} MiB {what}, and needs {amount} {needed}."
            yield Problem(code, message, remedy, None, _severity(found < least), found, needed)


def _address(one: Candidate, needs: Needs) -> Iterator[Problem]:
    if one.prefix is None:
        owned = ", ".join(entry.partition("/")[0] for entry in one.system.addresses) or "none"
        wrong = f"does not have the address {one.address}" if one.address else "has no address for its Node"
        message = f"{one.host} {wrong}. Its IPv4 addresses: {owned}."
        remedy = "Set evenkeel_node_ip to an address of the host."
        yield Problem("address_not_on_host", message, remedy, found=owned, needed=one.address or "an IPv4 address")
        return
    for network in needs.ranges:
        if contains(network, one.address):
            message = f"The address {one.address} of {one.host} lies in {network}, which is for pods or Services."
            remedy = "Give the cluster another range, or the host another address."
            yield Problem("address_in_range", message, remedy, found=one.address, needed=f"one outside {network}")


def _ports(one: Candidate, needs: Needs) -> Iterator[Problem]:
    """Yields a problem for each port that a new node needs and another program holds."""
    if not one.new:
        return
    needed = {(number, need.protocol) for need in needs.ports if one.role in need.on for number in need.numbers}
    installed = any(holder.unit.startswith(needs.units) for holder in one.system.listeners)
    # A socket on one other address is in the way only if the distribution listens on all.
    blocking = ("", one.address, "127.0.0.1")
    for holder in sorted(one.system.listeners, key=lambda holder: holder.address not in blocking):
        # The kernel holds the port of a VXLAN device, which the distribution may well take over.
        tunnel = holder.protocol == "udp" and not holder.program
        # A socket also has no program if that has ended while the facts were gathered.
        ours = holder.unit.startswith(needs.units) or (tunnel and installed) or (one.rejoining and not holder.program)
        if (holder.port, holder.protocol) in needed and not ours:
            needed.remove((holder.port, holder.protocol))
            user = "a tunnel device" if tunnel else holder.program or "another program"
            message = f"On {one.host}, port {holder.port}/{holder.protocol} is taken by {user}."
            remedy = f"Stop {holder.unit}." if holder.unit.endswith(".service") else "Free it."
            fatal = not tunnel and holder.address in blocking
            yield Problem("port_clash", message, remedy, None, _severity(fatal), holder.port, "a free port")


def _firewalls(nodes: Sequence[Candidate], needs: Needs) -> Iterator[Problem]:
    """Yields a warning for each firewall that cannot be read, or that lacks rules and is outside --limit."""
    # Probes cannot tell whether a member's UDP ports are closed.
    missing_rules = MissingRules(nodes, needs) if any(one.new for one in nodes) else None
    for one in nodes:
        kind, error = one.system.firewall.kind, one.system.firewall.error
        if error:
            message = f"The rules of {kind} on {one.host} cannot be read, so no port is opened there: {error}"
            yield Problem("firewall_unreadable", message, f"Repair {kind}.", one.name, "warning", error, "its rules")
        elif missing_rules and not one.managed and (rules := missing_rules.for_host(one)):
            message = f"{kind} on {one.host} lacks {len(rules)} of the cluster's rules, and this run may not change it."
            remedy = f"Run again with {one.host} in --limit."
            yield Problem(
                "firewall_closed", message, remedy, one.name, "warning", f"{len(rules)} missing", "none missing"
            )
