"""Giving a host its kernel modules, sysctls, firewall rules and packages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ..._core.commands import NOT_FOUND, CommandError, Completed, last_lines
from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import DeadlineError, KubeError
from ..model.system_facts import ANYWHERE, FORWARD_TO, INPUT, MODULES_FILE, SYSCTL_FILE, UFW, Rule
from ..preflight.setup import Setup
from .host import Host

_HEADER = "# Kubernetes needs these. Written by evenkeel.kube."
# iptables takes 15 ports in a rule, and a range counts as two.
_PORTS_PER_RULE = 7
_LOCKED = re.compile("Could not get lock|Unable to lock|Unable to acquire the dpkg|System management is locked")
_LOCK_PAUSE = 2
# zypper's ways to say that it has installed them: updates or a reboot are due, or some repository was skipped.
_ZYPPER_DONE = (0, 100, 101, 102, 103, 106)


def prepare(host: Host, setup: Setup, deadline: Deadline) -> None:
    """Does all that it can before it raises, since a member is better off with part of it."""
    jobs: list[Callable[[], object]] = [partial(_load, host, name, deadline) for name in setup.modules]
    jobs.append(partial(_keep, host, MODULES_FILE, {name: name for name in setup.boot_modules}))
    jobs += [partial(_raise_sysctl, host, name, value) for name, value in setup.sysctls.items()]
    lines = {name: f"{name} = {value}" for name, value in setup.boot_sysctls.items()}
    jobs.append(partial(_keep, host, SYSCTL_FILE, lines))
    commands = _ufw_commands if setup.firewall == UFW else _firewalld_commands
    jobs += [partial(host.run, argv, deadline) for argv in commands(setup.rules)]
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


def _load(host: Host, name: str, deadline: Deadline) -> None:
    done = host.run(["modprobe", "--", name], deadline, check=False)
    if done.status:
        hint = " Load it on the container's host." if host.has("/run/systemd/container") else ""
        raise KubeError(f"The kernel module {name} cannot be loaded: {last_lines(done.stderr).rstrip('.')}.{hint}")


def _keep(host: Host, path: str, lines: Mapping[str, str]) -> None:
    """Sets these lines, by name. The others stay: another role may need them on this host."""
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
        # In a container it is the host's to set. The next survey sees that, and preflight judges the value.
        if not host.has("/run/systemd/container"):
            raise KubeError(f"{name} cannot be set: {error.strerror}.") from error


def _ufw_commands(rules: Sequence[Rule]) -> Iterator[list[str]]:
    """Each adds its rule to the file and to the live chains, with no reload."""
    comment = ("comment", "evenkeel.kube")
    grouped: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        if rule.protocol:
            source = "any" if rule.network == ANYWHERE else rule.network
            grouped.setdefault((source, rule.protocol), []).append(rule.ports(":"))
        else:
            action = ["allow"] if rule.way == INPUT else ["route", "allow"]
            yield ["ufw", *action, "to" if rule.way == FORWARD_TO else "from", rule.network, *comment]
    for (source, protocol), ports in grouped.items():
        for start in range(0, len(ports), _PORTS_PER_RULE):
            listed = ",".join(ports[start : start + _PORTS_PER_RULE])
            yield ["ufw", "allow", "proto", protocol, "from", source, "to", "any", "port", listed, *comment]


def _firewalld_commands(rules: Sequence[Rule]) -> Iterator[list[str]]:
    """Everything twice, because a reload would flush the CNI's rules."""
    grouped: dict[tuple[str, str], list[str]] = {}
    for rule in rules:
        if not rule.protocol:
            key, value = ("trusted", "source"), rule.network
        elif rule.network == ANYWHERE:
            key, value = (rule.zone, "port"), f"{rule.ports()}/{rule.protocol}"
        else:
            port = f'port port="{rule.ports()}" protocol="{rule.protocol}"'
            key, value = (rule.zone, "rich-rule"), f'rule family="ipv4" source address="{rule.network}" {port} accept'
        grouped.setdefault(key, []).append(value)
    for (zone, kind), values in grouped.items():
        options = [f"--add-{kind}={value}" for value in values]
        # Of several options, one that succeeds hides those that fail, and a source fails if another zone has it.
        for batch in [[option] for option in options] if kind == "source" else [options]:
            for lasting in (["--permanent"], []):
                yield ["firewall-cmd", *lasting, *([f"--zone={zone}"] if zone else []), *batch]


def install_packages(
    host: Host, family: str, names: Sequence[str], deadline: Deadline, proxy: Mapping[str, str] | None = None
) -> None:
    if not names:
        return
    if any(name.startswith("-") for name in names):
        raise KubeError(f"Not all of these are names of packages: {', '.join(names)}.")
    env = proxy_variables(proxy or {})
    fine: tuple[int, ...] = (0,)
    if family == "debian":
        # One broken source fails the update, though the packages may well come from another.
        updated = _when_unlocked(host, ["apt-get", "update", "-q"], deadline, env)
        options = ["-o", "Dpkg::Options::=--force-confdef", "-o", "Dpkg::Options::=--force-confold"]
        done = _when_unlocked(host, ["apt-get", "install", "-qy", "--no-remove", *options, *names], deadline, env)
        if updated.status:
            done = Completed(done.status, done.stdout, f"{last_lines(updated.stderr, 3)}\n{last_lines(done.stderr, 5)}")
    elif family == "rhel":
        # Both wait for their lock themselves.
        done = host.run(["dnf", "install", "-y", *names], deadline, check=False, env=env)
        if done.status == NOT_FOUND:
            done = host.run(["yum", "install", "-y", *names], deadline, check=False, env=env)
    elif family == "suse":
        done, fine = (
            _when_unlocked(host, ["zypper", "--non-interactive", "install", *names], deadline, env),
            _ZYPPER_DONE,
        )
    else:
        raise KubeError(f"This system is not of the Debian, RHEL or SUSE family. Install {', '.join(names)} yourself.")
    if done.status not in fine:
        raise CommandError(
            f"{', '.join(names)} cannot be installed:\n{last_lines(done.stderr) or last_lines(done.text)}"
        )


def proxy_variables(proxy: Mapping[str, str]) -> dict[str, str]:
    """Package managers read the lower-case names."""
    return {spelling: value for name, value in proxy.items() for spelling in (name.upper(), name.lower())}


def _when_unlocked(host: Host, argv: Sequence[str], deadline: Deadline, env: Mapping[str, str]) -> Completed:
    """A new VM is often busy with its own updates. apt's option to wait does not cover `update`."""

    def run() -> Completed:
        # needrestart would otherwise restart services, which may be a node's.
        quiet = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_MODE": "l"}
        done = host.run(argv, deadline, check=False, env={**env, **quiet})
        said = f"{done.text}\n{done.stderr}"
        if done.status and _LOCKED.search(said) and "Permission denied" not in said:
            raise NotYetError(last_lines(said, 2))
        return done

    return deadline.poll(run, argv[0], _LOCK_PAUSE)
