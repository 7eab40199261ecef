"""From what a task asks for to the record that the cluster should have."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, islice

from ..._core.errors import Problem, RefusalError, refusal, warning
from ..._core.names import checked_name, is_range, tag_of
from ..._core.ports import LOOPBACK
from ..._model.node import Phase, Role
from ..model import addresses, extra_network, registries, settings
from ..model.capabilities import Capabilities
from ..model.config import Config
from ..model.observed import Observed
from ..model.ports import ANY_PORT, Port
from ..model.record import ContainerNode, Record, Task
from ..model.selectors import names_one_node, selects
from ..model.spec import ClusterSpec
from . import config_changes, new_containers

_REBUILD = "Leave the option as it is, or run cluster with state: absent and create the cluster again."


def new_record(spec: ClusterSpec, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record of a new cluster, with its subnet, addresses and ports chosen."""
    checked_name(spec.name, "cluster name", capabilities.longest_cluster_name)
    counts = {Role.CONTROL_PLANE: 1, **spec.counts}
    config = spec.config or Config()
    network = config.cluster.get("network", capabilities.network_name.format(cluster=spec.name))
    subnet = _subnet_of(network, spec, observed) if "network" in config.cluster else spec.subnet
    subnet = subnet or addresses.choose_subnet(spec.name, observed.surroundings, sum(counts.values()))
    api_address = spec.api_address or _reachable_address(observed.engine.host, config)
    busy = [*(port for port, _holder in observed.surroundings.ports), *(spec.ports or ())]
    empty = Record(
        name=spec.name,
        distribution=capabilities.name,
        network=network,
        subnet=subnet,
        api_address=api_address,
        api_port=spec.api_port or addresses.choose_api_port(spec.name, api_address, busy),
        image=spec.image or spec.defaults.image,
        nodes=(),
        balancer=capabilities.balancer_name.format(cluster=spec.name),
        balancer_address=addresses.balancer_address(subnet),
        balancer_image=spec.balancer_image or spec.defaults.balancer_image,
        tls_sans=spec.tls_sans or (),
        mounts=spec.mounts or (),
        env={**spec.defaults.env, **(spec.env or {})},
        settings=spec.settings or {},
        config=config,
    )
    if addresses.shares_network(empty, capabilities):
        empty = replace(empty, balancer_address=unused_addresses(empty, 1, observed, capabilities)[0])
    record = _grown(empty, counts, observed, capabilities)
    for first in record.control_planes[: None if capabilities.bootstraps_together else 1]:
        record = record.with_node(first.name, phase=Phase.BOOTSTRAPPING)
    record = replace(record, ports=_placed(_chosen(spec.ports or (), record, observed), record))
    record = _with_extra_network(record, spec.extra_network, observed, capabilities)
    return _checked(registries.revised(record, spec.registries, observed, capabilities), capabilities)


