"""What is wrong with an observed cluster."""

from __future__ import annotations

from collections.abc import Iterator

from ..._core.errors import Problem, warning
from ..._model import certificates
from ..._model.health import RESTART_REMEDY, START_REMEDY, api_problems, datastore_problems, not_ready
from ..._model.node import Phase
from ..._model.policy import is_outside
from ..._model.programs import STATIC_PODS, Program, problems_of, root_causes
from ..model import balancer_layout, extra_network, podman, registries
from ..model.mounts import hiding_problems
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record
from ..plan import adoption, file_repairs, healing, mount_sources


def state(observed: Observed) -> str:
    """Returns the result's `state`: absent, stopped, started, or partial for anything between."""
    record = observed.record
    if record is None:
        return "partial" if observed.containers or observed.volumes else "absent"
    powers = {observed.power(name) for name in (record.balancer, *(node.name for node in record.nodes)) if name}
    if powers == {Power.STOPPED}:
        return "stopped"
    return "started" if powers == {Power.STARTED} and record.members == record.nodes else "partial"


def problems(observed: Observed) -> list[Problem]:
    record = observed.record
    if record is None:
        if not observed.volumes:
            return []
        message = f"The cluster's containers are gone, but its volumes remain ({', '.join(sorted(observed.volumes))})."
        return [
            Problem(
                "orphaned_data",
                message,
                "Run cluster with recover: true. To delete them, run cluster with state: absent.",
            )
        ]
    damage = [*healing.data_problems(record, observed), *file_repairs.problems(record, observed)]
    found = list(_problems_even_if_stopped(record, observed))
    if state(observed) == "stopped":
        return [*damage, *found]
    if record.balancer and observed.power(record.balancer) is not Power.STARTED:
        found.append(Problem("balancer_down", f"The balancer {record.balancer} is not running.", START_REMEDY))
    found += _forwarder_problems(record, observed)
    found += extra_network.problems(record, observed)
    found += mount_sources.vanished(observed)
    found += registries.problems(record, observed, START_REMEDY)
    causes = _causes(record, observed)
    explained = {(problem.code, problem.node) for problem in causes}
    own = filter(None, (_node_problem(node, observed) for node in record.nodes))
    found = [*damage, *causes, *found, *(problem for problem in own if (problem.code, problem.node) not in explained)]
    # Until a new cluster has members, etcd is not asked.
    if record.control_plane_members or not record.in_phase(Phase.BOOTSTRAPPING):
        found += datastore_problems(observed.datastore)
    if observed.datastore.quorum:
        found += _membership_problems(record, observed)
    found += api_problems(observed.api)
    found += _resolver_problems(observed)
    return found


def _forwarder_problems(record: Record, observed: Observed) -> Iterator[Problem]:
    balancer, name = observed.containers.get(record.balancer or ""), str(record.port_forwarder)
    needed = balancer and balancer.ours and balancer_layout.forwarded(record, observed.engine, balancer.published)
    if needed and observed.power(name) is not Power.STARTED:
        yield Problem("balancer_down", f"{name}, which publishes the cluster's ports, is not running.", START_REMEDY)


def _resolver_problems(observed: Observed) -> Iterator[Problem]:
    """Yields a problem for each running node that should get answers from the engine's resolver, and gets none."""
    for name, service in observed.services.items():
        container = observed.containers.get(name)
        # An engine's default network has no resolver, and a user may have given the node another.
        if service.resolves or not service.running or container is None or container.network in ("bridge", "podman"):
            continue
        if all(mount.target != "/etc/resolv.conf" for mount in container.mounts):
            yield Problem(
                "resolver_down",
                f"The engine's resolver does not answer {name}, so it can pull no image and pods find no outside name.",
                "Install aardvark-dns, let DNS through the firewall, and run cluster with state: restarted."
                if observed.engine.podman
                else "If Docker's firewall-backend is nftables, set it to iptables. Run cluster with state: restarted.",
                name,
            )


