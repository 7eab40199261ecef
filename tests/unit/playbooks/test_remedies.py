"""The remedies that the real ansible-playbook shows. The engine is canned, and has only a cluster's volumes."""

from __future__ import annotations

import json
import re
import shlex

import pytest

from support.fake_engine import serving
from support.playbooks import play

VOLUME = {"Name": "demo-control-plane-var", "Labels": {"evenkeel.cluster": "demo", "evenkeel.distribution": "kind"}}


def message(played):
    return json.loads(played.failures["localhost"].partition("=> ")[2])["msg"]


@pytest.fixture
def engine():
    with serving({"GET /volumes": {"Volumes": [VOLUME]}}) as server:
        yield server


def test_a_playbooks_user_is_given_a_command_that_works(engine, tmp_path):
    given = f"evenkeel_cluster=demo kind_docker_host={engine.url}"
    bring_back, clear_away = re.findall("`(.*?)`", play(tmp_path, "up", "-e", given).error)

    assert bring_back == f"{clear_away.replace('destroy', 'up')} -e kind_recover=true"
    _program, playbook, *arguments = shlex.split(clear_away)
    assert playbook == "evenkeel.kube.destroy"
    played = play(tmp_path, "destroy", *arguments, "--check", "-v")
    assert played.status == 0, played.output
    assert "changed: [localhost]" in played.output


def test_a_modules_user_is_given_its_options(engine, tmp_path):
    task = {"evenkeel.kube.cluster": {"name": "demo", "docker_host": engine.url}}
    said = message(play(tmp_path, [{"hosts": "localhost", "gather_facts": False, "tasks": [task]}]))

    assert "run cluster with recover: true" in said
    assert "ansible-playbook" not in said
