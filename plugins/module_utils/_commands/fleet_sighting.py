"""The fleet_sighting module. Every run sends it to every host, so it leaves out the code of the steps."""

from __future__ import annotations

import json
from dataclasses import asdict, replace

from .._core.deadline import Deadline
from .._core.errors import KubeError
from .._hosts.agent.facts import sight, with_offer
from .._hosts.agent.failures import as_reply
from .._hosts.system.host import Host
from .._hosts.system.lease import LeaseHolder, end_turn, last_turn
from .._kube.local_data import with_files


def answer(text: str) -> str:
    order = json.loads(text)
    host, deadline, data = Host(), Deadline(order["timeout"]), order["data"]
    try:
        sighting = sight(host, order["distribution"], deadline, data["endpoint"], with_local_data=data["local_data"])
        if data["data_paths"]:
            sighting = replace(sighting, paths_with_files=with_files(host.run, data["data_paths"], deadline))
        sighting = with_offer(sighting, host, data.get("inquiry"), deadline)
        sighting = replace(sighting, present_paths=tuple(filter(host.has, data.get("paths", ()))))
        if order["turn"]:
            end_turn(host, LeaseHolder(**order["turn"]))
        # Last, so that it tells of any step that ran during the look.
        turn = last_turn(host)
        return json.dumps({"sighting": asdict(sighting), "turn": turn and asdict(turn)})
    except (KubeError, OSError) as error:
        return json.dumps(as_reply(error))
