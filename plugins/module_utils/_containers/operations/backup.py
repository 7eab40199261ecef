"""Taking a snapshot of a cluster."""

from __future__ import annotations

import time
from pathlib import Path

from ..._archives import rotation
from ..._model.actions import Action
from ..._model.policy import check_quorum
from ..._model.results import Data
from ..._model.snapshots import CA_DIGEST, Retention, Snapshot
from ..apply import backups
from ..job import EngineJob
from ..observe.discovery import EngineResources
from ..target import Target


def back_up(
    job: EngineJob, name: str, path: Path, parts: backups.Parts, retention: Retention, *, force: bool
) -> Data | None:
    """Writes an archive unless the one at `path` is young enough, and describes it. Check mode has none to describe."""
    existing = rotation.replaceable(path, name, backups.RUNTIME, job.deadline, force=force)
    target = Target.named(job, name)
    if existing and existing.is_younger(retention.max_age, time.time()) and _is_of(target, existing):
        return existing.described(str(path))
    cluster = target.running()
    job.diff = {"before": {"archive": str(path) if path.exists() else None}, "after": {"archive": f"{path} (new)"}}
    if job.check_mode:
        check_quorum(cluster.etcd().observe_when_stable(job.deadline), f"take a snapshot of {name}")
        job.list_step(Action.SNAPSHOT.value, subject=str(path))
        return None
    # A snapshot that fails leaves everything as it was.
    with job.step(Action.SNAPSHOT.value, subject=str(path), changes=False):
        written = backups.back_up(cluster, path, parts, job.warnings, retention.keep)
    job.changed = True
    return written


def _is_of(target: Target, snapshot: Snapshot) -> bool:
    """Whether it is an archive of this cluster, as opposed to an earlier one of the same name."""
    record = EngineResources(target.job.engine, target.job.deadline).cluster(target.name, target.distribution).record
    if record is None:
        return False
    cluster, archived = target.cluster(record), snapshot.origin.fixed.get(CA_DIGEST)
    return any(backups.ca_digest(cluster, node) == archived for node in record.control_planes)
