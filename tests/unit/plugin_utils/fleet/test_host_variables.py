"""From hosts' variables to clusters, and from a cluster's steps to their results."""

from __future__ import annotations

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from ansible import constants

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import decode, encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned, Reply
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import Fleet
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.state import FleetHost
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.step import Observe
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import steps
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import (
    ClusterInventory,
    find_clusters,
)
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import Dispatch
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import HostVariables, RunOptions
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.run_directory import RunDirectory
from support.host_requests import step_on
from support.inventories import VERSION, Inventory, spec, variables_of

SERVER, WORKER = Role.CONTROL_PLANE, Role.WORKER
SECRET = "hunter22"  # noqa: S105


def test_a_null_variable_is_not_set_but_an_empty_one_is():
    unset = spec("s1", {"labels": None, "taints": None, "proxy": None}, config=None, tls_sans=None)
    assert (unset.labels, unset.taints, unset.settings) == (None, None, {})
    empty = spec("s1", {"labels": {}, "taints": []}, config={}, tls_sans=[])
    assert (empty.labels, empty.taints, empty.settings) == ({}, {}, {"config": {}, "tls_sans": []})


def test_text_from_the_command_line_serves_for_lists_and_numbers():
    found = variables_of(
        {"taints": "a=b:NoSchedule"}, {"remove": "w1, w2,", "batch": "3"}, tls_sans="A.test., *.b.test"
    )
    assert (found.options.remove, found.options.batch) == (("w1", "w2"), 3)
    assert (found.spec.taints, found.spec.settings["tls_sans"]) == ({"a:NoSchedule": "b"}, ["a.test", "*.b.test"])


@pytest.mark.parametrize("typed", ["1.31.4", "v1.31.4-k3s1", " v1.31.4+k3s1\n"])
def test_a_version_may_be_spelt_as_a_number_a_tag_or_a_release(typed):
    assert spec("s1", version=typed).source["version"] == VERSION


@pytest.mark.parametrize(("typed", "kept"), [("https://API.test:443/", "api.test:443"), ("192.0.2.1",) * 2, ("", "")])
def test_an_endpoint_is_kept_as_host_and_port(typed, kept):
    assert spec("s1", api_endpoint=typed).settings["api_endpoint"] == kept


@pytest.mark.parametrize(
    ("contact", "kept"), [("A.test", "a.test"), ("127.0.0.1", ""), ("localhost", ""), ("ssh_alias", "")]
)
def test_only_a_name_that_others_can_use_counts_as_the_way_to_a_host(contact, kept):
    assert spec("s1", {"contact": contact}).contact == kept


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"name": "My Cluster"}, "cluster name"),
        ({"host": {"role": None}}, "none of the groups control_planes, workers"),
        ({"host": {"address": "192.0.2.1/24"}}, "evenkeel_node_ip"),
        ({"host": {"address": "2001:db8::1"}}, "IPv4"),
        ({"host": {"labels": ["a=b"]}}, "must be a mapping"),
        ({"host": {"proxy": f"http://me:{SECRET} @proxy.test"}}, "special character"),
        ({"run": {"batch": 0}}, "evenkeel_batch must be a whole number"),
        ({"timeout": "10m"}, "timeout must be a whole number"),
        ({"tls_sans": ["a b"]}, "neither a DNS name nor an address"),
        ({"api_endpoint": "api.test:port"}, "not HOST or HOST:PORT"),
        ({"api_endpoint": "http://api.test"}, "not HOST or HOST:PORT"),
        ({"version": "v1.31"}, "use k3s_channel"),
        ({"channel": 1.30}, "put it in quotes"),
        ({"releases_url": "mirror.test/k3s"}, "must start with https://"),
        ({"config": {"cluster-init": True}}, "joins nodes itself"),
        ({"config": {"data-dir": "/my data"}}, "absolute path"),
        ({"registries": {"docker.io": {}}}, "mirrors and configs"),
        ({"registries": f'configs: "{SECRET}\n'}, "not valid YAML"),
        ({"manifests": {"a/b": {"kind": "A"}}}, "is not valid"),
        ({"manifests": {"a": "files/a.yaml"}}, "The manifest a"),
    ],
)
def test_a_bad_variable_is_explained(variables, said):
    found = variables_of(**variables)
    assert said in found.error
    assert SECRET not in found.error
    assert found.spec is None


def test_an_inventory_splits_into_clusters_that_include_their_hosts_outside_the_play():
    listed = {"a1": SERVER, "a2": WORKER, "b1": SERVER, "b2": WORKER, "c1": SERVER}
    play = {"b2": HostVariables("blue"), "a2": HostVariables("amber"), "a1": HostVariables("amber", SERVER)}
    found = find_clusters("k3s", play, listed, lambda host: host[0])
    assert [
        (cluster_inventory.name, list(cluster_inventory.roles.items()), cluster_inventory.play_hosts)
        for cluster_inventory in found
    ] == [
        ("blue", [("b1", SERVER), ("b2", WORKER)], ("b2",)),
        ("amber", [("a1", SERVER), ("a2", WORKER)], ("a2", "a1")),
    ]


def test_a_cluster_goes_by_the_choices_of_its_first_sound_control_plane():
    play = {
        "w1": HostVariables("demo", WORKER, options=RunOptions(timeout=1)),
        "s1": HostVariables("demo", SERVER, error="It is wrong."),
        "s2": HostVariables("demo", SERVER, options=RunOptions(timeout=2)),
    }
    assert find_clusters("k3s", play, {}, str)[0].options.timeout == 2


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
        assert (again.sighting and again.sighting.survey) == (host.sighting and host.sighting.survey)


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
def test_a_servers_failure_or_a_call_to_plan_again_ends_all_later_waves_but_the_look(dispatch, host, reply):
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


def test_a_bad_port_is_a_message():
    assert "number of a port" in variables_of(config={"https-listen-port": "6443/tcp"}).error
