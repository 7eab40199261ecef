"""RBAC as a setting of each control plane."""

from __future__ import annotations

import json
from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import ARGS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube
from support.microk8s_hosts import DEFAULT_ARGS, SnapHost
from support.microk8s_inventories import RULES, VIEW, completed


def control_planes(addons, *states):
    """Each state is whether the args file has RBAC, and whether the API server allows everything all the same."""
    hosts = []
    for flag, ignores in states:
        host = completed({"addons": addons}, kept={"hold": True}, rbac=flag)[0]
        hosts.append(replace(host, facts=replace(host.facts, view=replace(VIEW, ignores_rbac=ignores))))
    return assess("c", RULES.capabilities, hosts)


@pytest.mark.parametrize(
    ("addons", "states", "restarted"),
    [
        ({"rbac": True}, [(False, False), (False, False)], [True, True]),
        ({"rbac": True}, [(True, False), (True, True)], [False, True]),
        ({"rbac": True}, [(True, False), (None, True)], [False, False]),
        ({}, [(True, False), (False, True)], [False, True]),
        ({}, [(False, True), (False, True)], [False, False]),
        ({"rbac": False}, [(True, False), (False, True)], [False, False]),
    ],
)
def test_only_the_control_planes_that_lack_rbac_are_restarted(addons, states, restarted):
    fleet = control_planes(addons, *states)
    assert ["RBAC" in RULES.complete(host, fleet).drift.needs_restart for host in fleet.hosts] == restarted


def test_a_control_plane_that_allows_everything_is_reported():
    fleets = (control_planes({}, (True, ignores)) for ignores in (True, False))
    assert ["rbac_not_enforced" in {p.code for p in health.problems(fleet)} for fleet in fleets] == [True, False]


def host_with(tmp_path, flag):
    host = SnapHost(tmp_path)
    host.write(f"{ARGS}/kube-apiserver", DEFAULT_ARGS["kube-apiserver"].replace("mode=AlwaysAllow", flag))
    return host


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("mode=AlwaysAllow", "mode=RBAC,Node"),
        ("mode=RBAC,AlwaysAllow", "mode=RBAC,Node"),
        ("mode=Node,RBAC,Webhook", "mode=Node,RBAC,Webhook"),
        ("config=/etc/authz.yaml", "config=/etc/authz.yaml"),
    ],
)
def test_the_flag_is_set_unless_the_users_own_serves(tmp_path, before, after):
    host = host_with(tmp_path, before)
    host.microk8s.reconfigure(completed({})[0].node, {"kept": {}, "rbac": True})
    lines = host.read(f"{ARGS}/kube-apiserver").split()
    assert [line for line in lines if "authorization" in line] == [f"--authorization-{after}"]


class Reviewer(Kube):
    def __init__(self, allowed):
        self.allowed, self.asked = allowed, 0

    def send(self, *_request):
        self.asked += 1
        return json.dumps({"status": {"allowed": self.allowed}})


@pytest.mark.parametrize(
    ("flag", "addons", "allowed", "expected"),
    [
        ("mode=AlwaysAllow", {}, True, (False, 0)),
        ("mode=AlwaysAllow", {"rbac": ""}, True, (True, 1)),
        ("mode=RBAC,Node", {}, True, (True, 1)),
        ("mode=RBAC,Node", {"rbac": ""}, False, (False, 1)),
    ],
)
def test_the_running_api_server_is_asked_only_if_rbac_is_said_to_be_on(tmp_path, flag, addons, allowed, expected):
    kube = Reviewer(allowed)
    assert (host_with(tmp_path, flag).microk8s.ignores_rbac(kube, addons), kube.asked) == expected
