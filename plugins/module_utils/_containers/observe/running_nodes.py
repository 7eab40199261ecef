"""Observing what runs inside a cluster's nodes: services, certificates, the datastore and the API."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from ..._core.deadline import NotYetError, attempt, in_background, in_parallel
from ..._kube import local_data
from ..._kube.readiness import Readiness, Start
from ..._model.datastore import majority
from ..._model.programs import Program
from ..._model.status import Api, Service
from ..distributions.base import Cluster
from ..engine.api_objects import parse_container
from ..model.observed import Container, Damage, Observed, Power
from ..model.record import ContainerNode
from ..plan import healing
from . import disks
from .local_data import paths_with_files

_BOOT_SECONDS = 30
_OBSERVE_SECONDS = 20
_PATIENCE_SECONDS = 45
_SETTLING_SECONDS = 10
# The engine kills a container ten seconds after it was told to stop it.
_SHUTDOWN_SECONDS = 15


def observe_inside(
    cluster: Cluster, observed: Observed, *, patient: bool = False, leaving: Collection[str] = ()
) -> Observed:
    """Adds what the nodes say to what the engine says.

    `patient` waits out an election or an API server's start. The `leaving` nodes are searched for local data.
    """
    found = _observe_once(cluster, observed, patient=patient, leaving=leaving)
    containers = _after_shutdowns(cluster, found)
    if containers == observed.containers:
        return found
    return _observe_once(cluster, replace(observed, containers=containers), patient=patient, leaving=leaving)


def _after_shutdowns(cluster: Cluster, observed: Observed) -> dict[str, Container]:
    """Waits for the nodes that are shutting down, and returns the containers with the new state of those that have.

    The engine goes on with a stop whose task was killed. Until it ends, the node is listed as running, but starts no
    service and may have unmounted its volumes, which would look like lost files and data.
    """

    def after_shutdown(before: Container) -> Container | None:
        service, deadline = observed.services.get(before.name), cluster.deadline.within(_SHUTDOWN_SECONDS)

        def ended() -> Container:
            data = cluster.machine(before.name).inspect(deadline)
            now = parse_container(data, before.role) if data else before
            after = replace(before, power=now.power, started_at=now.started_at)
            if data and service and after == before:
                raise NotYetError("it is shutting down")
            return after

        return attempt(lambda: deadline.poll(ended, f"{before.name} to stop"))

    running = [node.name for node in cluster.record.nodes if observed.power(node.name) is Power.STARTED]
    # One that did not answer may have stopped just then.
    suspects = [name for name in running if name not in observed.services or observed.services[name].stopping]
    found = in_parallel(after_shutdown, [observed.containers[name] for name in suspects])
    return {**observed.containers, **{container.name: container for container in found if container}}


def _observe_once(cluster: Cluster, observed: Observed, *, patient: bool, leaving: Collection[str]) -> Observed:
    running = [node.name for node in cluster.record.nodes if observed.power(node.name) is Power.STARTED]
    booting = [name for name in running if observed.engine.now - observed.containers[name].started_at < _BOOT_SECONDS]

    def await_boot(name: str) -> None:
        attempt(lambda: cluster.distribution.await_boot(cluster.machine(name), cluster.deadline.within(_BOOT_SECONDS)))

    with cluster.engine.shells.kept():
        in_parallel(await_boot, booting)
        services = in_background(lambda: _with_services(cluster, observed, running))

        def read() -> dict[str, disks.Disk]:
            # By then each node that can be entered has a shell open.
            wait([services])
            return disks.read_disks(cluster, observed.containers)

        on_disks = in_background(read)
        found = _with_control_plane(cluster, services, running, patient=patient, leaving=leaving)
        return disks.with_disks(_with_programs(cluster, found), on_disks.result())


def _with_programs(cluster: Cluster, observed: Observed) -> Observed:
    """Adds the status of each node's programs, if anything is wrong that one of them may explain."""
    names = [node.name for node in cluster.record.nodes if observed.power(node.name) is Power.RESTARTING]
    names += observed.services
    services_work = all(service.running and not service.components_down for service in observed.services.values())
    usable = observed.api is not None and not observed.api.not_usable and all(map(observed.is_ready, names))
    members = observed.datastore.members
    if services_work and usable and members and all(member.healthy for member in members):
        return observed

    def judged(program: Program) -> Program:
        service = observed.services.get(program.node)
        # A node without a service was between two runs a moment ago.
        just_started = service is None or observed.engine.now - service.started_at < _SETTLING_SECONDS
        # A service in a crash loop runs for much of the time.
        crashing = program.is_service and program.has_own_fault and just_started
        return replace(program, running=False) if crashing else program

    return replace(observed, programs=tuple(map(judged, cluster.programs(names))))


def _with_control_plane(
    cluster: Cluster, services: Future[Observed], running: Sequence[str], *, patient: bool, leaving: Collection[str]
) -> Observed:
    record, deadline = cluster.record, cluster.deadline
    voters = [node.name for node in record.control_plane_members]
    up = len(set(voters).intersection(running))
    if not up:
        return services.result()
    etcd = cluster.etcd()
    patient = patient and not record.restoring and up >= majority(len(voters))
    datastore = in_background(lambda: etcd.observe_when_stable(deadline) if patient else etcd.observe(deadline))

    def read_api() -> Api:
        kube = cluster.find_api()
        expect = cluster.distribution.expectations(record, kube, deadline.within(_OBSERVE_SECONDS))
        starts = starts_of(services.result().containers, services.result().services)
        api = Readiness(kube, expect, starts, deadline.within(_OBSERVE_SECONDS)).summary()
        return replace(api, local_data=local_data.in_cluster(kube, deadline)) if leaving else api

    if patient and datastore.result().quorum:
        api = attempt(lambda: deadline.within(_PATIENCE_SECONDS).poll(read_api, "the API"))
    else:
        api = attempt(read_api)
    # Otherwise running out of time would be reported as a cluster that does not answer.
    deadline.check(f"the state of {record.name}")
    observed = replace(services.result(), datastore=datastore.result(), api=api)
    return _with_local_data(cluster, observed, leaving)


def _with_local_data(cluster: Cluster, observed: Observed, leaving: Collection[str]) -> Observed:
    """Adds the paths that hold local data on the nodes that are to be removed."""
    data = observed.api.local_data if observed.api else ()
    nodes = [node for node in cluster.record.nodes if data and node.name in leaving]
    found = {node.name: attempt(partial(paths_with_files, cluster, node, data)) for node in nodes}
    return replace(observed, paths_with_files={name: paths for name, paths in found.items() if paths is not None})


def _with_services(cluster: Cluster, observed: Observed, running: Sequence[str]) -> Observed:
    observed = replace(observed, services=cluster.services(running))
    suspects = healing.nodes_to_examine(cluster.record, observed)

    def examine(node: ContainerNode) -> Damage | None:
        deadline = cluster.deadline.within(_OBSERVE_SECONDS)
        return attempt(lambda: cluster.distribution.damage(cluster.machine(node.name), node, deadline))

    damage = {node.name: found for node, found in zip(suspects, in_parallel(examine, suspects)) if found}
    return replace(observed, damage=damage)


def starts_of(containers: Mapping[str, Container], services: Mapping[str, Service]) -> dict[str, Start]:
    """Returns when each node's container and service started, by which a restart is noticed."""
    return {name: Start(containers[name].started_at, service.started_at) for name, service in services.items()}
