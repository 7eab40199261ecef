"""Gathers what an LXC system container, such as one of Incus or LXD, has been allowed to do."""

from __future__ import annotations

import os
import re

from ..model.system_facts import KUBELET_SYSCTLS, LXC_DEVICES, Lxc
from .host import Host

_WHOLE_ID_MAP = ["0", "0", "4294967295"]
_CAP_MAC_ADMIN = 33


def is_lxc(host: Host) -> bool:
    return host.read_or_empty("/run/systemd/container") == "lxc"


def read_lxc(host: Host) -> Lxc | None:
    """Returns None on any other kind of host."""
    if not is_lxc(host):
        return None
    apparmor = host.read_or_empty("/sys/module/apparmor/parameters/enabled") == "Y"
    label = host.read_or_empty("/proc/1/attr/apparmor/current") or host.read_or_empty("/proc/1/attr/current")
    # In an AppArmor namespace of its own, a container does not see the profile that confines it.
    stacked = host.read_or_empty("/sys/kernel/security/apparmor/.ns_stacked") == "yes"
    capabilities = re.search(r"(?m)^CapBnd:\s*([0-9a-f]+)$", host.read_or_empty("/proc/1/status"))
    return Lxc(
        privileged=host.read_or_empty("/proc/self/uid_map").split() in ([], _WHOLE_ID_MAP),
        missing_devices=tuple(path for path in LXC_DEVICES if not host.path(path).is_char_device()),
        confined=apparmor and (stacked or label not in ("", "unconfined")),
        lacks_mac_admin=bool(apparmor and capabilities and not int(capabilities[1], 16) >> _CAP_MAC_ADMIN & 1),
        read_only_sysctls=tuple(name for name, value in KUBELET_SYSCTLS.items() if _cannot_become(host, name, value)),
    )


def _cannot_become(host: Host, name: str, value: int) -> bool:
    path = f"/proc/sys/{name.replace('.', '/')}"
    return host.read_or_empty(path) not in ("", str(value)) and not os.access(host.path(path), os.W_OK)
