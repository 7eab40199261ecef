"""Relative paths, through the real ansible-playbook. The engine is canned, and has no cluster."""

from __future__ import annotations

import sys
from pathlib import Path

import pytest

from support.fake_engine import serving
from support.playbooks import play, silent_hosts

CONFIG = "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\nname: {}\n"
# Any other name of the interpreter makes Ansible pack the module.
OTHER_PYTHON = Path(sys.executable).parent / "../bin" / Path(sys.executable).name


@pytest.mark.parametrize("python", [sys.executable, OTHER_PYTHON], ids=["installed", "packed"])
def test_a_playbook_of_the_collection_reads_from_the_users_folder(tmp_path, python):
    (tmp_path / "kind.yaml").write_text(CONFIG.format("mine"))
    # The user's own programs must not stand in for Python's.
    (tmp_path / "json.py").write_text("raise SystemExit('the wrong json')")
    given = f"kind_config=kind.yaml kind_mounts=./src:/src,./other:/src ansible_python_interpreter={python}"
    with serving() as engine:
        played = play(tmp_path, "up", "--check", "-e", given, DOCKER_HOST=engine.url)
    assert f"{tmp_path}/other:/src (node: all) and {tmp_path}/src:/src" in played.error


def test_an_imported_playbook_does_so_too_and_the_users_own_plays_go_by_their_folder(tmp_path):
    (tmp_path / "plays").mkdir()
    (tmp_path / "kind.yaml").write_text(CONFIG.format("started-here"))
    (tmp_path / "plays/kind.yaml").write_text(CONFIG.format("beside-the-play"))
    given = {"kind_config": "kind.yaml", "kind_preflight": False}
    own = {"hosts": "localhost", "gather_facts": False, "vars": given, "roles": ["evenkeel.kube.kind"]}
    with serving() as engine:
        plays = [{"import_playbook": "evenkeel.kube.up", "vars": given}, own]
        played = play(tmp_path, plays, "--check", "-v", DOCKER_HOST=engine.url)
    assert played.status == 0, played.output
    _before, imported, users = played.output.split("\nPLAY [")
    assert "started-here-control-plane" in imported
    assert "beside-the-play-control-plane" in users


def test_diagnose_finds_the_engines_certificates_there(tmp_path):
    (tmp_path / "ca.pem").write_text("no certificate")
    given = "kind_docker_host=tcp://127.0.0.1:1 kind_validate_certs=true kind_ca_path=ca.pem"
    played = play(tmp_path, "diagnose", "-e", given)
    assert "127.0.0.1:1" in played.failures["localhost"]
    assert "ca_cert" not in played.failures["localhost"]


def test_a_fleets_folders_are_looked_up_there_and_never_in_the_collection(tmp_path):
    for folder in ("offline", "files/snaps"):
        (tmp_path / folder).mkdir(parents=True)
    hosts = {
        "here": {"evenkeel_distribution": "k3s", "k3s_name": "here", "k3s_airgap_dir": "offline"},
        "under-files": {"evenkeel_distribution": "microk8s", "microk8s_snap_dir": "snaps"},
        "missing": {"evenkeel_distribution": "k3s", "k3s_name": "missing", "k3s_airgap_dir": "tasks"},
    }
    played = play(tmp_path, "site", "--check", inventory={"server": {"hosts": hosts, "vars": silent_hosts(tmp_path)}})
    assert f"missing: {tmp_path}/tasks is not on the controller" in played.output
    assert played.output.count("is not on the controller") == played.output.count("tasks is not on the controller")
