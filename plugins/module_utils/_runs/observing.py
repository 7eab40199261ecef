"""Looking inside a cluster's running nodes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

from .._distributions.base import Cluster
from .._machines.deadline import attempt, in_background, in_parallel
from .._plan.datastore import majority
from .._plan.observed import Api, Container, Observed, Power, Service
from .._plan.record import Phase
from .._services import nodes
from .._services.readiness import Readiness, Start

_BOOT_SECONDS = 30
_LOOK_SECONDS = 20
_PATIENCE_SECONDS = 45


def observe_inside(
    cluster: Cluster, observed: Observed, *, patient: bool = False, leaving: Collection[str] = ()
) -> Observed:
    """`patient` sits out an election or an API server's start. Local data is looked for on the `leaving` nodes."""
    record, deadline = cluster.record, cluster.deadline
    running = [node.name for node in record.nodes if observed.power(node.name) is Power.STARTED]
    booting = [name for name in running if observed.engine.now - observed.containers[name].started_at < _BOOT_SECONDS]

    def await_boot(name: str) -> None:
        attempt(lambda: cluster.distribution.await_boot(cluster.machine(name), deadline.within(_BOOT_SECONDS)))

    in_parallel(await_boot, booting)
    voters = [node.name for node in record.in_phase(Phase.MEMBER) if node.is_control_plane]
    up = len(set(voters).intersection(running))
    if not up:
        return replace(observed, services=cluster.services(running))
    etcd = cluster.etcd()
    patient = patient and up >= majority(len(voters))
    datastore = in_background(lambda: etcd.settled(deadline) if patient else etcd.observe(deadline))
    services = cluster.services(running)
    starts = starts_of(observed.containers, services)

    def look() -> Api:
        kube = cluster.find_api()
        expect = cluster.distribution.expectations(record, kube, deadline.within(_LOOK_SECONDS))
        api = Readiness(kube, expect, starts, deadline.within(_LOOK_SECONDS)).summary()
        holders = {
            name: replace(node, local_volumes=nodes.local_volumes(kube, name, deadline))
            for name, node in api.nodes.items()
            if name in leaving
        }
        return replace(api, nodes={**api.nodes, **holders})

    if patient and datastore.result().quorum:
        api = attempt(lambda: deadline.within(_PATIENCE_SECONDS).poll(look, "the API"))
    else:
        api = attempt(look)
    # Otherwise running out of time would be reported as a cluster that does not answer.
    deadline.check(f"the state of {record.name}")
    return replace(observed, services=services, datastore=datastore.result(), api=api)


def starts_of(containers: Mapping[str, Container], services: Mapping[str, Service]) -> dict[str, Start]:
    return {name: Start(containers[name].started_at, service.started_at) for name, service in services.items()}
