"""The snapshot module."""

from __future__ import annotations

import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from .._archives import rotation
from .._containers import restore_end
from .._containers.apply import backups
from .._containers.converge import Options, Target, converge, secrets_of
from .._containers.distributions.base import Cluster
from .._containers.distributions.table import DISTRIBUTIONS
from .._containers.engine import files, host_probe
from .._containers.job import EngineJob
from .._containers.model.observed import Observed, Power
from .._containers.model.record import ContainerNode, Record
from .._containers.model.spec import ClusterSpec
from .._containers.observe.discovery import EngineResources, choose_distribution, default_balancer_image
from .._containers.observe.kubeconfigs import Access
from .._containers.plan import restore
from .._containers.plan.cluster import plan_cluster
from .._containers.plan.steps import Plan
from .._core.errors import refusal
from .._core.packages import require
from .._model.actions import Action
from .._model.datastore import check_quorum
from .._model.node import Phase
from .._model.snapshots import AUTHORITY, Retention, Snapshot, check_fits, check_room, parse_retention


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    require("yaml", "PyYAML")
    name, path = params["cluster"], Path(params["path"]).absolute()
    if params["state"] == "present":
        retention = parse_retention(params["keep"], params["max_age"])
        with job.alone_with(name):
            job.result["snapshot"] = _take(job, name, path, retention, force=bool(params["force"]))
    else:
        with backups.unpacked(path, job.deadline) as source, job.alone_with(name):
            job.result["snapshot"] = source.snapshot.described(str(path))
            _restore(job, name, str(path), source, params["ignore_problems"], force=params["force"])


def _take(job: EngineJob, name: str, path: Path, retention: Retention, *, force: bool) -> dict[str, Any] | None:
    existing = rotation.replaceable(path, name, backups.RUNTIME, job.deadline, force=force)
    target = Target.named(job, name)
    if existing and existing.is_younger(retention.max_age, time.time()) and _is_of(target, existing):
        return existing.described(str(path))
    cluster = target.running()
    job.diff = {"before": {"archive": str(path) if path.exists() else None}, "after": {"archive": f"{path} (new)"}}
    if job.check_mode:
        check_quorum(cluster.etcd().settled(job.deadline), f"take a snapshot of {name}")
        job.note(Action.SNAPSHOT.value, subject=str(path))
        return None
    # One that fails leaves everything as it was.
    with job.step(Action.SNAPSHOT.value, subject=str(path), changes=False):
        written = backups.back_up(cluster, path, retention.keep)
    job.changed = True
    return written


def _is_of(target: Target, snapshot: Snapshot) -> bool:
    """Whether it is an archive of this cluster, as opposed to an earlier one of the same name."""
    job = target.job
    record = EngineResources(job.engine, job.deadline).cluster(target.name, target.distribution).record
    if record is None:
        return False
    cluster = Cluster(job.engine, target.distribution, record, job.deadline)
    archived = snapshot.origin.fixed.get(AUTHORITY)
    return any(backups.authority_of(cluster, node) == archived for node in record.control_planes)


def _restore(
    job: EngineJob, name: str, path: str, source: backups.Unpacked, ignored: Collection[str], *, force: bool | None
) -> None:
    snapshot, was = source.snapshot, source.record
    if was is None or snapshot.origin.distribution not in DISTRIBUTIONS:
        message = f"{path} is not a snapshot of a cluster in containers."
        raise refusal("foreign_archive", message, "One of a cluster on hosts is restored by the playbook restore.")
    job.secrets.update(secrets_of(was))
    existing = choose_distribution(EngineResources(job.engine, job.deadline), name)
    distribution = existing or DISTRIBUTIONS[snapshot.origin.distribution]
    target = Target(job, name, distribution, Access(maintained=True), source=source)
    record = target.observe().record
    creates = record is None or bool(record.in_phase(Phase.FOUNDING) and not record.restoring)

    def planner(now: Observed, first: bool) -> Plan:
        if now.record and not (first or now.record.restoring):
            return Plan(record=now.record)
        plan = restore.plan_restore(snapshot, path, was, now, distribution.capabilities, created=creates)
        if now.record and plan.record:
            _check(job, Cluster(job.engine, distribution, now.record, job.deadline), plan.record, now, snapshot)
        return plan

    if record is None or creates:
        like = None if record else restore.cluster_like(was, name, default_balancer_image(), distribution.capabilities)
        _start(target, like or ClusterSpec(name))
        if job.check_mode:
            job.note(Action.RESTORE.value, subject=path)
            return
    elif not restore.loads_data(snapshot, path, record, force=force):
        _go_on(target, snapshot, ignored)
        return
    after = converge(target, target.observe, planner, Options()).record
    if after and not job.check_mode and restore.has_work_left(after):
        _start(target, ClusterSpec(name))
    restore_end.end(target, ignored, listed=snapshot.volumes is not None)


def _start(target: Target, wanted: ClusterSpec) -> None:
    capabilities = target.distribution.capabilities
    converge(target, target.observe, lambda now, _first: plan_cluster(wanted, now, capabilities), Options())


def _go_on(target: Target, snapshot: Snapshot, ignored: Collection[str]) -> None:
    """Does what is left of a restore that has loaded its data, which is nothing if it has ended."""
    observed, capabilities = target.observe(), target.distribution.capabilities
    if observed.record is None or not observed.record.finishing_restore:
        target.describe(observed)
        return
    if observed.stopped:
        _start(target, ClusterSpec(target.name))
    else:
        converge(target, target.observe, lambda now, _first: restore.plan_rest(now, capabilities), Options())
    restore_end.end(target, ignored, listed=snapshot.volumes is not None)


def _check(job: EngineJob, cluster: Cluster, planned: Record, observed: Observed, snapshot: Snapshot) -> None:
    nodes = [node for node in planned.in_phase(Phase.MEMBER) if node.is_control_plane]
    check_fits(snapshot, backups.origin_of(cluster, nodes[0]))
    for node in nodes:
        cluster.distribution.maintenance.check_restorable(cluster, node)
    free = _free_space(job, cluster, nodes, observed)
    if free is not None:
        # Their volumes are on one disk.
        check_room("The engine's disk", free, snapshot.room_needed * len(nodes))


def _free_space(job: EngineJob, cluster: Cluster, nodes: list[ContainerNode], observed: Observed) -> int | None:
    """None in check mode if no node runs, since that starts no container."""
    folder, deadline = cluster.distribution.maintenance.data_folder, job.deadline
    for node in nodes:
        service = observed.services.get(node.name)
        if observed.power(node.name) is Power.STARTED and service and service.running:
            return files.free_space(cluster.machine(node.name), folder, deadline)
    if job.check_mode:
        return None
    name, host = nodes[0].name, {"VolumesFrom": [f"{nodes[0].name}:ro"], "NetworkMode": "none"}
    with host_probe.probe(
        job.engine, cluster.record.name, observed.containers[name].image, deadline, HostConfig=host
    ) as probe:
        probe.start(deadline)
        return files.free_space(probe, folder, deadline)
