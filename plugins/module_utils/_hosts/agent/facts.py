"""Gathers the facts about the host that runs the task and, on a control plane, about its cluster."""

from __future__ import annotations

import socket
import ssl
from dataclasses import replace
from urllib.parse import urlsplit

from ..._core.codec import Data
from ..._core.deadline import Deadline, attempt, in_background
from ..._core.errors import KubeError
from ..._kube import local_data
from ..._model.node import Role
from ..._model.programs import COREDNS, Program
from ..._model.status import Api
from ..distributions.table import TRACES, host_distribution
from ..model.facts import HostFacts, Installation, Offer, View
from ..model.keepalived import KEEPALIVED_CONFIG, KEEPALIVED_UNIT_FILE
from ..model.system_facts import SystemFacts
from ..system.facts import gather_system_facts
from ..system.host import Host
from .local_node import (
    LocalNode,
    read_given_up,
    read_record,
    read_restore_progress,
    read_upgrade_progress,
    read_working_settings,
    staged_files,
)

_OBSERVE_SECONDS = 20
_ENDPOINT_SECONDS = 3
_PROGRAMS_SECONDS = 8
_OTHERS = {
    "kubeadm's Kubernetes": ("/etc/kubernetes/kubelet.conf",),
    "RKE2": ("/var/lib/rancher/rke2/agent/kubelet.kubeconfig",),
    "k0s": ("/var/lib/k0s/kubelet.conf",),
}


def gather_facts(
    host: Host,
    name: str,
    deadline: Deadline,
    endpoint: str = "",
    virtual_address: str = "",
    *,
    with_local_data: bool = False,
) -> HostFacts:
    """Gathers this host's facts. `name` is the distribution's; any other stands for a host with only an engine."""
    if name not in TRACES:
        return HostFacts(gather_system_facts(host, deadline))
    local = LocalNode(host_distribution(name)(host, deadline))
    system = in_background(lambda: gather_system_facts(host, deadline))
    found = local.distribution.installation()
    traces = {**_OTHERS, **{other: paths for other, paths in TRACES.items() if other != name}}
    serves = found is not None and found.role is Role.CONTROL_PLANE and found.whole
    record = read_record(host)
    working = read_working_settings(host, record)
    view = _view(local, with_local_data=with_local_data) if serves else None
    facts = HostFacts(
        view=view,
        programs=_unit_programs(local, found, view) if found else (),
        system=system.result(),
        record=record,
        working_settings=working.kept if working else None,
        installation=found,
        conflicting_distribution=next((other for other, paths in traces.items() if any(map(host.has, paths))), ""),
        staged=staged_files(host),
        endpoint_answers=bool(endpoint) and found is None and _speaks_tls(endpoint, deadline),
        restore=read_restore_progress(host),
        upgrade=read_upgrade_progress(host),
        given_up=read_given_up(host),
    )
    return _with_keepalived(facts, host, virtual_address, deadline)


def _with_keepalived(facts: HostFacts, host: Host, asked: str, deadline: Deadline) -> HostFacts:
    """Adds the state of keepalived, and whether another machine has the virtual address that is `asked` for."""
    if not asked and not any(map(host.has, (KEEPALIVED_UNIT_FILE, KEEPALIVED_CONFIG))):
        return facts
    # A cluster without a virtual address would have to compile it.
    from ..system import keepalived

    found = keepalived.observe(host, list(facts.system.interfaces), deadline)
    own = found.address if found else ""
    owner = keepalived.owner_of(host, asked, deadline) if asked not in ("", own) else ""
    return replace(facts, system=_without_address(facts.system, own), keepalived=found, address_owner=owner)


def _without_address(system: SystemFacts, virtual: str) -> SystemFacts:
    """Returns the facts without the virtual address, which must never be taken for one of the host's own."""
    return replace(
        system,
        addresses=tuple(entry for entry in system.addresses if entry.partition("/")[0] != virtual),
        interfaces={address: name for address, name in system.interfaces.items() if address != virtual},
    )


