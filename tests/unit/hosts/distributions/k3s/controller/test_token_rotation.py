"""Planning a change of the cluster's token."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.installed import token_digest
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.settings import config_file
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE
from support.inventories import Inventory
from support.k3s_hosts import LAYOUT

OLD, NEW, ALL = "old-word", "new-word", "s1 s2 s3 w1 w2"
SWITCHES = ["switch_token s2", "switch_token s3", "switch_token s1", "switch_token w1 w2", "await_ready s1"]


def having(inventory, names, configured, used=None, **facts):
    for name in names.split():
        found = inventory.hosts[name].installation
        files = {**found.files, LAYOUT.join: config_file({"token": f"K10ab::server:{configured}"}).decode()}
        digest = token_digest(used or configured) if name.startswith("s") else ""
        inventory.change(name, "installation", files=files, facts={**found.facts, "token": digest, **facts})
    return inventory


def cluster(members=ALL, new="", **options):
    return having(Inventory(members, new), members, OLD).ask(**options)


def test_the_same_token_in_any_form_or_none_changes_nothing():
    for options in ({}, {"token": OLD}, {"token": f"K10ab::server:{OLD}"}):
        assert (cluster(**options).outline(), cluster(**options).plan().continues) == ([], False)


def test_every_server_has_both_tokens_before_the_rotation_and_all_else_comes_after_it():
    inventory = cluster(new="w3", token=NEW, config={"kubelet-arg": ["max-pods=9"]})
    assert inventory.outline()[-7:] == ["stage_token s1 s2 s3", "rotate_token s2", *SWITCHES]
    assert (inventory.only("install"), inventory.only("restart"), inventory.plan().continues) == ([], [], True)
    assert NEW not in repr(inventory.plan().steps)


def test_the_only_server_on_sqlite_gets_a_new_token_too():
    inventory = cluster("s1", token=NEW)
    inventory.store_type = SQLITE
    assert inventory.outline()[:3] == ["stage_token s1", "rotate_token s1", "switch_token s1"]


@pytest.mark.parametrize("asked", [{}, {"token": NEW}, {"token": "a-third"}])
def test_a_rotation_that_was_cut_short_is_finished_first_whatever_is_asked(asked):
    inventory = having(having(cluster(**asked), "s2", NEW), "s1 s3", OLD, new_token=NEW)
    assert inventory.outline() == ["rotate_token s3", *SWITCHES[1:]]
    assert {step.args.token for step in inventory.steps("switch_token").values()} == {NEW}
    for operation in ("backup", "upgrade"):
        assert "rotation_unfinished" in inventory.refusal(operation)


def test_a_rotation_by_hand_is_completed_and_not_undone():
    inventory = having(cluster(), "s1", OLD, NEW, rotated_token=NEW)
    assert inventory.outline() == ["stage_token s1 s2 s3", "rotate_token s2", *SWITCHES]
    assert "would bring back" in inventory.ask(token=OLD).refusal()["fixed_option"]


def test_servers_that_no_longer_start_after_a_rotation_by_hand_get_the_token_first():
    inventory = having(cluster(), "s1", OLD, NEW, rotated_token=NEW).stop(ALL)
    assert inventory.outline() == ["stage_token s1 s2 s3", "start s1 s2 s3", "await_service s1 s2 s3"]
    assert inventory.plan().continues


@pytest.mark.parametrize(("fault", "action"), [(Inventory.stop, "start"), (Inventory.wipe, "join")])
def test_a_rotation_begins_only_once_the_servers_are_healed(fault, action):
    inventory = fault(cluster(token=NEW), "s3")
    assert (inventory.only(action), inventory.only("stage_token"), inventory.plan().continues) == (["s3"], [], True)


def test_an_agent_that_has_missed_the_rotation_gets_the_token_later():
    assert cluster(token=NEW).cut_off("w2").only("switch_token")[-1] == "w1"
    inventory = having(cluster(), "s1 s2 s3 w1", NEW).stop("w2")
    assert (inventory.only("switch_token"), inventory.steps("switch_token")["w2"].args.token) == (["w2"], NEW)
    assert having(inventory, "w2", NEW, new_token=NEW).limit("w2").only("switch_token") == ["w2"]


def test_agents_with_a_token_of_their_own_are_left_alone():
    assert having(cluster(token=NEW), "s1 s2 s3", OLD, has_agent_token=True).only("switch_token") == ["s2", "s3", "s1"]
    inventory = cluster()
    files = {**inventory.hosts["w1"].installation.files, LAYOUT.join: 'token: "K10ab::abcdef.0123456789abcdef"\n'}
    assert inventory.change("w1", "installation", files=files).outline() == []


@pytest.mark.parametrize(
    ("spoil", "code"),
    [
        (lambda inventory: inventory.switch_off("s3"), "servers_unreachable"),
        (lambda inventory: inventory.unlist("s3"), "servers_unreachable"),
        (lambda inventory: inventory.limit("s1 s2"), "outside_limit"),
        (lambda inventory: inventory.ask("s3", token=OLD), "bad_variable"),
        (lambda inventory: inventory.ask(token="abcdef.0123456789abcdef"), "bad_variable"),  # noqa: S106
        (lambda inventory: having(inventory, "w1", OLD, own_token=token_digest(OLD)), "fixed_option"),
        (lambda inventory: having(inventory, "s2", OLD, encryption_digest="other"), "rotation_unfinished"),
    ],
)
def test_a_rotation_that_could_not_be_finished_is_not_begun(spoil, code):
    refused = spoil(cluster(token=NEW)).refusal()
    assert (list(refused), NEW in refused[code]) == ([code], False)


def with_agent_token(token, **options):
    """The servers have been restarted with this one, and the agents have yet to be."""
    inventory = having(Inventory(ALL, config={"agent-token": token} if token else {}), ALL, OLD).ask(**options)
    for name in ("s1", "s2", "s3"):
        having(inventory, name, OLD, has_agent_token=bool(token))
        inventory.change(
            name, "record", settings={**inventory.hosts[name].record.settings, "agent_token_changed": True}
        )
    return inventory


def test_a_new_agent_token_reaches_the_servers_first_which_then_start_without_their_stored_passwords():
    inventory = cluster(config={"agent-token": NEW})
    assert inventory.outline() == ["configure s1 s2 s3", "restart s2", "restart s3", "restart s1", "await_ready s1"]
    assert inventory.plan().continues
    drop_in = inventory.steps("configure")["s1"].args.settings["quiet_files"][LAYOUT.drop_in]
    assert drop_in.endswith(f"ExecStartPre=/bin/rm -f {LAYOUT.paths.passwords}\n")


def test_agents_follow_the_servers_to_an_agent_token_and_back():
    switched = with_agent_token(NEW).steps("switch_token")
    assert {host: step.args.token for host, step in switched.items()} == {"w1": NEW, "w2": NEW}
    assert having(with_agent_token(NEW), "w1 w2", NEW).only("switch_token") == []
    assert having(with_agent_token(""), "w1", NEW).steps("switch_token")["w1"].args.token == OLD


def test_an_agent_token_changes_on_all_servers_or_on_none():
    assert "would differ" in cluster(config={"agent-token": NEW}).limit("s1 s2").refusal()["fixed_option"]
