"""Finding a cluster's containers, volumes, networks and record on an engine. Nothing here enters a container."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..._core.deadline import Deadline, attempt, in_parallel
from ..._core.errors import refusal
from ..._registries import mirrors
from ..distributions import registries
from ..distributions.base import Distribution
from ..distributions.table import DISTRIBUTIONS
from ..engine import balancer, bind_mounts, registry
from ..engine.api_objects import CLUSTER_LABEL, DISTRIBUTION_LABEL, PROBE_LABEL, parse_container
from ..engine.client import Engine
from ..engine.machine import Machine
from ..model.observed import Container, Observed, Registries, Surroundings
from ..model.ports import Port
from ..model.record import Record
from ..model.registries import sources
from . import records

Listed = Mapping[str, Any]
_READ_SECONDS = 30


def default_balancer_image() -> str:
    return os.environ.get("EVENKEEL_BALANCER_IMAGE") or balancer.IMAGE


def labels_of(listed: Listed) -> Mapping[str, str]:
    return listed.get("Labels") or {}


def name_of(container: Listed) -> str:
    # A container that others link to has more names, each with a second slash.
    return str(min(container["Names"], key=len, default="").lstrip("/"))


class EngineResources:
    """One listing of everything on an engine."""

    def __init__(self, engine: Engine, deadline: Deadline) -> None:
        self._engine = engine
        self._deadline = deadline
        listings = (engine.containers, engine.volumes, engine.networks)
        self.containers, self._volumes, self._networks = in_parallel(lambda listing: listing(deadline), listings)

    def clusters(self) -> list[tuple[str, Distribution]]:
        """Returns the name and distribution of every cluster that has anything left on the engine."""
        found = {
            (labels_of(container)[distribution.cluster_label], key)
            for container in self.containers
            for key, distribution in DISTRIBUTIONS.items()
            if distribution.cluster_label in labels_of(container)
        }
        found |= {
            (labels[CLUSTER_LABEL], labels[DISTRIBUTION_LABEL])
            for labels in map(labels_of, (*self._volumes, *self._networks))
            if labels.get(DISTRIBUTION_LABEL) in DISTRIBUTIONS
        }
        return [(name, DISTRIBUTIONS[key]) for name, key in sorted(found)]

    def distributions_of(self, name: str) -> list[Distribution]:
        return [distribution for cluster, distribution in self.clusters() if cluster == name]

    def cluster(self, name: str, distribution: Distribution, *, reattach: bool = False) -> Observed:
        """Returns what the engine holds of a cluster. One that another tool made gets a record derived from it.

        With `reattach`, the record is read from the volumes if all containers are gone.
        """
        containers = self._inspect(name, distribution)
        record = records.read_record(self._engine, distribution, containers, self._deadline)
        if record is None and any(container.role and not container.ours for container in containers):
            adopted = distribution.adopt(name, containers, self._engine, self._deadline)
            record = replace(adopted, balancer_image=default_balancer_image())
        elif record is None and reattach:
            volumes = _ours(self._volumes, name, distribution)
            record = records.read_orphaned_record(self._engine, distribution, name, volumes, self._deadline)
        if record and record.name != name:
            message = f"The containers labelled {name} hold the record of the cluster {record.name}."
            raise refusal("name_clash", message, "To remove them, run cluster with state: absent.")
        return self._observed(name, distribution, containers, record)

    def remains(self, name: str, distribution: Distribution) -> Observed:
        """Returns everything that destroying a cluster removes, however damaged the cluster is."""
        observed = attempt(lambda: self.cluster(name, distribution))
        observed = observed or self._observed(name, distribution, self._inspect(name, distribution), None)
        probes = [container for container in self.containers if labels_of(container).get(PROBE_LABEL) == name]
        left = {container.name: container for container in self._parsed(probes, distribution)}
        return replace(observed, containers={**observed.containers, **left})

    def _inspect(self, name: str, distribution: Distribution) -> list[Container]:
        listed = [entry for entry in self.containers if labels_of(entry).get(distribution.cluster_label) == name]
        return self._parsed(listed, distribution)

    def _parsed(self, listed: Iterable[Listed], distribution: Distribution) -> list[Container]:
        inspected = in_parallel(lambda entry: Machine(self._engine, entry["Id"]).inspect(self._deadline), listed)
        found = [parse_container(data, distribution.role_of(labels_of(data["Config"]))) for data in inspected if data]
        return bind_mounts.with_missing_sources(self._engine, found, self._deadline)

    def _observed(
        self, name: str, distribution: Distribution, containers: list[Container], record: Record | None
    ) -> Observed:
        listed = [entry for entry in _ours(self.containers, name, distribution) if registry.LABEL in labels_of(entry)]
        beside = [self._as_registry(container) for container in self._parsed(listed, distribution)]
        by_name = {container.name: container for container in (*containers, *beside)}
        adopted = [v for v in self._volumes if distribution.adopted_volume(labels_of(v), containers)]
        our_networks = frozenset(network["Name"] for network in _ours(self._networks, name, distribution))
        our_networks |= {network["Name"] for network in self._networks} & {distribution.adopted_network(containers)}
        return Observed(
            engine=replace(self._engine.facts, now=self._engine.now(self._deadline)),
            record=record,
            containers=by_name,
            volumes=frozenset(volume["Name"] for volume in (*_ours(self._volumes, name, distribution), *adopted)),
            our_networks=our_networks,
            # A network that a run left before it wrote any record is made again, so it is in nobody's way.
            surroundings=self._surroundings(record, ignored=frozenset() if record else our_networks),
            balancer_layout=self._loaded_layout(by_name.get(record.balancer or "")) if record else "",
            forwarder_target=self._loaded_layout(by_name.get(record.port_forwarder or "")) if record else "",
            registries=Registries(
                builds={container.name: container.labels[registry.LABEL] for container in beside},
                on_nodes=self._registries_on_nodes(record, distribution, containers),
                neighbours=frozenset(
                    name_of(c) for c in self.containers if record and record.network in networks_of(c)
                ),
            ),
        )

    def _loaded_layout(self, container: Container | None) -> str:
        if container is None or not container.ours:
            return ""
        return balancer.loaded_layout(Machine(self._engine, container.name), self._deadline)

    def _as_registry(self, container: Container) -> Container:
        """Returns a local registry's container with its hidden variables. It holds no record, so it is not `ours`."""
        machine, deadline = Machine(self._engine, container.name), self._deadline.within(_READ_SECONDS)
        hidden = attempt(lambda: registry.read_environment(machine, deadline)) or {}
        return replace(container, ours=False, env={**container.env, **hidden})

    def _registries_on_nodes(
        self, record: Record | None, distribution: Distribution, containers: list[Container]
    ) -> dict[str, str]:
        """Returns the fingerprint of the registry settings that each node has."""
        if record is None or not record.registries:
            return {}
        names, deadline = [c.name for c in containers if c.role], self._deadline.within(_READ_SECONDS)
        # A node that cannot be read is not restarted for that.
        unknown = mirrors.fingerprint(sources(record))

        def read(name: str) -> str:
            receipt = attempt(lambda: registries.last_written(Machine(self._engine, name), distribution, deadline))
            return unknown if receipt is None else str(receipt.get("fingerprint", ""))

        return dict(zip(names, in_parallel(read, names)))

    def _surroundings(self, record: Record | None, ignored: frozenset[str]) -> Surroundings:
        pools = {network["Name"]: (network.get("IPAM") or {}).get("Config") or () for network in self._networks}
        subnets = {name: tuple(pool["Subnet"] for pool in pools[name] if pool.get("Subnet")) for name in pools}
        network = record.network if record else ""
        return Surroundings(
            networks={name: ranges for name, ranges in subnets.items() if name not in ignored},
            network_ids=frozenset(network.get("Id", "") for network in self._networks),
            engine_ranges=frozenset(subnet for ranges in subnets.values() for subnet in ranges),
            ports=tuple(
                (Port(port["PublicPort"], port["PrivatePort"], port["Type"], port.get("IP", "")), name_of(container))
                for container in self.containers
                for port in container.get("Ports") or ()
                if port.get("PublicPort")
            ),
            container_names=frozenset(map(name_of, self.containers)),
            volume_names=frozenset(volume["Name"] for volume in self._volumes),
            running_nodes=tuple(
                (key, role)
                for container in self.containers
                if container.get("State") in ("running", "paused")
                for key, distribution in DISTRIBUTIONS.items()
                if (role := distribution.role_of(labels_of(container)))
            ),
            addresses=taken_addresses(network, pools.get(network, ()), self.containers),
        )


