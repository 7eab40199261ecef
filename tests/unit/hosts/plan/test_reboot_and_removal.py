"""What the playbooks reboot, remove_node and reset plan."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import Removal
from support.inventories import Inventory, address_of, lines_run
from support.observations import volume_on

FIVE = "s1 s2 s3 w1 w2"


def removing(inventory, *names, **choices):
    return inventory.outline("remove_node", remove=names, **choices)


def test_a_host_is_uncordoned_only_once_its_node_is_ready_again():
    assert Inventory(FIVE).limit("s1").outline("reboot") == [
        *("drain s1", "hand_over s1", "reboot s1", "await_service s1"),
        *("await_ready s2", "uncordon s1", "await_ready s2", "await_dns s1"),
    ]


@pytest.mark.parametrize(("batch", "workers"), [(1, ["w1", "w2", "w3"]), (2, ["w1 w2", "w3"]), (9, ["w1 w2 w3"])])
def test_servers_reboot_singly_with_the_leader_last_and_workers_in_batches(batch, workers):
    assert Inventory(f"{FIVE} w3").only("reboot", "reboot", batch=batch) == ["s2", "s3", "s1", *workers]


def test_a_host_that_does_not_come_back_ends_the_reboots():
    assert {step.critical for step in Inventory(FIVE).steps("await_service", "reboot").values()} == {True}


def test_a_server_that_is_down_reboots_first():
    assert Inventory("s1 s2 s3").stop("s3").only("reboot", "reboot") == ["s3", "s2", "s1"]


def test_only_members_that_answer_are_rebooted():
    inventory = Inventory("s1 w1 w2", "w3").switch_off("w1")
    assert list(inventory.refusal("reboot")) == ["node_not_ready"]
    assert inventory.only("reboot", "reboot", ignore_problems=("host_unreachable",)) == ["s1", "w2"]
    assert inventory.only("reboot", "reboot", removal=Removal(drain=False)) == ["s1", "w2"]


def test_a_worker_that_is_not_ready_is_rebooted_before_a_working_node_is_drained():
    assert Inventory("s1 w1 w2").node("w2", not_ready="it hangs").only("reboot", "reboot") == ["w2", "s1", "w1"]


@pytest.mark.parametrize(("members", "removal"), [("s1", Removal()), ("s1 w1", Removal(drain=False))])
def test_nothing_is_drained_on_a_lone_node_or_when_told_not_to(members, removal):
    acts = {line.split()[0] for line in Inventory(members).outline("reboot", removal=removal)}
    assert acts == {"hand_over", "reboot", "await_service", "await_ready", "await_dns"}


@pytest.mark.parametrize(
    ("inventory", "code"),
    [
        (lambda: Inventory(FIVE).switch_off("s3"), "quorum"),
        (lambda: Inventory(FIVE).stop("s3").limit("s1"), "quorum"),
        (lambda: Inventory(FIVE).stop("s2 s3"), "no_quorum"),
        (lambda: Inventory(new=FIVE), "no_cluster"),
        (lambda: Inventory(FIVE).change("w1", "record", cluster="prod"), "other_cluster"),
    ],
)
def test_reboots_are_refused(inventory, code):
    assert list(inventory().refusal("reboot")) == [code]


def test_a_worker_is_uninstalled_before_its_node_goes_so_that_it_cannot_register_again():
    assert removing(Inventory(FIVE), "w1") == ["drain w1", "uninstall w1", "remove_node w1", "await_ready s1"]


def test_a_server_gives_up_its_membership_while_it_still_votes():
    inventory = Inventory(FIVE)
    assert removing(inventory, "s1")[:-1] == [
        f"{act} s1" for act in ("drain", "release", "remove_member", "uninstall", "remove_node")
    ]
    assert inventory.steps("remove_member", "remove_node", remove=("s1",))["s1"].on == "s2"


@pytest.mark.parametrize("listed", [True, False])
def test_a_host_that_is_gone_is_removed_by_the_others(listed):
    inventory = Inventory(FIVE).switch_off("s3")
    plan = (inventory if listed else inventory.unlist("s3")).plan("remove_node", remove=("s3",))
    assert [step.action.value for step in plan.steps] == ["drain", "remove_member", "remove_node", "await_ready"]
    assert {step.on for step in plan.steps} == {"s1"}
    assert [warning.code for warning in plan.warnings] == ["not_uninstalled"]


@pytest.mark.parametrize("alias", ["W2.example.com", address_of("w2")])
def test_a_gone_host_is_found_under_its_name_in_the_inventory(alias):
    inventory = Inventory(FIVE).switch_off("w2")
    inventory.hosts[alias] = replace(inventory.hosts.pop("w2"), host=alias)
    assert inventory.steps("remove_node", "remove_node", remove=(alias,))[alias].node.name == "w2"


def test_a_member_without_a_node_can_be_named_by_its_address():
    inventory = Inventory(FIVE).switch_off("s3").unlist("s3")
    del inventory.nodes["s3"]
    steps = inventory.steps("remove_member", "remove_node", remove=(address_of("s3"),))
    assert [step.node.name for step in steps.values()] == ["s3"]


def test_the_dead_go_first():
    inventory = Inventory(FIVE).switch_off("s3")
    assert inventory.only("remove_member", "remove_node", remove=("s2", "s3")) == ["s3", "s2"]


@pytest.mark.parametrize(
    ("inventory", "names", "code"),
    [
        (lambda: Inventory("s1 w1"), "s1", "last_control_plane"),
        (lambda: Inventory(FIVE), "s1 s2 s3", "last_control_plane"),
        (lambda: Inventory(FIVE).switch_off("s3"), "s2", "quorum"),
        (lambda: Inventory(FIVE).switch_off("s2 s3"), "s3", "no_quorum"),
        (lambda: Inventory(FIVE).switch_off("s2 s3").unlist("w1"), "w1", "no_quorum"),
        (lambda: Inventory(FIVE).cut_off("s3"), "s3", "still_running"),
        (lambda: Inventory(FIVE).change("w1", "record", cluster="prod"), "w1", "other_cluster"),
    ],
)
def test_removals_are_refused(inventory, names, code):
    assert list(inventory().refusal("remove_node", remove=tuple(names.split()))) == [code]


def test_a_foreign_host_does_not_keep_another_from_being_removed():
    assert "uninstall w2" in removing(Inventory(FIVE).change("w1", "record", cluster="prod"), "w2")


def test_local_volumes_go_only_when_asked():
    inventory = Inventory(FIVE).holding(volume_on("pvc-1", "w1"))
    assert "pvc-1" in "".join(inventory.refusal("remove_node", remove=("w1",)).values())
    assert "uninstall w1" in removing(inventory, "w1", removal=Removal(delete_local_data=True))


def test_removing_again_changes_nothing_and_an_unknown_name_warns():
    plan = Inventory("s1", "w1").plan("remove_node", remove=("w1", "w9"))
    assert (plan.waves, [warning.message for warning in plan.warnings]) == ([], ["demo has no node w9."])


def test_a_node_name_that_two_clusters_have_is_refused():
    other = replace(Inventory("s2 w1").unlist("w1").fleet(), name="prod")
    refused = Inventory("s1 w1").unlist("w1").refusal("remove_node", others=[other], remove=("w1",))
    assert list(refused) == ["ambiguous_node"]


def test_reset_uninstalls_all_at_once_also_without_quorum():
    assert Inventory(FIVE, "w3").stop("s1 s2").switch_off("w2").outline("reset") == ["uninstall s1 s2 s3 w1"]
    assert Inventory(new=FIVE).outline("reset") == []


def test_reset_finishes_an_uninstall_that_left_only_the_record():
    assert Inventory("s1").with_facts("s1", installation=None).outline("reset") == ["uninstall s1"]


def test_reset_tears_no_node_out_of_a_cluster_that_goes_on():
    inventory = Inventory(FIVE).limit("w1")
    assert list(inventory.refusal("reset")) == ["outside_limit"]
    del inventory.nodes["w1"]
    assert inventory.outline("reset") == ["uninstall w1"]


def test_reset_refuses_a_host_of_another_cluster():
    assert list(Inventory(FIVE).change("w1", "record", cluster="prod").refusal("reset")) == ["other_cluster"]


def test_removing_a_clone_leaves_the_node_whose_name_it_has():
    inventory = Inventory(FIVE, "s4").change("s4", "system", hostname="s2")
    assert "name_clash" in inventory.refusal("remove_node", remove=("s4",))


def test_a_gone_host_is_not_taken_for_a_node_without_an_address():
    inventory = Inventory(FIVE, "w3").cut_off("w3").unlist("w1").node("w1", address="")
    assert [o.node.name for o in inventory.steps("remove_node", "remove_node", remove=("w3",)).values()] == []


def test_a_gone_host_is_found_by_its_address():
    inventory = Inventory(FIVE).ask("w2", {"address": address_of("w2"), "contact": address_of("w2")}).switch_off("w2")
    inventory.hosts["edge"] = replace(inventory.hosts.pop("w2"), host="edge")
    assert inventory.only("remove_node", "remove_node", remove=("edge",)) == ["edge"]


def test_planning_reboots_is_linear():
    def work(size):
        inventory = Inventory(" ".join(["s1 s2 s3", *(f"w{n}" for n in range(1, size + 1))]))
        return lines_run(lambda: inventory.plan("reboot"))

    assert work(400) < 11 * work(40)


def test_a_host_that_has_lost_its_node_is_still_checked_for_local_data():
    inventory = Inventory(FIVE)
    del inventory.nodes["w1"]
    assert removing(inventory, "w1")[:2] == ["drain w1", "uninstall w1"]
    assert not inventory.steps("drain", "remove_node", remove=("w1",))["w1"].args.staying
    assert list(inventory.holding(volume_on("pvc-1", "w1")).refusal("remove_node", remove=("w1",))) == ["local_data"]
