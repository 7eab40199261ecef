"""The snapshot module: backs up a cluster in containers to an archive, or restores it from one."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._containers.apply.backups import Parts
from .._containers.apply.opened_archive import opened
from .._containers.job import EngineJob
from .._containers.operations.backup import back_up
from .._containers.operations.restore import check_not_restored, restore
from .._core.packages import require
from .._model.snapshots import parse_retention


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    require("yaml", "PyYAML")
    name, path, force = params["cluster"], Path(params["path"]).absolute(), params["force"]
    parts = Parts(params["volumes"], params["images"])
    if params["state"] == "present":
        retention = parse_retention(params["keep"], params["max_age"])
        with job.locking(name):
            job.result["snapshot"] = back_up(job, name, path, parts, retention, force=bool(force))
    else:
        job.raise_limits = params["raise_limits"]
        if force is None:
            check_not_restored(job, name, path)
        with opened(path, parts, job.deadline) as archive, job.locking(name):
            job.result["snapshot"] = archive.snapshot.described(str(path))
            restore(job, name, archive, params["ignore_problems"], force=force, kubeconfig=params["kubeconfig"])
