"""Starts the snap's services, finds and repairs what stops them, and keeps systemd from giving up on them."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_network
from pathlib import PurePosixPath

from ....._core.commands import CommandError
from ....._core.deadline import Deadline, in_parallel
from ....._core.errors import KubeError
from ....._model.damaged_files import damage_of
from ....._model.programs import Program, ProgramError
from ....system.host import Host
from ....system.systemd import UNITS, Unit, reload_units
from .. import layout
from ..layout import (
    AGENT,
    ARGS,
    CERTS,
    CONTAINERD,
    DATA,
    DB,
    DQLITE,
    KUBELITE,
    LOCKS,
    NAME,
    OURS,
    PROXY,
    SNAP,
    unit_name,
)
from . import config_text, credentials, fencing, lxc
from .snapd import Snapd

_SAVED = f"{OURS}/args"
_SAVER = f"{OURS}/save-args"
_PROVIDER = f"{ARGS}/traefik/provider.yaml"
# Each args file's daemon, and a pattern that the file matches unless a power cut has emptied it. Its size would not
# tell, since the snap adds flags even to an empty file.
_ARGS_FILES = {
    "kubelite": (KUBELITE, "-args-file"),
    "kubelet": (KUBELITE, "--kubeconfig"),
    "kube-proxy": (KUBELITE, "--kubeconfig|--config"),
    "kube-apiserver": (KUBELITE, "--etcd-servers"),
    "kube-controller-manager": (KUBELITE, "--kubeconfig"),
    "kube-scheduler": (KUBELITE, "--kubeconfig|--config"),
    "containerd": (CONTAINERD, "--config"),
    "containerd-template.toml": (CONTAINERD, "plugins"),
    "k8s-dqlite": (DQLITE, "--storage-dir"),
    "cluster-agent": (AGENT, "--bind"),
    "apiserver-proxy": (PROXY, "--kubeconfig"),
}
_CONTROL_PLANE_FILES = ("kube-apiserver", "kube-controller-manager", "kube-scheduler")
_WORKER_FLAGS = {
    "--client-ca-file": "${SNAP_DATA}/certs/ca.remote.crt",
    "--node-labels": "microk8s.io/cluster=true,node.kubernetes.io/microk8s-worker=microk8s-worker",
}
_HAS_NFTABLES = (1, 31)
_HEADER = "# Written by evenkeel.kube.\n"
# Restart= stays as it is, because the daemons that a node does not need end at once.
_NO_START_LIMIT = f"{_HEADER}[Unit]\nStartLimitIntervalSec=0\n\n[Service]\nRestartSec=5\n"
_SAVER_HEAD = f"""\
{_HEADER}# Copies the intact args files and credentials at each start, since add-ons and renewals change them too.
umask 077
mkdir -p {_SAVED} {credentials.SAVED} || exit
is_start_of() {{
    head -c "$(wc -c <"$1")" "$2" 2>/dev/null | cmp -s - "$1"
}}
copy() {{
    # A crash may leave zeros in the place of a file's end.
    tr -d '\\000' <"$1" | cmp -s - "$1" || return 0
    cp "$1" "$2.new" && sync "$2.new" && mv "$2.new" "$2"
}}
save() {{
    grep -Eqs -e "$2" "{ARGS}/$1" && ! cmp -s "{ARGS}/$1" "{_SAVED}/$1" || return 0
    # One that ends in the middle of a line of its copy has been cut off.
    [ -n "$(tail -c 1 "{ARGS}/$1")" ] && is_start_of "{ARGS}/$1" "{_SAVED}/$1" || copy "{ARGS}/$1" "{_SAVED}/$1"
}}
for file in {CERTS}/*.crt {CERTS}/*.key {DATA}/credentials/*.config \\
    {DB}/cluster.crt {DB}/cluster.key {DB}/info.yaml; do
    saved="{credentials.SAVED}/${{file##*/}}"
    grep -Eqs -e '^-----END .*-----|client-key|token:|^Role: ' "$file" || continue
    is_start_of "$file" "$saved" || copy "$file" "$saved"
