"""The diagnostics module, and its half that a playbook runs for the controller."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from .._containers import diagnose
from .._containers.engine.connection import Connection
from .._containers.job import EngineJob
from .._core.deadline import Deadline, in_background
from .._core.errors import KubeError
from .._diagnostics import archive
from .._hosts.agent import evidence as hosts
from .._hosts.agent.facts import sight
from .._hosts.distributions.table import host_distribution
from .._hosts.system.host import Host

# However many things hang. More time would bring nothing more.
MOST_SECONDS = 120
REDACTING_SECONDS = 120


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    dest = params["dest"]
    folder = dest.endswith("/") or os.path.isdir(dest)  # noqa: PTH112 - Path.is_dir can raise
    archive.check_destination(dest, folder=folder)
    deadline = job.deadline.within(MOST_SECONDS)
    if params["runtime"] == "host":
        findings = hosts.diagnose(job, params, deadline)
    elif params["cluster"] is None:
        raise KubeError("cluster is required, unless runtime is host.")
    else:
        findings = diagnose.diagnose(job, params["cluster"], deadline)
    diagnosis = archive.conclude(findings, job.deadline.overtime(REDACTING_SECONDS))
    path = str(Path(archive.path_in(dest, diagnosis.cluster["name"]) if folder else dest).absolute())
    job.problems, job.warnings = diagnosis.problems, archive.incomplete(diagnosis)
    job.diff = archive.diff(diagnosis, path)
    job.result.update(diagnosis.summary, dest=path)
    if job.check_mode:
        job.note("write_archive", subject=path)
    else:
        with job.step("write_archive", subject=path):
            archive.write(diagnosis, path)


def answer(text: str) -> str:
    """Not redacted: only the controller gets to know the secrets of all the cluster's hosts."""
    order = json.loads(text)
    deadline = Deadline(order["timeout"])
    try:
        if order["runtime"] == "host":
            return json.dumps(_of_host(order["distribution"], deadline))
        job = EngineJob(deadline, connection=Connection(**order["connection"]))
        return json.dumps({"findings": asdict(diagnose.diagnose(job, order["cluster"], deadline))})
    except KubeError as error:
        return json.dumps({"failure": str(error)})


def _of_host(distribution: str, deadline: Deadline) -> dict[str, Any]:
    if os.geteuid():
        raise KubeError("Diagnosing a host needs root.")
    host, looking = Host(), deadline.within(hosts.HEALTH_SECONDS)
    name = host.hostname()
    collecting = in_background(lambda: hosts.collect(host_distribution(distribution)(host, deadline), name, deadline))
    reply: dict[str, Any] = {"name": name}
    try:
        reply["sighting"] = asdict(hosts.looked(lambda: sight(host, distribution, looking), looking))
    except KubeError as error:
        reply["unexamined"] = str(error)
    return {**reply, "evidence": asdict(collecting.result())}
