"""Refuses a MicroK8s whose commands do not work with the host's sudo.

Up to 1.34 the classic snap's scripts call `sudo -E`, even as root. sudo-rs ignores that, so they lose their paths.
"""

from __future__ import annotations

from collections.abc import Iterator

from ....._core.errors import Problem, RefusalError
from ....._model.versions import numbers
from ....system.facts import has_sudo_rs
from ....system.host import Host
from .. import channels, layout

_WORKS_WITH_SUDO_RS = (1, 35)


def sudo_rs_problems(host: str, version: str, *, strict: bool) -> Iterator[Problem]:
    """Yields the problem of a host with sudo-rs, if it has one with this version or channel."""
    minor = channels.minor(version)
    if minor and not strict and numbers(f"{minor}.0") < _WORKS_WITH_SUDO_RS:
        message = f"The commands of MicroK8s {minor} do not work with sudo-rs, which is the sudo of {host}."
        remedy = "Use MicroK8s 1.35 or later, or run `update-alternatives --set sudo /usr/bin/sudo.ws` on the host."
        yield Problem("unsupported", message, remedy, host)


def check(host: Host) -> None:
    """Refuses if the installed snap has that problem."""
    if has_sudo_rs(host):
        strict = layout.manifest(host, "confinement") == "strict"
        for problem in sudo_rs_problems(host.hostname(), layout.manifest(host, "version"), strict=strict):
            raise RefusalError(problem)
