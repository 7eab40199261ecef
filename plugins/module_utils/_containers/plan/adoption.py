"""What must change in another tool's cluster before we can keep our promises about it."""

from __future__ import annotations

from dataclasses import replace

from ..._core.errors import refusal
from ..._model.datastore import SQLITE
from ..model import addresses
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import Record, Task
from .desired_record import unused_addresses


def shifted(record: Record, observed: Observed) -> list[str]:
    """Returns the control planes that the datastore knows at another address."""
    known = _member_addresses(record, observed)
    return [name for name, hosts in known.items() if record.node(name).address not in ("", *hosts)]


def is_misplaced(record: Record, observed: Observed, capabilities: Capabilities) -> bool:
    """Whether a control plane cannot work until addresses have been pinned anew."""
    breaks = record.adopted if capabilities.keeps_addresses else not record.pinned and not observed.datastore.quorum
    return breaks and bool(shifted(record, observed))


def _member_addresses(record: Record, observed: Observed) -> dict[str, tuple[str, ...]]:
    members = {node.name: observed.datastore.member_of(node) for node in record.control_planes}
    return {name: member.hosts for name, member in members.items() if member and member.hosts}


def pinned_record(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with a fixed address for every container, and with the tasks that put them into effect."""
    if capabilities.wraps_nodes and not record.pinned:
        stopped = any(observed.power(node.name) is Power.STOPPED for node in record.control_planes)
        record = record.beginning(Task.LIFT_CORDONS) if stopped else record
    if record.inherited_hosts and not record.pinned:
        record = record.beginning(Task.KEEP_HOST_NAMES)
    return (_pinned_where_known if capabilities.keeps_addresses else _pinned_anywhere)(record, observed, capabilities)


def _pinned_where_known(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Gives each control plane the address that the datastore knows. The rest keep theirs where they can."""
    if addresses.shares_network(record, capabilities) and observed.surroundings.pinnable is False:
        raise refusal(
            "not_adoptable",
            f"The network {record.network} takes no fixed addresses, and {record.name} cannot move to another.",
            "Manage the cluster with its own tool, or create it again.",
        )
    known = {name: hosts[0] for name, hosts in _member_addresses(record, observed).items()}
    for node in record.nodes:
        if node.address and node.address not in known.values():
            known.setdefault(node.name, node.address)
    nodes = tuple(replace(node, address=known.get(node.name, "")) for node in record.nodes)
    record = replace(record, nodes=nodes)
    spare, *free = unused_addresses(record, len(nodes) - len(known) + 1, observed, capabilities)
    for name, address in zip((node.name for node in nodes if not node.address), free):
        record = record.with_node(name, address=address)
    if record.balancer and record.balancer_address in ("", *known.values()):
        record = replace(record, balancer_address=spare)
    return record.beginning(Task.ATTACH, Task.READDRESS_NODES)


def _pinned_anywhere(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Pins every address: on the cluster's network if that takes fixed addresses, else on our own."""
    if not observed.surroundings.pinnable:
        subnet = addresses.choose_subnet(record.name, observed.surroundings, len(record.nodes))
        record = replace(record, network=capabilities.network_name.format(cluster=record.name), subnet=subnet)
        keep = False
    else:
        # Members that swapped addresses get fresh ones: etcd cannot give one member another's peer URL.
        keep = observed.datastore.quorum and not shifted(record, observed)
    moving = [node.name for node in record.nodes if not (keep and node.address)]
    spare, *free = unused_addresses(record, len(moving) + 1, observed, capabilities)
    for name, address in zip(moving, free):
        record = record.with_node(name, address=address)
    if record.balancer and not (keep and record.balancer_address):
        record = replace(record, balancer_address=spare)
    return record.beginning(Task.ATTACH, Task.REPAIR_ADDRESSES)


def with_etcd_and_balancer(record: Record, observed: Observed, capabilities: Capabilities) -> Record:
    """Returns the record with etcd and a balancer, if a cluster that began with one control plane now needs them."""
    if record.datastore == SQLITE and len(record.control_planes) > 1:
        record = record.beginning(Task.MIGRATE_DATASTORE)
    if record.balancer or (len(record.control_planes) == 1 and not any(port.balanced for port in record.ports)):
        return record
    # The control plane's container holds the old port for as long as it exists.
    busy = [record.api_binding, *record.ports, *(port for port, _holder in observed.surroundings.ports)]
    return replace(
        record,
        balancer=capabilities.balancer_name.format(cluster=record.name),
        balancer_address=unused_addresses(record, 1, observed, capabilities)[0],
        api_port=addresses.choose_api_port(record.name, record.api_address, busy),
    ).beginning(Task.MOVE_ENDPOINT)
