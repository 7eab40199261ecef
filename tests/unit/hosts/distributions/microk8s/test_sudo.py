"""Releases of MicroK8s whose commands do not work with sudo-rs."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.snapd import Snapd
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import SNAP
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.fake_host import Staged
from support.microk8s_hosts import SnapHost
from support.microk8s_inventories import RULES, completed

SUDO_RS = "../lib/cargo/bin/sudo"


@pytest.mark.parametrize(("target", "expected"), [(SUDO_RS, True), ("sudo-rs", True), ("sudo.ws", False)])
def test_sudo_rs_is_told_by_where_the_link_leads(tmp_path, monkeypatch, target, expected):
    staged = Staged(tmp_path, monkeypatch)
    staged.link("/usr/bin/sudo", target)
    assert staged.gather_system_facts().sudo_rs is expected


def with_sudo_rs(host):
    return replace(host, facts=replace(host.facts, system=replace(host.facts.system, sudo_rs=True)))


@pytest.mark.parametrize(
    ("channel", "refused"),
    [("1.31/stable", True), ("1.34/edge", True), ("1.35/stable", False), ("1.34-strict/stable", False)],
)
def test_a_new_host_is_refused_before_it_is_changed_and_a_member_is_not(channel, refused):
    fleet = assess("c", RULES.capabilities, [with_sudo_rs(host) for host in completed({}, channel=channel)])
    member, new = (RULES.complete(host, fleet).spec_problems for host in fleet.hosts)
    assert (member, ["sudo.ws" in problem.remedy for problem in new]) == ((), [True] * refused)


def test_a_snap_whose_version_shows_only_on_the_host_is_refused_there(tmp_path, monkeypatch):
    monkeypatch.setattr(Snapd, "describe", lambda *_args: {})
    host = SnapHost(tmp_path)
    host.path("/usr/bin").mkdir(parents=True)
    host.path("/usr/bin/sudo").symlink_to(SUDO_RS)
    package = {"family": "debian", "files": {}, "channel": "", "minor": ""}

    def install():
        host.microk8s.install(Node("a", Role.WORKER, "192.0.2.9"), package, {"kept": {"hold": False}})

    with pytest.raises(RefusalError, match=r"MicroK8s 1\.31 .* sudo-rs"):
        install()
    host.write(f"{SNAP}/meta/snap.yaml", "version: v1.35.0\nconfinement: classic\n")
    install()
