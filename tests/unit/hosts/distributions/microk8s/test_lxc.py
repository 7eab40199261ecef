"""MicroK8s in a system container of Incus or LXD."""

from __future__ import annotations

import os
from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host import lxc
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.services import Services
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.snapd import Snapd
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import OURS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.checks import problems
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.needs import Candidate, Needs
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from support.fake_host import Staged
from support.microk8s_hosts import SnapHost
from support.microk8s_inventories import RULES, completed

KIND, PROFILES = "/run/systemd/container", "/var/lib/snapd/apparmor/profiles"
LOADED = "/sys/kernel/security/apparmor/profiles"
UNPRIVILEGED = {"/proc/self/uid_map": "0 1000000 1000000000\n"}
CONFINED = {"/proc/1/attr/apparmor/current": "lxc-container-default-cgns (enforce)\n"}
# Incus gives a confined container an AppArmor namespace, in which it seems to be unconfined.
STACKED = {"/sys/kernel/security/apparmor/.ns_stacked": "yes\n"}
NO_MAC_ADMIN = {"/proc/1/status": "CapBnd:\t000001fcfdfcffff\n"}


@pytest.fixture
def container(tmp_path, monkeypatch):
    staged = Staged(tmp_path, monkeypatch).as_fresh_vm()
    staged.files(
        {
            KIND: "lxc\n",
            "/proc/self/uid_map": "         0          0 4294967295\n",
            "/proc/1/attr/apparmor/current": "unconfined\n",
            "/proc/1/status": "CapBnd:\t000001ffffffffff\n",
            "/sys/module/apparmor/parameters/enabled": "Y\n",
            "/proc/sys/kernel/panic": "0\n",
            "/proc/sys/vm/panic_on_oom": "0\n",
        }
    )
    for device in ("/dev/kmsg", "/dev/fuse"):
        staged.link(device, os.devnull)
    return staged


def found(container, *, new=True, needs=None):
    needs = needs or RULES.needs(assess("c", RULES.capabilities, completed({})))
    one = Candidate("h", "one", Role.CONTROL_PLANE, "10.0.0.1", container.gather_system_facts(), 0, 2e10, new, True)
    return [problem for problem in problems([one], needs) if problem.code.startswith("container_")]


@pytest.mark.parametrize(
    ("files", "code", "remedy"),
    [
        (UNPRIVILEGED, "container_unprivileged", "`incus config set one security.privileged=true"),
        (CONFINED, "container_confined", "Add `lxc.apparmor.profile=unconfined` to"),
        (STACKED, "container_confined", "Add `lxc.apparmor.profile=unconfined` to"),
        (NO_MAC_ADMIN, "container_confined", "Add `lxc.cap.drop=` to"),
        (CONFINED | NO_MAC_ADMIN, "container_confined", "Add `lxc.apparmor.profile=unconfined`, `lxc.cap.drop=` to"),
    ],
)
def test_a_limit_refuses_a_new_host_and_only_warns_of_a_member(container, files, code, remedy):
    assert found(container) == []
    container.files(files)
    (problem,) = found(container)
    assert (problem.code, problem.severity, remedy in problem.remedy) == (code, "error", True)
    assert found(container, new=False) == [replace(problem, severity="warning")]


@pytest.mark.parametrize("name", ["kmsg", "fuse"])
def test_a_plain_file_is_no_device(container, name):
    container.host.remove(f"/dev/{name}")
    container.files({f"/dev/{name}": ""})
    (problem,) = found(container)
    assert f"`incus config device add one {name} unix-char source=/dev/{name} path=/dev/{name}`" in problem.remedy


def test_a_read_only_sysctl_counts_only_if_the_kubelet_would_change_it(container, monkeypatch):
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK and access(path, mode))
    (problem,) = found(container)
    assert ("(kernel.panic=10)" in problem.message, "proc:rw" in problem.remedy) == (True, True)
    container.files({"/proc/sys/kernel/panic": "10\n"})
    assert found(container) == []


