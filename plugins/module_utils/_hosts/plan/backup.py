"""The planner that saves a cluster of hosts to an archive on the controller."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..._core.errors import refusal
from ..._model.snapshots import CA_DIGEST, Origin, Retention, Snapshot
from ..._model.volumes import Volume, bound, paths_of
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.step import Step
from . import backup_steps
from .fleet_plan import FleetPlan, step_for
from .provider import Provider
from .refusals import check_answers, no_snapshots


def plan_backup(
    fleet: Fleet, provider: Provider, path: str, existing: Snapshot | None, retention: Retention, *, now: float
) -> FleetPlan:
    """Plans a backup. `existing` is the archive at the path, unless the run was told to replace whatever is there."""
    if fleet.has_external_datastore:
        raise no_snapshots(fleet.name)
    plan = FleetPlan()
    if existing and fleet.ca_digest:
        if existing.origin.fixed.get(CA_DIGEST) != fleet.ca_digest:
            remedy = "Choose another path, or replace it with evenkeel_force=true."
            raise refusal("archive_exists", f"{path} is an archive of an earlier cluster {fleet.name}.", remedy)
        if existing.is_younger(retention.max_age, now):
            return FleetPlan(snapshot=existing.described(path))
    check_answers(fleet, "take a snapshot", refuse_other_clusters=False)
    save(plan, fleet, provider, path, retention.keep)
    return plan


def save(plan: FleetPlan, fleet: Fleet, provider: Provider, path: str, keep: int | None = None) -> None:
    """Adds the steps of a snapshot. Without `keep` it deletes no archive.

    They change nothing on the hosts, which may thus be outside the run.
    """
    volumes = bound_volumes(fleet)
    nodes = {node for volume in volumes for node in volume.nodes}
    plan.together(find_volumes([host for host in fleet.members if host.name in nodes], volumes))
    source = fleet.delegates()[0]
    version = source.installation.version if source.installation else ""
    origin = origin_of(fleet, provider, version)
    origin = replace(origin, fixed={**origin.fixed, **provider.digests(fleet), CA_DIGEST: fleet.ca_digest})
    plan.then(step_for(source, backup_steps.SaveSnapshot(path, origin, volumes, keep), why=[path]))


def bound_volumes(fleet: Fleet) -> tuple[Volume, ...]:
    """Returns the cluster's Bound volumes whose data is on a node's disk."""
    return bound(fleet.local_data, fleet.view.api.nodes if fleet.view.api else ())


def find_volumes(
    hosts: Sequence[FleetHost], volumes: Sequence[Volume], sought: backup_steps.SoughtVolumes | None = None
) -> Iterator[Step]:
    """Yields the steps that look for the volumes' files on these hosts."""
    args = backup_steps.FindVolumes(paths_of(volumes), sought)
    return (step_for(host, args, critical=False) for host in hosts if volumes)


def origin_of(fleet: Fleet, provider: Provider, version: str) -> Origin:
    """Returns what an archive says about the cluster that it was taken of, or is checked against."""
    return Origin(fleet.name, fleet.capabilities.name, "host", version, fleet.store.type, provider.fixed(fleet))
