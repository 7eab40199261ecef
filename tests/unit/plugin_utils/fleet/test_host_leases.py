"""Runs of different controllers on one fleet. Rounds and notes are real; the steps and the clock are not."""

from __future__ import annotations

import json
import time
from dataclasses import asdict

import pytest
from ansible import constants

from ansible_collections.evenkeel.kube.plugins.module_utils._commands import fleet_observe, fleet_step
from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import decode, encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Reply
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import LEASE_SECONDS
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import host_leases, report, rounds
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import Dispatch
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import store_variables
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.run_directory import RunDirectory
from support import inventories, returns

NAMES = ("s1", "s2", "s3", "w1")


class Site:
    """Three control planes, and a worker that is new."""

    def __init__(self, folder, patch):
        self.folder, self.patch, self.now, self.steps = folder, patch, 1000.0, []
        self.hosts = {host.host: host for host in inventories.Inventory("s1 s2 s3", new="w1").fleet().hosts}
        for name in NAMES:
            (folder / name / "run").mkdir(parents=True)
        patch.setattr(constants, "DEFAULT_LOCAL_TMP", str(folder))
        patch.setattr(time, "time", lambda: self.now)
        patch.setattr(time, "monotonic", lambda: self.now)
        patch.setattr(time, "sleep", self.wait)
        patch.setattr(fleet_observe, "gather_facts", lambda host, *_, **_options: self.hosts[host.path("/").name].facts)
        patch.setattr(fleet_step, "run_step", self.carry_out)

    def wait(self, seconds):
        self.now += seconds

    def carry_out(self, _host, request, _deadline, _reply):
        self.steps.append((request.lease.controller, request.step.action))
        if request.step.action == "join":
            self.hosts = {host.host: host for host in inventories.Inventory("s1 s2 s3 w1").fleet().hosts}

    def answer(self, request):
        module = fleet_observe if request.step.action == "observe" else fleet_step
        self.patch.setattr(module, "Host", lambda: Host(self.folder / request.step.on))
        self.wait(0.1)
        return decode(Reply, json.loads(module.answer(encode(request))))

    def workers(self):
        return {controller for controller, _action in self.steps}


