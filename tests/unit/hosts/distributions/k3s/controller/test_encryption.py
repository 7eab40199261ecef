"""Planning to turn on the encryption of Secrets in a cluster that exists."""

from __future__ import annotations

import pytest

from support.inventories import RULES, Inventory, blank, installed
from support.k3s_hosts import LAYOUT

ON, ALL, ABLE = {"secrets-encryption": True}, "s1 s2 s3 w1", "v1.34.6+k3s1"
RESTARTS = ["restart s2", "restart s3", "restart s1"]


def cluster(new="", version=ABLE, **states):
    """The servers that are named have the setting, and are in that state."""
    inventory = Inventory(ALL, new)
    for name, state in states.items():
        inventory.hosts[name] = installed(blank(name, config=ON))
        facts = {**inventory.hosts[name].installation.facts, "encryption": state}
        inventory.change(name, "installation", facts=facts)
    for name in ALL.split():
        inventory.change(name, "installation", version=version)
    return inventory.ask(config=ON)


def encrypting(steps):
    """The hosts that these steps give the setting."""
    files = ((step.host, getattr(step.args, "settings", {}).get("files", {})) for step in steps)
    return [host for host, own in files if "secrets-encryption" in own.get(LAYOUT.settings, "")]


def test_the_servers_get_the_setting_only_after_the_preparation_and_restart_again_for_the_key():
    inventory = cluster()
    assert inventory.outline() == [
        "prepare_encryption s1",
        *RESTARTS,
        "encrypt_secrets s1",
        *RESTARTS,
        "await_ready s1",
    ]
    assert (encrypting(inventory.plan().steps), inventory.plan().continues) == (["s2", "s3", "s1"], True)


@pytest.mark.parametrize("fault", [Inventory.stop, Inventory.wipe])
def test_a_server_that_is_healed_first_does_not_get_the_setting(fault):
    plan = fault(cluster(), "s3").ask(config={**ON, "kubelet-arg": ["max-pods=9"]}).plan()
    assert ("s3" in {step.host for step in plan.steps}, encrypting(plan.steps), plan.continues) == (True, [], True)


@pytest.mark.parametrize(
    ("states", "left"),
    [
        ({"s2": "prepared"}, [*RESTARTS[1:], "encrypt_secrets s1", *RESTARTS]),
        (dict.fromkeys(("s1", "s2", "s3"), "prepared"), ["encrypt_secrets s1", *RESTARTS]),
        ({"s1": "prepared", "s2": "encrypting", "s3": "prepared"}, ["encrypt_secrets s2", *RESTARTS[1:], "restart s2"]),
        ({"s1": "has keys", "s2": "has keys", "s3": "prepared"}, ["restart s3"]),
    ],
)
def test_a_run_that_was_cut_short_is_finished_also_without_the_variable_and_before_a_join(states, left):
    for inventory in (cluster("s4", **states), cluster(**states).ask()):
        assert inventory.outline() == [*left, "await_ready s1"]
        assert "rotation_unfinished" in inventory.refusal("backup")


def test_a_server_that_has_the_setting_but_has_not_restarted_does_so_before_the_key_is_made():
    inventory = cluster(s1="prepared", s2="prepared", s3="prepared").change("s3", "record", unproven=True)
    assert inventory.outline()[:2] == ["restart s3", "encrypt_secrets s1"]


def test_a_cluster_that_encrypts_is_left_alone_and_cannot_stop_and_a_new_one_starts_with_it():
    inventory = cluster(**dict.fromkeys(("s1", "s2", "s3"), "has keys"))
    assert (inventory.outline(), inventory.plan().continues) == ([], False)
    assert "cannot change" in inventory.ask(config={}).refusal()["fixed_option"]
    assert encrypting(Inventory(new="s1 s2", config=ON).steps("install").values()) == ["s1", "s2"]
    assert encrypting(Inventory("s1", "s2", config=ON).steps("install").values()) == ["s2"]


@pytest.mark.parametrize("version", ["v1.32.13+k3s1", "v1.33.9+k3s1", "v1.34.5+k3s1", "v1.35.2+k3s1"])
def test_a_release_without_the_procedure_is_refused(version):
    assert "cannot turn on" in cluster(version=version).refusal()["k3s_too_old"]
    assert cluster(version="v1.36.0+k3s1").only("prepare_encryption")


def test_a_setting_that_one_server_got_without_the_preparation_is_not_spread():
    assert cluster(s2="").outline()[:4] == ["prepare_encryption s1", *RESTARTS]
    assert "already has keys" in cluster(s2="has keys").refusal()["fixed_option"]
    assert cluster(s2="has keys").ask().outline() == []


def test_a_kind_of_key_that_k3s_stores_only_after_its_use_is_refused():
    asked = cluster().ask(config={**ON, "secrets-encryption-provider": "secretbox"})
    assert "secretbox key" in asked.refusal()["fixed_option"]


def test_all_servers_must_take_part():
    assert "must agree" in cluster().limit("s1 s2").refusal()["fixed_option"]
    assert "s3 is not there" in cluster().switch_off("s3").refusal()["servers_unreachable"]


def test_an_archive_says_what_the_cluster_has_and_not_what_is_asked():
    assert RULES.fixed(cluster().fleet())["secrets-encryption"] == "false"
