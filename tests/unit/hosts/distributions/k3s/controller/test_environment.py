"""The environment of k3s's service."""

from __future__ import annotations

import shlex

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import ENVIRONMENT_FILE
from support.inventories import Inventory, variables_of


def test_values_stay_text_and_join_those_of_k3s_ansible():
    theirs = {"variables": {"extra_service_envs": ["B=2", "C=true"]}, "host": "s1", "servers": {}, "interfaces": {}}
    env = {"A": 'it\'s "$HOME" \\', "C": True, "AWS_SECRET_ACCESS_KEY": "hunter22"}
    install = Inventory(new="s1", env=env, k3s_ansible=theirs).steps("install")["s1"].args
    lines = shlex.split(install.settings["files"][ENVIRONMENT_FILE])
    assert sorted(lines) == [f"A={env['A']}", "AWS_SECRET_ACCESS_KEY=hunter22", "B=2", "C=true"]
    assert "hunter22" in install.secrets()


def test_a_change_restarts_and_leaving_it_out_does_not():
    inventory = Inventory("s1 w1", env={"GOGC": 90})
    assert (inventory.outline(), inventory.ask().outline()) == ([], [])
    restarts = inventory.ask(env={}).steps("restart").values()
    assert [(step.why, step.args.settings["files"][ENVIRONMENT_FILE]) for step in restarts] == [
        (("environment",), "")
    ] * 2


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (["A=hunter22"], "must be a mapping"),
        ({"A=hunter22": ""}, "Name 1 in k3s_env"),
        ({"A": "hunter22\nB=1"}, "must be one line"),
        ({"A": None}, "must be text"),
        ({"K3S_TOKEN": "hunter22"}, "cannot set K3S_TOKEN"),
        ({"K3S_DATASTORE_ENDPOINT": "hunter22"}, "cannot set K3S_DATASTORE_ENDPOINT"),
        ({"http_proxy": "http://a:hunter22@b.test"}, "evenkeel_proxy and http_proxy"),
    ],
)
def test_bad_input_is_refused_without_its_value(env, said):
    error = variables_of({"proxy": "http://proxy.test"}, env=env).error
    assert (said in error, "hunter22" in error) == (True, False)
