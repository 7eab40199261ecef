"""What a refused run prints, through the real ansible-playbook with its default callback."""

from __future__ import annotations

import json
import re

import pytest

from support.canned_fleet import canned, recap
from support.inventories import Inventory

FIVE = "s1 s2 s3 w1 w2"


def assert_one_short_message(played, said, *, hosts=5):
    assert played.status == 2, played.output
    assert played.output.count(said) == played.output.count("Origin:") == 1, played.output
    assert len(played.failures) == hosts, played.output
    assert max(map(len, played.failures.values())) < 120
    assert len(played.output[played.output.index("[ERROR]") : played.output.index("PLAY RECAP")]) < 1200, played.output


@pytest.mark.parametrize("playbook", ["site", "reboot", "backup"])
def test_a_refusal_is_printed_once_and_fails_every_host(tmp_path, playbook):
    fleet = canned(tmp_path, Inventory(FIVE).change("w2", "record", cluster="other").stop("s2 s3"))
    played = fleet.play(playbook, "-e", "evenkeel_snapshot=out.tar.gz")
    assert_one_short_message(played, "has no quorum" if playbook == "backup" else "w2 belongs to the cluster other.")
    assert recap(played) == dict.fromkeys(FIVE.split(), "failed")
    assert len(played.output) < 5000


@pytest.mark.parametrize(
    ("given", "said", "hosts"),
    [
        ("k3s_timeout=soon", "The argument 'k3s_timeout' is of type str", 5),
        ("k3s_version={{unset}}", "k3s_version cannot be rendered", 5),
        ("k3s_version=newest", "'newest' is not a release", 5),
        ("k3s_verson=v1", "Use k3s_version.", 1),
    ],
)
def test_so_is_a_bad_variable(tmp_path, given, said, hosts):
    assert_one_short_message(canned(tmp_path, Inventory(FIVE)).play("site", "-e", given), said, hosts=hosts)


def test_so_is_a_missing_confirmation(tmp_path):
    assert_one_short_message(canned(tmp_path, Inventory(FIVE)).play("reset"), "Confirm it by name", hosts=1)


def test_what_preflight_finds_on_every_host_is_said_of_one(tmp_path):
    inventory = Inventory(new=FIVE)
    for name in FIVE.split():
        inventory.change(name, "system", architecture="sparc")
    played = canned(tmp_path, inventory).play("site")
    assert_one_short_message(played, "sparc")
    assert "The same holds for s2, s3, w1, w2." in played.output


def test_a_closed_port_is_said_once_too(tmp_path):
    played = canned(tmp_path, Inventory(new=FIVE), closed_ports=True).play("site")
    assert_one_short_message(played, "cannot reach the port")


def test_a_host_that_does_not_answer_stays_unreachable_and_does_not_repeat_the_refusal(tmp_path):
    played = canned(tmp_path, Inventory(FIVE).change("w2", "record", cluster="other").cut_off("w1")).play("site")
    assert recap(played) == {**dict.fromkeys(FIVE.split(), "failed"), "w1": "unreachable"}
    assert played.output.count("belongs to the cluster other") == played.output.count("no route to host") == 1


def test_a_rescue_has_the_whole_result(tmp_path):
    fleet = canned(tmp_path, Inventory("s1 w1").change("w1", "record", cluster="other"))
    seen = "{{ [k3s_result is failed, k3s_result.cluster.name, k3s_result.problems[0].code, k3s_result.msg, "
    seen += "ansible_failed_result.msg] | to_json }}"
    rescue = [{"copy": {"content": seen, "dest": f"{tmp_path}/seen"}, "delegate_to": "localhost", "run_once": True}]
    tasks = [{"block": [{"include_role": {"name": "evenkeel.kube.k3s"}}], "rescue": rescue}]
    played = fleet.play([{"hosts": "all", "gather_facts": False, "tasks": tasks}])
    assert played.status == 0, played.output
    *facts, kept, passed_on = json.loads((tmp_path / "seen").read_text())
    assert (facts, kept) == ([True, "demo", "other_cluster"], passed_on)
    assert kept.startswith("w1 belongs to the cluster other.")
    assert not re.search(r'"(cluster|steps)":', played.output)
