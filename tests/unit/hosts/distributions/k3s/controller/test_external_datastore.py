"""Servers that share a datastore outside the cluster, and so have no quorum among them."""

from __future__ import annotations

import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import waits
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import installed
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import View
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.external_datastore import (
    ExternalDatastore,
    why_unreachable,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import EXTERNAL, Datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.inventories import RULES, Inventory, address_of, variables_of
from support.k3s_hosts import BINARY, HEAD, LAYOUT, UNIT, written

KEY = "datastore-endpoint"
CONFIG = {KEY: "postgres://k3s:hunter22@db.test/k3s"}
DOWN = View(Datastore(type=EXTERNAL, unreachable="db.test:5432: connection refused"))


def cluster(members, new=""):
    inventory = Inventory(members, new, config=CONFIG)
    for name in inventory.voters:
        inventory.change(name, "installation", external_datastore=True)
    inventory.store_type, inventory.voters = EXTERNAL, {}
    return inventory


def theirs(**variables):
    return {"variables": variables, "host": "s1", "servers": {}, "interfaces": {}}


def test_a_new_cluster_tries_the_datastore_first_and_needs_nothing_of_etcd():
    inventory = Inventory(new="s1 s2 w1", config=CONFIG)
    plan, installs = inventory.plan(), inventory.steps("install")
    assert [(step.host, step.args.addresses) for step in plan.waves[0]] == [
        (s, ("db.test:5432",)) for s in ("s1", "s2")
    ]
    assert plan.warnings == []
    assert 2379 not in {target["port"] for step in plan.steps for target in getattr(step.args, "targets", ())}
    assert [KEY in written(step, LAYOUT.settings) for step in installs.values()] == [True, True, False]
    assert "etcd" not in installs["s1"].args.settings["quiet_files"][LAYOUT.drop_in]
    assert "hunter22" in installs["s1"].args.secrets()


def test_an_unchanged_cluster_is_healthy_and_left_alone():
    inventory = cluster("s1 s2 s3 w1")
    assert (inventory.outline(), health.problems(inventory.fleet())) == ([], [])


def test_servers_join_restart_and_leave_while_others_are_down():
    def two_down(new=""):
        return cluster("s1 s2 s3 s4", new).switch_off("s2 s3")

    assert two_down("s5").only("join") == ["s5"]
    assert two_down().ask(config={**CONFIG, "debug": True}).only("restart") == ["s1", "s4"]
    assert two_down().outline("remove_node", remove=("s4",))[:3] == ["drain s4", "uninstall s4", "remove_node s4"]


def test_a_server_that_has_moved_only_restarts():
    inventory = cluster("s1 s2").change("s2", "system", addresses=("198.18.0.99/16",), default_address="198.18.0.99")
    assert (inventory.only("restart"), inventory.only("install")) == (["s2"], [])


def test_an_upgrade_says_that_it_takes_no_snapshot():
    plan = cluster("s1 s2").ask(version="1.31.5").plan("upgrade")
    assert "snapshot" not in {step.action.value for step in plan.steps}
    assert [problem.code for problem in plan.warnings] == ["external_datastore"]


def test_backup_and_restore_are_refused(tmp_path):
    assert "external_datastore" in cluster("s1").refusal("backup", snapshot=str(tmp_path / "a.tar.gz"))
    for inventory in (cluster("s1"), Inventory(new="s1", config=CONFIG)):
        with pytest.raises(RefusalError, match="own tools"):
            list(RULES.archive_problems(inventory.fleet().hosts[0], None))


def test_a_reset_says_that_the_data_stays_and_needs_every_server():
    assert [problem.code for problem in cluster("s1 s2").plan("reset").warnings] == ["external_datastore"]
    assert "s2, outside the inventory" in cluster("s1 s2").unlist("s2").refusal("reset")["outside_limit"]


@pytest.mark.parametrize("operation", ["site", "reboot"])
def test_an_unreachable_datastore_is_named_before_any_wait(operation):
    inventory = cluster("s1 s2").with_facts("s1", view=DOWN).with_facts("s2", view=DOWN)
    assert "db.test:5432: connection refused" in inventory.refusal(operation)["datastore_unreachable"]


def test_a_recovery_rebuilds_nothing():
    inventory = cluster("s1 s2 s3").switch_off("s2 s3").with_facts("s1", view=DOWN)
    assert list(inventory.refusal(recover=True)) == ["datastore_unreachable"]


def test_one_server_that_does_not_reach_it_is_named():
    [problem] = health.problems(cluster("s1 s2").with_facts("s1", view=DOWN).fleet())
    assert (problem.code, problem.node) == ("datastore_unreachable", "s1")


def test_a_new_password_is_rolled_out_and_another_datastore_needs_consent():
    inventory = cluster("s1 s2").ask(config={KEY: CONFIG[KEY].replace("hunter22", "hunter33")})
    assert inventory.only("restart") == ["s1", "s2"]
    inventory.ask(config={KEY: "postgres://k3s:hunter22@new.test/k3s"}).with_facts("s1", view=DOWN)
    assert list(inventory.with_facts("s2", view=DOWN).refusal()) == ["datastore_changed"]
    assert inventory.only("restart", ignore_problems=("datastore_changed",)) == ["s1", "s2"]


@pytest.mark.parametrize(
    ("inventory", "host", "config", "said"),
    [
        (lambda: cluster("s1"), "s1", {}, "cannot lose"),
        (lambda: Inventory("s1"), "s1", CONFIG, "cannot get"),
        (lambda: Inventory("s1", "s2"), "s2", CONFIG, "second cluster"),
        (lambda: cluster("s1", "s2"), "s2", {}, "second cluster"),
        (lambda: cluster("s1", "s2"), "s2", {KEY: f"{CONFIG[KEY]}-2"}, "second cluster"),
        (lambda: cluster("", "s1 s2"), "s2", {KEY: "https://db.test:2379"}, "second cluster"),
        (lambda: cluster("", "s1"), "s1", {**CONFIG, "datastore-cafile": "/ca"}, "/ca, which is not on that host"),
        (lambda: cluster("", "s1"), "s1", {**CONFIG, "datastore-keyfile": "/key"}, "only one of"),
    ],
)
def test_what_would_part_a_server_from_the_data_is_refused(inventory, host, config, said):
    messages = " ".join(inventory().ask(host, config=config).refusal().values())
    assert (said in messages, "hunter22" in messages) == (True, False)


@pytest.mark.parametrize(
    "variables",
    [
        {"extra_server_args": f"--datastore-endpoint={CONFIG[KEY]}"},
        {"server_config_yaml": f"{KEY}: {CONFIG[KEY]}"},
        {"extra_service_envs": [f"K3S_DATASTORE_ENDPOINT='{CONFIG[KEY]}'"]},
    ],
)
def test_k3s_ansibles_inventory_may_give_it_in_any_way_but_must_give_it(variables):
    inventory = Inventory(new="s1", k3s_ansible=theirs(use_external_database=True, **variables))
    assert written(inventory.steps("install")["s1"], LAYOUT.settings)[KEY] == CONFIG[KEY]
    assert "has no" in inventory.ask(k3s_ansible=theirs(use_external_database=True)).refusal()["bad_variable"]


def test_it_is_no_setting_of_agents():
    assert "a setting of servers" in variables_of(config={"agents": CONFIG}).error


def installed_by_script(staged, files):
    data = f"{LAYOUT.data}/server"
    state = {f"{data}/tls/server-ca.crt": "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n"}
    state |= {
        f"{data}/token": f"K10{'a' * 64}::server:token\n",
        f"{LAYOUT.data}/agent/client-kubelet.crt": state[next(iter(state))],
    }
    staged.files({UNIT: f"{HEAD}ExecStart={LAYOUT.binary} server\n", **state, **files})
    staged.host.write(LAYOUT.binary, BINARY, 0o755)
    return installed.find(staged.host)


@pytest.mark.parametrize(
    "files",
    [
        {f"{UNIT}.env": f"K3S_DATASTORE_ENDPOINT='{CONFIG[KEY]}'\n"},
        {LAYOUT.config: f"{KEY}: {CONFIG[KEY]} # ours\n"},
        {LAYOUT.config: f'"{KEY}": "{CONFIG[KEY]}"\n'},
        {UNIT: f"{HEAD}ExecStart={LAYOUT.binary} server '--{KEY}={CONFIG[KEY]}'\n"},
    ],
)
def test_another_tools_server_is_taken_over_and_passes_the_endpoint_on(staged, files):
    launch = installed_by_script(staged, files)
    assert launch.datastore_addresses() == ("db.test:5432",)
    found = replace(installed.describe(staged.host, launch, Deadline(30)), service=Service(running=True))
    inventory = cluster("s1", "s2").ask(env={}).with_facts("s1", installation=found, record=None)
    assert (inventory.only("restart"), inventory.only("join")) == ([], ["s2"])
    assert written(inventory.steps("install")["s2"], LAYOUT.inherited) == CONFIG


@pytest.mark.parametrize(
    ("endpoint", "files", "unsupported"),
    [("litestream://a", {}, True), (CONFIG[KEY], {f"{LAYOUT.paths.etcd_wal}/0.wal": "entry" * 100}, False)],
)
def test_another_kind_of_endpoint_is_unsupported_and_etcds_data_beats_any(staged, endpoint, files, unsupported):
    launch = installed_by_script(staged, {LAYOUT.config: f"{KEY}: {endpoint}\n", **files})
    found = installed.describe(staged.host, launch, Deadline(30))
    assert (found.external_datastore, "names no PostgreSQL" in found.unsupported) == (False, unsupported)


def test_a_server_joins_by_its_token_alone_and_is_stopped_if_it_finds_another_cluster(staged):
    installed_by_script(staged, {LAYOUT.config: f"{KEY}: {CONFIG[KEY]}\n"})
    staged.link("/proc/self/ns/pid", "pid:[1]")
    for program in ("iptables-save", "ip6tables-save"):
        staged.program(program, "")
    k3s, node = K3s(staged.host, Deadline(30)), Node("s2", Role.CONTROL_PLANE, address_of("s2"))
    k3s.join(node, {}, LabelsAndTaints(), {"server": "https://s1:6443", "token": f"K10{'b' * 64}::server:token"})
    assert staged.host.read(LAYOUT.join) == f'token: "K10{"b" * 64}::server:token"\n'
    with pytest.raises(RefusalError, match="found another datastore"):
        k3s.finish_setup(node, {})
    assert any(call.startswith("systemctl disable") for call in staged.calls())
    assert not k3s.installation().joined
    k3s.join(node, {}, LabelsAndTaints(), {"token": f"K10{'a' * 64}::server:token"})
    assert (k3s.finish_setup(node, {}), k3s.installation().joined) == (False, True)


def not_ready(_deadline):
    raise NotYetError("etcd failed")


def test_one_address_that_answers_is_enough_and_a_wait_ends_without_any(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listening, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        up, down = (f"127.0.0.1:{one.getsockname()[1]}" for one in (listening, closed))
        assert why_unreachable([down, up], Deadline(30)) == ""
        ready = ExternalDatastore(SimpleNamespace(check_ready=lambda _deadline: None), pytest.fail)
        assert ready.observe(Deadline(30)).quorum
        store = ExternalDatastore(SimpleNamespace(check_ready=not_ready), lambda: [down])
        with pytest.raises(NotYetError):
            waits._QuorumWait().check(store, Deadline(30))  # noqa: SLF001
        monkeypatch.setattr(waits, "_UNREACHABLE_SECONDS", 0)
        with pytest.raises(RefusalError, match=f"{down}: connection refused"):
            waits._QuorumWait().check(store, Deadline(30))  # noqa: SLF001
