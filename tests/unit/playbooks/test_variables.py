"""Variables and strategies, through the real ansible-playbook. The engine is canned, and no host answers."""

from __future__ import annotations

import re

import pytest

from support.fake_engine import serving
from support.playbooks import play, silent_hosts

FLEET_PLAYBOOKS = ("site", "reboot", "remove_node", "reset", "upgrade")


def fleet(folder, **variables):
    groups = {"server": {"hosts": {"s1": {}, "s2": {}}}, "agent": {"hosts": {"a1": {}}}}
    return {"all": {"children": groups, "vars": {**silent_hosts(folder), **variables}}}


def rescued(*tasks):
    return [{"block": [task], "rescue": [{"debug": {"msg": "rescued"}}]} for task in tasks]


def test_a_k3d_config_implies_k3s_and_the_counts_have_k3s_names_too(tmp_path):
    (tmp_path / "k3d.yaml").write_text("apiVersion: k3d.io/v1alpha5\nkind: Simple\nmetadata: {name: mine}\n")
    given = "k3s_k3d_config=k3d.yaml k3s_servers=3 k3s_agents=2 k3s_preflight=false evenkeel_ignore_problems='a, b'"
    with serving() as engine:
        env = {"DOCKER_HOST": engine.url, "ANSIBLE_INJECT_INVOCATION": "1"}
        played = play(tmp_path, "up", "--check", "-vvv", "-e", given, "-e", "k3s_other={{missing}}", **env)
    assert played.status == 0, played.output
    nodes = set(re.findall(r"k3d-mine-((?:server|agent)-\d)", played.output))
    assert nodes == {"server-0", "server-1", "server-2", "agent-0", "agent-1"}
    assert re.search(r'"module_args".*"ignore_problems":\["a","b"\]', re.sub(r"\s", "", played.output))


@pytest.mark.parametrize(
    ("playbook", "given", "said"),
    [
        ("destroy", "evenkeel_clustr=demo", "Use evenkeel_cluster."),
        ("stop", "evenkeel_hosts=bulders", "bulders, which matches no host"),
        ("restore", "evenkeel_distribution=k3s kind_name=demo evenkeel_snapshot=a.tgz", "Use k3s_name."),
        ("diagnose", "kind_nmae=demo", "Use kind_name."),
    ],
)
def test_a_near_miss_never_reaches_the_engine(tmp_path, playbook, given, said):
    with serving() as engine:
        played = play(tmp_path, playbook, "-e", given, DOCKER_HOST=engine.url)
    assert said in played.error
    assert not engine.calls


def test_the_roles_check_their_variables_in_a_users_play(tmp_path):
    def role(name, **variables):
        return {"include_role": {"name": f"evenkeel.kube.{name}"}, "vars": variables}

    tasks = rescued(role("kind", kind_worker=2), role("k3s", k3s_agents=1))
    last = {"role": "evenkeel.kube.k3s", "k3s_runtime": "container", "vars": {"kind_workers": 1}}
    plays = [{"hosts": "s1", "gather_facts": False, **part} for part in ({"tasks": tasks}, {"roles": [last]})]
    output = play(tmp_path, plays, inventory=fleet(tmp_path)).output
    first, second, third = re.findall(r"(?m)^fatal: .*", output)
    assert "Use kind_workers." in first
    assert "k3s_agents is for k3s in containers" in second
    assert "Use k3s_workers" in third


@pytest.mark.parametrize("playbook", FLEET_PLAYBOOKS)
def test_a_fleets_playbook_fails_without_an_inventory(tmp_path, playbook):
    played = play(tmp_path, playbook)
    assert played.status
    assert f"The inventory has no hosts, so {playbook} has nothing to act on" in played.output


def test_site_fails_without_a_distribution_or_with_a_limit_on_no_inventory(tmp_path):
    played = play(tmp_path, "site", inventory=fleet(tmp_path))
    assert played.status
    assert "No host has evenkeel_distribution" in played.output
    assert not (tmp_path / "called").exists()
    limited = play(tmp_path, "site", "--limit=a1")
    assert limited.status
    assert "The inventory has no hosts" in limited.output


def test_site_takes_k3s_ansibles_groups_under_any_default_strategy(tmp_path):
    groups = {"masters": {"hosts": {"s1": {}, "s2": {}}}, "agent": {"hosts": {"a1": {}}}}
    inventory = {
        "all": {"vars": silent_hosts(tmp_path)},
        "k3s_cluster": {"children": groups, "vars": {"server_group": "masters"}},
        "workers": {"hosts": {"celery": {}}},
    }
    played = play(tmp_path, "site", "--check", "--limit=!s2", inventory=inventory, ANSIBLE_STRATEGY="free")
    assert "included: evenkeel.kube.k3s for" in played.output
    assert "run_once" not in played.output
    assert set(re.findall(r"\b(s1|s2|a1|celery) ", (tmp_path / "called").read_text())) == {"s1", "s2", "a1"}


@pytest.mark.parametrize("strategy", ["free", "ansible.builtin.host_pinned"])
def test_a_role_refuses_on_every_host_a_strategy_that_lets_hosts_run_ahead(tmp_path, strategy):
    plays = [{"hosts": "all", "strategy": strategy, "gather_facts": False, "roles": ["evenkeel.kube.microk8s"]}]
    played = play(tmp_path, plays, "--forks=1", inventory=fleet(tmp_path))
    assert set(played.failures) == {"s1", "s2", "a1"}
    assert all("strategy: linear" in said for said in played.failures.values())
    assert not (tmp_path / "called").exists()


def test_up_keeps_the_names_that_site_put_into_a_hosts_certificate(tmp_path):
    with serving() as engine:
        own = {"ansible_connection": "local", "ansible_host": "builder.example.test", "evenkeel_distribution": "kind"}
        own.update(kind_tls_sans=["api.example.test"], kind_docker_host=engine.url, kind_preflight=False)
        options = ("--check", "-vvv", "-e", "evenkeel_hosts=all")
        played = play(tmp_path, "up", *options, inventory={"all": {"hosts": {"b": own}}}, ANSIBLE_INJECT_INVOCATION="1")
    assert played.status == 0, played.output
    output = re.sub(r"\s", "", played.output)
    assert '"tls_sans":["api.example.test","builder.example.test"' in output
    assert '"api_address":"0.0.0.0"' not in output


def test_up_leaves_a_remote_hosts_python_to_discovery(tmp_path):
    inventory = {"all": {"hosts": {"far": silent_hosts(tmp_path)}}}
    play(tmp_path, "up", "-e", "evenkeel_hosts=far", inventory=inventory)
    assert "command -v" in (tmp_path / "called").read_text()


@pytest.mark.parametrize(
    ("playbook", "name", "on_hosts"),
    [("backup", "evenkeel_snapshot", False), ("up", "kind_kubeconfig", False), ("diagnose", "evenkeel_dest", True)],
)
def test_an_imported_playbook_writes_nothing_below_playbook_dir(tmp_path, playbook, name, on_hosts):
    plays = [{"import_playbook": f"evenkeel.kube.{playbook}", "vars": {name: "{{ playbook_dir }}/out"}}]
    inventory = fleet(tmp_path, evenkeel_distribution="k3s") if on_hosts else None
    with serving() as engine:
        played = play(tmp_path, plays, "--check", inventory=inventory, DOCKER_HOST=engine.url)
    assert re.search(rf"{name} .*/playbooks/out.* inventory_dir", played.output), played.output
    assert not engine.calls
