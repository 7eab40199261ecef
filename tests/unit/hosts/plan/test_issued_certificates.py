"""Certificates that a control plane issues for a node that cannot get them by itself."""

from __future__ import annotations

from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import Drift
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.site import plan_site
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._model.certificates import Certificate
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import with_learned
from support.host_requests import run_on
from support.inventories import NOW, RULES, Inventory, address_of

DAY = 24 * 3600


def fleet_with(inventory, days, due="w1 w2"):
    for name in due.split():
        inventory.change(name, "installation", certificates=(Certificate("kubelet", -300 * DAY, NOW + days * DAY),))
    fleet = inventory.fleet()
    return replace(fleet, capabilities=replace(fleet.capabilities, workers_keep_token=False))


def planned(fleet):
    return [step for step in plan_site(fleet, RULES.needs(fleet), expects_dns=True).steps if step.why]


def test_workers_are_renewed_in_turn_with_what_a_control_plane_has_issued():
    fleet = fleet_with(Inventory("s1 w1 w2 w3").limit("w1 w2 w3"), 5)
    issue, *restarts = planned(fleet)
    assert (issue.on, issue.args.addresses) == ("s1", {name: [address_of(name)] for name in ("w1", "w2")})
    assert [(step.action.value, step.host) for step in restarts] == [("renew_certificates", h) for h in ("w1", "w2")]
    assert {problem.remedy for problem in health.problems(fleet)} == {health.SITE}


@pytest.mark.parametrize("stopped", [False, True])
def test_an_expired_worker_gets_only_its_own_keys_before_it_is_started(tmp_path, stopped):
    inventory = Inventory("s1 w1 w2").node("w1", not_ready="its Node is not Ready (Kubelet stopped posting)")
    issue, start, *_others = planned(fleet_with(inventory.stop("w1" * stopped), -1))
    learned = {issue.action: Learned(certificates={"w1": {"kubelet.key": "one"}, "w2": {"kubelet.key": "two"}})}
    start = replace(start, args=with_learned(start.args, learned.__getitem__))
    assert (start.host, start.args.secrets()) == ("w1", ["one"])

    local = Mock(host=Host(tmp_path))
    run_on(local, replace(start, args=replace(start.args, settings={"kept": {}})))
    calls = [name for name, _args, _options in local.distribution.method_calls]
    assert calls[-2:] == ["install_certificates", "start"]
    local.distribution.install_certificates.assert_called_once_with({"kubelet.key": "one"})


def test_a_control_plane_renews_its_own_and_is_issued_one_only_for_a_new_address():
    fleet = fleet_with(Inventory("s1"), 5, due="s1")
    assert [step.action.value for step in planned(fleet)] == ["renew_certificates"]
    fleet = replace(fleet, hosts=(replace(fleet.hosts[0], drift=Drift(("address",), reissue=True)),))
    issue, restart = planned(fleet)
    assert (list(issue.args.addresses), restart.args.issued_for) == (["s1"], "s1")