def _with_extra_network(record: Record, name: str | None, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with this extra network, or refuses a new one that nodes cannot join."""
    name = "" if name == record.network else name
    if name is None or name == record.extra_network:
        return record
    record = replace(record, extra_network=name)
    if problems := list(extra_network.obstacles(record, observed, capabilities)):
        raise RefusalError(*problems)
    return record


def _reachable_address(engine_host: str | None, config: Config) -> str:
    """Returns the default address of the API. A remote engine's name may lead to an address that it lacks, by NAT."""
    if engine_host is None or "kubeAPI.host" in config.cluster:
        return LOOPBACK
    return "::" if ":" in engine_host else "0.0.0.0"  # noqa: S104 - the task warns of it


def revised_record(spec: ClusterSpec, record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with the desired settings and the nodes to add. Nodes to remove are still in it."""
    spec = config_changes.spec_for_existing(spec, record)
    revised = _grown(record, spec.counts, observed, capabilities)
    if spec.ports is not None:
        revised = replace(revised, ports=_placed(_chosen(spec.ports, revised, observed), revised))
    if spec.mounts is not None:
        revised = replace(revised, mounts=spec.mounts)
    if spec.env is not None:
        revised = replace(revised, env={**_from_environment(record, spec.env, capabilities), **spec.env})
    if spec.balancer_image:
        revised = replace(revised, balancer_image=spec.balancer_image)
    if spec.tls_sans is not None and spec.tls_sans != record.tls_sans:
        revised = replace(revised, tls_sans=spec.tls_sans)
        if capabilities.restarts_for_names:
            revised = settings.with_stale(revised, Role.CONTROL_PLANE)
        else:
            revised = revised.beginning(Task.RENEW_CERTIFICATES)
    if spec.settings is not None:
        revised = settings.revised(revised, spec.settings)
        if not set(settings.differing(record.settings, revised.settings)).isdisjoint(capabilities.read_by_workers):
            revised = settings.with_stale(revised, Role.WORKER)
    revised = registries.revised(revised, spec.registries, observed, capabilities)
    revised = _with_extra_network(revised, spec.extra_network, observed, capabilities)
    revised = config_changes.revised(record, revised, spec.config)
    problems = [
        *config_changes.unchangeable(record, spec, capabilities, _REBUILD),
        *_fixed_options(spec, record),
        *new_containers.unchangeable(record, revised, observed, capabilities, _REBUILD),
        *settings.unchangeable(record, revised, capabilities, _REBUILD),
    ]
    if problems:
        raise RefusalError(*problems)
    return _checked(new_containers.marked(record, revised, observed, capabilities), capabilities)


def _from_environment(record: Record, given: Mapping[str, str], capabilities: Capabilities) -> dict[str, str]:
    """Returns the variables that stay although `env` leaves them out, since they may be from a task's environment."""
    respelled = {name.upper() for name in given if name not in record.env}
    return {
        name: value
        for name, value in record.env.items()
        if name in capabilities.passed_variables or (name.upper().endswith("_PROXY") and name.upper() not in respelled)
    }


def surplus(record: Record, counts: Mapping[Role, int]) -> list[ContainerNode]:
    """Returns the nodes beyond the counts, those with the highest numbers. One added by name does not count."""
    found: list[ContainerNode] = []
    for role in (Role.WORKER, Role.CONTROL_PLANE):
        if role in counts:
            found += reversed(_counted(record, role)[counts[role] :])
    return found


def with_new_nodes(
    record: Record, nodes: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> Record:
    """Adds the nodes, giving each an address."""
    free = unused_addresses(record, len(nodes), observed, capabilities)
    return replace(record, nodes=(*record.nodes, *(replace(n, address=a) for n, a in zip(nodes, free))))


def unused_addresses(record: Record, count: int, observed: Observed, capabilities: Capabilities) -> list[str]:
    taken = {record.balancer_address, *(node.address for node in record.nodes), *observed.surroundings.addresses}
    return addresses.free_addresses(record.subnet, taken, count, shared=addresses.shares_network(record, capabilities))


def unknown_node_warnings(record: Record) -> Iterator[Problem]:
    """Yields a warning for each node that a port or a mount names and the cluster does not have."""
    for selector in sorted({entry.node for entry in record.ports} | {entry.node for entry in record.mounts}):
        if names_one_node(selector) and not record.has_node(selector):
            yield warning(
                "unknown_node",
                f"A port or mount is meant for the node {selector}, which the cluster does not have.",
                "Correct the name, or add that node.",
            )


def _counted(record: Record, role: Role) -> list[ContainerNode]:
    nodes = [n for n in record.nodes if n.role is role and n.counted and n.phase is not Phase.LEAVING]
    return sorted(nodes, key=lambda node: (len(node.name), node.name))


def _grown(record: Record, counts: Mapping[Role, int], observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with as many new nodes as the counts need."""
    new = []
    for role in Role:
        unused = (name for name in capabilities.numbered_names(record.name, role) if not record.has_node(name))
        missing = max(0, counts.get(role, 0) - len(_counted(record, role)))
        new += [ContainerNode(name, role, "") for name in islice(unused, missing)]
    return with_new_nodes(record, new, observed, capabilities)


def _subnet_of(network: str, spec: ClusterSpec, observed: Observed) -> str | None:
    """Returns the subnet of the network that a config file names. One that exists is used as it is."""
    if network not in observed.surroundings.networks:
        return spec.subnet
    ranges = [subnet for subnet in observed.surroundings.networks[network] if is_range(subnet)]
    if not ranges or spec.subnet not in (None, *ranges):
        message = f"The config's network {network} exists, and lacks {spec.subnet or 'an IPv4 range'}."
        raise refusal("subnet_clash", message, "Leave subnet out, or name another network.")
    return spec.subnet or ranges[0]


def _chosen(ports: Sequence[Port], record: Record, observed: Observed) -> list[Port]:
    """Gives each port that leaves its host port to us the one that it has, else a free one."""
    found = [port for port in ports if port.host_port != ANY_PORT]
    busy = [record.api_binding, *record.ports, *(port for port, _holder in observed.surroundings.ports)]
    for port in (port for port in ports if port.host_port == ANY_PORT):
        # A port that cannot be balanced has been given to one node.
        earlier = (p for p in record.ports if p.node == port.node or not (port.balanced or names_one_node(port.node)))
        same = (
            replace(port, host_port=p.host_port) for p in earlier if replace(p, host_port=0, node=port.node) == port
        )
        kept = next((p for p in same if not any(p.clashes_with(other) for other in found)), None)
        taken = [replace(other, protocol="tcp") for other in (*busy, *found)]
        found.append(kept or replace(port, host_port=addresses.choose_api_port(record.name, port.address, taken)))
    return found


def _placed(ports: Sequence[Port], record: Record) -> tuple[Port, ...]:
    """Gives each port its nodes. Only TCP can be balanced, so another goes to the first node that it selects."""
    inherited = {replace(port, node="") for node in record.nodes for port in node.own_ports}
    earlier = {replace(port, node=""): port.node for port in record.ports}
    placed = []
    for port in ports:
        unplaced = replace(port, node="")
        if unplaced in inherited:
            continue
        # An adopted balancer may carry any protocol.
        if port.balanced or names_one_node(port.node) or port in record.ports:
            placed.append(port)
            continue
        matching = [node.name for node in record.nodes if selects(port.node, node.name, node.role)]
        if not matching:
            raise refusal("unknown_node", f"No node can take the port {port}.", f"Add a {port.node} node.")
        placed.append(replace(port, node=earlier[unplaced] if earlier.get(unplaced) in matching else matching[0]))
    return tuple(sorted(placed))


def _fixed_options(spec: ClusterSpec, record: Record) -> Iterator[Problem]:
    first_ports = {port.host_port for node in record.control_planes for port in node.own_ports}
    differences = {
        "subnet": (record.subnet, spec.subnet),
        "api_address": (record.api_address, spec.api_address),
        # An adopted cluster that grew a balancer still answers on its first port.
        "api_port": (record.api_port, None if spec.api_port in first_ports else spec.api_port),
    }
    for option, (current, asked) in differences.items():
        if asked is not None and asked != current:
            yield Problem("fixed_option", f"{option} cannot change from {current} to {asked}.", _REBUILD)


def _checked(record: Record, capabilities: Capabilities) -> Record:
    """Returns the record, or refuses if its ranges, mounts or ports clash with each other."""
    problems = [
        Problem("subnet_clash", f"The subnet {record.subnet} overlaps {inner}, used inside the cluster.", "Change it.")
        for inner in settings.inner_ranges(record, capabilities)
        if not record.generation and not record.adopted and addresses.overlaps(record.subnet, inner)
    ]
    problems += [
        Problem("subnet_clash", f"The ranges {one} and {other}, of pods and Services, overlap.", "Change one of them.")
        for one, other in combinations(settings.inner_ranges(record, capabilities), 2)
        if not record.generation and not record.adopted and addresses.overlaps(one, other)
    ]
    problems += [
        Problem("bad_mount", f"{mount.target} holds the node's own data.", "Mount a path below it instead.")
        for mount in record.mounts
        if mount.target in capabilities.volumes.values()
    ]
    crowded = {
        t for node in record.nodes for t, n in Counter(m.target for m in record.mounts_of(node)).items() if n > 1
    }
    problems += [Problem("bad_mount", f"One node has two mounts at {t}.", "Drop one of them.") for t in sorted(crowded)]
    targets: dict[int, str] = {}
    for port in record.ports:
        if port.clashes_with(record.api_binding):
            problems.append(Problem("port_clash", f"The port {port} takes the API's port.", "Change one of them."))
        if port.balanced and targets.setdefault(port.container_port, port.node) != port.node:
            message = f"Two ports entries lead to port {port.container_port} on different sets of nodes."
            problems.append(Problem("port_clash", message, "Give them the same node selector."))
    if problems:
        raise RefusalError(*problems)
    return record


def image_has_version(image: str, version: str | None) -> bool:
    """Whether the tag is that version; 1.31 matches any 1.31.x."""
    tag = tag_of(image)
    return version is not None and re.match(rf"v?{re.escape(version.replace('+', '-'))}(?![0-9])", tag) is not None


def same_image(one: str, other: str) -> bool:
    """Returns whether two names mean one image. Engines may omit the default registry, or a tag beside a digest."""
    return len({re.sub(r"^(docker\.io/(library/)?|localhost/)|:[^:/@]+(?=@)", "", name) for name in (one, other)}) == 1
