"""The fleet_step module: runs one step while it holds the host's lease, and replies with what came of it."""

from __future__ import annotations

import json
from contextlib import AbstractContextManager, nullcontext

from .._core.codec import decode, encode
from .._core.deadline import Deadline
from .._core.errors import KubeError
from .._hosts.agent.messages import Reply, Request
from .._hosts.agent.runner import run_step
from .._hosts.plan.steps import TakeLease
from .._hosts.system.host import Host
from .._hosts.system.lease import HostLease
from .._locking.leases import holding


def answer(text: str) -> str:
    request, reply = decode(Request, json.loads(text)), Reply()
    host, deadline = Host(), Deadline(request.timeout)
    try:
        with _holding_lease(host, request, deadline):
            if not isinstance(request.step.args, TakeLease):
                run_step(host, request, deadline, reply)
    except (KubeError, OSError) as error:
        reply.fail(error)
    return encode(reply)


def _holding_lease(host: Host, request: Request, deadline: Deadline) -> AbstractContextManager[None]:
    if request.lease is None:
        return nullcontext()
    args = request.step.args
    lease = HostLease(host, request.lease, request.seen_lease, args.seconds if isinstance(args, TakeLease) else None)
    return holding(lease, f"the cluster {request.cluster}", deadline, str)