def test_a_kernel_without_apparmor_confines_nothing(container):
    container.files({**CONFINED, **NO_MAC_ADMIN, "/sys/module/apparmor/parameters/enabled": "N\n"})
    assert found(container) == []


def test_other_distributions_and_other_containers_are_not_judged(container):
    container.files(UNPRIVILEGED)
    assert found(container, needs=Needs()) == []
    container.files({KIND: "docker\n"})
    assert found(container) == []


@pytest.mark.parametrize(
    ("family", "present", "installed"),
    [
        ("debian", [], "squashfuse fuse3"),
        ("rhel", [], "squashfuse fuse"),
        ("debian", ["/usr/bin/snapfuse"], "fuse3"),
        ("debian", ["/usr/bin/squashfuse", "/sbin/mount.fuse"], ""),
    ],
)
def test_fuse_is_installed_and_a_snapd_that_lacked_it_is_restarted(tmp_path, family, present, installed):
    host = SnapHost(tmp_path)
    for path in (KIND, *present):
        host.write(path, "lxc\n")
    Snapd(host, Deadline(5)).provide(family, {})
    words = [word for line in host.commands if " install " in line for word in line.split() if "fuse" in word]
    assert (words, "systemctl try-restart snapd.service" in host.commands) == (installed.split(), bool(installed))


@pytest.mark.parametrize("kind", ["lxc", "docker"])
def test_profiles_are_loaded_at_boot_only_in_lxc_and_until_the_snap_is_removed(tmp_path, kind):
    host = SnapHost(tmp_path)
    services = Services(host, Deadline(5))
    services.install_drop_ins()
    host.write(KIND, kind)
    assert lxc.loads_profiles_at_boot(host) == (kind != "lxc")
    services.install_drop_ins()
    assert {host.has(path) for path in lxc.BOOT_FILES} == {kind == "lxc"}
    services.remove_drop_ins()
    assert host.read_all("/etc/systemd/**/*", f"{OURS}/*") == {}


def test_a_member_that_would_not_load_its_profiles_is_mended_without_a_restart():
    server, _worker = completed({}, loads_profiles=False)
    assert "AppArmor profiles at boot" in server.drift.quiet
    assert not server.drift.needs_restart


def test_missing_profiles_are_loaded_before_the_services_start(tmp_path):
    host = SnapHost(tmp_path)
    services = Services(host, Deadline(5))
    host.write(KIND, "lxc\n")
    host.write(f"{PROFILES}/snap.microk8s.daemon-kubelite", "profile")
    assert services.faults() == ()
    host.write(LOADED, "snap.microk8s.daemon-kubelite (complain)\n")
    assert services.faults() == ()
    host.write(LOADED, "")
    assert services.faults() == ("its AppArmor profiles are not loaded",)
    services.start((), restart=False)
    assert host.commands.index("sh -s") < host.commands.index("snap start --enable microk8s")


def test_the_loader_takes_the_snaps_profiles_and_snap_confines_and_no_leftover(container):
    wanted = ["/etc/apparmor.d/usr.lib.snapd.snap-confine.real", f"{PROFILES}/snap.microk8s.kubectl"]
    others = [f"{wanted[0]}.dpkg-old", f"{wanted[1]}.a1b2~", f"{PROFILES}/snap.other.app"]
    container.program("apparmor_parser", "")
    script = lxc.BOOT_FILES[f"{OURS}/load-apparmor-profiles"]
    for top in (" /etc/", " /var/"):
        script = script.replace(top, f" {container.root}{top.strip()}")

    def load():
        container.host.run(["sh", "-s"], Deadline(5), script.encode())
        return [call.replace(str(container.root), "").split()[4:] for call in container.calls()]

    assert load() == []
    container.files(dict.fromkeys(wanted + others, "profile"))
    assert load() == [wanted]
