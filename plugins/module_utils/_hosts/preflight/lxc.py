"""Finds what an LXC system container lacks for MicroK8s. Only the machine that runs the container can give it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import PurePosixPath

from ..._core.errors import Problem
from ..model.system_facts import KUBELET_SYSCTLS
from .needs import Candidate

_RESTART = "on the container's host, and restart the container. With LXD, the command is lxc."


def problems(one: Candidate) -> Iterator[Problem]:
    """Yields a problem for each setting that the container lacks. Incus names the host after the container."""
    lxc, name = one.system.lxc, one.system.hostname
    if lxc is None:
        return
    if not lxc.privileged:
        message = f"{one.host} is an unprivileged container, in which MicroK8s cannot run."
        remedy = f"Run `incus config set {name} security.privileged=true security.nesting=true` {_RESTART}"
        yield Problem("container_unprivileged", message, remedy, found="unprivileged", needed="privileged")
    for path in lxc.missing_devices:
        device = f"{PurePosixPath(path).name} unix-char source={path} path={path}"
        remedy = f"Run `incus config device add {name} {device}` {_RESTART}"
        yield Problem("container_device", f"The container {one.host} lacks {path}.", remedy, found="none", needed=path)

    # One problem, since each `config set` replaces all the lines of raw.lxc.
    limits = {}
    if lxc.confined:
        limits["lxc.apparmor.profile=unconfined"] = "is confined by AppArmor"
    if lxc.lacks_mac_admin:
        limits["lxc.cap.drop="] = "lacks the capability to load AppArmor profiles"
    if lxc.read_only_sysctls:
        settings = ", ".join(f"{sysctl}={KUBELET_SYSCTLS[sysctl]}" for sysctl in lxc.read_only_sysctls)
        limits["lxc.mount.auto=proc:rw sys:rw cgroup:rw"] = f"cannot set the kubelet's sysctls ({settings})"
    if limits:
        message = f"The container {one.host} {', and '.join(limits.values())}."
        lines = ", ".join(f"`{line}`" for line in limits)
        remedy = f"Add {lines} to raw.lxc, each as a line, with `incus config edit {name}` {_RESTART}"
        yield Problem("container_confined", message, remedy, found="confined", needed="; ".join(limits))
