"""Turning on the encryption of Secrets on a server. k3s is a script that writes the files which k3s would."""

from __future__ import annotations

import json
import os

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import encryption
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.distribution import K3s
from support.k3s_hosts import HEAD, LAYOUT, UNIT

CONFIG, STATE = LAYOUT.paths.encryption_config, LAYOUT.paths.encryption_state
IDENTITY, FIRST, ADDED = {"identity": {}}, "aescbckey", "aescbckey-2026-04-01T00:00:00Z"
WHERE = f"--data-dir={LAYOUT.data} --server=https://127.0.0.1:7443"


def keys(*names):
    return {"aescbc": {"keys": [{"name": name, "secret": "c2VjcmV0"} for name in names]}}


def config(*providers):
    return json.dumps({"resources": [{"resources": ["secrets"], "providers": providers}]})


@pytest.mark.parametrize(
    ("text", "stage", "state"),
    [
        (config(IDENTITY), "start", "prepared"),
        (config(keys(ADDED), IDENTITY), "start", "encrypting"),
        (config(keys(ADDED), IDENTITY), "prepare", "encrypting"),
        (config(keys(ADDED), IDENTITY), "rotate", "encrypting"),
        (config(keys(FIRST, ADDED), IDENTITY), "prepare", "has keys"),
        (config(keys(ADDED), IDENTITY), "reencrypt_finished", "has keys"),
        (config(keys(FIRST), IDENTITY), "start", "has keys"),
        (config(keys(ADDED, FIRST), IDENTITY), "start", "has keys"),
        (config(IDENTITY, keys(ADDED)), "start", "has keys"),
        ('{"resou', "start", "has keys"),
    ],
)
def test_only_the_states_of_turning_it_on_count_as_unfinished(staged, text, stage, state):
    assert encryption.state_of(staged.host, LAYOUT) == ""
    staged.files({CONFIG: text, STATE: f"{stage}-0a1b"})
    assert encryption.state_of(staged.host, LAYOUT) == state


@pytest.fixture
def server(staged, monkeypatch):
    """Returns a function that gives the host a configuration and a k3s, which runs the script in server/cred."""
    monkeypatch.setattr(encryption, "_STORING_SECONDS", 0)

    def make(text, script, seconds=30):
        unit = f"{HEAD}ExecStart={LAYOUT.binary} server --server https://s0:7443 --https-listen-port 7443\n"
        staged.files({UNIT: unit, CONFIG: text, STATE: "start-0a1b", "/keys": config(keys(ADDED), IDENTITY)})
        head = f'#!/bin/sh\nROOT={staged.root}\necho "$*" >>$ROOT/commands\ncd {staged.host.path(CONFIG).parent}\n'
        staged.host.write(LAYOUT.binary, f"{head}{script}\n", 0o755)
        return K3s(staged.host, Deadline(seconds))

    return make


def test_the_preparation_is_made_anew_on_this_very_server_and_never_deletes_a_key(staged, server):
    server(config(IDENTITY), "test ! -e encryption-config.json").prepare_encryption()
    assert staged.host.read("/commands") == f"secrets-encrypt enable {WHERE}\n"
    with pytest.raises(KubeError, match="has keys"):
        server(config(keys(FIRST), IDENTITY), "").prepare_encryption()
    assert staged.host.has(CONFIG)


FINISH_LATER = "[ $2 != reencrypt ] || (sleep 1; echo reencrypt_finished-2c3d >encryption-state.json) &"
# The file is as old as one that the API server has read.
ADD_KEY = "cp $ROOT/keys encryption-config.json; touch -t 200001010000 encryption-config.json"


def commands(staged):
    return [line.removesuffix(f" {WHERE}").partition(" ")[2] for line in staged.host.read("/commands").splitlines()]


@pytest.mark.parametrize(("status", "again"), [(0, []), (1, ["rotate --force"])])
def test_one_key_is_made_and_is_stored_before_any_secret_is_rewritten(staged, server, status, again):
    server(config(IDENTITY), f"[ $2 != prepare ] || {{ {ADD_KEY}; exit {status}; }}\n{FINISH_LATER}").encrypt_secrets()
    assert staged.host.read(STATE).startswith("reencrypt_finished")
    assert commands(staged) == ["prepare", *again, "reencrypt --force"]


def test_a_rewrite_that_was_cut_short_goes_on_without_a_second_key(staged, server):
    k3s = server(config(keys(ADDED), IDENTITY), FINISH_LATER)
    os.utime(staged.host.path(CONFIG), (0, 0))
    k3s.encrypt_secrets()
    assert staged.host.read(STATE).startswith("reencrypt_finished")
    assert commands(staged) == ["rotate --force", "reencrypt --force"]


def test_no_rewrite_begins_with_a_key_that_cannot_be_stored(staged, server):
    k3s = server(config(keys(ADDED), IDENTITY), "echo 'no leader' >&2; exit 1", 3)
    os.utime(staged.host.path(CONFIG), (0, 0))
    with pytest.raises(KubeError, match="store the key for Secrets: no leader"):
        k3s.encrypt_secrets()
    assert set(commands(staged)) == {"rotate --force"}


def test_no_rewrite_is_forced_before_the_api_server_can_have_read_the_key(staged, server):
    """It would leave every Secret as it is, and k3s would note that it has finished."""
    with pytest.raises(KubeError, match="API server to read the key"):
        server(config(keys(ADDED), IDENTITY), FINISH_LATER, 3).encrypt_secrets()
    assert commands(staged) == ["rotate --force"]


def test_k3s_refusal_to_add_a_key_is_quoted(server):
    with pytest.raises(KubeError, match="hash does not match"):
        server(config(IDENTITY), "echo 'hash does not match' >&2; exit 1", 3).encrypt_secrets()
