"""Takes k3s off a host: its pods, mounts, network and files."""

from __future__ import annotations

import os
import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from ....._core.deadline import Deadline
from ....._core.errors import KubeError
from ....._k3s import paths
from ....system.host import Host
from ....system.systemd import Unit, reload_units
from ..layout import NEW_TOKEN, TOKEN_FOLDER, Layout

_POD_MOUNTS = ("/run/k3s/", "/var/lib/kubelet/pods/", "/var/lib/kubelet/plugins/", "/run/netns/cni-")
_LINKS = ("cni0", "flannel.1", "flannel-v6.1", "flannel-wg", "flannel-wg-v6", "kube-ipvs0")
_SHIM = re.compile(rb"(/[^\0]*)/data/[^/\0]+/bin/containerd-shim")
_OUR_RULES = re.compile(r"KUBE-|CNI-|flannel", re.IGNORECASE)


def stop_node(host: Host, layout: Layout, deadline: Deadline) -> None:
    """Stops and disables k3s, kills its pods, and removes their mounts, network devices and iptables rules."""
    if host.has(layout.unit_path):
        unit = Unit(host, layout.unit)
        unit.disable(deadline)
        unit.stop(deadline)
    for pid in _pod_processes(host, layout):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    for mount in sorted((mount for mount in _mounts(host) if mount.startswith(_POD_MOUNTS)), reverse=True):
        # Lazily, since a volume's server may be gone.
        host.run(["umount", "--lazy", "--no-canonicalize", mount], deadline, check=False)
    for link in _LINKS:
        host.run(["ip", "link", "delete", link], deadline, check=False)
    # k3s brings its own iptables, for a host that has none and for prefer-bundled-bin. The two may use other backends.
    bundled = host.path(f"{layout.data}/data/current/bin")
    own_path = {"PATH": os.pathsep.join((str(bundled / "aux"), str(bundled), *os.get_exec_path()))}
    for env in (None, own_path) if (bundled / "aux").is_dir() else (None,):
        for tool in ("iptables", "ip6tables"):
            saved = host.run([f"{tool}-save"], deadline, check=False, env=env).text.splitlines()
            others = [line for line in saved if not _OUR_RULES.search(line)]
            if others != saved:
                host.run([f"{tool}-restore"], deadline, "\n".join((*others, "")).encode(), check=False, env=env)


def delete_files(host: Host, layout: Layout, deadline: Deadline) -> None:
    """Deletes k3s's files. The unit goes last, so that a run that is cut short leaves something to find."""
    mounts = {host.path(mount) for mount in _mounts(host)}
    # These two are k3s's own also where the user has put them on another disk.
    data = (layout.paths.database, f"{layout.data}/agent", layout.data)
    state = ("/run/k3s", "/run/flannel", "/var/lib/kubelet", "/var/lib/cni", "/etc/rancher/node", paths.CONFIG_FOLDER)
    for folder in (*data, *state):
        _delete_folder(host.path(folder).resolve(), mounts)
    binary = host.path(layout.binary)
    for name in ("kubectl", "crictl", "ctr"):
        if binary.with_name(name).is_symlink() and binary.with_name(name).resolve() == binary.resolve():
            binary.with_name(name).unlink()
    for name in ("k3s-killall.sh", "k3s-uninstall.sh", "k3s-agent-uninstall.sh", binary.name):
        binary.with_name(name).unlink(missing_ok=True)
    for path in (
        layout.inherited,
        layout.settings,
        layout.join,
        layout.drop_in,
        layout.next_binary,
        layout.unit_environment,
    ):
        host.remove(path)
    delete_staged_token(host, layout)
    host.remove(layout.unit_path)
    reload_units(host, deadline)


def delete_staged_token(host: Host, layout: Layout) -> None:
    """Deletes what a rotation of the token has put on the host. Without the first file, the others do nothing."""
    host.remove(NEW_TOKEN)
    host.remove(layout.token_drop_in)
    shutil.rmtree(host.path(TOKEN_FOLDER), ignore_errors=True)


def _delete_folder(folder: Path, mounts: set[Path]) -> None:
    """Deletes a folder, except for what is mounted inside it."""
    if not folder.is_dir():
        return
    try:
        for parent, folders, names in _bottom_up(folder, mounts):
            for name in names:
                (parent / name).unlink(missing_ok=True)
            for name in folders:
                with suppress(OSError):
                    (parent / name).rmdir()
    except OSError as error:
        raise KubeError(f"{error.filename} cannot be deleted: {error.strerror}.") from error
    with suppress(OSError):
        folder.rmdir()


def _bottom_up(top: Path, mounts: set[Path]) -> list[tuple[Path, list[str], list[str]]]:
    levels = []
    for place, folders, names in os.walk(top):
        parent = Path(place)
        links = [name for name in folders if (parent / name).is_symlink()]
        folders[:] = [name for name in folders if name not in links and parent / name not in mounts]
        levels.append((parent, list(folders), [name for name in (*names, *links) if parent / name not in mounts]))
    return levels[::-1]


def _mounts(host: Host) -> list[str]:
    points = (line.split()[4] for line in (host.read("/proc/self/mountinfo") or "").splitlines())
    return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point) for point in points]


def _pod_processes(host: Host, layout: Layout) -> list[int]:
    """Returns the ids of k3s's containerd shims and their descendants, but not of a k3s in a container."""
    data = host.path(layout.data).resolve()

    def is_shim(command: bytes) -> bool:
        # Any part of either path may be a link.
        found = _SHIM.match(command)
        return found is not None and host.path(os.fsdecode(found[1])).resolve() == data

    own_namespace = host.path("/proc/self/ns/pid").readlink()
    children: dict[int, list[int]] = {}
    found = []
    for process in host.path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(process.name))
            if is_shim((process / "cmdline").read_bytes()) and (process / "ns/pid").readlink() == own_namespace:
                found.append(int(process.name))
    for pid in found:
        found += children.get(pid, ())
    return found
