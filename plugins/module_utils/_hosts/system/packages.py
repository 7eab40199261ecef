"""Installs packages on this host with apt, dnf, yum or zypper."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ..._core.commands import NOT_FOUND, CommandError, Completed, last_lines
from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError
from .host import Host

_LOCKED = re.compile("Could not get lock|Unable to lock|Unable to acquire the dpkg|System management is locked")
_LOCK_PAUSE = 2
# zypper's ways to say that it has installed them: updates or a reboot are due, or some repository was skipped.
_ZYPPER_DONE = (0, 100, 101, 102, 103, 106)


def install_packages(
    host: Host, family: str, names: Sequence[str], deadline: Deadline, proxy: Mapping[str, str] | None = None
) -> None:
    """Installs packages with the package manager of this family of systems: debian, rhel or suse."""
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
    """Returns the proxy's variables in both upper and lower case, since package managers read the latter."""
    return {spelling: value for name, value in proxy.items() for spelling in (name.upper(), name.lower())}


def _when_unlocked(host: Host, argv: Sequence[str], deadline: Deadline, env: Mapping[str, str]) -> Completed:
    """Runs a package manager, and tries again while another process holds its lock.

    A new VM is often busy with its own updates, and apt's option to wait does not cover `update`.
    """

    def run() -> Completed:
        # needrestart would otherwise restart services, which may be a node's.
        quiet = {"DEBIAN_FRONTEND": "noninteractive", "NEEDRESTART_MODE": "l"}
        done = host.run(argv, deadline, check=False, env={**env, **quiet})
        said = f"{done.text}\n{done.stderr}"
        if done.status and _LOCKED.search(said) and "Permission denied" not in said:
            raise NotYetError(last_lines(said, 2))
        return done

    return deadline.poll(run, argv[0], _LOCK_PAUSE)
