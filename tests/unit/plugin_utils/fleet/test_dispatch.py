"""Which steps reach their hosts, what they learn from each other, and what their results show."""

from __future__ import annotations

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible import constants

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import decode, encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned, Reply
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import Fleet
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import FleetHost
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.step import Observe
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import steps
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import (
    ClusterInventory,
)
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import Dispatch
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.run_directory import RunDirectory
from support.host_requests import step_on
from support.inventories import VERSION, Inventory

SECRET = "hunter22"  # noqa: S105


@pytest.fixture
def dispatch(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    return Dispatch(RunDirectory("run"), "demo")


def issued(dispatch, waves, play="s1 s2 w1 w2"):
    return dispatch.issue(ClusterInventory("demo", "k3s", play_hosts=tuple(play.split())), waves, 1)


OBSERVE, START, LABEL = Observe("", False, (), (), None), steps.Start({}, ()), steps.Label(None, None)


def carried_out(dispatch, waves, replies):
    """Returns the arguments and the result of each step that reaches a host. They are keyed by action and host."""
    done = {}
    for wave in issued(dispatch, waves):
        for key in (reference["id"] for own in wave.values() for reference in own):
            request = dispatch.take(key)
            if request:
                step = request.step
                name = f"{step.action.value} {step.host}"
                result = dispatch.record(key, step, Reply(**replies.get(name, {})), 0, 1)
                done[name] = SimpleNamespace(args=step.args, result=result)
    return done


def test_a_host_of_the_play_drives_a_step_for_one_outside_it(dispatch):
    [wave] = issued(dispatch, [[step_on("w1", LABEL, "s1"), step_on("s1", OBSERVE), step_on("s2", OBSERVE)]], "w1 w2")
    assert {driver: [reference["on"] for reference in own] for driver, own in wave.items()} == {
        "w1": ["s1", "s1"],
        "w2": ["s2"],
    }


def test_a_host_with_dots_in_its_name_gets_each_of_its_steps(dispatch):
    waves = [[step_on(host, args) for host in ("a.1.test", "a.2.test")] for args in (START, LABEL)]
    assert list(carried_out(dispatch, waves, {})) == [
        f"{name} a.{n}.test" for name in ("start", "mark") for n in (1, 2)
    ]


def test_a_fleet_comes_back_from_a_file_as_it_went_in():
    fleet = Inventory("s1 s2 s3 w1", "w2").cut_off("s3").fleet()
    assert decode(Fleet, json.loads(encode(fleet))).view == fleet.view
    for host in fleet.hosts:
        again = decode(FleetHost, json.loads(encode(host)))
        assert (again.role is host.role, again.spec, again.record) == (True, host.spec, host.record)
        assert (again.facts and again.facts.system) == (host.facts and host.facts.system)


def test_what_a_step_learns_reaches_only_those_that_need_it(dispatch):
    replies = {
        "resolve_version s1": {"learned": Learned(version=VERSION)},
        "invite w1": {"learned": Learned(join_token={"token": SECRET})},
    }
    done = carried_out(dispatch, Inventory(new="s1 w1").plan().waves, replies)
    assert (done["install s1"].args.version, done["install w1"].args.version) == (VERSION, VERSION)
    assert done["join w1"].args.join_token == {"token": SECRET}
    assert [name for name, step in done.items() if SECRET in encode(step.args)] == ["join w1"]


def test_a_workers_failure_ends_only_its_own_steps(dispatch):
    replies = {"install w1": {"failure": "The disk is full."}, "join w2": {"start": [1, 2]}}
    done = carried_out(dispatch, Inventory("s1", "w1 w2").plan().waves, replies)
    assert list(done)[-4:] == ["invite s1", "join w2", "await_ready s1", "await_dns w2"]
    args = done["await_ready s1"].args
    assert (args.awaited, args.starts["w2"]) == ({"w2": "w2"}, (1, 2))


@pytest.mark.parametrize(("host", "reply"), [("s1", {}), ("w1", {"replan": True})])
def test_a_servers_failure_or_a_call_to_plan_again_ends_all_later_waves_but_observing(dispatch, host, reply):
    starts = [step_on(name, START, critical=name == "s1") for name in ("s1", "w1", "w2")]
    waves = [starts, [step_on("s2", LABEL)], [replace(step, args=OBSERVE) for step in starts]]
    done = carried_out(dispatch, waves, {f"start {host}": {"failure": "It failed.", **reply}})
    assert list(done) == [f"{action} {name}" for action in ("start", "observe") for name in ("s1", "w1", "w2")]


def test_one_clusters_failure_does_not_reach_another(dispatch):
    waves = Inventory(new="s1").plan().waves
    assert "found s1" not in carried_out(dispatch, waves, {"install s1": {"failure": "It failed."}})
    assert "found s1" in carried_out(Dispatch(RunDirectory("run"), "prod"), waves, {})


def test_a_change_is_told_by_name_and_never_by_value(dispatch):
    inventory = Inventory("s1").ask(
        host={"proxy": f"http://me:{SECRET}@proxy.test:3128"},
        config={"etcd-s3-secret-key": SECRET},
        registries={"configs": {"registry.test": {"auth": {"password": SECRET}}}},
        manifests={"login": {"kind": "Secret", "stringData": {"password": SECRET}}},
        token=SECRET,
    )
    plan = inventory.plan()
    assert [step.label for step in plan.steps[:2]] == [
        "configure s1 (evenkeel-login.yaml)",
        "restart s1 (etcd-s3-secret-key; registries; proxy)",
    ]
    assert SECRET in encode(plan.steps[1])
    assert SECRET not in f"{issued(dispatch, plan.waves)} {plan} {inventory.fleet()}"


def test_a_failure_that_quotes_a_log_is_scrubbed(dispatch):
    waves = Inventory("s1", "s2", config={"etcd-s3-secret-key": SECRET}).plan().waves
    replies = {
        "invite s2": {"learned": Learned(join_token={"token": "join-token"})},
        "join s2": {"failure": f"key {SECRET}, token join-token"},
    }
    assert carried_out(dispatch, waves, replies)["join s2"].result.failure == "key ********, token ********"
