"""Checking what a plan would store against the engine and the nodes, with or without `preflight`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..._archives.archive_path import check_writable
from ..._core.errors import Problem, RefusalError
from ..._model import pod_ranges
from ..._model.actions import Action
from ..distributions.base import Cluster
from ..engine import host_probe
from ..model import addresses, balancer_layout, registries
from ..model.observed import Observed
from ..plan.steps import Plan, Step
from ..target import Target
from . import mount_sources


def validate(target: Target, plan: Plan, observed: Observed) -> Plan:
    """Refuses a plan that cannot work, and returns any other with the steps that make its mounts' folders."""
    if plan.record is None:
        return plan
    cluster = target.cluster(plan.record)
    folders = mount_sources.folders_to_make(cluster, plan, observed)
    problems = [
        *_pod_range_problems(cluster, plan, observed),
        *_network_problems(cluster, observed),
        *_used_registry_problems(cluster, observed),
    ]
    if problems:
        raise RefusalError(*problems)
    _check_nodes_take_registries(cluster, observed)
    plan.warnings += balancer_layout.unreachable_mirrors(
        plan.record, observed.engine, target.distribution.capabilities.host_names
    )
    for step in plan.steps:
        if step.action is Action.SNAPSHOT:
            check_writable(Path(str(step.subject)))
    if folders:
        plan.waves.insert(0, tuple(Step(Action.MAKE_FOLDER, subject=path) for path in folders))
    return plan


def _pod_range_problems(cluster: Cluster, plan: Plan, observed: Observed) -> Iterator[Problem]:
    record, before = cluster.record, observed.record
    joining = plan.nodes_of(Action.BOOTSTRAP, Action.JOIN)
    if joining or (before and before.settings != record.settings):
        pods = cluster.distribution.pod_ranges(cluster)
        if joining or (before and pods != cluster.distribution.pod_ranges(replace(cluster, record=before))):
            yield from pod_ranges.problems(pods, len(record.nodes) - len(plan.nodes_of(Action.REMOVE)))


def _network_problems(cluster: Cluster, observed: Observed) -> Iterator[Problem]:
    record = cluster.record
    is_tried = observed.record is None and "network" in record.config.cluster
    if is_tried and not host_probe.takes_address(cluster.engine, record.network, record.subnet, cluster.deadline):
        yield addresses.without_subnet(record.network)


def _used_registry_problems(cluster: Cluster, observed: Observed) -> Iterator[Problem]:
    known = registries.used_by(observed.record) if observed.record else ()
    for name in sorted(set(registries.used_by(cluster.record)).difference(known)):
        mode = (cluster.machine(name).inspect(cluster.deadline) or {}).get("HostConfig", {}).get("NetworkMode", "")
        if mode.partition(":")[0] in ("host", "none", "container", "pasta", "slirp4netns"):
            message = f"registries.use names {name}, whose network mode {mode} lets it join no other network."
            yield Problem("no_registry", message, "Run it on a bridge network, or name it in registries.mirrors.")


def _check_nodes_take_registries(cluster: Cluster, observed: Observed) -> None:
    record, before = cluster.record, observed.record
    sources = registries.sources(record)
    if before and sources and sources != registries.sources(before):
        for node in record.nodes:
            if node.name in observed.containers and not observed.containers[node.name].missing_sources:
                cluster.distribution.check_registries(cluster.machine(node.name), sources, cluster.deadline)