class Run:
    def __init__(self, site, controller, *, check=False, timeout=600, order=list, **run):
        """`order` gives the order in which hosts answer within a wave."""
        self.order = order
        self.site, self.controller, self.check, self.told = site, controller, check, []
        for name in NAMES:
            role, kubeconfig = inventories.role_of(name).value, f"{site.folder}/kubeconfig"
            host_variables = inventories.variables_of({"role": role}, run, timeout=timeout, kubeconfig=kubeconfig)
            store_variables(name, host_variables)
        begun = rounds.begin("k3s", NAMES, {name: inventories.role_of(name) for name in NAMES}, str, lambda _: None)
        self.run_directory = RunDirectory(begun["run"])
        self.steps = self._carry_out(begun["waves"])

    def until(self, action, host=None):
        """Stops after that step has been carried out."""
        next(step for step in self.steps if step.action == action and host in (None, step.on))
        return self

    def finish(self):
        list(self.steps)
        result = report.read_report(self.run_directory, "s1")
        assert returns.differences("fleet", result) == []
        return result

    def _carry_out(self, waves):
        dispatch = Dispatch(self.run_directory, "demo")
        while waves:
            for key in (step["id"] for wave in waves for own in self.order(wave["steps"].values()) for step in own):
                request, began = dispatch.take(key), time.time()
                if request:
                    reply = Reply() if request.step.action == "reboot" else self.site.answer(request)
                    dispatch.record(key, request.step, reply, began, time.time())
                    yield request.step
            self.site.patch.setattr(
                host_leases, "own_lease", lambda: host_leases.LeaseHolder(self.controller, self.controller)
            )
            waves = rounds.advance(self.run_directory, self.told.append, check_mode=self.check)["waves"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    return Site(tmp_path, monkeypatch)


def test_the_second_waits_for_the_first_and_then_has_nothing_to_do(site):
    first = Run(site, "ann").until("install")
    second = Run(site, "bob").until("observe", "w1").until("observe", "s1")
    assert second.told == ["Waiting for the cluster demo: another task, of ann, is changing it"]
    assert not first.finish().get("failed")
    assert second.finish()["steps"] == []
    assert site.workers() == {"ann"}


@pytest.mark.parametrize("claimed", [1, 2, 3])
def test_of_two_that_have_both_looked_one_does_the_work(site, claimed):
    first, second = (Run(site, name).until("observe", "w1") for name in ("ann", "bob"))
    first.until("take_turn", f"s{claimed}")
    second.until("observe", "w1")
    results = [first.finish(), second.finish()]
    assert [result.get("msg") for result in results] == [None, None]
    assert len(site.workers()) == 1
    assert [action for _controller, action in site.steps].count("join") == 1


def test_two_that_have_waited_and_reach_the_hosts_in_opposite_orders_do_not_both_give_way(site):
    Run(site, "killed").until("install")
    first, second = Run(site, "ann").until("observe", "w1"), Run(site, "bob", order=reversed).until("observe", "s1")
    first.until("observe", "w1")
    second.until("observe", "s1")
    first.until("take_turn")
    second.until("take_turn")

    assert "join" in [step["action"] for step in first.finish()["steps"]]
    assert first.told == ["Waiting for the cluster demo: another task, of killed, is changing it"]
    assert second.finish()["steps"] == []


def test_a_plan_from_before_another_whole_run_is_dropped(site):
    late = Run(site, "bob").until("observe", "w1").until("take_turn", "s1")
    site.wait(LEASE_SECONDS + 1)
    Run(site, "ann").finish()
    site.wait(1000)
    assert late.finish()["steps"] == []
    assert site.workers() == {"ann"}


def test_a_run_that_observes_slowly_does_not_miss_a_run_that_moved_on_meanwhile(site):
    second = Run(site, "bob").until("observe", "s3")
    Run(site, "ann").until("install")
    site.wait(5 * LEASE_SECONDS)
    second.until("observe", "w1").until("observe")
    assert "of ann" in second.told[0]


@pytest.mark.parametrize(("controller", "most"), [("ann", 3), ("bob", 30)])
def test_a_killed_run_holds_up_only_other_controllers_and_briefly(site, controller, most):
    Run(site, "ann").until("install")
    began, result = site.now, Run(site, controller).finish()
    assert "join" in [step["action"] for step in result["steps"]]
    assert site.now - began < most


def test_a_finished_run_and_check_mode_hold_up_nobody(site):
    first = Run(site, "ann").until("install")
    looking = Run(site, "bob", check=True)
    site.patch.setattr(fleet_step, "run_step", lambda *_: None)
    looking.finish()
    site.patch.setattr(fleet_step, "run_step", site.carry_out)
    first.finish()
    after = Run(site, "bob")
    after.finish()
    assert first.told == looking.told == after.told == []


def test_a_long_reboot_keeps_the_lease_and_the_other_gives_up_on_time(site):
    site.hosts = {host.host: host for host in inventories.Inventory("s1 s2 s3 w1").fleet().hosts}
    first = Run(site, "ann", operation="reboot").until("reboot")
    began, result = site.now, Run(site, "bob", timeout=300, operation="reboot").finish()
    assert [problem["code"] for problem in result["problems"]] == ["busy"]
    assert "Timed out waiting for the cluster demo: another task, of ann" in result["msg"]
    assert site.now - began == pytest.approx(300, abs=2)
    assert not first.finish().get("failed")
    assert (first.told, site.workers()) == ([], {"ann"})


@pytest.mark.parametrize("note", ["", "[", "7", json.dumps(asdict(host_leases.LeaseHolder("ann", "ann", 1e9, 20)))])
def test_a_damaged_note_or_one_from_before_a_boot_is_ignored(site, note):
    (site.folder / "s1/run/evenkeel.turn").write_text(note)
    run = Run(site, "bob")
    assert not run.finish().get("failed")
    assert (run.told, site.workers()) == ([], {"bob"})


def test_a_host_that_can_keep_no_note_is_still_served(site):
    (site.folder / "w1/run").rmdir()
    assert not Run(site, "bob").finish().get("failed")
    assert ("bob", "join") in site.steps
