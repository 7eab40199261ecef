"""A node that does not start with new settings gets the last working ones back, also after a run that was killed."""

from __future__ import annotations

from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import node_steps, waits
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.local_node import (
    LocalNode,
    read_record,
    read_working_settings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import Layout
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import steps
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.host_requests import run_on
from support.inventories import Inventory

GOOD, BAD = {"kubelet-arg": ["max-pods=50"]}, {"kubelet-arg": ["no-such-flag"]}
SETTINGS = Layout(Role.WORKER, "k3s-agent.service").settings
CRASHING = Service(running=True, restarts=9)


@pytest.fixture
def inventory():
    return Inventory("s1 w1", config=GOOD)


@pytest.fixture
def local(tmp_path, monkeypatch, inventory):
    """The worker, whose k3s ends at once while its file has the bad setting."""

    def await_service(local, *_arguments):
        if "no-such-flag" in local.host.read(SETTINGS):
            raise KubeError("k3s keeps crashing: unknown flag.")
        return Service(running=True)

    monkeypatch.setattr(waits, "await_service", await_service)
    monkeypatch.setattr(node_steps, "booted_at", lambda _host: 0)
    monkeypatch.setattr(K3s, "start", Mock())
    monkeypatch.setattr(K3s, "installation", lambda _self: None)
    monkeypatch.setattr(K3s, "configure", Mock())
    local, worker = LocalNode(K3s(Host(tmp_path), Deadline(30))), inventory.hosts["w1"]
    local.save(worker.record)
    local.host.write(SETTINGS, worker.installation.files[SETTINGS])
    return local


def observed(inventory, local):
    record = read_record(local.host)
    working = read_working_settings(local.host, record)
    files = {**inventory.hosts["w1"].installation.files, SETTINGS: local.host.read(SETTINGS)}
    inventory.with_facts("w1", record=record, working_settings=working and working.kept)
    return inventory.change("w1", "installation", files=files)


def kill_after_writing(inventory, local):
    K3s.start.side_effect = [KeyboardInterrupt, None, None]
    with pytest.raises(KeyboardInterrupt):
        run_on(local, inventory.ask("w1", config=BAD).steps("restart")["w1"])
    return observed(inventory, local).change("w1", "installation", service=CRASHING).node("w1", not_ready="down")


def test_the_failure_names_the_setting_and_the_error_once_the_node_works_again(inventory, local):
    before = read_record(local.host), local.host.read(SETTINGS)
    with pytest.raises(KubeError, match=r"(?s)change to kubelet-arg.*unknown flag.*It works again") as caught:
        run_on(local, inventory.ask("w1", config=BAD).steps("restart")["w1"])
    assert [problem.code for problem in caught.value.problems] == ["bad_setting"]
    assert (read_record(local.host), local.host.read(SETTINGS), K3s.start.call_count) == (*before, 2)
    assert observed(inventory, local).ask("w1").outline() == []


def test_a_setting_that_needs_no_restart_does_not_bring_the_others_into_the_record(inventory, local):
    step = (
        inventory.ask("w1", config=BAD)
        .change("w1", "installation", facts={**inventory.hosts["w1"].installation.facts, "uncopied": True})
        .steps("configure")["w1"]
    )
    run_on(local, step)
    assert read_record(local.host).settings["config"] == GOOD


def test_the_run_after_a_killed_one_takes_the_setting_back(inventory, local):
    start = kill_after_writing(inventory, local).steps("start")["w1"]
    run_on(local, start)
    with pytest.raises(KubeError, match=r"(?s)change to kubelet-arg.*It works again"):
        run_on(local, replace(start, args=steps.AwaitService()))
    assert read_record(local.host).settings["config"] == GOOD


def test_without_the_variable_the_run_after_a_killed_one_gives_the_last_working_setting(inventory, local):
    start = kill_after_writing(inventory, local).ask("w1").steps("start")["w1"]
    assert (start.args.settings["kept"]["config"], start.args.restart) == (GOOD, True)


@pytest.mark.parametrize(("hosts", "expected"), [("s1", {}), ("s1 s2 s3", GOOD)], ids=["alone", "like its peers"])
def test_a_server_that_an_earlier_release_left_crashing_loses_the_setting_but_no_fixed_one(hosts, expected):
    fixed = {"cluster-domain": "example.test"}
    inventory = Inventory(hosts, config={**GOOD, **fixed}).stop("s1").ask()
    inventory.hosts["s1"] = Inventory("s1", config={**BAD, **fixed}).ask().hosts["s1"]
    inventory.change("s1", "record", unproven=True).change("s1", "installation", service=CRASHING)
    waiting = Program("k3s", "s1", running=True, restarts=9, fatal_line="leaderelection lost")
    assert inventory.with_facts("s1", programs=(waiting,)).steps("start")["s1"].args.settings["kept"]["config"] == {
        **BAD,
        **fixed,
    }
    inventory.with_facts("s1", programs=(replace(waiting, fatal_line="unknown flag: --no-such-flag"),))
    assert inventory.steps("start")["s1"].args.settings["kept"]["config"] == {**expected, **fixed}


def test_a_server_that_was_only_stopped_during_its_restart_keeps_its_settings():
    inventory = Inventory("s1", config=GOOD).ask().stop("s1").change("s1", "record", unproven=True)
    assert inventory.steps("start")["s1"].args.settings["kept"]["config"] == GOOD


def test_a_host_that_has_moved_does_not_go_back_to_its_old_address_after_a_killed_run():
    inventory = Inventory("s1").stop("s1").change("s1", "record", unproven=True)
    recorded = inventory.hosts["s1"].record.settings
    inventory.with_facts("s1", working_settings={**recorded, "address": "192.0.2.9"})
    assert inventory.steps("start")["s1"].args.settings["kept"]["address"] == recorded["address"]
