"""How a run on hosts ends. Its rounds and its report are real; the hosts and the clock are not."""

from __future__ import annotations

import time
from dataclasses import replace

import pytest
from ansible import constants

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Reply
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import View
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import kubeconfig, report, rounds
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import Dispatch
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import store_variables
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.run_directory import RunDirectory
from support import inventories
from support.inventories import Inventory
from support.observations import volume_on

FIVE = "s1 s2 s3 w1 w2"


@pytest.fixture
def play(tmp_path, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    monkeypatch.setattr(time, "time", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock.pop() + seconds))
    monkeypatch.setattr(kubeconfig.FleetKubeconfig, "update", lambda *_arguments, **_options: (False, []))

    def run(*states, limit=None, check=False, files=(), **choices):
        """Each round of observing finds the next of the states. Returns how each host ends, and what it is told."""
        listed = {name: host.role for name, host in states[0].hosts.items()}
        names = limit.split() if limit else list(listed)
        for name in names:
            host_variables = inventories.variables_of(
                {"role": listed[name].value}, choices, kubeconfig=f"{tmp_path}/kubeconfig"
            )
            store_variables(name, host_variables)
        begun = rounds.begin("k3s", names, listed, lambda _host: "", lambda _clusters: None)
        run_directory, waves, states = RunDirectory(begun["run"]), begun["waves"], list(states)
        dispatch = Dispatch(run_directory, "demo")
        while waves:
            seen = {host.host: host for host in (states.pop(0) if states[1:] else states[0]).fleet().hosts}
            for key in (step["id"] for wave in waves for own in wave["steps"].values() for step in own):
                step = dispatch.take(key).step
                reply = observed(seen[step.host], step.args.data_paths, files) if step.action == "observe" else Reply()
                dispatch.record(key, step, reply, inventories.NOW, inventories.NOW)
            waves = rounds.advance(run_directory, check_mode=check)["waves"]
        results = {name: report.read_report(run_directory, name) for name in names}
        ends = {name: key for name, result in results.items() for key in ("failed", "unreachable") if result.get(key)}
        return ends, " ".join(result.get("msg", "") for result in results.values())

    return run


def observed(host, paths, files):
    if host.facts is None:
        return Reply(failure=host.why_unreachable, unreachable=True)
    found = tuple(path for path in paths if (host.host, path) in files) if paths else None
    return Reply(facts=replace(host.facts, paths_with_files=found))


def test_a_healthy_fleet_is_green(play):
    assert play(Inventory(FIVE))[0] == {}


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("operation", ["site", "reset"])
def test_a_host_that_is_off_ends_as_unreachable_and_fails_no_other(play, operation, check):
    ends, said = play(Inventory(FIVE).switch_off("s3"), operation=operation, check=check)
    assert ends == {"s3": "unreachable"}
    assert "s3 was left as it is, since it did not answer: no route to host" in said


@pytest.mark.parametrize("options", [{"ignore_problems": "host_unreachable"}, {"limit": "s1 s2 w1 w2"}])
def test_a_host_may_be_away_if_that_is_ignored_or_it_is_outside_the_limit(play, options):
    assert play(Inventory(FIVE).switch_off("s3"), **options)[0] == {}


def test_removing_a_host_that_is_off_is_green(play):
    before, after = Inventory(FIVE).switch_off("w2"), Inventory(FIVE).switch_off("w2")
    del after.nodes["w2"]
    assert play(before, after, operation="remove_node", remove="w2")[0] == {}
    assert play(before, operation="remove_node", remove="w2", check=True)[0] == {}


def test_a_node_that_stays_not_ready_fails_its_host_and_one_that_recovers_does_not(play):
    unwell = Inventory(FIVE).node("w1", not_ready="it hangs")
    ends, said = play(unwell)
    assert (ends, "w1 is not ready: it hangs" in said) == ({"w1": "failed"}, True)
    assert play(unwell, unwell, Inventory(FIVE))[0] == {}
    assert play(unwell, ignore_problems=["node_not_ready"])[0] == {}


def test_a_problem_of_the_whole_cluster_fails_every_host(play):
    inventory = Inventory("s1 w1")
    view = inventory.fleet().view
    inventory.with_facts("s1", view=replace(view, api=replace(view.api, not_usable="DNS has no ready endpoint")))
    assert play(inventory)[0] == {"s1": "failed", "w1": "failed"}


def test_check_mode_looks_at_the_disk_of_a_host_that_is_to_be_removed(play):
    inventory = Inventory(FIVE).holding(volume_on("db", path="/data"))
    options = {"operation": "remove_node", "check": True, "files": [("w1", "/data")]}
    assert play(inventory, remove="w2", **options)[0] == {}
    assert "w1 holds the data of the persistent volume db (/data)" in play(inventory, remove="w1", **options)[1]


def test_two_servers_that_are_each_alone_in_their_own_etcd_are_not_healthy():
    inventory = Inventory("s1 s2")
    for name, member in inventory.voters.items():
        inventory.with_facts(name, view=View(Datastore((member,)), Api(inventory.nodes), inventory.leases))
    assert [(problem.code, problem.node) for problem in health.problems(inventory.fleet())] == [
        ("member_missing", "s2")
    ]
    assert "each run a datastore of their own" in inventory.refusal()["member_missing"]
    on_one_host = inventory.unlist("s2").fleet()
    assert [problem.code for problem in health.own_problems(on_one_host)] == ["member_missing"]
