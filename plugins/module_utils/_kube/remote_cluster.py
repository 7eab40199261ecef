"""Describing a cluster that is known only by a kubeconfig."""

from __future__ import annotations

from .._core.errors import KubeError, Problem
from .._core.job import Job
from .._model.health import api_problems, not_ready
from .._model.results import describe_kube_node, empty_cluster
from .api import ApiError
from .network_agents import AGENTS, ever_installed
from .readiness import Expectations, Readiness
from .remote_api import RemoteKube

_OBSERVE_SECONDS = 30


def describe_remote(job: Job, kube: RemoteKube, path: str) -> None:
    """Puts what the API says of the cluster into the task's result. `path` is the kubeconfig's."""
    try:
        deadline = job.deadline.within(_OBSERVE_SECONDS)
        expect = Expectations(required_agents=ever_installed(kube, AGENTS, deadline))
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
        **empty_cluster(kube.context, None),
        "state": "started" if nodes else "partial",
        "healthy": not job.problems,
        "api_url": kube.url,
        "kubeconfig": path,
        "nodes": [describe_kube_node(node) for node in nodes],
        "datastore": {"type": None, "quorum": None, "members": []},
    }