done
"""
DROP_IN_FILES = {
    **{f"{UNITS}/{unit_name(daemon)}.d/evenkeel.conf": _NO_START_LIMIT for daemon in (CONTAINERD, AGENT, PROXY)},
    f"{UNITS}/{unit_name(DQLITE)}.d/evenkeel.conf": f"{_NO_START_LIMIT}{fencing.DROP_IN}",
    **fencing.FILES,
    f"{UNITS}/{unit_name(KUBELITE)}.d/evenkeel.conf": f"{_NO_START_LIMIT}ExecStartPre=-/bin/sh {_SAVER}\n",
    _SAVER: _SAVER_HEAD + "".join(f"save {name} '{sign}'\n" for name, (_daemon, sign) in _ARGS_FILES.items()),
}


@dataclass(frozen=True)
class Fault:
    """Something that keeps the node from working, and how to repair it."""

    text: str
    # None if starting the services is all it takes.
    repair: Callable[[], object] | None = None
    # The daemon that must be restarted afterwards.
    daemon: str = ""


class Services:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host = host
        self._deadline = deadline

    def unit(self, daemon: str) -> Unit:
        return Unit(self._host, unit_name(daemon))

    def control(self, verb: str, *daemons: str) -> None:
        self._host.run(["systemctl", verb, *map(unit_name, daemons)], self._deadline)

    def arguments(self, name: str) -> str:
        """Returns the text of an args file, or of our copy if the file has been emptied."""
        text = self._host.read(f"{ARGS}/{name}") or ""
        return (self._host.read(f"{_SAVED}/{name}") or text) if self._damage(name) else text

    def flag(self, file: str, name: str) -> str:
        """Returns the value of a flag in an args file, or ""."""
        return config_text.flag(self.arguments(file), name)

    def api_port(self) -> int:
        port = self.flag("kube-apiserver", "--secure-port")
        return int(port) if port.isdigit() else layout.API_PORT

    def has_drop_ins(self) -> bool:
        return all(self._host.read(path) == content for path, content in DROP_IN_FILES.items())

    def install_drop_ins(self) -> None:
        """Installs the systemd drop-ins that lift the limit on restarts, copy the args files and fence dqlite.

        In an LXC container, another loads the snap's AppArmor profiles at boot.
        """
        for_lxc = {} if lxc.loads_profiles_at_boot(self._host) else lxc.BOOT_FILES
        if self.has_drop_ins() and not for_lxc:
            return
        for path, content in {**DROP_IN_FILES, **for_lxc}.items():
            self._host.write(path, content, 0o644)
        reload_units(self._host, self._deadline)
        self._host.run(["sh", _SAVER], self._deadline)
        if self.unit(DQLITE).state(self._deadline).service.running:
            self._host.run(["systemctl", "start", fencing.WATCH], self._deadline)

    def remove_drop_ins(self) -> None:
        for path in (*DROP_IN_FILES, *lxc.BOOT_FILES):
            self._host.remove(path)
            folder = self._host.path(str(PurePosixPath(path).parent))
            if folder.name.endswith(".d") and folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
        for saved in (_SAVED, credentials.SAVED):
            shutil.rmtree(self._host.path(saved), ignore_errors=True)
        reload_units(self._host, self._deadline)

    def faults(self) -> tuple[str, ...]:
        return tuple(fault.text for fault in (*self._repairable_faults(()), *self._unit_faults()))

    def has_damaged_files(self) -> bool:
        return bool(self._damaged_args() or credentials.repairable(self._host))

    def restore_files(self) -> None:
        """Replaces each damaged args file with our copy, or with the snap's default, and the credentials likewise."""
        for path in credentials.repairable(self._host):
            credentials.restore(self._host, path)
        for name in self._damaged_args():
            self._restore(name)

    def start(self, servers: Sequence[str], *, restart: bool) -> None:
        """Repairs all faults and starts the services. A restart leaves dqlite running, so it never costs quorum.

        `microk8s start` would do nothing on a worker.
        """
        needed, causes = layout.daemons(self._host), list(self._repairable_faults(servers))
        restored = credentials.repairable(self._host)
        for cause in causes:
            if cause.repair:
                cause.repair()
        # These two read the same credentials as kubelite.
        readers = {AGENT, PROXY} if restored else set()
        stale = {cause.daemon for cause in causes} | readers | ({CONTAINERD, PROXY, KUBELITE} if restart else set())
        if stale.intersection(needed):
            self.control("stop", *stale.intersection(needed))
        self._host.run(["systemctl", "reset-failed", *map(unit_name, needed)], self._deadline, check=False)
        try:
            Snapd(self._host, self._deadline).run("start", "--enable", NAME)
        except CommandError:
            self._check_containerd()
            raise

    def _check_containerd(self) -> None:
        """Raises containerd's own error if it has crashed. `snap start` waits for it, and only says that it failed."""
        unit = self.unit(CONTAINERD)
        service = unit.state(self._deadline).service
        run = None if service.running else unit.last_run(self._deadline)
        if run and run.failure:
            # A run that finds nothing wrong would have to compile them.
            from ....._diagnostics.fatal_lines import fatal_line
            from ....model.health import SITE

            line = fatal_line(run.log, ended=True) or run.failure
            raise ProgramError([Program(CONTAINERD, self._host.hostname(), False, service.restarts, line)], SITE)

    def needs_nftables(self) -> bool:
        """Returns whether kubelite has died for lack of ip_tables. A kernel may well do without that module."""
        host, release = self._host, re.findall("[0-9]+", layout.manifest(self._host, "version"))
        if host.has("/sys/module/ip_tables") or self.flag("kube-proxy", "--proxy-mode"):
            return False
        state = self.unit(KUBELITE).state(self._deadline)
        if tuple(map(int, release)) < _HAS_NFTABLES or not (state.failed or state.service.restarts):
            return False
        argv = ["journalctl", "--unit", unit_name(KUBELITE), "--boot", "--lines", "2000", "--output", "cat"]
        return "Module ip_tables not found" in host.run(argv, self._deadline, check=False).text

    def _repairable_faults(self, servers: Sequence[str]) -> Iterator[Fault]:
        host = self._host
        if not (host.has("/proc/sys/net/netfilter/nf_conntrack_max") or host.has("/sys/module/nf_conntrack")):
            load = partial(host.run, ["modprobe", "nf_conntrack"], self._deadline)
            yield Fault("the kernel module nf_conntrack is not loaded", load, KUBELITE)
        if lxc.lacks_profiles(host):
            yield Fault("its AppArmor profiles are not loaded", partial(lxc.load_profiles, host, self._deadline))
        for name in self._damaged_args():
            yield Fault(f"args/{name} {self._damage(name)}", partial(self._restore, name), _ARGS_FILES[name][0])
        for path, how in credentials.repairable(host).items():
            text, restore = f"{path.removeprefix(f'{DATA}/')} {how}", partial(credentials.restore, host, path)
            yield Fault(text, restore, KUBELITE)
        if layout.is_worker(host) and not config_text.lists_servers(host.read(_PROVIDER) or ""):
            yield Fault("its list of control planes is empty", partial(self._write_control_planes, servers), PROXY)
        elif layout.is_worker(host) and servers and self._has_lost_track_of(servers):
            yield Fault("its list of control planes is outdated", partial(self._write_control_planes, servers), PROXY)
        if self.needs_nftables():
            yield Fault("kube-proxy needs nftables, as the kernel has no ip_tables", self._use_nftables, KUBELITE)
        if layout.locked(host, "stopped.lock"):
            yield Fault("microk8s stop has switched it off", partial(host.remove, f"{LOCKS}/stopped.lock"))

    def _has_lost_track_of(self, servers: Sequence[str]) -> bool:
        """Returns whether a worker's API proxy lists none of them. It learns of new ones only from those it lists."""
        # A user who turns the refresh off has put a load balancer in the list.
        refreshes = not re.fullmatch("(0+[a-z]*)+", self.flag(PROXY, "--refresh-interval"))
        return refreshes and not config_text.lists_any_of(self._host.read(_PROVIDER) or "", servers)

    def _unit_faults(self) -> Iterator[Fault]:
        needed = layout.daemons(self._host)
        states = dict(zip(needed, in_parallel(lambda daemon: self.unit(daemon).state(self._deadline), needed)))
        failed = [daemon for daemon, state in states.items() if state.failed]
        down = [daemon for daemon, state in states.items() if not state.service.running and not state.failed]
        disabled = [daemon for daemon, state in states.items() if not state.enabled]
        if failed:
            yield Fault(f"systemd has given up on {', '.join(failed)}")
        if down and states[KUBELITE].service.running:
            yield Fault(f"it runs without {', '.join(down)}")
        if disabled:
            yield Fault(
                f"{'its services' if len(disabled) == len(needed) else ', '.join(disabled)} would not start at boot"
            )

    def _damage(self, name: str) -> str:
        text = self._host.read(f"{ARGS}/{name}")
        how = damage_of(text, self._host.read(f"{_SAVED}/{name}") or "")
        return how or ("" if re.search(_ARGS_FILES[name][1], text or "") else "has been emptied")

    def _damaged_args(self) -> list[str]:
        needed, unused = layout.daemons(self._host), _CONTROL_PLANE_FILES if layout.is_worker(self._host) else ()
        used = (name for name, (daemon, _sign) in _ARGS_FILES.items() if daemon in needed and name not in unused)
        return [name for name in used if self._damage(name)]

    def _restore(self, name: str) -> None:
        text = self._host.read(f"{_SAVED}/{name}") or self._default(name)
        self._host.write(f"{_SAVED}/{name}.damaged", self._host.read(f"{ARGS}/{name}") or "")
        self._host.write(f"{ARGS}/{name}", text, None)

    def _default(self, name: str) -> str:
        """Returns the args file that the snap ships, with what installing and joining would have added."""
        text = self._host.read(f"{SNAP}/default-args/{name}")
        # The API server's defaults allow everything to everybody, also in a cluster that uses RBAC.
        if not text or name == "kube-apiserver":
            raise KubeError(f"{ARGS}/{name} has been emptied, and there is no copy. Take another control plane's.")
        if name == "kubelet":
            services = self.flag("kube-apiserver", "--service-cluster-ip-range") or layout.SERVICE_RANGE
            dns = str(ip_network(services.partition(",")[0], strict=False)[10])
            added = {"--cluster-dns": dns, "--cluster-domain": layout.DOMAIN}
            for key, value in {**added, **(_WORKER_FLAGS if layout.is_worker(self._host) else {})}.items():
                text = config_text.with_flag(text, key, value)
        return text

    def _write_control_planes(self, servers: Sequence[str]) -> None:
        if not servers:
            raise KubeError(f"{_PROVIDER} lists no control plane, and none is known. Run evenkeel.kube.site.")
        self._host.write(_PROVIDER, config_text.provider(servers, self.api_port()), None)

    def _use_nftables(self) -> None:
        self._host.write(
            f"{ARGS}/kube-proxy", config_text.with_flag(self.arguments("kube-proxy"), "--proxy-mode", "nftables"), None
        )
