"""The plans for a virtual address."""

from __future__ import annotations

import re
from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model import health
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import Firewall
from support.inventories import Inventory, address_of, variables_of
from support.virtual_addresses import ASKED, VIRTUAL, with_address, with_interfaces

THREE = "s1 s2 s3"


def errors(plan):
    return [problem.message for problem in plan.refusal if problem.severity == "error"]


def test_certificates_get_the_address_before_keepalived_starts_and_workers_are_left_alone():
    inventory = with_interfaces(Inventory(f"{THREE} w1")).ask(host=ASKED)
    outline = inventory.outline()
    assert outline[:3] == ["restart s2", "restart s3", "restart s1"]
    assert outline[-2:] == [f"configure_keepalived {THREE}", f"await_virtual_address {THREE}"]
    assert not [line for line in outline if "w1" in line]
    assert VIRTUAL in "".join(inventory.steps("restart")["s1"].args.settings["files"].values())
    settings = inventory.steps("configure_keepalived")["s2"].args.keepalived
    assert (settings.source, settings.peers) == (address_of("s2"), (address_of("s1"), address_of("s3")))


def test_an_address_stays_when_its_variable_is_left_out():
    assert with_address(THREE).outline() == with_address(THREE).ask().outline() == []


def test_an_empty_variable_removes_it():
    assert with_address(THREE).ask(host={"virtual_address": ""}).only("remove_keepalived") == [THREE]


def test_those_that_run_learn_of_a_new_control_plane_before_it_starts():
    assert with_address("s1 s2", new="s3").only("configure_keepalived") == ["s1 s2", "s3"]


def test_a_new_control_plane_that_the_holder_would_not_send_to_gets_no_keepalived():
    inventory = with_address("s1 s2", new="s3").limit("s3")
    assert inventory.only("configure_keepalived") == []
    assert [one.node for one in inventory.plan().warnings if one.code == "virtual_address"] == ["s1", "s2"]


def test_a_control_plane_that_is_off_stays_a_peer_until_it_is_removed():
    inventory = with_address(THREE).switch_off("s3")
    assert inventory.outline() == []
    changed = inventory.steps("configure_keepalived", "remove_node", remove=("s3",))
    assert {host: step.args.keepalived.peers for host, step in changed.items()} == {
        "s1": (address_of("s2"),),
        "s2": (address_of("s1"),),
    }


@pytest.mark.parametrize(("change", "why"), [({"running": False}, "it is not running"), ({"intact": False}, "differ")])
def test_a_keepalived_that_is_stopped_or_edited_is_set_up_again(change, why):
    steps = with_address(THREE).change("s2", "keepalived", **change).steps("configure_keepalived")
    assert (list(steps), why in steps["s2"].label) == (["s2"], True)


@pytest.mark.parametrize(
    ("address", "said"),
    [
        (address_of("w1"), "one of w1's own"),
        ("192.0.2.1", "not a host's address in 198.18.0.0/16"),
        ("198.18.255.255", "not a host's address"),
        ("10.43.0.9", "for pods or Services"),
    ],
)
def test_an_address_that_cannot_work_is_refused(address, said):
    assert said in " ".join(errors(Inventory("s1 w1").ask(host={"virtual_address": address}).plan()))


def test_an_address_in_use_is_refused_unless_it_may_be_a_control_plane_that_has_it():
    owned = {"address_owner": "02:00:00:00:00:01"}
    assert "02:00:00:00:00:01" in errors(Inventory("s1").ask(host=ASKED).with_facts("s1", **owned).plan())[0]
    assert errors(with_address("s1 s2", new="s3").with_facts("s3", **owned).plan()) == []


def test_it_changes_for_all_control_planes_or_for_none():
    assert "s1 is outside this run" in errors(Inventory(THREE).ask(host=ASKED).limit("s2 s3").plan())[0]
    differing = Inventory(THREE).ask(host=ASKED).ask("s2", {"virtual_address": "198.18.0.201"})
    assert "198.18.0.201 for s2" in differing.refusal()["bad_variable"]


@pytest.mark.parametrize("text", ["198.18.0.200/24", "2001:db8::1", "api.example.test"])
def test_only_a_plain_ipv4_address_is_taken(text):
    assert "must be an IPv4 address" in variables_of({"virtual_address": text}).error


def test_vrrp_is_opened_to_the_control_planes_alone():
    inventory = with_address(f"{THREE} w1")
    for name in ("s1", "w1"):
        inventory.change(name, "system", firewall=Firewall("ufw"))
    rules = {host: step.args.setup.rules for host, step in inventory.steps("prepare").items()}
    opened = {host: [rule.network for rule in own if rule.protocol == "vrrp"] for host, own in rules.items()}
    assert opened == {"s1": ["198.18.0.1/32", "198.18.0.2/31"], "w1": []}


@pytest.mark.parametrize(
    ("holders", "off", "said"),
    [("s1", "", None), ("s1 s2", "", "s1 and s2 each hold"), ("", "", "No control plane holds"), ("", "s3", None)],
)
def test_exactly_one_holder_is_healthy(holders, off, said):
    inventory = with_address(THREE)
    for name, host in inventory.hosts.items():
        inventory.with_facts(name, keepalived=replace(host.keepalived, holds_address=name in holders.split()))
    found = [one.message for one in health.problems(inventory.cut_off(off).fleet()) if "virtual" in one.code]
    assert [said in message for message in found] == ([True] if said else [])


@pytest.mark.parametrize(("given", "timeout"), [("quota-backend-bytes=9", "3000"), ("election-timeout=5000", "5000")])
def test_etcd_elects_sooner_unless_the_user_has_chosen_its_timing(given, timeout):
    inventory = with_interfaces(Inventory("s1")).ask(host=ASKED, config={"etcd-arg": [given]})
    files = "".join(inventory.steps("restart")["s1"].args.settings["files"].values())
    assert (given in files, re.findall(r"election-timeout=(\d+)", files)) == (True, [timeout])


def test_it_does_not_go_while_a_control_plane_that_would_keep_it_does_not_answer():
    assert "s3 does not answer" in errors(with_address(THREE).ask(host={"virtual_address": ""}).cut_off("s3").plan())[0]


def test_an_api_that_does_not_answer_at_it_is_refused_beforehand_and_reported_by_every_run():
    bound = Inventory("s1").ask(host=ASKED, config={"bind-address": address_of("s1")})
    assert "bind-address" in bound.refusal()["bad_variable"]
    deaf = with_address(THREE).change("s1", "keepalived", api_failure="curl: (7) refused")
    assert [one.node for one in health.problems(deaf.fleet()) if "curl: (7)" in one.message] == ["s1"]
