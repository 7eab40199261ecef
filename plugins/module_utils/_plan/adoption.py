"""What must change in another tool's cluster before we can keep our promises about it."""

from __future__ import annotations

from dataclasses import replace

from . import addresses
from .intent import unused_addresses
from .observed import Observed, Power
from .record import Record, Task
from .traits import Traits


def shifted(record: Record, observed: Observed) -> list[str]:
    """The running control planes that the datastore knows at another address."""
    members = {node.name: observed.datastore.member_of(node) for node in record.control_planes}
    return [
        name
        for name, member in members.items()
        if member and observed.power(name) is Power.STARTED and record.node(name).address not in member.hosts
    ]


def pinned_record(record: Record, observed: Observed, traits: Traits) -> Record:
    """Pins every address: on the cluster's network if that takes fixed addresses, else on our own."""
    if not observed.surroundings.pinnable:
        subnet = addresses.choose_subnet(record.name, observed.surroundings, len(record.nodes))
        record = replace(record, network=traits.network_name.format(cluster=record.name), subnet=subnet)
        keep = False
    else:
        # Members that swapped addresses get fresh ones: etcd cannot give one member another's peer URL.
        keep = observed.datastore.quorum and not shifted(record, observed)
    moving = [node.name for node in record.nodes if not (keep and node.address)]
    spare, *free = unused_addresses(record, len(moving) + 1, observed, traits)
    for name, address in zip(moving, free):
        record = record.with_node(name, address=address)
    if record.balancer and not (keep and record.balancer_address):
        record = replace(record, balancer_address=spare)
    return record.beginning(Task.ATTACH, Task.REPAIR_ADDRESSES)


def with_balancer(record: Record, observed: Observed, traits: Traits) -> Record:
    """A cluster born with one control plane gets a balancer when it first needs one."""
    if record.balancer or (len(record.control_planes) == 1 and not any(port.balanced for port in record.ports)):
        return record
    # The control plane's container holds the old port for as long as it exists.
    busy = [record.api_binding, *record.ports, *(port for port, _holder in observed.surroundings.ports)]
    return replace(
        record,
        balancer=traits.balancer_name.format(cluster=record.name),
        balancer_address=unused_addresses(record, 1, observed, traits)[0],
        api_port=addresses.choose_api_port(record.name, record.api_address, busy),
    ).beginning(Task.MOVE_ENDPOINT)
