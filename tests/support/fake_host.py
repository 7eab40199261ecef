"""A host that is only a folder, with scripts in place of the programs that would change a real one."""

from __future__ import annotations

import os
import shlex

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.facts import gather_system_facts
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host

# Host also looks in the system's folders, so each of these needs a script in front of the real one.
PROGRAMS = ("ip", "modprobe", "ufw", "firewall-cmd", "apt-get", "dnf", "yum", "zypper", "systemctl")
KERNEL = "6.1.0-test"


class Staged:
    def __init__(self, folder, monkeypatch):
        self.root, self._programs, self._log = folder / "root", folder / "bin", folder / "calls"
        self.root.mkdir()
        self._programs.mkdir()
        self._log.touch()
        self.host = Host(str(self.root))
        monkeypatch.setenv("PATH", f"{self._programs}:{os.environ['PATH']}")
        for name in PROGRAMS:
            self.program(name, "")

    def program(self, name, script):
        file = self._programs / name
        note = f'echo "{name} $*" >>{shlex.quote(str(self._log))}'
        file.write_text(f"#!/bin/sh\nROOT={shlex.quote(str(self.root))}\n{note}\n{script}\n")
        file.chmod(0o755)

    def files(self, contents):
        for path, content in contents.items():
            self.host.path(path).parent.mkdir(parents=True, exist_ok=True)
            self.host.path(path).write_text(content)

    def link(self, path, target):
        self.host.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.host.path(path).symlink_to(target)

    def calls(self):
        """Since the last time that this was asked."""
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return lines

    def gather_system_facts(self):
        return gather_system_facts(self.host, Deadline(30))

    def as_fresh_vm(self):
        self.files(
            {
                "/etc/os-release": 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"\n',
                "/etc/machine-id": "0123abcd\n",
                "/run/systemd/system/unit": "",
                "/proc/meminfo": "MemTotal:        4096000 kB\n",
                "/proc/sys/kernel/hostname": "One\n",
                "/proc/sys/kernel/osrelease": f"{KERNEL}\n",
                "/proc/sys/net/ipv4/ip_forward": "0\n",
                "/proc/sys/fs/inotify/max_user_instances": "128\n",
                "/proc/sys/fs/inotify/max_user_watches": "1000000\n",
                "/proc/net/route": "Iface\neth1\t00000000\t0100A8C0\t0003\t0\t0\t200\t00000000\t0\t0\t0\n"
                "eth0\t00000000\t0100000A\t0003\t0\t0\t100\t00000000\t0\t0\t0\n",
                "/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids\n",
                f"/lib/modules/{KERNEL}/modules.dep": "net/br_netfilter.ko.xz:\nnet/nf_conntrack.ko.xz:\n",
                f"/lib/modules/{KERNEL}/modules.builtin": "kernel/fs/overlayfs/overlay.ko\n",
            }
        )
        self.program(
            "ip",
            """cat <<END
1: lo    inet 127.0.0.1/8 scope host lo
2: eth1    inet 192.168.0.5/24 brd 192.168.0.255 scope global eth1
3: eth0    inet 10.0.0.1/24 brd 10.0.0.255 scope global dynamic eth0
4: docker0    inet 172.17.0.1/16 scope global docker0
5: tun0    inet 10.8.0.2 peer 10.8.0.1/32 scope global tun0
END""",
        )
        self.program(
            "modprobe",
            """mkdir -p "$ROOT/sys/module/$2" "$ROOT/proc/sys/net/bridge"
            [ "$2" != br_netfilter ] || for name in iptables ip6tables; do
                echo 0 >"$ROOT/proc/sys/net/bridge/bridge-nf-call-$name"
            done""",
        )
        return self
