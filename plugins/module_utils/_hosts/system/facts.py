"""Reading what a host is like. This runs on every host in every run, so it reads files where it can."""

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
from ipaddress import IPv4Network, IPv6Address, ip_address, ip_network
from pathlib import Path

from ..._core.deadline import Deadline, attempt, in_parallel
from ..._core.errors import KubeError
from ..model import system_facts as model
from ..model.system_facts import ANYWHERE, Firewall, Listener, Module, Rule, Sysctl, SystemFacts
from .host import Host
from .port_probe import PROGRAM

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_FAMILIES = {
    **dict.fromkeys(("debian", "ubuntu", "raspbian"), "debian"),
    **dict.fromkeys(("rhel", "centos", "fedora"), "rhel"),
    **dict.fromkeys(("suse", "opensuse", "sles"), "suse"),
}
_VIRTUAL = re.compile(
    r"lo$|cni|flannel|cali|vxlan[.-]calico|wireguard\.cali|tunl0|cilium|docker|br-[0-9a-f]{12}$|podman|kube-|nodelocaldns"
)
_MODULES = ("nf_conntrack", "br_netfilter", "overlay")
_SIOCGIFADDR, _SIOCGIFNETMASK = 0x8915, 0x891B
_LISTENING = {"tcp": "0A", "udp": "07"}
_FIREWALLD_NOT_RUNNING = 252
_FIREWALL_SECONDS = 20
_UFW_RULE = re.compile(
    r"^### tuple ### (route:)?allow\S* (tcp|udp|any) (\S+) (\S+) any (\S+)(?: \S+ -)? in(?: comment=\S*)?$",
    re.MULTILINE,
)
_RICH_RULE = re.compile(
    r'^\s*rule family="ipv4" source address="([\d./]+)"(?: port port="([\d-]+)" protocol="(\w+)")? accept$',
    re.MULTILINE,
)


def survey(host: Host, deadline: Deadline, modules: Sequence[str] = ()) -> SystemFacts:
    """`modules` are looked for besides the usual ones and those that we load at boot."""
    system = _assignments(_text(host, "/etc/os-release") or _text(host, "/usr/lib/os-release"))
    kin = f"{system.get('ID', '')} {system.get('ID_LIKE', '')}".split()
    kernel = _text(host, "/proc/sys/kernel/osrelease") or os.uname().release
    devices = _addresses(host, deadline)
    memory = re.search(r"MemTotal:\s*(\d+)", _text(host, "/proc/meminfo"))
    return SystemFacts(
        hostname=(_text(host, "/proc/sys/kernel/hostname") or os.uname().nodename).lower(),
        machine_id=_text(host, "/etc/machine-id").replace("uninitialized", ""),
        addresses=tuple(devices),
        default_address=_default_address(host, devices),
        clock=time.time(),
        booted_at=booted_at(host),
        boot_id=_text(host, "/proc/sys/kernel/random/boot_id"),
        architecture=_ARCHITECTURES.get(os.uname().machine, os.uname().machine),
        family=next((_FAMILIES[name] for name in kin if name in _FAMILIES), ""),
        release=system.get("VERSION_ID", ""),
        selinux_enforcing=_text(host, "/sys/fs/selinux/enforce") == "1",
        kernel=kernel,
        systemd=host.has("/run/systemd/system"),
        container=host.has("/run/systemd/container"),
        pi_command_line=_pi_command_line(host),
        cgroup_controllers=_controllers(host),
        memory_mib=int(memory[1]) >> 10 if memory else None,
        disk_mib={folder: _free_mib(host.path(folder)) for folder in model.DATA_FOLDERS},
        modules=dict(_modules(host, kernel, modules)),
        sysctls=dict(_sysctls(host)),
        listeners=_listeners(host),
        firewall=_firewalld(host, devices, deadline) or _ufw(host, deadline) or Firewall(),
    )


def _text(host: Host, path: str) -> str:
    return (attempt(lambda: host.read(path)) or "").strip()


def _assignments(text: str) -> dict[str, str]:
    return dict(re.findall(r"""^(\w+)=["']?([^"'\n]*)""", text, re.MULTILINE))


