"""The fleet_diagnosis module: collects the evidence on one inventory host, for the playbook diagnose."""

from __future__ import annotations

import json
from dataclasses import asdict

from .._core.deadline import Deadline
from .._core.errors import KubeError


def answer(text: str) -> str:
    """Returns the evidence unredacted, since only the controller gets to know the secrets of all hosts."""
    request = json.loads(text)
    deadline = Deadline(request["timeout"])
    try:
        if request["runtime"] == "host":
            from .._hosts.agent.evidence import for_controller

            return json.dumps(for_controller(request["distribution"], deadline))
        from .._containers.diagnose import diagnose
        from .._containers.engine.connection import Connection
        from .._containers.job import EngineJob

        job = EngineJob(deadline, connection=Connection(**request["connection"]))
        return json.dumps({"findings": asdict(diagnose(job, request["cluster"], deadline))})
    except KubeError as error:
        return json.dumps({"failure": str(error)})
