"""For a moment after its start, a member's peer port lists the members of each stage of its log in turn."""

from __future__ import annotations

import json
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s import node as k3s_node
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import node as kind_node
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import repair
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.etcd import (
    EmbeddedEtcd,
    _Loopback,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd.client import Etcd
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd.gateways import HttpGateway, RetryableEtcdError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore
from support.observations import CP1, CP2, CP3, healthy

IDS = {CP1: 1, CP2: 2, CP3: 3}
ALL = [{"ID": number, "name": name, "peerURLs": [f"https://10.9.0.{number}:2380"]} for name, number in IDS.items()]


def gateway(name, members, *, leader):
    """Without a leader its client port is closed."""
    reached = Mock()
    reached.name = name
    reached.members.return_value = reached.members_without_quorum.return_value = members
    reached.status.return_value = {"header": {"cluster_id": "1", "member_id": IDS[name]}, "leader": IDS.get(leader, 0)}
    reached.status.side_effect = None if leader else RetryableEtcdError("closed")
    return reached


def beside_two_healthy(third):
    return Etcd([gateway(CP1, ALL, leader=CP1), gateway(CP2, ALL, leader=CP1), third]).observe(Deadline(10))


def test_a_member_that_lists_only_the_founder_is_no_stranger():
    store = beside_two_healthy(gateway(CP3, ALL[:1], leader=None))
    assert [member.node for member in store.healthy_voters] == [CP1, CP2]
    assert store.split_brain == ()


@pytest.mark.parametrize("restarted", [False, True])
def test_the_survivor_of_a_lost_quorum_is_not_down(restarted):
    survivor = gateway(CP1, ALL, leader=None)
    if not restarted:
        survivor.status.side_effect = None
    store = Etcd([survivor, gateway(CP2, None, leader=None), gateway(CP3, None, leader=None)]).observe(Deadline(10))
    said = f"1 of 3 voters is up (up without a leader: {CP1}; down: {CP2}, {CP3}), and quorum needs 2"
    assert (store.quorum, store.describe_quorum()) == (False, said)


def test_members_that_are_all_up_and_elect_no_leader_are_not_down():
    store = Etcd([gateway(name, ALL, leader=None) for name in IDS]).observe(Deadline(10))
    said = f"3 of 3 voters are up (up without a leader: {CP1}, {CP2}, {CP3}), but no leader is elected"
    assert (store.quorum, store.describe_quorum()) == (False, said)


def test_a_k3s_server_without_a_leader_asks_the_peer_ports_who_is_up(monkeypatch):
    def request(gateway, _method, path, _body, _deadline):
        if path != "/members" or not gateway.name.endswith(("127.0.0.1:2380", "10.9.0.1:2380")):
            raise RetryableEtcdError("closed")
        return json.dumps([{"id": entry["ID"], "name": entry["name"], "peerURLs": entry["peerURLs"]} for entry in ALL])

    monkeypatch.setattr(HttpGateway, "request", request)
    monkeypatch.setattr(EmbeddedEtcd, "_context", lambda *_: None)
    store = EmbeddedEtcd("").observe(Deadline(10))
    assert [(member.healthy, member.leaderless) for member in store.members] == [(False, True), *[(False, False)] * 2]


def test_a_member_that_leads_itself_is_one():
    assert beside_two_healthy(gateway(CP3, ALL[2:], leader=CP3)).split_brain == (CP3,)


@pytest.mark.parametrize("text", ["null\n", "", "<html>", "7"])
@pytest.mark.parametrize("reach", [kind_node.CurlGateway, k3s_node.KubectlGateway, lambda _: _Loopback(None, None)])
def test_before_the_first_entry_it_lists_null_which_like_any_other_text_is_no_list(monkeypatch, reach, text):
    monkeypatch.setattr(HttpGateway, "request", lambda *_: text)
    machine = Mock(run=lambda *_arguments, **_options: Mock(status=0, text=text))
    assert Etcd([reach(machine)]).observe(Deadline(10)) == Datastore()


def test_moved_members_get_a_detour_to_one_that_was_listed_late(monkeypatch):
    observed = healthy(3)
    machines = {name: Mock(lists=iter([ALL[:number]])) for name, number in IDS.items()}
    monkeypatch.setattr(repair, "reissue", Mock())
    monkeypatch.setattr(repair.kind_node, "read_config", lambda *_: {"ClusterConfiguration": {}})
    monkeypatch.setattr(
        repair.kind_node, "CurlGateway", lambda machine: Mock(members_without_quorum=lambda _: next(machine.lists, ALL))
    )

    def detours(verb):
        calls = {name: machine.shell.call_args_list for name, machine in machines.items()}
        return {(name, call.args[2]) for name in calls for call in calls[name] if call.args[-1] == verb}

    needed = {(name, f"10.9.0.{number}") for name in IDS for other, number in IDS.items() if other != name}
    cluster = Mock(record=observed.record, deadline=Deadline(3), machine=machines.get)
    cluster.services.return_value = {}
    cluster.etcd().observe = lambda _: observed.datastore if detours("add") == needed else Datastore()

    repair.repair_addresses(cluster)

    assert detours("remove") == needed
