"""Gathers the facts about this host's system. It runs on every host in every run, so it prefers files to commands."""

from __future__ import annotations

import fcntl
import os
import re
import socket
import struct
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Address, ip_address
from pathlib import Path

from ..._core.deadline import Deadline
from ..model import system_facts as model
from ..model.system_facts import Listener, Module, Sysctl, SystemFacts
from .firewall_facts import read_firewall
from .host import Host
from .lxc_facts import read_lxc

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu", "raspbian"), "debian"),
    **dict.fromkeys(("rhel", "centos", "fedora"), "rhel"),
    **dict.fromkeys(("suse", "opensuse", "sles"), "suse"),
}
_VIRTUAL = re.compile(
    r"lo$|cni|flannel|cali|vxlan[.-]calico|wireguard\.cali|tunl0|cilium|docker|br-[0-9a-f]{12}$|podman|kube-|nodelocaldns"
)
_SIOCGIFADDR, _SIOCGIFNETMASK = 0x8915, 0x891B
# The flags of an IPv6 address that is temporary, a duplicate or deprecated.
_PASSING = 0x01 | 0x08 | 0x20
_LISTENING = {"tcp": "0A", "udp": "07"}


def gather_system_facts(host: Host, deadline: Deadline) -> SystemFacts:
    """Returns this host's system facts.

    They cover the kernel modules that nodes need, and those that we load at boot.
    """
    system = host.read_variables("/etc/os-release") or host.read_variables("/usr/lib/os-release")
    ids = f"{system.get('ID', '')} {system.get('ID_LIKE', '')}".split()
    kernel = host.read_or_empty("/proc/sys/kernel/osrelease") or os.uname().release
    devices, routed = _addresses(host, deadline), _default_interfaces(host)
    memory = re.search(r"MemTotal:\s*(\d+)", host.read_or_empty("/proc/meminfo"))
    return SystemFacts(
        hostname=(host.read_or_empty("/proc/sys/kernel/hostname") or os.uname().nodename).lower(),
        machine_id=host.read_or_empty("/etc/machine-id").replace("uninitialized", ""),
        addresses=tuple(devices),
        default_address=_default_address(routed, devices),
        clock=time.time(),
        booted_at=booted_at(host),
        boot_id=host.read_or_empty("/proc/sys/kernel/random/boot_id"),
        architecture=_ARCHITECTURES.get(os.uname().machine, os.uname().machine),
        family=next((_FAMILIES[name] for name in ids if name in _FAMILIES), ""),
        release=system.get("VERSION_ID", ""),
        selinux_enforcing=host.read_or_empty("/sys/fs/selinux/enforce") == "1",
        kernel=kernel,
        systemd=host.has("/run/systemd/system"),
        container=host.has("/run/systemd/container"),
        lxc=read_lxc(host),
        sudo_rs=has_sudo_rs(host),
        pi_command_line=_pi_command_line(host),
        cgroup_controllers=_cgroup_controllers(host),
        memory_mib=int(memory[1]) >> 10 if memory else None,
        disk_mib={folder: _free_mib(host.path(folder)) for folder in model.DATA_FOLDERS},
        modules=dict(_modules(host, kernel)),
        sysctls=dict(_sysctls(host)),
        listeners=_listeners(host),
        firewall=read_firewall(host, devices, deadline),
        interfaces={address.partition("/")[0]: device for address, device in devices.items()},
        default_interface=next(iter(routed), ""),
        ipv6_interfaces=dict(_ipv6_addresses(host)),
    )


def _config_files(host: Host, folder: str) -> dict[str, str]:
    """Returns the text, by path, of the persistent files of a folder such as sysctl.d, in systemd's order.

    A file in /etc hides one of the same name in /usr/lib.
    """
    paths = {
        file.name: f"{parent}/{folder}/{file.name}"
        for parent in ("/lib", "/usr/lib", "/usr/local/lib", "/etc")
        for file in host.path(f"{parent}/{folder}").glob("*.conf")
    }
    return {paths[name]: host.read_or_empty(paths[name]) for name in sorted(paths)}


def has_sudo_rs(host: Host) -> bool:
    """Returns whether sudo is a link to sudo-rs, which Debian and Ubuntu keep in /usr/lib/cargo. It runs no command."""
    return os.path.realpath(host.path("/usr/bin/sudo")).endswith(("/cargo/bin/sudo", "/sudo-rs"))


