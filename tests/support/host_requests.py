"""Runs a host's step as the controller and the module do, through JSON."""

from __future__ import annotations

import json

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import decode, encode
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.context import Context
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Reply, Request
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.runner import FUNCTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.step import Step
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role


def step_on(host, args, on=None, **options):
    return Step(args, host, on or host, Node(host, Role.CONTROL_PLANE, ""), **options)


def through_json(value):
    return decode(type(value), json.loads(encode(value)))


def run_on(local, step, **request):
    """Returns the step's reply. `local` stands for the host."""
    sent, reply = through_json(Request(step, "demo", "k3s", 5, **request)), Reply(changed=True)
    FUNCTIONS[type(sent.step.args)](Context(local, sent, reply), sent.step.args)
    return through_json(reply)
