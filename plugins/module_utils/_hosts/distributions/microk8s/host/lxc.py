"""What snapd needs in an LXC system container: FUSE to mount snaps, and help with loading their AppArmor profiles."""

from __future__ import annotations

from ....._core.deadline import Deadline, attempt
from ....system.host import Host
from ....system.lxc_facts import is_lxc
from ....system.systemd import UNITS
from ..layout import OURS

_PROFILES = "/var/lib/snapd/apparmor/profiles"
_LOADED = "/sys/kernel/security/apparmor/profiles"
_KUBELITE_PROFILE = "snap.microk8s.daemon-kubelite"
_LOADER = f"{OURS}/load-apparmor-profiles"
# In a container without an AppArmor namespace of its own, snapd.apparmor.service and apparmor.service load nothing.
# The snap's services start after the former.
BOOT_FILES = {
    f"{UNITS}/snapd.apparmor.service.d/evenkeel.conf": (
        f"# Written by evenkeel.kube.\n[Service]\nExecStartPost=-/bin/sh {_LOADER}\n"
    ),
    _LOADER: f"""\
# Written by evenkeel.kube. The kernel forgets these profiles when the container's host reboots.
set --
for file in /etc/apparmor.d/*snap-confine* {_PROFILES}/snap-confine.* \\
    {_PROFILES}/snap-update-ns.microk8s {_PROFILES}/snap.microk8s.*; do
    case $file in
        *~ | *.dpkg-*) ;;
        *) [ ! -s "$file" ] || set -- "$@" "$file" ;;
    esac
done
[ $# = 0 ] || exec apparmor_parser --replace --write-cache --cache-loc=/var/cache/apparmor "$@"
""",
}


def missing_packages(host: Host, family: str) -> list[str]:
    """Returns the packages without which snapd would need a loop device, which a container lacks."""
    if not is_lxc(host):
        return []
    # Ubuntu's snapd brings snapfuse.
    programs = {
        "squashfuse": ("bin/squashfuse", "bin/snapfuse"),
        "fuse3" if family == "debian" else "fuse": ("sbin/mount.fuse",),
    }
    return [
        package
        for package, paths in programs.items()
        if not any(host.has(f"{parent}/{path}") for path in paths for parent in ("", "/usr", "/usr/local"))
    ]


def loads_profiles_at_boot(host: Host) -> bool:
    """Returns whether the snap's profiles are loaded at boot, which on any other kind of host snapd does itself."""
    return not is_lxc(host) or all(host.read(path) == content for path, content in BOOT_FILES.items())


def lacks_profiles(host: Host) -> bool:
    """Returns whether the kernel lacks the snap's profiles, so that none of its services or commands can start."""
    if not is_lxc(host) or not host.has(f"{_PROFILES}/{_KUBELITE_PROFILE}"):
        return False
    loaded = attempt(lambda: host.read(_LOADED))
    return loaded is not None and _KUBELITE_PROFILE not in loaded.split()


def load_profiles(host: Host, deadline: Deadline) -> None:
    host.run(["sh", "-s"], deadline, BOOT_FILES[_LOADER].encode())
