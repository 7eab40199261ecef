"""Plans the control planes' keepalived, which keeps one address on a control plane whose API server is ready."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network, ip_interface, ip_network

from ..._core.errors import Problem, refusal, warning
from ..._model.node import Role
from ..model.fleet import Fleet, addresses_of
from ..model.host import FleetHost, Membership
from ..model.keepalived import VIRTUAL_ADDRESS, KeepalivedSettings
from ..model.step import Step
from ..model.system_facts import VRRP
from ..model.virtual_address import CODE, recorded_address, serving
from ..preflight.needs import Needs, PortNeed
from . import steps
from .fleet_plan import FleetPlan, step_for

_VARIABLE = "evenkeel_virtual_address"


def desired_address(fleet: Fleet) -> str:
    """Returns the virtual address that the cluster is to have, or "": that of the variables, or else the one it has."""
    given = (host for host in fleet.hosts if host.spec and VIRTUAL_ADDRESS in host.spec.settings)
    asked = {str(host.spec.settings[VIRTUAL_ADDRESS]): host.host for host in given if host.spec}
    if len(asked) > 1:
        listed = " and ".join(f"{address or 'empty'} for {host}" for address, host in asked.items())
        raise refusal("bad_variable", f"{_VARIABLE} is {listed}.", f"Give all hosts of {fleet.name} the same one.")
    return next(iter(asked), recorded_address(fleet))


def with_shared_address(fleet: Fleet) -> Fleet:
    """Returns the fleet with the cluster's virtual address in the spec of every control plane."""
    address = desired_address(fleet)

    def given(host: FleetHost) -> FleetHost:
        had_one = host.record is not None and VIRTUAL_ADDRESS in host.record.settings
        if host.spec is None or not host.is_control_plane or not (address or had_one):
            return host
        return replace(host, spec=replace(host.spec, settings={**host.spec.settings, VIRTUAL_ADDRESS: address}))

    return replace(fleet, hosts=tuple(map(given, fleet.hosts)))


def with_vrrp(needs: Needs, fleet: Fleet) -> Needs:
    """Returns the needs with that of keepalived's own traffic, if the cluster is to have a virtual address."""
    vrrp = PortNeed(0, VRRP, (Role.CONTROL_PLANE,), (Role.CONTROL_PLANE,))
    return replace(needs, ports=(*needs.ports, vrrp)) if desired_address(fleet) else needs


def problems(fleet: Fleet, needs: Needs) -> Iterator[Problem]:
    """Yields the reasons why the control planes cannot be given the virtual address."""
    address = desired_address(fleet)
    yield from _partial_change(fleet, address)
    if not address:
        return
    said, other = f"The virtual address {address}", "Choose a free address in the control planes' subnet."
    for host in fleet.hosts:
        if address in addresses_of(host):
            yield Problem(CODE, f"{said} is one of {host.host}'s own.", other, host.name)
            return
    for text in (text for text in needs.ranges if IPv4Address(address) in ip_network(text, strict=False)):
        yield Problem(CODE, f"{said} is in {text}, which is for pods or Services.", other)
    lacking = [host for host in _participants(fleet) if host.managed and host not in serving(fleet, address)]
    for host in lacking:
        subnet = _subnet(host)
        if subnet and not subnet[0] < IPv4Address(address) < subnet[-1]:
            message = f"{said} is not a host's address in {subnet}, which is the subnet of {host.host}."
            yield Problem(CODE, message, other, host.name)
    # A control plane that does not answer Ansible may be what answers there.
    could_be_ours = serving(fleet, address) or address == recorded_address(fleet) or _has_unreachable_server(fleet)
    owner = next((host.facts.address_owner for host in lacking if host.facts and host.facts.address_owner), "")
    if owner and not could_be_ours:
        yield Problem(CODE, f"{said} is in use, by the machine with the MAC address {owner}.", other)


