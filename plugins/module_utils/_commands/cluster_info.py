"""The cluster_info module: describes one cluster, or all on an engine, and changes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._containers import report
from .._containers.distributions.base import Distribution
from .._containers.job import EngineJob
from .._containers.observe import health
from .._containers.observe.discovery import EngineResources
from .._containers.target import Target
from .._core.deadline import in_parallel
from .._core.errors import RefusalError
from .._core.query import Query
from .._kube.remote_api import RemoteKube
from .._kube.remote_cluster import describe_remote
from .._model.location import parse_location
from .._model.results import Data


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    query = None if params["query"] is None else Query(params["query"])
    where = parse_location(params)
    if where.on_host:
        from .._hosts.agent.own_cluster import OwnCluster

        own = OwnCluster(job, where.cluster)
        own.describe(own.observe())
    elif where.kubeconfig:
        describe_remote(job, RemoteKube(where.kubeconfig, where.context, job.deadline), where.kubeconfig)
    elif where.cluster is not None:
        target = Target.named(job, where.cluster)
        target.describe(target.observe())
    else:
        job.result["clusters"] = list_clusters(job)
    if query:
        job.result["result"] = query.search({**job.result, "problems": [asdict(entry) for entry in job.problems]})


def list_clusters(job: EngineJob) -> list[Data]:
    """Describes each cluster with its problems. One that cannot be understood does not hide the others."""
    clusters = EngineResources(job.engine, job.deadline).clusters()
    return in_parallel(lambda found: _described(job, *found), clusters)


def _described(job: EngineJob, name: str, distribution: Distribution) -> Data:
    try:
        observed = Target(job, name, distribution).observe()
        problems = health.problems(observed)
    except RefusalError as error:
        observed, problems = Target(job, name, distribution, destroying=True).observe(), list(error.problems)
    described = report.cluster(name, distribution.capabilities.name, observed, problems)
    return {**described, "problems": [asdict(problem) for problem in problems]}
