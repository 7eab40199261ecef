"""Installs, refreshes, holds and removes the snap, through snapd's socket and the `snap` command."""

from __future__ import annotations

import http.client
import json
import re
import socket
import time
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

from ....._core.codec import Data
from ....._core.commands import NOT_FOUND, CommandError, last_lines
from ....._core.deadline import Deadline, NotYetError
from ....._core.errors import KubeError
from ....system.host import Host
from ....system.packages import install_packages
from ....system.systemd import UNITS, reload_units
from ...base import STAGED
from ..layout import COMMON, NAME, OURS
from . import lxc

_SOCKET = "/run/snapd.socket"
_PROXY_FILE = f"{OURS}/proxy.env"
_PROXY_DROP_IN = f"{UNITS}/snapd.service.d/evenkeel-proxy.conf"
# MicroK8s's containerd imports the archives here. The documented common/sideload is read only by the install hook.
_SIDELOAD = f"{COMMON}/etc/sideload"
_BUSY = ("change in progress", "changes in progress", "cannot communicate with server", "too early for operation")
_ASK_SECONDS = 20
_RISKS = ("edge", "beta", "candidate", "stable")
# snapd shows "forever" as a date about 290 years ahead.
_FOREVER_YEARS = 100


def snap_name(file: str) -> str:
    """Returns the name of the snap in a file, which `snap download` calls NAME_REVISION.snap by default."""
    return PurePosixPath(file).stem.partition("_")[0]


def is_held(described: Data) -> bool:
    """Returns whether the snap, as `describe` gives it, is held back from refreshes for ever."""
    year = str(described.get("hold", ""))[:4]
    return year.isdigit() and int(year) > time.gmtime().tm_year + _FOREVER_YEARS