def _causes(record: Record, observed: Observed) -> list[Problem]:
    """Returns the problems of the programs that are down. They come first, since the others follow from them."""
    crashing = [c for c in observed.containers.values() if c.role and c.power is Power.RESTARTING]
    said = {program.node: program.fatal_line for program in observed.programs if program.is_service}
    found = [problem for c in crashing for problem in hiding_problems(c.name, c.mounts, said.get(c.name, ""))]
    read, members = {program.node for program in observed.programs}, {node.name for node in record.members}
    unread = [
        Program(component, name, running=False)
        for name, service in observed.services.items()
        for component in service.components_down
        if name not in read
    ]
    for program in root_causes([*observed.programs, *unread]):
        # A node that has lost its data says so itself, and one that is not a member yet need not run everything.
        expected = program.name in STATIC_PODS and program.node in members
        crashed = program.fatal_line or (program.is_service and program.restarts)
        if program.node not in observed.damage and (crashed or expected):
            found += problems_of([program], START_REMEDY)
    return list(dict.fromkeys(found))


def _problems_even_if_stopped(record: Record, observed: Observed) -> Iterator[Problem]:
    if not record.pinned:
        yield warning(
            "unpinned_addresses",
            f"The addresses of {record.name} are not pinned, so a restart can change them and break it.",
            "The first stop, start, restart or node change through this collection pins them, with one restart.",
        )
    for name in adoption.shifted(record, observed):
        message = f"etcd knows {name} at an address that it no longer has."
        remedy = "Run cluster with state: restarted, which repairs that."
        yield Problem("address_shifted", message, remedy, name, "warning" if observed.datastore.quorum else "error")
    # A stopped cluster may have work that is only waiting for its next start.
    if record.recovering_on or (record.unfinished and not observed.stopped):
        tasks = ", ".join(task.value for task in record.unfinished) or "recover"
        yield Problem("unfinished", f"An operation was cut short ({tasks}).", START_REMEDY)
    if record.upgrading_to:
        yield Problem("unfinished", f"The upgrade to {record.upgrading_to} is unfinished.", START_REMEDY)
    yield from record.unfinished_restore()
    yield from certificates.problems(observed.certificates, observed.engine.now, START_REMEDY)
    if observed.engine.podman:
        yield podman.boot_warning(observed.engine)


def _node_problem(node: ContainerNode, observed: Observed) -> Problem | None:
    """Returns the most basic of a node's faults, which explains the others."""
    power, service = observed.power(node.name), observed.services.get(node.name)
    known = observed.kube_node(node.name)
    if node.name in observed.damaged_data:
        return None
    faults = (
        (node.phase is not Phase.MEMBER, "unfinished", f"is still {node.phase.value}", START_REMEDY),
        (power is None, "node_missing", "has no container", START_REMEDY),
        (node.name in observed.damage, "node_wiped", "has lost its data or its configuration", START_REMEDY),
        (power is Power.RESTARTING, "service_down", "keeps crashing", "Read its logs."),
        (power is Power.STOPPED, "node_stopped", "is stopped", START_REMEDY),
        (power is Power.PAUSED, "node_paused", "is paused", START_REMEDY),
        (service is None, "node_unresponsive", "does not run commands in time", RESTART_REMEDY),
        (service is not None and not service.running, "service_down", "is not running Kubernetes", START_REMEDY),
        (node.stale or node.outdated, "unfinished", "has not been restarted with its new settings", START_REMEDY),
        (observed.api is not None and known is None, "node_not_ready", "has no Node", START_REMEDY),
    )
    for applies, code, text, remedy in faults:
        if applies:
            return Problem(code, f"{node.name} {text}.", remedy, node.name)
    return not_ready(node.name, known.not_ready) if known and known.not_ready else None


def _membership_problems(record: Record, observed: Observed) -> Iterator[Problem]:
    """Yields the control planes that etcd lacks, and the Nodes that the record lacks."""
    store = observed.datastore
    for node in record.members:
        if is_outside(observed.view_of(node), store):
            yield Problem("member_missing", f"{node.name} is not part of the cluster's etcd.", START_REMEDY, node.name)
    for name in observed.api.nodes if observed.api else ():
        if not record.has_node(name):
            yield warning("unknown_node", f"The Node {name} has no container here.", "Delete it if it is gone.", name)
