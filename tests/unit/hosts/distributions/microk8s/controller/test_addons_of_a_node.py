"""The add-ons that are a state of one host, and the one that is only another's old name."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.addons import switching
from support.microk8s_inventories import RULES, VIEW, completed


def planned(addons, **enabled):
    """Each control plane has these add-ons, or None if it is new."""
    server, worker = completed({"addons": addons})
    hosts = [worker]
    for name, own in enabled.items():
        view = replace(VIEW, addons={**VIEW.addons, **dict.fromkeys(own or (), "")})
        facts = worker.facts if own is None else replace(server.facts, view=view)
        hosts.append(replace(server, host=name, facts=facts))
    fleet = assess("c", RULES.capabilities, hosts)
    return [f"{step.action.value} {step.on}" for step in switching(fleet, fleet.delegates()[0])]


@pytest.mark.parametrize("addon", ["host-access", "community"])
def test_each_control_plane_is_compared_with_its_own_status(addon):
    assert planned({addon: True}, a=[addon], b=[], c=None) == ["set_addon b", "set_addon c"]
    assert planned({addon: False}, a=[], b=[addon], c=None) == ["set_addon b"]
    assert planned({addon: True}, a=[addon], b=[addon]) == []


def test_an_addon_of_the_cluster_is_enabled_once():
    assert planned({"metallb": True}, a=[], b=[]) == ["set_addon a"]


def test_hardening_stops_the_snap_and_so_waits_for_quorum_and_for_each_node():
    assert planned({"cis-hardening": True}, a=[], b=[]) == [
        f"{action} {host}" for host in "ab" for action in ("hand_over", "set_addon", "await_service")
    ]


@pytest.mark.parametrize(("asked", "remedies"), [(True, ["Write observability in its place."]), (False, [])])
def test_prometheus_is_refused_since_it_would_never_show_as_enabled(asked, remedies):
    server, _worker = completed({"addons": {"prometheus": asked}})
    assert [problem.remedy for problem in server.spec_problems] == remedies