def converge(plan: FleetPlan, fleet: Fleet) -> None:
    """Adds the waves that set up, correct or remove keepalived. They come once all control planes have joined."""
    address, hosts = desired_address(fleet), _participants(fleet)
    going = [host for host in fleet.hosts if host.managed and host.keepalived and not (address and host in hosts)]
    plan.together(step_for(host, steps.RemoveKeepalived(), critical=False) for host in going)
    if not address:
        return
    nodes = fleet.view.api.nodes.values() if fleet.view.api else ()
    addresses = {node.name: node.address for node in nodes if node.role is Role.CONTROL_PLANE and node.address}
    addresses.update((host.name, host.address) for host in hosts)
    desired = {host.host: _settings(host, fleet, address, set(addresses.values())) for host in hosts}
    outside = [host for host in hosts if not host.managed and _changes(host, desired[host.host])]
    for host in outside:
        message = f"The keepalived of {host.host} needs a change, and this run may not make it."
        plan.warnings.append(warning(CODE, message, "Run evenkeel.kube.site on all control planes.", host.name))
    # A node that the holder does not send to would take the address as well.
    peers = [host.keepalived.settings.peers for host in outside if host.keepalived and host.keepalived.settings]
    heard = [host for host in hosts if host.managed and all(host.address in listed for listed in peers)]
    _configure(plan, heard, desired)


def drop_peers(plan: FleetPlan, fleet: Fleet, going: Sequence[FleetHost]) -> None:
    """Adds the waves that take the control planes which have been removed out of the others' keepalived."""
    gone, desired = {host.address for host in going}, {}
    staying = [host for host in fleet.servers if host.managed and host.address not in gone]
    for host in staying:
        if own := host.keepalived and host.keepalived.settings:
            desired[host.host] = replace(own, peers=tuple(peer for peer in own.peers if peer not in gone))
    _configure(plan, [host for host in staying if host.host in desired], desired)


def _configure(plan: FleetPlan, hosts: Sequence[FleetHost], desired: Mapping[str, KeepalivedSettings]) -> None:
    def step(host: FleetHost) -> Step:
        settings, family = desired[host.host], host.facts.system.family if host.facts else ""
        return step_for(host, steps.ConfigureKeepalived(settings, family), critical=False, why=_changes(host, settings))

    changing = [host for host in hosts if _changes(host, desired[host.host])]
    # Those that run must know a new peer before it starts.
    running = [host for host in changing if host.keepalived and host.keepalived.running and not host.is_new]
    plan.together(map(step, running))
    plan.together(step(host) for host in changing if host not in running)
    plan.together(step_for(host, steps.AwaitVirtualAddress(), critical=False) for host in changing)


def _changes(host: FleetHost, desired: KeepalivedSettings) -> tuple[str, ...]:
    """Returns why the host's keepalived must be set up, if it must."""
    found = host.keepalived
    if found is None or host.is_new:
        return (desired.address,)
    if found.settings is None or not found.intact:
        return ("its files differ",)
    differing = (name.replace("_", " ") for name, value in vars(found.settings).items() if vars(desired)[name] != value)
    return (*differing, *(() if found.running else ("it is not running",)))


def _settings(host: FleetHost, fleet: Fleet, address: str, control_planes: set[str]) -> KeepalivedSettings:
    ports = (other.installation.api_port for other in (host, *fleet.servers) if other.installation)
    return KeepalivedSettings(
        address=address,
        source=host.address,
        interface=host.facts.system.interfaces.get(host.address, "") if host.facts else "",
        api_port=next(filter(None, ports), 0),
        peers=tuple(sorted(control_planes - {host.address})),
    )


def _participants(fleet: Fleet) -> list[FleetHost]:
    """Returns the control planes that answer, and that are members or about to be."""
    return [h for h in fleet.control_planes if h.membership is Membership.MEMBER or (h.managed and h.is_new)]


def _partial_change(fleet: Fleet, address: str) -> Iterator[Problem]:
    """Yields a problem if the address would be added, changed or removed while a control plane is outside the run."""
    before = recorded_address(fleet)
    for host in fleet.control_planes if address != before else ():
        said = f"{_VARIABLE} changes for all control planes at once, and {host.host}"
        if host.membership is Membership.MEMBER and not host.managed:
            yield Problem("outside_limit", f"{said} is outside this run.", "Include it.", host.name)
        elif host.membership is Membership.UNREACHABLE and before:
            # It would take the former address, once no other advertises that.
            yield Problem("servers_unreachable", f"{said} does not answer.", "Bring it back, or remove it.", host.name)


def _has_unreachable_server(fleet: Fleet) -> bool:
    return any(host.membership is Membership.UNREACHABLE for host in fleet.control_planes)


def _subnet(host: FleetHost) -> IPv4Network | None:
    own = (ip_interface(entry) for entry in (host.facts.system.addresses if host.facts else ()))
    return next((IPv4Network(entry.network) for entry in own if str(entry.ip) == host.address), None)
