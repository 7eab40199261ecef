"""What molecule_create and molecule_destroy ask of the module. The engine is canned, and has no cluster."""

from __future__ import annotations

import json
import re

import pytest
import yaml

from support.fake_engine import serving
from support.molecule_playbooks import playbook


@pytest.mark.parametrize(
    ("variables", "env", "reason"),
    [
        ({}, {"MOLECULE_EPHEMERAL_DIRECTORY": ""}, "without Molecule, use evenkeel.kube.up"),
        ({}, {"EVENKEEL_DISTRIBUTION": "microk8s"}, "MicroK8s runs only on hosts"),
        ({"evenkeel_distribution": "k3s", "k3s_runtime": "host"}, {}, "k3s_runtime asks for hosts"),
        ({"evenkeel_distribution": "k3d"}, {}, "The distribution is 'k3d'"),
        ({"evenkeel_cluster_options": {"mounts": ["{{ playbook_dir }}/a:/a"]}}, {}, "from inventory_dir"),
        ({"evenkeel_cluster_options": ["workers"]}, {}, "must be a mapping"),
        ({"evenkeel_cluster_options": {"state": "absent"}, "kind_kubeconfig": "x"}, {}, "may set state, kubeconfig."),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(tmp_path, variables, env, reason):
    done = playbook("molecule_create", tmp_path, variables, **env)
    assert done.returncode
    assert reason in next(line for line in done.stdout.splitlines() if line.startswith("fatal:"))


@pytest.mark.parametrize(("distribution", "worker", "count"), [("kind", "worker", 2), ("k3s", "agent", 3)])
def test_one_set_of_options_serves_both_and_a_roles_variable_wins(tmp_path, distribution, worker, count):
    with serving() as engine:
        options = {"docker_host": engine.url, "workers": 2, "preflight": False, "k3s_config": {"disable": ["traefik"]}}
        variables = {"evenkeel_cluster_options": options, "k3s_workers": 3}
        done = playbook("molecule_create", tmp_path, variables, "--check", "-v", EVENKEEL_DISTRIBUTION=distribution)
    assert done.returncode == 0, done.stdout
    assert len(set(re.findall(rf"molecule-add-a-second-n-\w{{8}}-{worker}[-\d]*", done.stdout))) == count


def test_each_distribution_can_have_its_own_config_file(tmp_path):
    (tmp_path / "k3d.yaml").write_text(
        "apiVersion: k3d.io/v1alpha5\nkind: Simple\nmetadata: {name: other}\nagents: 1\n"
    )
    with serving() as engine:
        variables = {"kind_config": "unread.yaml", "k3s_k3d_config": str(tmp_path / "k3d.yaml"), "k3s_preflight": False}
        env = {"EVENKEEL_DISTRIBUTION": "k3s", "DOCKER_HOST": engine.url}
        done = playbook("molecule_create", tmp_path, variables, "--check", "-v", **env)
    assert done.returncode == 0, done.stdout
    assert re.search(r"k3d-molecule-[\w-]+-agent-0", done.stdout)
    assert ".kube/" not in done.stdout


def test_destroy_finds_the_name_and_engine_of_a_create_that_failed(tmp_path):
    labels = {"evenkeel.format": "1", "evenkeel.distribution": "k3s", "evenkeel.cluster": "mine"}
    noted = tmp_path / "inventory/evenkeel.yml"
    with serving() as engine:
        variables = {"evenkeel_cluster": "mine", "evenkeel_cluster_options": {"docker_host": engine.url, "wrokers": 1}}
        assert "wrokers" in playbook("molecule_create", tmp_path, variables).stdout
        assert "evenkeel_distribution" not in yaml.safe_load(noted.read_text())["all"]["vars"]
        engine.replies["GET /networks"] = [{"Name": "half", "Labels": labels, "IPAM": {}}]
        done = playbook("molecule_destroy", tmp_path, {})
    assert done.returncode == 0, done.stdout
    assert "DELETE /networks/half" in dict(engine.calls)
    assert not noted.exists()


def test_a_side_effect_accepts_the_other_distributions_variables_as_create_does(tmp_path):
    (tmp_path / "inventory").mkdir()
    scenario = {"evenkeel_distribution": "k3s", "kind_workers": 2}
    (tmp_path / "inventory/scenario.json").write_text(json.dumps({"all": {"vars": scenario}}))
    with serving() as engine:
        assert "kind_workers is for kind" in playbook("stop", tmp_path, {}, DOCKER_HOST=engine.url).stdout
        # The unknown option ends it once it has noted the cluster's name.
        playbook("molecule_create", tmp_path, {"evenkeel_cluster_options": {"end": 1}}, DOCKER_HOST=engine.url)
        engine.calls.clear()
        done = playbook("stop", tmp_path, {}, DOCKER_HOST=engine.url)
    assert "kind_workers" not in done.stdout
    assert engine.calls