class Snapd:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host = host
        self._deadline = deadline

    def describe(self, name: str = NAME) -> Data:
        """Returns what snapd knows of an installed snap, or nothing. `snap list` would cut the channel short."""
        return dict(self._get(f"/v2/snaps/{name}") or {})

    def version_on(self, channel: str) -> str:
        """Returns the store's version on a channel. A risk with no release has that of the next safer one."""
        offers = (self._get(f"/v2/find?name={NAME}") or [{}])[0].get("channels", {})
        track, _slash, risk = channel.partition("/")
        names = [f"{track}/{each}" for each in _RISKS[_RISKS.index(risk) :]] if risk in _RISKS else [channel]
        version = next((offers[name]["version"] for name in names if name in offers), "")
        if not version:
            raise KubeError(f"The store lists no channel {channel}.")
        return str(version)

    def _get(self, path: str) -> Any:
        deadline = self._deadline.within(_ASK_SECONDS)

        def ask() -> Any:
            connection = http.client.HTTPConnection("localhost")
            try:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(deadline.remaining + 0.1)
                connection.sock.connect(str(self._host.path(_SOCKET)))
                connection.request("GET", path)
                reply = json.load(connection.getresponse())
            except (OSError, ValueError, http.client.HTTPException) as error:
                raise NotYetError(str(error)) from error
            finally:
                connection.close()
            if reply["type"] == "error" and reply["result"].get("kind") != "snap-not-found":
                raise NotYetError(reply["result"].get("message", "it reports an error"))
            return None if reply["type"] == "error" else reply["result"]

        return deadline.poll(ask, "snapd")

    def run(self, *words: str) -> None:
        """Runs `snap`, and tries again while snapd is busy."""

        def attempt() -> None:
            done = self._host.run(["snap", *words], self._deadline, check=False)
            said = last_lines(done.stderr or done.text)
            if done.status and any(sign in " ".join(said.split()) for sign in _BUSY):
                raise NotYetError(said)
            if done.status:
                raise CommandError(f"snap {words[0]} failed:\n{said}")

        self._deadline.poll(attempt, f"snap {words[0]}", 2)

    def provide(self, family: str, proxy: Mapping[str, str]) -> None:
        """Installs and starts snapd. It installs sudo too, which the snap's scripts call even as root."""
        host, deadline = self._host, self._deadline
        asked = {"snapd": ["snap", "--help"], "sudo": ["sudo", "-V"]}
        missing = [name for name, argv in asked.items() if host.run(argv, deadline, check=False).status == NOT_FOUND]
        fuse = lxc.missing_packages(host, family)
        try:
            install_packages(host, family, [*fuse, *missing], deadline, proxy)
        except CommandError as error:
            where = {"rhel": "EPEL", "suse": "the repository system:snappy"}.get(family)
            raise CommandError(
                f"{error}\nOn this system, snapd comes from {where}." if where else str(error)
            ) from error
        if fuse and "snapd" not in missing:
            # Having failed to mount a snap when it started, it refuses all changes.
            host.run(["systemctl", "try-restart", "snapd.service"], deadline)
        host.run(["systemctl", "enable", "--now", "snapd.socket"], deadline)
        if family == "suse":
            host.run(["systemctl", "enable", "--now", "snapd.apparmor.service"], deadline, check=False)
        if family != "debian" and not host.path("/snap").is_symlink() and not host.has("/snap"):
            host.path("/snap").symlink_to("var/lib/snapd/snap")
        self.run("wait", "system", "seed.loaded")

    def install(self, channel: str) -> None:
        options = [*([] if "-strict" in channel else ["--classic"]), *([f"--channel={channel}"] if channel else [])]
        self.run("install", NAME, *options)

    def refresh(self, channel: str) -> None:
        """Refreshes the snap to a channel. A hold does not prevent that, and stays."""
        local = str(self.describe().get("revision", "")).startswith("x")
        self.run("refresh", NAME, f"--channel={channel}", *(["--amend"] if local else []))

    def stage_files(self, files: Iterable[str]) -> str:
        """Returns the version of MicroK8s among the files that the controller has sent."""
        file = next(name for name in files if name.endswith(".snap") and snap_name(name) == NAME)
        shown = self._host.run(["snap", "info", f"{STAGED}/{file}"], self._deadline).text
        version = re.search(r"(?m)^version: +(\S+)", shown)
        if version is None:
            raise KubeError(f"snap info gives no version for {file}.")
        return version[1]

    def install_files(self, files: Iterable[str], *, anew: bool = False) -> None:
        """Installs the snaps that the controller has sent, in the order in which they need each other.

        Image archives are put in place first, since the snap needs them as soon as it starts.
        """
        names = sorted(files, key=lambda file: (snap_name(file) == NAME, snap_name(file) != "snapd"))
        for file in (name for name in names if name.endswith(".tar")):
            self._host.copy(self._host.path(f"{STAGED}/{file}"), f"{_SIDELOAD}/{file}")
        for file in (name for name in names if name.endswith(".snap")):
            if self.describe(snap_name(file)) and not (anew and snap_name(file) == NAME):
                continue
            assertion = f"{file.removesuffix('.snap')}.assert"
            if assertion in names:
                self.run("ack", f"{STAGED}/{assertion}")
            # snapd only warns of --classic for a strict snap.
            options = ["--classic"] if snap_name(file) == NAME else []
            self.run("install", f"{STAGED}/{file}", *options, *([] if assertion in names else ["--dangerous"]))

    def hold(self, *, held: bool) -> None:
        if is_held(self.describe()) == held:
            return
        try:
            self.run("refresh", "--hold=forever" if held else "--unhold", NAME)
        except CommandError as error:
            raise KubeError(f"{error}\nHolding needs snapd 2.58. Upgrade it, or set microk8s_hold: false.") from error

    def remove(self) -> None:
        if self._host.has(_SOCKET) and self.describe():
            self.run("remove", NAME, "--purge")

    def proxy(self) -> dict[str, str]:
        return dict(line.partition("=")[::2] for line in (self._host.read(_PROXY_FILE) or "").splitlines())

    def set_proxy(self, variables: Mapping[str, str]) -> None:
        """Gives snapd a proxy through a private file. `snap set system` would show a password to every user."""
        host = self._host
        if self.proxy() == variables and host.has(_PROXY_DROP_IN) == bool(variables):
            return
        if variables:
            host.write(_PROXY_FILE, "".join(f"{name}={value}\n" for name, value in variables.items()))
            host.write(_PROXY_DROP_IN, f"[Service]\nEnvironmentFile=-{_PROXY_FILE}\n", 0o644)
        else:
            host.remove(_PROXY_FILE)
            host.remove(_PROXY_DROP_IN)
        reload_units(host, self._deadline)
        host.run(["systemctl", "try-restart", "snapd.service"], self._deadline, check=False)