def booted_at(host: Host) -> float:
    """Returns when this host booted, in seconds since the epoch, or 0 if that is unknown."""
    kernel = re.search(r"^btime (\d+)", host.read_or_empty("/proc/stat"), re.MULTILINE)
    # A container boots when its first process starts, long after the kernel.
    ticks = host.read_or_empty("/proc/1/stat").rpartition(")")[2].split()[19:20] or ["0"]
    return int(kernel[1]) + int(ticks[0]) / os.sysconf("SC_CLK_TCK") if kernel else 0.0


def _pi_command_line(host: Host) -> str:
    """Returns the path of the kernel's command line on a Raspberry Pi, and "" on other machines."""
    if "Raspberry Pi" not in host.read_or_empty("/proc/device-tree/model"):
        return ""
    return "/boot/firmware/cmdline.txt" if host.has("/boot/firmware/cmdline.txt") else "/boot/cmdline.txt"


def _cgroup_controllers(host: Host) -> tuple[str, ...] | None:
    if host.has("/sys/fs/cgroup/cgroup.controllers"):
        return tuple(host.read_or_empty("/sys/fs/cgroup/cgroup.controllers").split())
    table = host.read_or_empty("/proc/cgroups")
    return tuple(re.findall(r"^(\w+)\s+\d+\s+\d+\s+1$", table, re.MULTILINE)) if table else None


def _free_mib(folder: Path) -> int:
    space = os.statvfs(next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK)))
    return space.f_bavail * space.f_frsize >> 20


def _addresses(host: Host, deadline: Deadline) -> dict[str, str]:
    """Returns the device of each IPv4 address, which is in CIDR form. Those of pods and engines are left out."""
    done = host.run(["ip", "-o", "-4", "addr", "show"], deadline, check=False)
    listed = re.findall(r"^\d+: ([^\s@]+)\S*\s+inet ([\d.]+)(/\d+)?", done.text, re.MULTILINE)
    return {
        f"{address}{length or '/32'}": device
        for device, address, length in (_primary_addresses() if done.status else listed)
        if not _VIRTUAL.match(device) and not address.startswith(("127.", "169.254."))
    }


def _ipv6_addresses(host: Host) -> Iterator[tuple[str, str]]:
    """Yields each lasting IPv6 address of global scope, with its device."""
    table = host.read_or_empty("/proc/net/if_inet6")
    for digits, flags, device in re.findall(r"(?m)^([0-9a-f]{32}) \S+ \S+ 00 ([0-9a-f]+) +(\S+)", table):
        if not int(flags, 16) & _PASSING and not _VIRTUAL.match(device):
            yield str(IPv6Address(int(digits, 16))), device


def _primary_addresses() -> Iterator[tuple[str, str, str]]:
    """Yields the device, first address and prefix of each interface, for a host that lacks the `ip` command."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for interface in socket.if_nameindex():
            request = struct.pack("256s", os.fsencode(interface[1]))
            with suppress(OSError):
                address = socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFADDR, request)[20:24])
                mask = socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFNETMASK, request)[20:24])
                yield interface[1], address, f"/{IPv4Network((0, mask)).prefixlen}"


def _default_interfaces(host: Host) -> list[str]:
    """Returns the interfaces of the default routes, the preferred one first."""
    routes = re.findall(
        r"^(\S+)\s+0{8}(?:\s+\S+){4}\s+(\d+)\s+0{8}\s", host.read_or_empty("/proc/net/route"), re.MULTILINE
    )
    return [route[0] for route in sorted(routes, key=lambda route: int(route[1]))]


def _default_address(interfaces: Sequence[str], devices: Mapping[str, str]) -> str:
    """Returns the address of the default route's device, or else the first address."""
    routed = [address for interface in interfaces for address, device in devices.items() if device == interface]
    return (*routed, *devices, "")[0].partition("/")[0]