def _settings(host: Host, folder: str) -> dict[str, str]:
    """The files of a folder such as sysctl.d that outlast a boot, in order. One hides later ones of its name."""
    paths = {
        file.name: f"{parent}/{folder}/{file.name}"
        for parent in ("/lib", "/usr/lib", "/usr/local/lib", "/etc")
        for file in host.path(f"{parent}/{folder}").glob("*.conf")
    }
    return {paths[name]: _text(host, paths[name]) for name in sorted(paths)}


def booted_at(host: Host) -> float:
    kernel = re.search(r"^btime (\d+)", _text(host, "/proc/stat"), re.MULTILINE)
    # A container boots when its first process starts, long after the kernel.
    ticks = _text(host, "/proc/1/stat").rpartition(")")[2].split()[19:20] or ["0"]
    return int(kernel[1]) + int(ticks[0]) / os.sysconf("SC_CLK_TCK") if kernel else 0.0


def _pi_command_line(host: Host) -> str:
    if "Raspberry Pi" not in _text(host, "/proc/device-tree/model"):
        return ""
    return "/boot/firmware/cmdline.txt" if host.has("/boot/firmware/cmdline.txt") else "/boot/cmdline.txt"


def _controllers(host: Host) -> tuple[str, ...] | None:
    if host.has("/sys/fs/cgroup/cgroup.controllers"):
        return tuple(_text(host, "/sys/fs/cgroup/cgroup.controllers").split())
    table = _text(host, "/proc/cgroups")
    return tuple(re.findall(r"^(\w+)\s+\d+\s+\d+\s+1$", table, re.MULTILINE)) if table else None


def _free_mib(folder: Path) -> int:
    space = os.statvfs(next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK)))
    return space.f_bavail * space.f_frsize >> 20


def _addresses(host: Host, deadline: Deadline) -> dict[str, str]:
    """Each address with its prefix length, and its device."""
    done = host.run(["ip", "-o", "-4", "addr", "show"], deadline, check=False)
    listed = re.findall(r"^\d+: ([^\s@]+)\S*\s+inet ([\d.]+)(/\d+)?", done.text, re.MULTILINE)
    return {
        f"{address}{length or '/32'}": device
        for device, address, length in (_primary_addresses() if done.status else listed)
        if not _VIRTUAL.match(device) and not address.startswith(("127.", "169.254."))
    }


