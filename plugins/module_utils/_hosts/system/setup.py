"""Gives this host the kernel modules, sysctls and firewall rules that preflight found it to lack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ..._core.commands import last_lines
from ..._core.deadline import Deadline
from ..._core.errors import DeadlineError, KubeError
from ..model.system_facts import ANYWHERE, FORWARD_TO, INPUT, MODULES_FILE, SYSCTL_FILE, UFW, VRRP, Rule
from ..preflight.setup import Setup
from .host import Host

_HEADER = "# Kubernetes needs these. Written by evenkeel.kube."
_UFW_COMMENT = ("comment", "evenkeel.kube")
# iptables takes 15 ports in a rule, and a range counts as two.
_PORTS_PER_RULE = 7


def prepare(host: Host, setup: Setup, deadline: Deadline) -> None:
    """Applies a setup. It does all that it can before it raises, since a member is better off with a part of it."""
    jobs: list[Callable[[], object]] = [partial(_load_module, host, name, deadline) for name in setup.modules]
    jobs.append(partial(_set_lines, host, MODULES_FILE, {name: name for name in setup.boot_modules}))
    jobs += [partial(_raise_sysctl, host, name, value) for name, value in setup.sysctls.items()]
    lines = {name: f"{name} = {value}" for name, value in setup.boot_sysctls.items()}
    jobs.append(partial(_set_lines, host, SYSCTL_FILE, lines))
    commands = _ufw_commands if setup.firewall == UFW else _firewalld_commands
    in_ufw = [rule for rule in setup.rules if rule.protocol == VRRP and setup.firewall == UFW]
    jobs += [partial(host.run, argv, deadline) for argv in commands([one for one in setup.rules if one not in in_ufw])]
    jobs += [partial(_open_vrrp_in_ufw, host, rule.network, deadline) for rule in in_ufw]
    failures = []
    for job in jobs:
        try:
            job()
        except DeadlineError:
            raise
        except KubeError as error:
            failures.append(str(error))
    if failures:
        raise KubeError("\n".join(dict.fromkeys(failures)))


def _load_module(host: Host, name: str, deadline: Deadline) -> None:
    done = host.run(["modprobe", "--", name], deadline, check=False)
    if done.status:
        hint = " Load it on the container's host." if host.has("/run/systemd/container") else ""
        raise KubeError(f"The kernel module {name} cannot be loaded: {last_lines(done.stderr).rstrip('.')}.{hint}")


def _set_lines(host: Host, path: str, lines: Mapping[str, str]) -> None:
    """Sets these lines of a file, by name. The other lines stay, since another role may need them on this host."""
    if lines:
        old = (host.read(path) or _HEADER).splitlines()
        kept = [line for line in old if line.partition("=")[0].strip() not in lines]
        host.write(path, "\n".join((*kept, *lines.values(), "")), 0o644)


def _raise_sysctl(host: Host, name: str, value: int) -> None:
    file = host.path(f"/proc/sys/{name.replace('.', '/')}")
    try:
        if int(file.read_text()) < value:
            file.write_text(f"{value}\n")
    except FileNotFoundError:
        # Its module did not load, which is reported, or shows it only outside this container.
        return
    except OSError as error:
        # In a container it is the host's to set. The next facts show that, and preflight checks the value.
        if not host.has("/run/systemd/container"):
            raise KubeError(f"{name} cannot be set: {error.strerror}.") from error


def _ufw_commands(rules: Sequence[Rule]) -> Iterator[list[str]]:
    """Yields the commands that add these rules, to ufw's file and to the live chains, with no reload."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        if rule.protocol:
            source = "any" if rule.network == ANYWHERE else rule.network
            grouped.setdefault((source, rule.protocol), []).append(rule.ports(":"))
        else:
            action = ["allow"] if rule.way == INPUT else ["route", "allow"]
            yield ["ufw", *action, "to" if rule.way == FORWARD_TO else "from", rule.network, *_UFW_COMMENT]
    for (source, protocol), ports in grouped.items():
        for start in range(0, len(ports), _PORTS_PER_RULE):
            listed = ",".join(ports[start : start + _PORTS_PER_RULE])
            yield ["ufw", "allow", "proto", protocol, "from", source, "to", "any", "port", listed, *_UFW_COMMENT]


def _open_vrrp_in_ufw(host: Host, network: str, deadline: Deadline) -> None:
    """Lets in VRRP from other control planes. A ufw before 0.36.2 cannot name it, and lets in all that they send."""
    done = host.run(["ufw", "allow", "proto", VRRP, "from", network, *_UFW_COMMENT], deadline, check=False)
    if done.status:
        only = () if "Unsupported protocol" in done.stderr else ("proto", VRRP)
        host.run(["ufw", "allow", *only, "from", network, *_UFW_COMMENT], deadline)


def _firewalld_commands(rules: Sequence[Rule]) -> Iterator[list[str]]:
    """Yields the commands that add these rules, once permanently and once live.

    A reload would flush the CNI's rules.
    """
    grouped: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        if not rule.protocol:
            key, value = ("trusted", "source"), rule.network
        elif rule.network == ANYWHERE:
            key, value = (rule.zone, "port"), f"{rule.ports()}/{rule.protocol}"
        else:
            port = f'port port="{rule.ports()}" protocol="{rule.protocol}"'
            port = f'protocol value="{VRRP}"' if rule.protocol == VRRP else port
            source = f'family="ipv{6 if ":" in rule.network else 4}" source address="{rule.network}"'
            key, value = (rule.zone, "rich-rule"), f"rule {source} {port} accept"
        grouped.setdefault(key, []).append(value)
    for (zone, kind), values in grouped.items():
        options = [f"--add-{kind}={value}" for value in values]
        # Of several options, one that succeeds hides those that fail, and a source fails if another zone has it.
        for batch in [[option] for option in options] if kind == "source" else [options]:
            for lasting in (["--permanent"], []):
                yield ["firewall-cmd", *lasting, *([f"--zone={zone}"] if zone else []), *batch]
