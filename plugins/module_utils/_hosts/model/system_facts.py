"""Facts about a host's operating system, whatever cluster it belongs to. None means that a value could not be read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

KERNEL_MODULES = ("nf_conntrack", "br_netfilter", "overlay")
MODULES_FILE = "/etc/modules-load.d/evenkeel.conf"
# The last file wins, and hardened images turn forwarding off in 99-sysctl.conf.
SYSCTL_FILE = "/etc/sysctl.d/zz-evenkeel.conf"

FORWARDING = "net.ipv4.ip_forward"
BRIDGE_SYSCTLS = ("net.bridge.bridge-nf-call-iptables", "net.bridge.bridge-nf-call-ip6tables")
INOTIFY_INSTANCES = "fs.inotify.max_user_instances"
INOTIFY_WATCHES = "fs.inotify.max_user_watches"
FLOORS = {FORWARDING: 1, **dict.fromkeys(BRIDGE_SYSCTLS, 1), INOTIFY_INSTANCES: 1024, INOTIFY_WATCHES: 524288}
# The kubelet sets these, and exits if it cannot.
KUBELET_SYSCTLS = {
    "vm.overcommit_memory": 1,
    "vm.panic_on_oom": 0,
    "kernel.panic": 10,
    "kernel.panic_on_oops": 1,
    "kernel.keys.root_maxkeys": 1000000,
    "kernel.keys.root_maxbytes": 25000000,
}
# The kubelet reads the first, and snapd mounts snaps through the second.
LXC_DEVICES = ("/dev/kmsg", "/dev/fuse")

# The name of the process that listens for preflight's probes.
PROBE_PROGRAM = "evenkeel-probe"
DATA_FOLDERS = ("/var/lib", "/var/lib/rancher", "/var/snap")
ANYWHERE = "0.0.0.0/0"
# keepalived's protocol, which has no ports. Its rules have the port 0.
VRRP = "vrrp"
UFW, FIREWALLD = "ufw", "firewalld"
INPUT, FORWARD_FROM, FORWARD_TO = "input", "forward_from", "forward_to"


@dataclass(frozen=True)
class Module:
    """A kernel module."""

    # Also true of one that is built in.
    loaded: bool = False
    # Whether the running kernel has a file for it.
    loadable: bool = False
    at_boot: bool = False
    # The file of modprobe.d that forbids loading it, and the one that only keeps it from loading at boot.
    disabled_by: str = ""
    blacklisted_by: str = ""


@dataclass(frozen=True)
class Sysctl:
    live: int | None = None
    writable: bool = True
    # What our file sets at boot, and what the last of all other files does.
    ours: int | None = None
    theirs: int | None = None
    # That other file, if it is read after ours.
    later_file: str = ""


@dataclass(frozen=True)
class Listener:
    """A socket that listens on the host."""

    port: int = 0
    protocol: str = "tcp"
    # Empty for all addresses.
    address: str = ""
    # Both are empty for a socket of the kernel's own, such as VXLAN's.
    program: str = ""
    unit: str = ""


@dataclass(frozen=True)
class Rule:
    """Traffic that a firewall lets pass. With no protocol, all of it."""

    way: str = INPUT
    network: str = ANYWHERE
    protocol: str = ""
    port: int = 0
    last: int = 0
    zone: str = ""

    def opens(self, protocol: str, port: int, last: int) -> bool:
        return not self.protocol or (self.protocol == protocol and self.port <= port and last <= self.last)

    def ports(self, dash: str = "-") -> str:
        return str(self.port) if self.last == self.port else f"{self.port}{dash}{self.last}"


@dataclass(frozen=True)
class Firewall:
    # Empty if none is active.
    kind: str = ""
    # Those that hold both now and after a reboot.
    rules: tuple[Rule, ...] = ()
    # firewalld's zone for each address of the host, and for each source range that is bound to one.
    address_zones: Mapping[str, str] = field(default_factory=dict)
    source_zones: Mapping[str, str] = field(default_factory=dict)
    ipv6: bool = True
    # Why its rules could not be read.
    error: str = ""


@dataclass(frozen=True)
class Lxc:
    """The limits of an LXC system container, such as one of Incus or LXD."""

    privileged: bool = True
    # Of LXC_DEVICES.
    missing_devices: tuple[str, ...] = ()
    # By AppArmor.
    confined: bool = False
    # Whether the kernel has AppArmor, and the container may load no profile.
    lacks_mac_admin: bool = False
    # Those of KUBELET_SYSCTLS that have another value and cannot be set.
    read_only_sysctls: tuple[str, ...] = ()


@dataclass(frozen=True)
class SystemFacts:
    hostname: str = ""
    machine_id: str = ""
    # As 192.0.2.1/24.
    addresses: tuple[str, ...] = ()
    default_address: str = ""
    clock: float = 0.0
    # By the host's clock, so it moves when that is set. boot_id does not.
    booted_at: float = 0.0
    boot_id: str = ""
    architecture: str = ""
    family: str = ""
    release: str = ""
    selinux_enforcing: bool = False
    kernel: str = ""
    systemd: bool = True
    container: bool = False
    # None on any other kind of host.
    lxc: Lxc | None = None
    # Whether the command sudo is sudo-rs, as from Ubuntu 25.10.
    sudo_rs: bool = False
    # On a Raspberry Pi, the file that holds the kernel's command line.
    pi_command_line: str = ""
    cgroup_controllers: tuple[str, ...] | None = None
    memory_mib: int | None = None
    # Free MiB under each of DATA_FOLDERS.
    disk_mib: Mapping[str, int] = field(default_factory=dict)
    modules: Mapping[str, Module] = field(default_factory=dict)
    sysctls: Mapping[str, Sysctl] = field(default_factory=dict)
    listeners: tuple[Listener, ...] = ()
    firewall: Firewall = field(default_factory=Firewall)
    # The interface of each address, as {"192.0.2.1": "eth0"}, with an interface's first address before its others.
    interfaces: Mapping[str, str] = field(default_factory=dict)
    # Empty if there is no default route.
    default_interface: str = ""
    # The interface of each lasting IPv6 address that is not link-local.
    ipv6_interfaces: Mapping[str, str] = field(default_factory=dict)
