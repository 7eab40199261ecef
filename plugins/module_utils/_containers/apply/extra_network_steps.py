"""Connecting nodes to the network that the option `network` names, and disconnecting them."""

from __future__ import annotations

from ..distributions.base import Cluster
from ..engine.machine import Machine
from ..observe.records import Recorder


def connect(cluster: Cluster, recorder: Recorder, name: str) -> None:
    """Connects a running node. That is recorded first, so that a killed run leaves no connection unaccounted for."""
    machine, network = cluster.machine(name), cluster.record.extra_network
    cluster.distribution.prepare_for_extra_network(machine, cluster.deadline)
    recorder.save(lambda record: record.with_node(name, extra_network=network))
    if not _is_on(machine, network, cluster):
        machine.enter(network, (), cluster.deadline)


def disconnect(cluster: Cluster, recorder: Recorder, name: str) -> None:
    machine, network = cluster.machine(name), cluster.record.node(name).extra_network
    if _is_on(machine, network, cluster):
        machine.leave(network, cluster.deadline)
    recorder.save(lambda record: record.with_node(name, extra_network=""))


def _is_on(machine: Machine, network: str, cluster: Cluster) -> bool:
    data = machine.inspect(cluster.deadline)
    return data is not None and network in (data["NetworkSettings"]["Networks"] or ())