def _primary_addresses() -> Iterator[tuple[str, str, str]]:
    """For a host without `ip`."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for interface in socket.if_nameindex():
            request = struct.pack("256s", os.fsencode(interface[1]))
            with suppress(OSError):
                address = socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFADDR, request)[20:24])
                mask = socket.inet_ntoa(fcntl.ioctl(handle, _SIOCGIFNETMASK, request)[20:24])
                yield interface[1], address, f"/{IPv4Network((0, mask)).prefixlen}"


def _default_address(host: Host, devices: Mapping[str, str]) -> str:
    routes = re.findall(r"^(\S+)\s+0{8}(?:\s+\S+){4}\s+(\d+)\s+0{8}\s", _text(host, "/proc/net/route"), re.MULTILINE)
    routes.sort(key=lambda route: int(route[1]))
    routed = [address for route in routes for address, device in devices.items() if device == route[0]]
    return (*routed, *devices, "")[0].partition("/")[0]


def _modules(host: Host, kernel: str, more: Sequence[str]) -> Iterator[tuple[str, Module]]:
    folder = f"/lib/modules/{kernel}"
    files = _text(host, f"{folder}/modules.dep") or "\n".join(map(str, host.path(folder).rglob("*.ko*")))
    built_in = _text(host, f"{folder}/modules.builtin")
    lists = _settings(host, "modules-load.d")
    at_boot = {line.strip().replace("-", "_") for text in lists.values() for line in text.splitlines()}
    ours = re.findall(r"^[\w-]+$", lists.get(model.MODULES_FILE, ""), re.MULTILINE)
    options = _settings(host, "modprobe.d")
    # Built-in code shows in /sys/module only if it has parameters, and a container has no list of it.
    working = {
        "br_netfilter": host.has("/proc/sys/net/bridge/bridge-nf-call-iptables"),
        "nf_conntrack": host.has("/proc/sys/net/netfilter/nf_conntrack_max"),
        "overlay": "overlay" in _text(host, "/proc/filesystems").split(),
    }
    for name in dict.fromkeys((*_MODULES, *more, *ours)):
        plain = name.replace("-", "_")
        pattern = re.escape(plain).replace("_", "[-_]")
        loadable = bool(re.search(rf"/{pattern}\.ko", files))
        inside = not loadable and (working.get(plain, False) or bool(re.search(rf"/{pattern}\.ko", built_in)))
        disabled = _saying(options, rf"install\s+{pattern}\s+\S*\b(true|false)")
        blacklisted = _saying(options, rf"blacklist\s+{pattern}")
        yield (
            name,
            Module(inside or host.has(f"/sys/module/{plain}"), loadable, plain in at_boot, disabled, blacklisted),
        )


def _saying(files: Mapping[str, str], line: str) -> str:
    return next((path for path, text in files.items() if re.search(rf"^\s*{line}\s*$", text, re.MULTILINE)), "")


def _sysctls(host: Host) -> Iterator[tuple[str, Sysctl]]:
    ours: dict[str, int] = {}
    theirs: dict[str, int] = {}
    later: dict[str, str] = {}
    for path, text in _settings(host, "sysctl.d").items():
        for key, value in re.findall(r"^\s*-?([\w./-]+)\s*=\s*(\d+)\s*$", text, re.MULTILINE):
            name = key.replace("/", ".")
            (ours if path == model.SYSCTL_FILE else theirs)[name] = int(value)
            if Path(path).name > Path(model.SYSCTL_FILE).name:
                later[name] = path
    for name in model.FLOORS:
        path = f"/proc/sys/{name.replace('.', '/')}"
        value = _text(host, path)
        live = int(value) if value.isdigit() else None
        writable = live is None or os.access(host.path(path), os.W_OK)
        yield name, Sysctl(live, writable, ours.get(name), theirs.get(name), later.get(name, ""))


def _listeners(host: Host) -> tuple[Listener, ...]:
    sockets = dict(entry for table in ("tcp", "tcp6", "udp", "udp6") for entry in _sockets(host, table))
    unowned = set(sockets)
    network = _link(host.path("/proc/1/ns/net"))
    for pid in sorted(int(entry.name) for entry in host.path("/proc").glob("[0-9]*")):
        if not unowned:
            break
        # Pods have most of a node's open files, and networks of their own.
        if _link(host.path(f"/proc/{pid}/ns/net")) != network:
            continue
        with suppress(OSError), os.scandir(host.path(f"/proc/{pid}/fd")) as files:
            for link in unowned.intersection(_link(file) for file in files):
                units = re.findall(r"/([^/\n]+\.(?:service|scope))", _text(host, f"/proc/{pid}/cgroup")) or [""]
                sockets[link] = replace(sockets[link], program=_text(host, f"/proc/{pid}/comm"), unit=units[-1])
                unowned.remove(link)
    # An interrupted run may have left our own listener, which the next one replaces.
    return tuple(dict.fromkeys(one for one in sockets.values() if one.program != PROGRAM))


def _link(path: os.PathLike[str]) -> str:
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


def _started(host: Host, unit: str) -> bool:
    return host.path(f"/run/systemd/units/invocation:{unit}.service").is_symlink()


def _network(text: str) -> str:
    """Empty for a source of another kind, such as an ipset."""
    try:
        return str(ip_network(text, strict=False))
    except ValueError:
        return ""


def _port_rules(network: str, protocol: str, ports: str, zone: str = "") -> Iterator[Rule]:
    for first, last in re.findall(r"(?:^|,)(\d+)(?:[-:](\d+))?", ports):
        yield Rule(model.INPUT, network, protocol, int(first), int(last or first), zone)


def _ufw(host: Host, deadline: Deadline) -> Firewall | None:
    if _assignments(_text(host, "/etc/ufw/ufw.conf")).get("ENABLED", "").lower() != "yes":
        return None
    # That file outlives the package, and says the same while the service is off.
    if not _started(host, "ufw") and "Status: active" not in host.run(["ufw", "status"], deadline, check=False).text:
        return None
    try:
        text = "\n".join(host.read(f"/etc/ufw/{name}.rules") or "" for name in ("user", "user6"))
    except KubeError as error:
        return Firewall(model.UFW, error=str(error))
    rules: list[Rule] = []
    for routed, protocol, ports, to, origin in _UFW_RULE.findall(text):
        everything, source, destination = protocol == ports == "any", _network(origin), _network(to)
        if everything and destination.endswith("/0"):
            rules.append(Rule(model.FORWARD_FROM if routed else model.INPUT, source))
        if everything and routed and source.endswith("/0"):
            rules.append(Rule(model.FORWARD_TO, destination))
        if not routed and destination == ANYWHERE:
            for each in ("tcp", "udp") if protocol == "any" else (protocol,):
                rules += _port_rules(source, each, ports)
    ipv6 = _assignments(_text(host, "/etc/default/ufw")).get("IPV6", "").lower() == "yes"
    return Firewall(model.UFW, tuple(rule for rule in rules if rule.network), ipv6=ipv6)


def _firewalld(host: Host, devices: Mapping[str, str], deadline: Deadline) -> Firewall | None:
    if not _started(host, "firewalld") and not host.has("/run/firewalld.pid"):
        return None
    questions = (["--get-default-zone"], ["--list-all-zones"], ["--permanent", "--list-all-zones"])
    patience = deadline.within(_FIREWALL_SECONDS)
    try:
        answers = in_parallel(lambda words: host.run(["firewall-cmd", *words], patience, check=False), questions)
    except KubeError as error:
        deadline.check("firewall-cmd")
        return Firewall(model.FIREWALLD, error=str(error))
    for done in answers:
        if done.status == _FIREWALLD_NOT_RUNNING:
            return None
        if done.status:
            return Firewall(model.FIREWALLD, error=done.stderr.strip()[-300:] or f"status {done.status}")
    zones = _zones(answers[1].text)
    now, lasting = set(_zone_rules(zones)), set(_zone_rules(_zones(answers[2].text)))
    # firewalld merges adjacent ports, so the two lists may spell one thing differently.
    rules = (now & lasting).union(_implied(now - lasting, lasting), _implied(lasting - now, now))
    bound = {device: name for name, zone in zones.items() for device in _words(zone, "interfaces")}
    default = answers[0].text.strip()
    return Firewall(
        model.FIREWALLD,
        tuple(sorted(rules, key=repr)),
        {address.partition("/")[0]: bound.get(device, default) for address, device in devices.items()},
        {source: name for name, zone in zones.items() for source in map(_network, _words(zone, "sources")) if source},
    )


def _zones(listing: str) -> dict[str, str]:
    return dict(re.findall(r"^(\S+).*\n((?:[ \t].*\n?)*)", listing, re.MULTILINE))


def _words(zone: str, key: str) -> list[str]:
    return " ".join(re.findall(rf"^ +{key}:(.*)", zone, re.MULTILINE)).split()


def _zone_rules(zones: Mapping[str, str]) -> Iterator[Rule]:
    for name, zone in zones.items():
        if _words(zone, "target") == ["ACCEPT"]:
            yield Rule(zone=name)
            yield from (Rule(model.FORWARD_FROM, source) for source in map(_network, _words(zone, "sources")) if source)
        for ports, protocol in (word.split("/") for word in _words(zone, "ports")):
            yield from _port_rules(ANYWHERE, protocol, ports, name)
        for address, ports, protocol in _RICH_RULE.findall(zone):
            if source := _network(address):
                yield from _port_rules(source, protocol, ports, name) if ports else [Rule(network=source, zone=name)]


def _implied(rules: set[Rule], others: set[Rule]) -> Iterator[Rule]:
    for rule in rules:
        alike = (one for one in others if (one.way, one.network, one.zone) == (rule.way, rule.network, rule.zone))
        if any(one.opens(rule.protocol, rule.port, rule.last) for one in alike):
            yield rule
