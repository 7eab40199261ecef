"""The diagnostics module: collects a cluster's logs and state, finds its problems, and writes a redacted archive."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._containers import diagnose
from .._containers.job import EngineJob
from .._core.errors import KubeError
from .._diagnostics import archive

# The limit for collecting, however many things hang. More time would bring nothing more.
MOST_SECONDS = 120
REDACTING_SECONDS = 120


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    cluster, dest = params["cluster"], params["dest"]
    folder = dest.endswith("/") or os.path.isdir(dest)  # noqa: PTH112 - Path.is_dir can raise
    archive.check_destination(dest, folder=folder)
    deadline = job.deadline.within(MOST_SECONDS)
    if params["runtime"] == "host":
        from .._hosts.agent import evidence as on_host

        findings = on_host.diagnose(job, cluster, deadline)
    elif cluster is None:
        raise KubeError("cluster is required, unless runtime is host.")
    else:
        findings = diagnose.diagnose(job, cluster, deadline)
    diagnosis = archive.conclude(findings, job.deadline.overtime(REDACTING_SECONDS))
    path = str(Path(archive.path_in(dest, diagnosis.cluster["name"]) if folder else dest).absolute())
    job.problems, job.warnings = diagnosis.problems, archive.incomplete(diagnosis)
    job.diff = archive.diff(diagnosis, path)
    job.result.update(diagnosis.summary, dest=path)
    job.run_step("write_archive", None, path, lambda: archive.write(diagnosis, path))
