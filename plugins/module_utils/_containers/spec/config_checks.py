"""Checking what a config file asks for against the engine, the network and the existing cluster."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from dataclasses import replace
from ipaddress import ip_address
from typing import Any

from ..._core.errors import Problem, refusal
from ..._core.names import is_address, is_range, tag_of
from ..._model import versions
from ..distributions.table import DISTRIBUTIONS
from ..engine import host_probe
from ..job import EngineJob
from ..model import addresses
from ..model.config import FOR_NODES
from ..model.observed import Observed
from ..model.record import Record
from ..model.spec import ClusterSpec
from ..observe.discovery import taken_addresses
from ..plan import config_changes

_COMPOSE_LABEL = "com.docker.compose.network"


def with_api_address(job: EngineJob, spec: ClusterSpec) -> ClusterSpec:
    """Returns a new cluster's spec with the API listening where a k3d file's kubeAPI.host points, without hostIP."""
    host = spec.config.cluster.get("kubeAPI.host") if spec.config else None
    if host is None or spec.api_address or host.rpartition(".")[2] == "localhost":
        return spec
    if is_address(host):
        return replace(spec, api_address=str(ip_address(host)))
    try:
        address = job.deadline.call(lambda: socket.gethostbyname(host), f"the address of {host}")
    except OSError:
        address = ""
    # Where a name leads can change, so only loopback is taken from it.
    if not (address and ip_address(address).is_loopback):
        message = f"The config's kubeAPI.host is {host}, and without hostIP the API would listen only on loopback."
        raise refusal("bad_config", message, "Set kubeAPI.hostIP to the address to listen on, or to 0.0.0.0 for all.")
    return replace(spec, api_address=address)


def for_network(job: EngineJob, spec: ClusterSpec, observed: Observed) -> ClusterSpec:
    """Returns the spec with a k3d file's network either as the cluster's own, or as the one that nodes join as well."""
    if spec.config is None:
        return spec
    cluster, record = dict(spec.config.cluster), observed.record
    named = cluster.pop("network", None)
    found = job.engine.network(named, job.deadline) if named else None
    if record:
        own = record.config.cluster.get("network") or (named if named == record.network else None)
    else:
        own = named if spec.extra_network is None and (found is None or _can_be_own(job, found, spec)) else None
    if own:
        cluster["network"] = own
        network = found if own == named else job.engine.network(own, job.deadline)
        if network and not _has_usual_gateway(network):
            cluster.pop(FOR_NODES, None)
    if named and named != own and spec.extra_network is None:
        config = replace(spec.config, cluster=cluster, options=[*spec.config.options, "extra_network"])
        return replace(spec, config=config, extra_network=named)
    return replace(spec, config=replace(spec.config, cluster=cluster))


def _can_be_own(job: EngineJob, network: Mapping[str, Any], spec: ClusterSpec) -> bool:
    """Returns whether a new cluster's fixed addresses can be on a network. Only trying shows whether it takes any."""
    ranges = _ipv4_pools(network)
    if spec.subnet:
        return True
    # Compose removes its network, and makes it again with any range.
    if not ranges or _COMPOSE_LABEL in (network.get("Labels") or {}):
        return False
    return host_probe.takes_address(job.engine, network["Name"], ranges[0]["Subnet"], job.deadline)


def _ipv4_pools(network: Mapping[str, Any]) -> list[Mapping[str, str]]:
    return [pool for pool in (network.get("IPAM") or {}).get("Config") or () if is_range(pool.get("Subnet", ""))]


def _has_usual_gateway(network: Mapping[str, Any]) -> bool:
    return (network.get("Driver"), bool(network.get("Internal"))) == ("bridge", False) and all(
        (pool.get("Gateway") or addresses.gateway(pool.get("IPRange") or pool["Subnet"]))
        == addresses.gateway(pool["Subnet"])
        for pool in _ipv4_pools(network)
    )


def with_neighbours(job: EngineJob, spec: ClusterSpec, observed: Observed) -> Observed:
    """Adds the addresses that are taken on an existing network which a new cluster is to share."""
    network = spec.config.cluster.get("network") if spec.config else None
    if network is None or observed.record:
        return observed
    pools = ((job.engine.network(network, job.deadline) or {}).get("IPAM") or {}).get("Config") or ()
    taken = taken_addresses(network, pools, job.engine.containers(job.deadline))
    return replace(observed, surroundings=replace(observed.surroundings, addresses=taken))


def remarks(spec: ClusterSpec, observed: Observed, record: Record | None) -> list[Problem]:
    """Returns warnings about the config, given the planned record. Refuses patches that cannot be applied."""
    if spec.config is None or record is None:
        return []
    running = [node.version for node in observed.api.nodes.values()] if observed.api else []
    texts = (tag_of(spec.upgrade.image or record.image), *running)
    version = next((text for text in texts if versions.numbers(text)[:1] == (1,)), "")
    return [
        *config_changes.warnings(spec.config, spec.settings or {}, observed.record, record),
        *DISTRIBUTIONS[record.distribution].review(replace(record, config=spec.config), observed.engine, version),
    ]
