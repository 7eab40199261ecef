"""The steps that act on a cluster's network, containers and volumes."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from http import HTTPStatus
from typing import Any

from ..._core.errors import Problem, RefusalError, ReplanError, refusal, warning
from ..._model.dual_stack import ipv6_for
from ..._model.node import Phase
from ..distributions import node_hosts
from ..distributions.base import Cluster
from ..distributions.table import DISTRIBUTIONS
from ..engine import balancer, podman_probes, recreate
from ..engine.api_objects import (
    FORMAT_LABEL,
    HOST_GATEWAY,
    IMAGE_LABEL,
    PROBE_LABEL,
    container_body,
    host_address,
    image_reference,
    our_labels,
    published_ports,
)
from ..engine.bind_mounts import add_mounts
from ..engine.client import EngineError
from ..engine.machine import Machine
from ..model import addresses, balancer_layout, environment, podman, registries
from ..model.addresses import shares_network
from ..model.capabilities import DOCKER_HOST_NAME, Capabilities
from ..model.observed import SUCCESSOR, Observed, Power
from ..model.record import ContainerNode, Record, Task
from ..observe.records import Recorder
from ..plan.desired_record import unused_addresses

_SUBNET_TAKEN = re.compile(r"overlap|already used|already being used", re.IGNORECASE)
_PORT_TAKEN = re.compile(r"already allocated|already in use", re.IGNORECASE)
_ADDRESS_KEPT = re.compile(r"requested ip address \S+ is already allocated to container ID (\w+)")
_CLUSTER_LABELS = {FORMAT_LABEL, *(one.cluster_label for one in DISTRIBUTIONS.values())}


class ContainerSteps:
    def __init__(self, cluster: Cluster, recorder: Recorder, observed: Observed) -> None:
        self._cluster = cluster
        self._recorder = recorder
        self._observed = observed
        # The only ones that may be removed. One plan may create a node and then remove it.
        self._our_volumes = set(observed.volumes)
        self._engine, self._deadline = cluster.engine, cluster.deadline
        self._capabilities = cluster.distribution.capabilities

    def create_network(self) -> None:
        record = self._cluster.record
        if self._observed.record is None:
            self._clear_first_steps(self._observed.containers)
        pool = {"Subnet": record.subnet, "Gateway": addresses.gateway(record.subnet)}
        pool["IPRange"] = addresses.dynamic_range(record.subnet)
        pools = [pool, {key: ipv6_for(value) for key, value in pool.items()}] if record.config.has_ipv6 else [pool]
        # One that a config file names may come to hold other clusters, so it does not go with this one.
        labels = {} if "network" in record.config.cluster else our_labels(record)
        try:
            self._engine.create_network(record.network, pools, labels, self._deadline)
        except EngineError as error:
            if self._observed.record is None and _SUBNET_TAKEN.search(str(error)):
                raise ReplanError(str(error)) from error
            raise

    def attach(self) -> None:
        """Connects the containers to the cluster's network, which it may make, at their recorded addresses."""
        record = self._cluster.record
        pinned = {record.balancer or "": record.balancer_address, **{node.name: node.address for node in record.nodes}}
        network = self._engine.network(record.network, self._deadline)
        if network is None:
            self.create_network()
        elif not shares_network(record, self._capabilities) and (
            FORMAT_LABEL not in (network.get("Labels") or {}) or podman.frees_addresses_with_network(self._engine.facts)
        ):
            self._replace_network(pinned)
        if Task.REPAIR_ADDRESSES in record.unfinished:
            self._connect_neighbours(pinned)
        for name, container in self._observed.containers.items():
            if name in pinned:
                # A node must have one address on the cluster's network. Networks that the user added stay.
                attached = self._inspect(name)["NetworkSettings"]["Networks"]
                leave = [found for found in attached or () if found in (record.network, container.network)]
                ipv6 = ipv6_for(pinned[name]) if record.config.has_ipv6 else None
                self._cluster.machine(name).pin(record.network, pinned[name], leave, self._deadline, ipv6)
        self._recorder.save(lambda record: record.finishing(Task.ATTACH))

    def _connect_neighbours(self, ours: Collection[str]) -> None:
        """Connects the containers on the network that the nodes leave, such as a registry, to the new one as well."""
        record, observed, deadline = self._cluster.record, self._observed, self._deadline
        left = {one.network for one in observed.containers.values() if one.name in ours and not one.ours}
        # A step of their own attaches these.
        planned = set(registries.used_by(record)) - observed.registries.neighbours
        for network in sorted(left - {record.network}):
            for name, aliases in self._engine.neighbours(network, deadline).items():
                machine = self._cluster.machine(name)
                found = None if name in observed.containers or name in planned else machine.inspect(deadline)
                if found is None or record.network in found["NetworkSettings"]["Networks"]:
                    continue
                # Another cluster's node would not know which of two addresses is its own.
                if not _CLUSTER_LABELS.intersection(found["Config"]["Labels"] or ()):
                    machine.enter(record.network, aliases, deadline)

    def _replace_network(self, ours: Collection[str]) -> None:
        """Makes the cluster's network again, so that it takes fixed addresses and has all of them free."""
        name, deadline = self._cluster.record.network, self._deadline
        others = {n: aliases for n, aliases in self._engine.neighbours(name, deadline).items() if n not in ours}
        for other in others:
            self._cluster.machine(other).leave(name, deadline)
        self._engine.remove_network(name, deadline)
        self.create_network()
        for other, aliases in others.items():
            self._cluster.machine(other).enter(name, aliases, deadline)

    def create_balancer(self, name: str) -> None:
        cluster, machine = self._cluster, self._cluster.machine(name)
        if name in self._observed.containers:
            self._recorder.drop_holder(name)
            machine.remove(self._deadline)
        labels = cluster.distribution.balancer_labels(cluster.record)
        try:
            balancer.create(machine, cluster.record, labels, self._deadline)
        except EngineError as error:
            self._check_pinnable(error, name)
            raise
        self._recorder.add_holder(name)

    def configure_balancer(self, name: str) -> None:
        balancer.configure(self._cluster.machine(name), self._cluster.record, self._deadline)

    def publish_ports(self, name: str) -> None:
        """Replaces the port forwarder by one with the ports that the balancer does not publish, if there are any."""
        record, distribution, machine = self._cluster.record, self._cluster.distribution, self._cluster.machine(name)
        if name in self._observed.containers:
            self._recorder.drop_holder(name)
            machine.remove(self._deadline)
        on_balancer = published_ports(self._inspect(str(record.balancer)))
        if ports := balancer_layout.forwarded(record, self._engine.facts, on_balancer):
            labels = {**distribution.balancer_labels(record), distribution.role_label: "port-forwarder"}
            # On another's network, the engine might give it the address of a node that is stopped.
            shared = shares_network(record, self._capabilities)
            address = unused_addresses(record, 1, self._observed, self._capabilities)[0] if shared else None
            balancer.create_forwarder(machine, record, address, ports, labels, self._deadline)
            self._recorder.add_holder(name)

    def create(self, name: str) -> None:
        node = self._cluster.record.node(name)
        if node.phase is Phase.JOINING:
            self._remove_volumes(f"{name}-{suffix}" for suffix in self._capabilities.identity_volumes)
        self._create(node, self._cluster.machine(name), self._cluster.record.image_of(node), [])
        self._recorder.add_holder(name)
        if node.outdated or node.extra_network:
            self._recorder.save(lambda record: record.with_node(name, outdated=False, extra_network=""))

    def recreate(self, name: str, image: str = "") -> list[Problem]:
        """Gives a node a stopped container that fits the record, with the old one's volumes, files and networks.

        Without `image`, it keeps the one that it has. Returns a warning for each new mount that covers files.
        """
        record, machine, deadline = self._cluster.record, self._cluster.machine(name), self._deadline
        node, old = record.node(name), self._inspect(name)
        image = image or recreate.image_of(old, self._engine, deadline)

        def create_replacement(replacement: Machine) -> None:
            if FORMAT_LABEL in old["Config"]["Labels"]:
                self._create(node, replacement, image, [old["Id"]] if recreate.has_unnamed_volume(old) else [])
            else:
                replacement.create(recreate.body_like(old, record.network, image, self._engine, deadline), deadline)

        machine.stop(deadline)
        self._recorder.drop_holder(name)
        covered = recreate.replace(machine, old, record.network, create_replacement, deadline)
        self._recorder.add_holder(name)
        if node.outdated:
            # The old file may hold a proxy that is no longer wanted.
            self._cluster.distribution.write_environment(machine, b"", deadline)
            self._recorder.save(lambda record: record.with_node(name, outdated=False))
        remedy = f"They are now below {recreate.COVERED} in that node."
        return [warning("files_covered", f"{name} had files at its new mount {at}.", remedy, name) for at in covered]

    def _create(self, node: ContainerNode, machine: Machine, image: str, volumes_from: list[str]) -> None:
        record, facts, name = self._cluster.record, self._engine.facts, node.name
        volumes = self._capabilities.volume_names(name)
        for volume in volumes:
            self._engine.create_volume(volume, {**our_labels(record), IMAGE_LABEL: image}, self._deadline)
        self._our_volumes.update(volumes.keys() - self._observed.surroundings.volume_names)
        body = container_body(
            record, name, node.address, balancer_layout.with_gateway(record.ports_of(node), record, facts)
        )
        body["Image"] = image_reference(image, facts)
        body["Env"] = environment.shown(environment.node_environment(record, self._capabilities, node))
        # Podman mounts volumes so that nothing on them can run, unless told otherwise.
        options = ":suid,exec,dev" if facts.podman else ""
        body["HostConfig"]["Binds"] = [f"{volume}:{path}{options}" for volume, path in volumes.items()]
        if podman.fills_volumes_only_at_start(facts):
            podman_probes.fill_volumes(self._engine, record.name, image, body["HostConfig"]["Binds"], self._deadline)
        if facts.podman and facts.rootless:
            # With the journal, a rootless container's first lines can be lost, and with them the sign that it is up.
            body["HostConfig"]["LogConfig"] = {"Type": "k8s-file"}
        address = host_address(record, facts)
        if address == HOST_GATEWAY and podman.lacks_host_gateway(facts):
            address = podman_probes.find_host(self._engine, record, image, self._deadline)
        add_mounts(body["HostConfig"], record.mounts_of(node), self._engine, self._deadline)
        # An engine in a VM answers that name itself, and not always with the address of host-gateway.
        names = [
            n for n in host_names(record, self._capabilities) if n != DOCKER_HOST_NAME or facts.local or facts.host
        ]
        hosts = {**dict.fromkeys(names, address), **record.inherited_hosts}
        table = {**{host: [address] for host, address in hosts.items()}, **record.config.cluster.get("hostAliases", {})}
        body["HostConfig"]["ExtraHosts"] = [f"{host}:{address}" for host in table for address in table[host]]
        if volumes_from:
            body["HostConfig"]["VolumesFrom"] = volumes_from
        self._cluster.distribution.create_node(self._cluster, node, machine, body)

    def start(self, name: str) -> None:
        machine, record = self._cluster.machine(name), self._cluster.record
        if record.has_node(name):
            # Here, since a run may be killed between creating the container and filling it.
            hidden = environment.hidden(environment.node_environment(record, self._capabilities, record.node(name)))
            if hidden:
                self._cluster.distribution.write_environment(machine, hidden, self._deadline)
            node_hosts.before_start(self._cluster, record.node(name))
            # A damaged member is joining by now.
            damaged = name in self._observed.damaged_data
            had_data = damaged or record.node(name) in record.control_plane_members
            if had_data and self._observed.power(name) in (Power.STOPPED, Power.RESTARTING):
                self._cluster.distribution.guard_data(machine, self._deadline, damaged=damaged)
        if self._observed.power(name) is Power.RESTARTING and machine.status(self._deadline) == "restarting":
            # The engine would otherwise sit out its back-off, which grows to a minute.
            machine.stop(self._deadline)
        try:
            machine.start(self._deadline)
        except EngineError as error:
            self._check_pinnable(error, name)
            self._check_address_not_kept(error, name)
            publishers = [str(record.balancer), str(record.port_forwarder)]
            if self._observed.record is None and name in publishers and _PORT_TAKEN.search(str(error)):
                self._clear_first_steps(publishers)
                raise ReplanError(str(error)) from error
            raise
        if self._cluster.record.has_node(name):
            self._cluster.distribution.await_boot(machine, self._deadline)

    def unpause(self, name: str) -> None:
        self._cluster.machine(name).unpause(self._deadline)
        self.start(name)

    def stop(self, name: str) -> None:
        self._cluster.machine(name).stop(self._deadline)

    def remove(self, name: str) -> None:
        # A replacement that a killed run has left goes first, or the next run would give it the node's name.
        going = (name + SUCCESSOR, name)
        for each in going:
            self._recorder.drop_holder(each)
            self._cluster.machine(each).remove(self._deadline)
        containers = self._observed.containers.values()
        own = {volume for one in containers if one.name in going for volume in one.volumes}
        shared = {volume for one in containers if one.name not in going for volume in one.volumes}
        self._remove_volumes({*self._capabilities.volume_names(name), *own} - shared)
        self._recorder.save(lambda record: record.without_node(name))

    def _inspect(self, name: str) -> dict[str, Any]:
        """Returns the engine's description of a container that the plan counts on."""
        found = self._cluster.machine(name).inspect(self._deadline)
        if found is None:
            raise ReplanError(f"{name} has lost its container.")
        return found

    def _check_pinnable(self, error: EngineError, name: str) -> None:
        """Refuses a config's network that takes no fixed addresses. Before Docker 25, only a start shows that."""
        record = self._cluster.record
        if self._observed.record is None and name == record.balancer and "user configured subnets" in str(error):
            self._clear_first_steps([name, str(record.port_forwarder)])
            raise RefusalError(addresses.without_subnet(record.network)) from error

    def _check_address_not_kept(self, error: EngineError, name: str) -> None:
        """Has the network made again if Podman keeps the container's address for a start that has failed.

        Nothing else in its API frees the address. All containers must stop for that, so a running cluster is refused.
        """
        kept, record = _ADDRESS_KEPT.search(str(error)), self._cluster.record
        if not kept or self._cluster.machine(kept[1]).status(self._deadline) in ("running", "paused"):
            return
        message = f"Podman keeps the address of {name} for a start that failed earlier."
        if not podman.frees_addresses_with_network(self._engine.facts) or shares_network(record, self._capabilities):
            raise refusal("address_kept", message, "Reboot the machine where the engine runs.", name) from error
        if any(self._observed.power(node.name) is Power.STARTED for node in record.members):
            remedy = "Run cluster with state: stopped. The next start frees the address."
            raise refusal("address_kept", message, remedy, name) from error
        self._recorder.save(lambda record: record.beginning(Task.ATTACH))
        raise ReplanError(message) from error

    def _remove_volumes(self, names: Iterable[str]) -> None:
        for name in sorted(self._our_volumes.intersection(names)):
            try:
                self._engine.remove_volume(name, self._deadline)
            except EngineError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
                # The volume is in use, which may be by a probe that a killed run has left.
                self._remove_probes()
                self._engine.remove_volume(name, self._deadline)

    def _remove_probes(self) -> None:
        for listed in self._engine.containers(self._deadline):
            if (listed.get("Labels") or {}).get(PROBE_LABEL) == self._cluster.record.name:
                self._cluster.machine(listed["Id"]).remove(self._deadline)

    def _clear_first_steps(self, containers: Iterable[str]) -> None:
        """Removes the balancer and the network of a cluster that has no node yet."""
        record = self._cluster.record
        for name in containers:
            self._recorder.drop_holder(name)
            self._cluster.machine(name).remove(self._deadline)
        network = self._engine.network(record.network, self._deadline)
        if network and our_labels(record).items() <= (network.get("Labels") or {}).items():
            self._engine.remove_network(record.network, self._deadline)


def host_names(record: Record, capabilities: Capabilities) -> list[str]:
    """Returns the names by which nodes and pods reach the user's machine."""
    return list(
        capabilities.host_names[:1] if record.config.cluster.get("disableHostIPInjection") else capabilities.host_names
    )
