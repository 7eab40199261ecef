"""What the playbooks for containers, and status, print with no configuration. The engine and the hosts are canned."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

import pytest

from support.canned_fleet import canned, recap
from support.fake_engine import serving
from support.inventories import Inventory
from support.modules import COLLECTIONS
from support.playbooks import play, silent_hosts
from support.terminals import in_terminal, screen

LABELS = {"evenkeel.format": "1", "evenkeel.distribution": "kind", "evenkeel.cluster": "demo"}
NETWORK = {"GET /networks": [{"Name": "left", "Labels": LABELS, "IPAM": {}}]}
VOLUME = {"GET /volumes": {"Volumes": [{"Name": "demo-control-plane-var", "Labels": LABELS}]}}


def on_engine(folder, playbook, *options, replies=(), **env):
    with serving(replies) as engine:
        return play(folder, playbook, *options, DOCKER_HOST=engine.url, **env)


def rows(played):
    table = played.output.partition("\nNAME ")[2].partition("\n\n")[0]
    return [re.split(r"  +", line.strip())[:3] for line in table.splitlines()[1:]]


@pytest.mark.parametrize("distribution", ["kind", "k3s"])
def test_check_mode_lists_the_steps_and_no_task_is_skipped(tmp_path, distribution):
    given = f"evenkeel_cluster=demo {distribution}_workers=2 {distribution}_preflight=false"
    output = on_engine(tmp_path, "up", "--check", "-e", given).output
    assert re.search(r"would take these steps:\n( - .*\n)+", output), output
    assert re.search(r"(?m)^ - Join \S+ and \S+ to the cluster$", output)
    assert (output.count("TASK ["), output.count("skipping"), output.count("export")) == (4, 0, 0)


def test_an_imported_playbook_keeps_the_result_and_a_variable_may_use_the_roles_defaults(tmp_path):
    given = {"evenkeel_cluster": "demo", "kind_kubeconfig": "{{ kind_name }}.yaml", "kind_preflight": False}
    that = f"'{tmp_path}/demo.yaml' in kind_result.steps | map(attribute='subject', default='')"
    later = {"hosts": "localhost", "gather_facts": False, "tasks": [{"assert": {"that": that}}]}
    played = on_engine(tmp_path, [{"import_playbook": "evenkeel.kube.up", "vars": given}, later], "--check")
    assert played.status == 0, played.output


@pytest.mark.parametrize(
    ("playbook", "given", "said"),
    [
        ("up", "evenkeel_cluster=demo", "left its data behind"),
        ("up", "kind_workers=two", "'kind_workers' is of type str"),
        ("up", "kind_kubeconfig={{unset}}", "kind_kubeconfig cannot be rendered"),
        ("up", "kind_wrokers=2", "Use kind_workers."),
        ("up", "kind_expose_api=true evenkeel_node_ip=192.0.2.1", "does not have the address"),
        ("restart", "evenkeel_cluster=other", "There is no cluster named other."),
        ("load", "evenkeel_cluster=other evenkeel_images=a,b", "There is no cluster named other."),
        ("load", "evenkeel_cluster=demo", "evenkeel_images must name the images"),
        ("load", "kind_config=kind.yaml evenkeel_images=a", "Name the cluster with evenkeel_cluster."),
    ],
)
def test_a_failure_appears_once_and_without_yaml(tmp_path, playbook, given, said):
    played = on_engine(tmp_path, playbook, "-e", given, replies=VOLUME)
    assert played.status == 2
    assert (played.output.count(said), played.output.count("[ERROR]")) == (1, 1), played.output
    assert "Origin:" not in played.output
    assert len(played.failures["localhost"]) < 90


def test_a_failure_keeps_its_step_and_its_change_and_with_v_its_result(tmp_path):
    replies = {**NETWORK, "DELETE /networks/left": (500, {"message": "it is busy"})}
    played = on_engine(tmp_path, "destroy", "-e", "evenkeel_cluster=demo", replies=replies)
    assert re.search(r"(?m)^ ✗ +[\d.]+ s  Remove the network left$", played.output), played.output
    assert played.failures["localhost"].endswith('{"changed": true, "msg": "The run has failed (step_failed)."}')
    played = on_engine(tmp_path, "destroy", "-v", "-e", "evenkeel_cluster=demo", replies=replies)
    assert '"action": "remove_network"' in played.failures["localhost"]


def test_destroy_says_that_there_is_no_such_cluster_and_succeeds(tmp_path):
    played = on_engine(tmp_path, "destroy", "-e", "evenkeel_cluster=dmeo", replies=NETWORK)
    assert played.status == 0
    assert "\nThere is no cluster named dmeo, so nothing was removed.\n" in played.output


def test_a_terminal_is_left_with_one_line_for_each_step():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ANSIBLE_")}
    command = (
        Path(sys.executable).with_name("ansible-playbook"),
        "evenkeel.kube.destroy",
        "-e",
        "evenkeel_cluster=demo",
    )
    with serving(NETWORK) as engine:
        env = {**inherited, "ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "DOCKER_HOST": engine.url}
        status, written = in_terminal(*command, env=env)
    assert status == 0, written
    assert re.search(r"… +[\d.]+ s  Remove the network left", written)
    assert re.search(
        r"\*\n ✓ +[\d.]+ s  Remove the network left\n\nThere was no cluster named demo\. What",
        "\n".join(screen(written)),
    )


def test_status_lists_the_clusters_of_the_engine_with_commands_as_remedies(tmp_path):
    assert "\nThere are no clusters.\n" in on_engine(tmp_path, "status").output
    with serving(VOLUME) as engine:
        # An inventory without a fleet leaves it to this machine.
        inventory = {"all": {"hosts": {"web": silent_hosts(tmp_path)}}}
        played = play(tmp_path, "status", "-e", f"kind_docker_host={engine.url}", inventory=inventory)
        limited = play(tmp_path, "status", "--limit=web", inventory=inventory)
    assert played.status == 0, played.output
    assert [row[0] for row in rows(played)] == ["demo"]
    assert (
        f"`ansible-playbook evenkeel.kube.destroy -e evenkeel_cluster=demo -e kind_docker_host={engine.url}`"
        in played.output
    )
    assert "status has nothing to act on" in limited.output
    assert not (tmp_path / "called").exists()


def test_status_shows_a_fleet_as_it_is_and_takes_no_step(tmp_path):
    fleet = canned(tmp_path, Inventory("s1 s2 s3 w1 w2", new="w3").stop("w1").cut_off("w2"))
    played = fleet.play("status")
    assert (played.status, recap(played)) == (0, {}), played.output
    assert rows(played) == [
        ["demo", "k3s", "unhealthy"],
        *([name, "control plane", "ready"] for name in ("s1", "s2", "s3")),
        ["w1", "worker", "stopped"],
        ["w2", "worker", "unreachable"],
        ["w3", "-", "missing"],
    ]
    assert played.output.count("no route to host") == 1
    assert (tmp_path / "steps").read_text() == ""
    assert not fleet.kubeconfig.exists()


def test_status_shows_the_kind_cluster_of_each_host(tmp_path):
    with serving(VOLUME) as engine:
        near = {"ansible_connection": "local", "ansible_become": False, "ansible_python_interpreter": sys.executable}
        shared = {"evenkeel_distribution": "kind", "evenkeel_cluster": "demo", "kind_docker_host": engine.url}
        inventory = {"all": {"hosts": {"near": near, "far": silent_hosts(tmp_path)}, "vars": shared}}
        played = play(tmp_path, "status", inventory=inventory)
    assert played.status == 0, played.output
    assert rows(played) == [["demo@near", "kind", "unhealthy"], ["far", "kind", "unreachable"]]


@pytest.mark.parametrize(("playbook", "instead"), [("restart", "evenkeel.kube.reboot"), ("load", "runtime: host")])
def test_a_fleet_is_told_what_to_use_instead(tmp_path, playbook, instead):
    inventory = {"server": {"hosts": {"s1": {"evenkeel_distribution": "k3s"}}}}
    with serving() as engine:
        played = play(tmp_path, playbook, inventory=inventory, DOCKER_HOST=engine.url)
    assert (played.status, instead in played.output, engine.calls) == (2, True, [])
