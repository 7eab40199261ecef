"""The lab's test hosts behave as machines of their own, and leave the real machine alone."""

from __future__ import annotations

import json
import shlex
import uuid
from pathlib import Path

import pytest

from support.live.clusters import LAB, attempt, eventually, run

BOOT_ID = "/proc/sys/kernel/random/boot_id"
INSTANCES = "/proc/sys/fs/inotify/max_user_instances"
WATCHES = "/proc/sys/fs/inotify/max_user_watches"
BRIDGE = "/proc/sys/net/bridge/bridge-nf-call-iptables"


class Fleet:
    def __init__(self):
        self.name = f"lab-{uuid.uuid4().hex[:8]}"

    def command(self, verb, *arguments):
        return run(LAB / "hosts", verb, self.name, *arguments, timeout=600)

    def attempt(self, host, script):
        """Run as root, the way Ansible gets there."""
        inventory = json.loads(self.command("inventory"))["all"]
        settings = inventory["vars"]
        options = [*shlex.split(settings["ansible_ssh_common_args"]), "-i", settings["ansible_ssh_private_key_file"]]
        target = f"{settings['ansible_user']}@{inventory['hosts'][host]['ansible_host']}"
        return attempt("ssh", *options, "-o", "ConnectTimeout=10", target, "sudo -n sh -e", stdin=script)

    def words(self, host, script):
        result = self.attempt(host, script)
        assert result.returncode == 0, result.stderr
        return result.stdout.split()


def machine_state():
    files = map(Path, (BOOT_ID, INSTANCES, WATCHES, BRIDGE, "/proc/sys/kernel/panic"))
    return [file.read_text() for file in files if file.exists()], sorted(Path("/sys/module").iterdir())


@pytest.fixture(scope="module")
def fleet():
    fleet = Fleet()
    before = machine_state()
    try:
        fleet.command("create", "one", "two")
        yield fleet
    finally:
        fleet.command("delete")
    assert machine_state() == before


def test_each_host_has_its_own_identity(fleet):
    one, two = (fleet.words(name, f"hostname; cat /etc/machine-id {BOOT_ID}") for name in ("one", "two"))
    assert (one[0], two[0]) == ("one", "two")
    assert not set(one) & set(two)
    assert fleet.words("one", "systemctl is-system-running --wait") == ["running"]
    assert "No module named 'yaml'" in fleet.attempt("one", "python3 -c 'import yaml'").stderr
    assert fleet.attempt("one", "command -v k3s || command -v kubectl || command -v ctr").stdout == ""


def test_a_reboot_keeps_the_disk_and_resets_the_kernel(fleet):
    state = f"ls /sys/module; cat {INSTANCES} {WATCHES}"
    assert "not found in directory" in fleet.attempt("one", "modprobe no_such_module").stderr
    fleet.words(
        "one",
        f"""
        test ! -e {BRIDGE}
        modprobe -a br_netfilter overlay
        echo 99 >{INSTANCES}
        sysctl -w fs.inotify.max_user_watches=777 kernel.panic=7
        echo br_netfilter >/etc/modules-load.d/test.conf
        printf '%s\\n' fs.inotify.max_user_watches=55 net.bridge.bridge-nf-call-iptables=0 >/etc/sysctl.d/test.conf
        touch /run/mark
        """,
    )
    refusal = fleet.attempt("two", "echo install overlay /bin/false >/etc/modprobe.d/test.conf; modprobe overlay")
    assert "could not insert 'overlay'" in refusal.stderr
    assert fleet.words("one", state) == ["br_netfilter", "bridge", "overlay", "99", "777"]
    assert fleet.words("two", state) == ["128", "8192"]
    assert "Read-only file system" in fleet.attempt("one", "true >>/proc/sys/kernel/pid_max").stderr

    boot = fleet.words("one", f"cat {BOOT_ID}")
    fleet.attempt("one", "shutdown -r now")
    eventually(lambda: fleet.attempt("one", f"cat {BOOT_ID}").stdout.split() not in ([], boot), 60)
    assert fleet.words("one", f"test ! -e /run/mark; {state} {BRIDGE}") == ["br_netfilter", "bridge", "128", "55", "0"]


def test_a_power_cut_keeps_the_machine_and_a_wipe_replaces_it(fleet):
    inventory = fleet.command("inventory")
    identity = fleet.words("two", "touch /var/mark; cat /etc/machine-id")
    fleet.command("off", "two")
    assert "No route to host" in fleet.attempt("two", "true").stderr
    fleet.command("on", "two")
    assert fleet.words("two", "test -e /var/mark; cat /etc/machine-id") == identity
    fleet.command("wipe", "two")
    assert fleet.words("two", "test ! -e /var/mark; cat /etc/machine-id") != identity
    assert fleet.command("inventory") == inventory
