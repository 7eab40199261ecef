"""The fleet_observe module: gathers a host's facts. Every run sends it to every host, so it imports no other step."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import cast

from .._core.codec import decode, encode
from .._core.deadline import Deadline
from .._core.errors import KubeError
from .._hosts.agent.facts import gather_facts, with_offer
from .._hosts.agent.messages import Reply, Request
from .._hosts.model.step import Observe
from .._hosts.system.host import Host
from .._hosts.system.lease import end_lease, read_lease
from .._kube.local_data import with_files


def answer(text: str) -> str:
    request, reply = decode(Request, json.loads(text)), Reply()
    host, deadline, args = Host(), Deadline(request.timeout), cast(Observe, request.step.args)
    try:
        facts = gather_facts(
            host, request.distribution, deadline, args.endpoint, args.virtual_address, with_local_data=args.local_data
        )
        if args.data_paths:
            facts = replace(facts, paths_with_files=with_files(host.run, args.data_paths, deadline))
        facts = with_offer(facts, host, args.inquiry, deadline)
        facts = replace(facts, present_paths=tuple(filter(host.has, args.host_paths)))
        if request.lease:
            end_lease(host, request.lease)
        # The lease is read last, so that it tells of any step that ran meanwhile.
        reply = Reply(facts=facts, lease=read_lease(host))
    except (KubeError, OSError) as error:
        reply.fail(error)
    return encode(reply)
