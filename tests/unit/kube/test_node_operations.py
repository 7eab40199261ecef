"""Labelling and draining a node, and letting its member go down or leave."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import node_operations as operations
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.datastore_client import DatastoreClient
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.nodes import labels_and_taints_of
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.node_objects import NODE, PODS, node_with_pods

S1 = Node("s1", Role.CONTROL_PLANE, "192.0.2.1")


@pytest.fixture
def kube():
    return node_with_pods()


def drain(kube, seconds=10, **options):
    operations.drain(kube, "w1", Deadline(seconds), **{"ignore_budgets": False, "staying": True, **options})


def set_ready(kube, status):
    kube.objects[NODE]["status"]["conditions"] = [{"type": "Ready", "status": status}]


def test_a_node_that_leaves_keeps_only_the_pods_that_belong_to_it(kube):
    operations.drain(kube, "w1", Deadline(10), ignore_budgets=False, staying=False)
    assert kube.names("pods") == ["daemon", "mirror"]


def test_a_disruption_budget_holds_unless_it_is_ignored(kube):
    kube.protected.add(f"{PODS}/replica")
    with pytest.raises(DeadlineError, match="a PodDisruptionBudget protects app/replica"):
        operations.drain(kube, "w1", Deadline(0.5), ignore_budgets=False, staying=True)
    operations.drain(kube, "w1", Deadline(10), ignore_budgets=True, staying=True)
    assert "replica" not in kube.names("pods")


@pytest.mark.parametrize(("rejoining", "left"), [(True, ["bare", "owned-only"]), (False, [])])
def test_deleting_the_node_of_one_that_joins_again_spares_pods_without_a_controller(kube, rejoining, left):
    operations.delete_node(kube, "w1", Deadline(10), rejoining=rejoining)
    assert (kube.names("nodes"), kube.names("pods")) == ([], left)


@pytest.mark.parametrize("cordoned", [False, True])
def test_a_drain_that_fails_lifts_only_its_own_cordon(kube, cordoned):
    kube.objects[NODE]["spec"]["unschedulable"] = cordoned
    kube.protected.add(f"{PODS}/replica")
    with pytest.raises(DeadlineError):
        drain(kube, 0.2)
    assert kube.objects[NODE]["spec"]["unschedulable"] is cordoned


@pytest.fixture
def terminating(kube):
    kube.objects[f"{PODS}/replica"]["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    set_ready(kube, "True")
    return kube


def test_a_drain_waits_for_a_working_kubelet_to_end_its_pods(terminating):
    with pytest.raises(DeadlineError, match="app/replica is still terminating"):
        drain(terminating, 0.2)


@pytest.mark.parametrize(("ready", "running"), [("True", False), ("Unknown", True), ("False", True)])
def test_a_drain_does_not_wait_for_a_kubelet_that_is_off_or_not_ready(terminating, ready, running):
    set_ready(terminating, ready)
    drain(terminating, running=running)
    assert labels_and_taints_of(terminating.objects[NODE]).our_cordon


def test_a_drain_stops_waiting_when_a_node_that_has_just_died_is_no_longer_ready(terminating, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _seconds: set_ready(terminating, "Unknown"))
    drain(terminating)
    assert terminating.objects[NODE]["status"]["conditions"][0]["status"] == "Unknown"


@pytest.mark.parametrize(
    ("selector", "covers"),
    [
        ({}, True),
        (None, False),
        ({"matchLabels": {"app": "web"}}, True),
        ({"matchLabels": {"app": "db"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["web"]}]}, True),
        ({"matchExpressions": [{"key": "tier", "operator": "Exists"}]}, False),
        ({"matchExpressions": [{"key": "tier", "operator": "DoesNotExist"}]}, True),
    ],
)
def test_a_blocked_drain_names_the_budget_that_selects_the_pod(kube, selector, covers):
    kube.protected.add(f"{PODS}/replica")
    kube.objects[f"{PODS}/replica"]["metadata"]["labels"] = {"app": "web"}
    budget = {"metadata": {"name": "keep"}, "spec": {"selector": selector}}
    kube.objects["/apis/policy/v1/namespaces/app/poddisruptionbudgets/keep"] = budget
    with pytest.raises(DeadlineError) as failure:
        drain(kube, 0.1)
    assert ("the PodDisruptionBudget app/keep protects app/replica" in str(failure.value)) is covers


def test_a_budget_does_not_hold_pods_on_a_node_that_kubernetes_no_longer_hears_from(kube):
    kube.protected.add(f"{PODS}/replica")
    set_ready(kube, "Unknown")
    drain(kube, 0.5)
    assert labels_and_taints_of(kube.objects[NODE]).our_cordon


def test_a_long_drain_says_once_what_it_waits_for(terminating, monkeypatch):
    told = []
    monkeypatch.setattr(operations, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr("time.sleep", lambda _seconds: None)
    with pytest.raises(DeadlineError):
        drain(terminating, 0.1, tell=told.append)
    assert told == ["Waiting for the pods to leave w1: app/replica is still terminating"]


def test_a_blocked_pod_is_named_before_any_number_that_are_only_slow(terminating):
    slow = terminating.objects[f"{PODS}/replica"]
    terminating.objects.update({f"{PODS}/slow{number}": slow for number in range(10)})
    owners = slow["metadata"]["ownerReferences"]
    terminating.objects[f"{PODS}/db"] = {"metadata": {"namespace": "app", "name": "db", "ownerReferences": owners}}
    terminating.protected.add(f"{PODS}/db")
    with pytest.raises(DeadlineError, match=r"w1: a PodDisruptionBudget protects app/db .*; and 4 more\."):
        drain(terminating, 0.1)


def test_setting_labels_says_whether_they_differed_and_keeps_those_of_others(kube):
    kube.objects[NODE]["metadata"]["labels"] = {"theirs": "1"}
    asked = ({"ours": "1"}, {"ours": "1"}, None, {})
    changed = [operations.set_labels_and_taints(kube, "w1", labels, None, Deadline(10)) for labels in asked]
    assert (changed, kube.objects[NODE]["metadata"]["labels"]) == ([True, False, False, True], {"theirs": "1"})


def members(health):
    """One voter for each character, from s1 on: + is healthy and - is not."""
    return Datastore(
        tuple(Member(n, f"s{n}", (), node=f"s{n}", healthy=sign == "+") for n, sign in enumerate(health, 1))
    )


class Scripted(DatastoreClient):
    """Moves on to the next of its states only while somebody waits for it."""

    name = "etcd"

    def __init__(self, *states):
        self.states, self.calls = [members(state) for state in states], []

    def observe(self, _deadline):
        return self.states[0]

    def observe_when_stable(self, _deadline, *, all_voters=False):
        while self.states[1:] and not (self.states[0].quorum and not (all_voters and self._has_down_member)):
            self.states.pop(0)
        return self.states[0]

    @property
    def _has_down_member(self):
        return not all(member.healthy for member in self.states[0].members)

    def transfer_leadership(self, _store, member, _deadline):
        self.calls.append(f"transfer {member}")
        raise KubeError("etcd said: timed out")

    def _request_removal(self, store, member, _deadline):
        self.calls.append(f"remove {member}")
        self.states = [replace(store, members=store.members[1:])]
        raise NotYetError("it timed out")


@pytest.mark.parametrize(
    "states",
    [["+++"], ["++-", "+++"], ["---", "++-", "+++"], ["-++"], ["++++-"], ["++"], ["---"]],
    ids=["healthy", "one comes back", "election", "itself down", "five", "two", "no quorum"],
)
def test_a_member_that_can_be_spared_may_stop_even_if_its_leadership_cannot_be_moved(states):
    datastore = Scripted(*states)
    operations.prepare_to_stop(datastore, S1, Deadline(10))
    assert datastore.calls == ["transfer s1"]


@pytest.mark.parametrize("states", [["++-"], ["---", "++-"]], ids=["one down", "one down, during an election"])
def test_a_member_that_quorum_needs_may_not_stop(states):
    datastore = Scripted(*states)
    with pytest.raises(RefusalError, match="Stopping s1 would leave 1 healthy of 3 voters"):
        operations.prepare_to_stop(datastore, S1, Deadline(10))
    assert datastore.calls == []


def test_a_host_whose_own_member_is_down_does_not_wait_for_the_others():
    datastore = Scripted("-++", "+++")
    operations.prepare_to_stop(datastore, S1, Deadline(10))
    assert len(datastore.states) == 2


def test_a_join_waits_for_a_member_that_is_starting_and_is_refused_beside_one_that_is_down():
    operations.check_may_join(Scripted("++-", "+++"), "s4", Deadline(10))
    with pytest.raises(RefusalError, match="Cannot add s4 while a voter is down"):
        operations.check_may_join(Scripted("++-"), "s4", Deadline(10))


def test_only_a_node_with_a_member_can_be_kept_from_leaving():
    operations.check_may_leave(members("++-"), replace(S1, name="w1"))
    with pytest.raises(RefusalError, match="Removing s1 would leave 1 healthy of 2 voters"):
        operations.check_may_leave(members("++-"), S1)


def test_a_removal_that_timed_out_but_worked_is_not_repeated():
    datastore = Scripted("+++")
    operations.remove_member(datastore, S1, Deadline(10))
    assert datastore.calls == ["remove s1"]


@pytest.mark.parametrize(("state", "code"), [("++-", "quorum"), ("+--", "no_quorum"), ("+", "last_voter")])
def test_a_removal_that_would_cost_quorum_is_never_requested(state, code):
    datastore = Scripted(state)
    with pytest.raises(RefusalError) as refused:
        operations.remove_member(datastore, S1, Deadline(10))
    assert (refused.value.problems[0].code, datastore.calls) == (code, [])