def with_offer(facts: HostFacts, host: Host, inquiry: Data | None, deadline: Deadline) -> HostFacts:
    """Adds the version that the host's channel names now, if the controller has asked for it."""
    if inquiry is None or facts.installation is None:
        return facts
    distribution = host_distribution(facts.installation.distribution)(host, deadline)
    try:
        offer = Offer(distribution.channel_version(inquiry, facts.record.settings if facts.record else {}))
    except KubeError as error:
        offer = Offer(failure=str(error))
    return replace(facts, offer=offer)


def _unit_programs(local: LocalNode, found: Installation, view: View | None) -> tuple[Program, ...]:
    service = found.service
    if service.running and not service.restarts and not found.faults and (view is None or view.api):
        return ()
    # A run that finds nothing wrong would have to compile it.
    from ..distributions.programs import unit_programs

    name, deadline = found.name or local.host.hostname(), local.deadline.within(_PROGRAMS_SECONDS)
    return tuple(attempt(lambda: unit_programs(local.distribution.units(), name, deadline)) or ())


def _addon_programs(local: LocalNode, api: Api | None) -> tuple[Program, ...]:
    if api is None or not (api.not_usable or any(node.not_ready for node in api.nodes.values())):
        return ()
    # A run that finds nothing wrong would have to compile it.
    from ..._diagnostics.addon_programs import addon_programs

    found = attempt(lambda: addon_programs(local.admin, local.deadline.within(_PROGRAMS_SECONDS))) or ()
    # One CoreDNS that works is enough.
    return tuple(program for program in found if not program.running and (program.name != COREDNS or api.not_usable))


def _view(local: LocalNode, *, with_local_data: bool) -> View:
    # A worker would have to compile them.
    from ..._kube.readiness import Readiness
    from . import saved_labels

    distribution, deadline = local.distribution, local.deadline.within(_OBSERVE_SECONDS)
    store = in_background(lambda: distribution.store().observe(deadline))
    kubeconfig = local.host.read(distribution.admin_kubeconfig()) or ""
    try:
        readiness = Readiness(local.admin, local.expectations(deadline), None, deadline)
        api = readiness.summary()
        labelled = {name: node.labels_and_taints for name, node in api.nodes.items()}
        saved = saved_labels.read(local.admin, labelled, deadline)
        if with_local_data:
            api = replace(api, local_data=local_data.in_cluster(local.admin, deadline))
        view = View(api=api, leases=readiness.renewals(), addons=distribution.addons(local.admin), saved_labels=saved)
        view = replace(view, ignores_rbac=distribution.ignores_rbac(local.admin, view.addons))
    except KubeError:
        view = View()
    seen = attempt(store.result) or view.datastore
    if view.api and seen.members and not seen.quorum:
        # The API has outwaited an election that the first question to the datastore ran into.
        later = attempt(lambda: distribution.store().observe_when_stable(local.deadline.within(_OBSERVE_SECONDS)))
        seen = later if later and later.quorum else seen
    if seen.members and not seen.quorum:
        view = replace(view, log_position=attempt(lambda: distribution.recovery().log_position()) or ())
    return replace(view, datastore=seen, kubeconfig=kubeconfig, programs=_addon_programs(local, view.api))


def _speaks_tls(endpoint: str, deadline: Deadline) -> bool:
    """Returns whether the endpoint completes a TLS handshake.

    A balancer with nothing behind it accepts connections too.
    """
    url, context = urlsplit(f"//{endpoint}"), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

    def shake_hands() -> bool:
        try:
            with socket.create_connection((url.hostname, url.port or 0), _ENDPOINT_SECONDS) as connection:
                context.wrap_socket(connection).close()
        except OSError:
            return False
        return True

    return bool(attempt(lambda: deadline.within(_ENDPOINT_SECONDS).call(shake_hands, endpoint)))
