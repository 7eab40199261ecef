"""Listing all clusters on an engine."""

from __future__ import annotations

from dataclasses import asdict

from ..._core.deadline import in_parallel
from ..._core.errors import RefusalError
from ..._model.results import Data
from .. import report
from ..distributions.base import Distribution
from ..job import EngineJob
from ..observe import health
from ..observe.discovery import EngineResources
from ..target import Target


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
