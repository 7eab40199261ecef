"""What steps on a host check again about a node that is half joined or half removed."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, ReplanError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import rollback, space_alarm, waits
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.local_node import LocalNode, read_record
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.waits import await_service
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import HostRecord, WorkingSettings
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import steps
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.systemd import UnitState
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.host_requests import run_on, step_on
from support.inventories import Inventory, half_joined


@pytest.mark.parametrize("joined", [True, False])
def test_a_server_that_joins_by_itself_after_it_was_observed_is_not_installed_again(joined):
    step = half_joined(Inventory("s1 s2"), "s2").steps("install")["s2"]
    local = Mock()
    local.distribution.installation().joined = joined
    with pytest.raises(ReplanError) if joined else nullcontext():
        run_on(local, step)
    assert local.distribution.install.called is not joined


@pytest.mark.parametrize(("before", "during"), [(Phase.JOINING, Phase.JOINING), (Phase.MEMBER, Phase.LEAVING)])
def test_a_host_that_never_joined_does_not_pass_for_a_node_while_it_is_uninstalled(tmp_path, before, during):
    local = LocalNode(Mock(host=Host(tmp_path), uninstall=Mock(side_effect=KeyboardInterrupt)))
    local.save(HostRecord("demo", "microk8s", Role.CONTROL_PLANE, before, {}))
    with pytest.raises(KeyboardInterrupt):
        run_on(local, step_on("s2", steps.Uninstall()))
    assert read_record(local.host).phase is during


def test_a_half_removed_server_is_not_awaited_once_its_member_is_gone(tmp_path):
    local = Mock(host=Host(tmp_path), deadline=Deadline(1))
    LocalNode(local).save(HostRecord("demo", "microk8s", Role.CONTROL_PLANE, Phase.LEAVING, {}))
    local.distribution.unit().state.return_value = Mock(service=Service(running=True), failed=False)
    local.distribution.store().observe.return_value = Inventory("s1").fleet().store
    with pytest.raises(ReplanError, match="no longer a member"):
        await_service(local, Inventory("s1 s2").fleet().hosts[1].node)


def test_a_unit_that_is_seen_failed_once_is_still_awaited(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _seconds: None)
    local = Mock(host=Host(tmp_path), deadline=Deadline(10))
    failed = UnitState(Service(running=False), enabled=True, failed=True)
    local.distribution.unit().state.side_effect = [failed, failed, UnitState(Service(running=True), True, False)]
    local.kubelet.request_once.return_value = {"spec": {"renewTime": "2026-01-01T00:00:00Z"}}
    assert await_service(local, Inventory("s1 w1").fleet().hosts[1].node).running


def test_a_server_asks_for_a_new_plan_when_the_other_members_stay_down(tmp_path, monkeypatch):
    monkeypatch.setattr(waits, "GONE_SECONDS", 0)
    inventory = Inventory("s1 s2 s3").switch_off("s2 s3")
    inventory.voters["s1"] = replace(inventory.voters["s1"], healthy=False, leaderless=True)
    local = Mock(host=Host(tmp_path), deadline=Deadline(2))
    local.distribution.unit().state.return_value = UnitState(Service(running=True), enabled=True, failed=False)
    local.distribution.store().observe.return_value = inventory.fleet().store
    with pytest.raises(ReplanError, match="up without a leader: s1-1a2b; down: s2-1a2b, s3-1a2b"):
        await_service(local, inventory.fleet().hosts[0].node)


def test_a_quota_with_which_k3s_does_not_start_is_taken_back_under_the_space_alarm(tmp_path, monkeypatch):
    local = LocalNode(Mock(host=Host(tmp_path), deadline=Deadline(10)))
    local.save(HostRecord("demo", "k3s", Role.CONTROL_PLANE, Phase.MEMBER, {"quota": "typo"}, unproven=True))
    local.save_working_settings(WorkingSettings({"kept": {}}, ("etcd-arg",)))
    monkeypatch.setattr(space_alarm, "_await_member", Mock(side_effect=[KubeError("k3s keeps crashing."), None]))
    monkeypatch.setattr(rollback, "transfer_leadership", Mock())
    with pytest.raises(KubeError, match="It works again, with its earlier settings"):
        run_on(local, step_on("s1", steps.Defragment()))
    assert read_record(local.host).settings == {}