def choose_distribution(resources: EngineResources, name: str, asked: str | None = None) -> Distribution | None:
    """Returns the distribution of the cluster with this name, or None if there is no such cluster."""
    found = resources.distributions_of(name)
    if asked:
        return next((distribution for distribution in found if distribution.capabilities.name == asked), None)
    if len(found) > 1:
        names = " and ".join(distribution.capabilities.name for distribution in found)
        raise refusal("ambiguous_cluster", f"Both {names} have a cluster named {name}.", "Remove one of them.")
    return found[0] if found else None


def taken_addresses(network: str, pools: Iterable[Listed], containers: Iterable[Listed]) -> frozenset[str]:
    """Returns the addresses on a network that its gateways and containers have, also stopped containers."""
    taken = {pool.get("Gateway") for pool in pools}
    for endpoint in filter(None, (networks_of(container).get(network) for container in containers)):
        taken |= {endpoint.get("IPAddress"), (endpoint.get("IPAMConfig") or {}).get("IPv4Address")}
    return frozenset(filter(None, taken))


def networks_of(container: Listed) -> Mapping[str, Any]:
    return (container.get("NetworkSettings") or {}).get("Networks") or {}


def _ours(listed: Iterable[Listed], name: str, distribution: Distribution) -> list[Listed]:
    labels = {CLUSTER_LABEL: name, DISTRIBUTION_LABEL: distribution.capabilities.name}
    return [entry for entry in listed if labels.items() <= labels_of(entry).items()]