def _modules(host: Host, kernel: str) -> Iterator[tuple[str, Module]]:
    folder = f"/lib/modules/{kernel}"
    files = host.read_or_empty(f"{folder}/modules.dep") or "\n".join(map(str, host.path(folder).rglob("*.ko*")))
    built_in = host.read_or_empty(f"{folder}/modules.builtin")
    lists = _config_files(host, "modules-load.d")
    at_boot = {line.strip().replace("-", "_") for text in lists.values() for line in text.splitlines()}
    ours = re.findall(r"^[\w-]+$", lists.get(model.MODULES_FILE, ""), re.MULTILINE)
    options = _config_files(host, "modprobe.d")
    # Built-in code shows in /sys/module only if it has parameters, and a container has no list of it.
    working = {
        "br_netfilter": host.has("/proc/sys/net/bridge/bridge-nf-call-iptables"),
        "nf_conntrack": host.has("/proc/sys/net/netfilter/nf_conntrack_max"),
        "overlay": "overlay" in host.read_or_empty("/proc/filesystems").split(),
    }
    for name in dict.fromkeys((*model.KERNEL_MODULES, *ours)):
        plain = name.replace("-", "_")
        pattern = re.escape(plain).replace("_", "[-_]")
        loadable = bool(re.search(rf"/{pattern}\.ko", files))
        inside = not loadable and (working.get(plain, False) or bool(re.search(rf"/{pattern}\.ko", built_in)))
        disabled = _file_with_line(options, rf"install\s+{pattern}\s+\S*\b(true|false)")
        blacklisted = _file_with_line(options, rf"blacklist\s+{pattern}")
        yield (
            name,
            Module(inside or host.has(f"/sys/module/{plain}"), loadable, plain in at_boot, disabled, blacklisted),
        )


def _file_with_line(files: Mapping[str, str], line: str) -> str:
    return next((path for path, text in files.items() if re.search(rf"^\s*{line}\s*$", text, re.MULTILINE)), "")


def _sysctls(host: Host) -> Iterator[tuple[str, Sysctl]]:
    ours: dict[str, int] = {}
    theirs: dict[str, int] = {}
    later: dict[str, str] = {}
    for path, text in _config_files(host, "sysctl.d").items():
        for key, value in re.findall(r"^\s*-?([\w./-]+)\s*=\s*(\d+)\s*$", text, re.MULTILINE):
            name = key.replace("/", ".")
            (ours if path == model.SYSCTL_FILE else theirs)[name] = int(value)
            if Path(path).name > Path(model.SYSCTL_FILE).name:
                later[name] = path
    for name in model.FLOORS:
        path = f"/proc/sys/{name.replace('.', '/')}"
        value = host.read_or_empty(path)
        live = int(value) if value.isdigit() else None
        writable = live is None or os.access(host.path(path), os.W_OK)
        yield name, Sysctl(live, writable, ours.get(name), theirs.get(name), later.get(name, ""))


def _listeners(host: Host) -> tuple[Listener, ...]:
    """Returns the listening sockets, each with the program and the systemd unit that hold it."""
    sockets = dict(entry for table in ("tcp", "tcp6", "udp", "udp6") for entry in _sockets(host, table))
    unowned = set(sockets)
    network = _link_target(host.path("/proc/1/ns/net"))
    for pid in sorted(int(entry.name) for entry in host.path("/proc").glob("[0-9]*")):
        if not unowned:
            break
        # Pods have most of a node's open files, and networks of their own.
        if _link_target(host.path(f"/proc/{pid}/ns/net")) != network:
            continue
        with suppress(OSError), os.scandir(host.path(f"/proc/{pid}/fd")) as files:
            for link in unowned.intersection(_link_target(file) for file in files):
                units = re.findall(r"/([^/\n]+\.(?:service|scope))", host.read_or_empty(f"/proc/{pid}/cgroup")) or [""]
                sockets[link] = replace(sockets[link], program=host.read_or_empty(f"/proc/{pid}/comm"), unit=units[-1])
                unowned.remove(link)
    # An interrupted run may have left our own listener, which the next one replaces.
    return tuple(dict.fromkeys(one for one in sockets.values() if one.program != model.PROBE_PROGRAM))


def _link_target(path: os.PathLike[str]) -> str:
    try:
        return os.readlink(path)  # noqa: PTH115 - a node has thousands, and a Path costs more than the call
    except OSError:
        return ""


def _sockets(host: Host, table: str) -> Iterator[tuple[str, Listener]]:
    protocol = table[:3]
    with suppress(OSError), host.path(f"/proc/net/{table}").open() as lines:
        next(lines, "")
        for fields in map(str.split, lines):
            if fields[3] == _LISTENING[protocol]:
                digits, port = fields[1].split(":")
                words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", digits))
                address = ip_address(b"".join(words))
                if isinstance(address, IPv6Address):
                    address = address.ipv4_mapped or address
                bound = "" if address.is_unspecified else str(address)
                yield f"socket:[{fields[9]}]", Listener(int(port, 16), protocol, bound)
            elif protocol == "tcp":
                # The kernel lists them first, and a busy host has very many connections.
                return
