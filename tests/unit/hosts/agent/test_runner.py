"""Every kind of step has a function, and arrives on its host as it was planned."""

from __future__ import annotations

from dataclasses import fields

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned, Reply
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.runner import FUNCTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan import backup_steps, steps
from support.host_requests import through_json
from support.inventories import Inventory

NAMES = {**vars(steps), **vars(backup_steps)}
KINDS = {kind for kind in NAMES.values() if isinstance(kind, type) and hasattr(kind, "action")}


def test_every_kind_of_step_has_a_function_or_runs_without_a_distribution():
    preflight = {steps.Listen, steps.ProbePorts, steps.StopListening, steps.Prepare}
    assert KINDS - FUNCTIONS.keys() == {*preflight, steps.TakeLease, steps.Reboot}


@pytest.mark.parametrize("operation", ["site", "reboot", "upgrade", "reset"])
def test_a_step_comes_out_of_json_with_its_types(operation):
    inventory = Inventory("s1 s2 s3 w1", new="s4 w2" if operation == "site" else "")
    if operation == "upgrade":
        inventory.ask(version="v1.32.1+k3s1")
    planned = inventory.plan(operation).steps
    assert planned
    for step in planned:
        arrived = through_json(step)
        assert (encode(arrived), type(arrived.args), arrived.node) == (encode(step), type(step.args), step.node)
        for field in fields(step.args):
            own, sent = getattr(arrived.args, field.name), getattr(step.args, field.name)
            assert isinstance(sent, (list, tuple)) or type(own) is type(sent)


def test_no_field_that_can_hold_a_secret_is_in_a_repr():
    secret = {"settings", "package", "join_token", "arguments", "facts", "failure", "issued", "certificates"}
    shown = [(kind, f.name) for kind in (*KINDS, Learned, Reply) for f in fields(kind) if f.repr and f.name in secret]
    assert shown == []
