"""The running nodes on an engine, as an inventory's hosts. Nothing here enters a container."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._core.deadline import in_parallel
from .._core.errors import DeadlineError, KubeError, warning
from .._diagnostics.redaction import Redactor, secrets_in_data
from . import report
from .distributions.base import Distribution
from .job import EngineJob
from .model.observed import Observed
from .observe.discovery import EngineResources, Listed, labels_of, name_of, networks_of
from .observe.kubeconfigs import KubeconfigSpec

_RECORD_SECONDS = 10


def running_nodes(job: EngineJob, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Returns the variables of each running node of these clusters, or of all, by the node's name."""
    listing = EngineResources(job.engine, job.deadline)
    clusters = [found for found in listing.clusters() if not names or found[0] in names]
    for name in sorted(set(names).difference(name for name, _distribution in clusters)):
        job.warnings.append(warning("no_cluster", f"There is no cluster named {name}.", "Check the name."))
    found = in_parallel(lambda cluster: _of_cluster(job, listing, *cluster), clusters)
    return {name: node for nodes in found for name, node in nodes.items()}


def _of_cluster(
    job: EngineJob, listing: EngineResources, name: str, distribution: Distribution
) -> dict[str, dict[str, Any]]:
    own = [entry for entry in listing.containers if labels_of(entry).get(distribution.cluster_label) == name]
    running = [(entry, distribution.role_of(labels_of(entry))) for entry in own if entry["State"] == "running"]
    nodes = sorted(((role, name_of(entry), entry) for entry, role in running if role), key=lambda node: node[:2])
    if not nodes:
        return {}
    cluster = report.cluster(name, distribution.capabilities.name, _observed(job, name, distribution), [])
    shared = {"cluster": name, **{key: cluster[key] for key in ("distribution", "api_url", "kubeconfig")}}
    return {
        node: {**shared, "role": role.value, **_of_container(entry, cluster["network"])} for role, node, entry in nodes
    }


def _observed(job: EngineJob, name: str, distribution: Distribution) -> Observed:
    """Returns a cluster's record and kubeconfig, or nothing and a warning: its nodes are listed all the same."""
    try:
        observed = EngineResources(job.engine, job.deadline.within(_RECORD_SECONDS)).cluster(name, distribution)
    except KubeError as error:
        said = error.problems[0].message if error.problems else str(error)
        code = "timeout" if isinstance(error, DeadlineError) else "not_adoptable"
        job.warnings.append(warning(code, f"The API and the kubeconfig of {name} are not known.", said))
        return Observed()
    return KubeconfigSpec().observe(name, distribution, observed, None)


def _of_container(entry: Listed, network: str | None) -> dict[str, Any]:
    networks = networks_of(entry)
    network = network if network in networks else next(iter(networks), None)
    endpoint, labels = networks.get(network or "") or {}, dict(labels_of(entry))
    return {
        "address": endpoint.get("IPAddress") or endpoint.get("GlobalIPv6Address") or None,
        "network": network,
        "image": entry["Image"],
        # k3d keeps the cluster's token in one.
        "labels": Redactor(secrets_in_data(labels), [name_of(entry)]).data(labels),
    }
