"""The fleet_step module: one order in, its outcome out."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict

from .._core.deadline import Deadline
from .._core.errors import KubeError, ReplanError
from .._hosts.agent.failures import as_reply
from .._hosts.agent.runner import carry_out
from .._hosts.agent.steps import Outcome
from .._hosts.model.state import Data
from .._hosts.system.host import Host
from .._hosts.system.lease import HostLease, LeaseHolder, StalePlanError
from .._locking.leases import holding
from .._model.actions import Action


def answer(text: str) -> str:
    order, outcome = json.loads(text), Outcome()
    host, deadline = Host(), Deadline(order["timeout"])
    try:
        with _in_turn(host, order, deadline):
            if order["act"] != Action.TAKE_TURN:
                carry_out(host, order, deadline, outcome)
    except (KubeError, OSError) as error:
        overtaken = isinstance(error, StalePlanError)
        verdict = {"replan": overtaken or isinstance(error, ReplanError), "overtaken": overtaken}
        return json.dumps({**asdict(outcome), **as_reply(error), **verdict})
    return json.dumps(asdict(outcome))


def _in_turn(host: Host, order: Data, deadline: Deadline) -> AbstractContextManager[None]:
    if not order["turn"]:
        return nullcontext()
    lease = HostLease(host, LeaseHolder(**order["turn"]), order["seen_turn"], order["data"].get("turn_seconds"))
    return holding(lease, f"the cluster {order['cluster']}", deadline, str)
