"""The cluster_info module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from .._containers import report
from .._containers.distributions.base import Distribution
from .._containers.job import EngineJob
from .._containers.model.observed import Observed
from .._containers.observe import health
from .._containers.observe.discovery import EngineResources
from .._containers.target import Target
from .._core.deadline import in_parallel
from .._core.errors import KubeError, Problem, RefusalError
from .._core.packages import require
from .._kube.api import ApiError
from .._kube.network_agents import AGENTS, once_installed
from .._kube.readiness import Expectations, Readiness
from .._kube.remote_api import RemoteKube
from .._model.health import api_problems, not_ready
from .._model.results import Data, describe_kube_node

_LOOK_SECONDS = 30


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    query = _compiled(params["query"]) if params["query"] is not None else None
    if params["runtime"] == "host":
        from .._hosts.agent.own_cluster import OwnCluster

        own = OwnCluster(job, params)
        own.describe(own.observe())
    elif params["kubeconfig"]:
        describe_remote(job, RemoteKube(params["kubeconfig"], params["context"], job.deadline), params["kubeconfig"])
    elif params["cluster"] is not None:
        target = Target.named(job, params["cluster"])
        target.describe(target.observe())
    else:
        clusters = EngineResources(job.engine, job.deadline).clusters()
        job.result["clusters"] = in_parallel(lambda found: _listed(job, *found), clusters)
    if query:
        from jmespath.exceptions import JMESPathError

        try:
            job.result["result"] = query.search({**job.result, "problems": [asdict(entry) for entry in job.problems]})
        except JMESPathError as error:
            raise KubeError(f"The query cannot be answered: {error}") from error


def describe_remote(job: EngineJob, kube: RemoteKube, path: str) -> None:
    """Of a cluster whose machines we cannot see, only what its API says is known."""
    try:
        deadline = job.deadline.within(_LOOK_SECONDS)
        expect = Expectations(required_agents=once_installed(kube, AGENTS, deadline))
        api = Readiness(kube, expect, None, deadline).summary()
    except KubeError as error:
        if isinstance(error, ApiError) and error.reason in ("Unauthorized", "Forbidden", "Untrusted"):
            raise KubeError(f"The kubeconfig {path} does not give access to {kube.url}: {error}") from error
        job.problems, nodes = [Problem("api_down", str(error), "Start the cluster, or check the kubeconfig.")], []
    else:
        nodes = list(api.nodes.values())
        job.problems = [not_ready(node.name, node.not_ready) for node in nodes if node.not_ready]
        job.problems += api_problems(api)
    job.result["cluster"] = {
        **report.cluster(kube.context, None, Observed(), job.problems),
        "state": "started" if nodes else "partial",
        "healthy": not job.problems,
        "api_url": kube.url,
        "kubeconfig": path,
        "nodes": [describe_kube_node(node) for node in nodes],
        "datastore": {"type": None, "quorum": None, "members": []},
    }


def _listed(job: EngineJob, name: str, distribution: Distribution) -> Data:
    """One cluster that cannot be understood must not hide the others."""
    try:
        observed = Target(job, name, distribution).observe()
        problems = health.problems(observed)
    except RefusalError as error:
        observed, problems = Target(job, name, distribution, destroying=True).observe(), list(error.problems)
    described = report.cluster(name, distribution.capabilities.name, observed, problems)
    return {**described, "problems": [asdict(problem) for problem in problems]}


def _compiled(query: str) -> Any:
    require("jmespath")
    import jmespath
    from jmespath.exceptions import JMESPathError

    try:
        return jmespath.compile(query)
    except JMESPathError as error:
        raise KubeError(f"The query is not valid JMESPath: {error}") from error
