"""Waits for this host's node and, on a control plane, for the cluster."""

from __future__ import annotations

import socket
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..._core.deadline import Deadline, NotYetError, attempt
from ..._core.errors import DeadlineError, KubeError, RefusalError, ReplanError
from ..._core.times import parse_time
from ..._kube.api import SYSTEM, ApiError
from ..._kube.datastore_client import DatastoreClient
from ..._kube.dns import client
from ..._kube.dns.coredns import CoreDns
from ..._kube.dns.corefile import parse_corefile
from ..._kube.leaders import release_dead_leaders
from ..._kube.node_leases import LEASES
from ..._kube.nodes import NODES
from ..._kube.pulls import PullWatch
from ..._kube.readiness import Readiness, Start
from ..._kube.webhooks import WebhookWatch
from ..._model.datastore import EXTERNAL, SPACE_ALARM, Datastore, majority
from ..._model.health import datastore_unreachable, no_quorum, over_quota
from ..._model.node import Node, Phase
from ..._model.programs import GONE_SECONDS, ProgramError
from ..._model.status import Service
from ..._model.versions import numbers
from ..model.fleet import STALE_LEASE
from ..model.health import SITE
from ..model.record import Stage
from ..model.step import DnsQuery
from ..plan.refusals import RECOVER
from ..plan.steps import AwaitReady
from .local_node import LocalNode, read_record, read_restore_progress
from .watching import watching_node

_NOT_YET_IN = (Phase.BOOTSTRAPPING, Phase.JOINING)
_ATTEMPT_SECONDS = 15
_LOG_SECONDS = 5
_DNS_SECONDS = 3
# An external datastore may be failing over, and a host that has just booted may lack its route to it.
_UNREACHABLE_SECONDS = 20


def await_service(local: LocalNode, node: Node, meanwhile: Callable[[], None] = lambda: None) -> Service:
    """Waits until the node's datastore member and API work, and its kubelet has renewed its Lease.

    `meanwhile` is called between the two. If one of the node's units keeps crashing or stays down, it raises a
    ProgramError. One sight of a failed unit is not enough, since MicroK8s restarts its own units after a join.
    """
    deadline, unit, quorum = local.deadline, local.distribution.unit(), _QuorumWait()
    first = unit.state(deadline).service
    record, progress = read_record(local.host), read_restore_progress(local.host)
    settled = (record is None or record.phase not in _NOT_YET_IN) and not (
        progress and progress.stage is Stage.REPLACED
    )

    def works() -> Service:
        state = unit.state(deadline)
        if state.failed:
            _check_whole(local, node, settled=settled)
        if not state.service.running:
            raise NotYetError(f"{unit.name} is not running")
        patience = deadline.within(_ATTEMPT_SECONDS)
        if node.is_control_plane:
            store = quorum.check(local.distribution.store(), patience)
            _check_member(store, node, settled=settled)
            local.admin.check_ready(patience)
        meanwhile()
        _check_kubelet(local, node, state.service, patience)
        return state.service

    try:
        with watching_node(local, node.name, has_quorum=lambda: quorum.reached):
            service = deadline.poll(works, f"{node.name} to work", 1)
    except ProgramError as error:
        _check_whole(local, node, settled=settled)
        # Without quorum the API server times out and ends, which is no fault of this node.
        if quorum.lost and not any(program.has_own_fault for program in error.programs):
            raise quorum.lost from error
        raise
    except DeadlineError as error:
        # Nothing has crashed, but a program may be logging the error at which it is stuck.
        log = attempt(lambda: unit.log(deadline.overtime(_LOG_SECONDS), first.started_at))
        raise KubeError(f"{error}\nThe log of {unit.name} says:\n{log or 'nothing'}") from error
    if node.is_control_plane:
        # Its controllers live in the process that has just started.
        boots = {local.host.hostname(): int(service.started_at)}
        attempt(lambda: release_dead_leaders(local.admin, boots, deadline.within(_ATTEMPT_SECONDS)))
    return service


class _QuorumWait:
    """Ends a wait for quorum when this host's member is up and too many of the others stay down.

    It asks for a new plan, since only the controller knows whether they are off, have crashed, or are slow to start.
    """

    def __init__(self) -> None:
        self._patience: Deadline | None = None
        # The error to end with, while too few voters answer.
        self.lost: KubeError | None = None
        # Whether the last observation showed quorum.
        self.reached = False

    def check(self, datastore: DatastoreClient, deadline: Deadline) -> Datastore:
        """Returns the datastore if it has quorum."""
        store = datastore.observe(deadline)
        self.reached = store.quorum
        up = [member for member in store.voters if member.healthy or member.leaderless]
        if store.unreachable:
            self._patience = self._patience or Deadline(_UNREACHABLE_SECONDS)
            self.lost = RefusalError(datastore_unreachable(store.unreachable))
            raise NotYetError(str(self.lost)) if self._patience.remaining else self.lost
        if 0 < len(up) < majority(len(store.voters)):
            self._patience = self._patience or Deadline(GONE_SECONDS)
            problem = no_quorum(store, RECOVER)
            self.lost = ReplanError(str(problem), [problem])
            if not self._patience.remaining:
                raise self.lost
        elif up or store.type == EXTERNAL:
            self._patience, self.lost = None, None
        if not store.quorum:
            raise NotYetError(f"no quorum; {store.describe_quorum() if store.members else datastore.last_error}")
        return store


def _check_whole(local: LocalNode, node: Node, *, settled: bool) -> None:
    """Asks for a new plan if a member does not start because it lacks its data or its identity."""
    found = local.distribution.installation() if settled else None
    if found and not found.whole:
        raise ReplanError(f"{node.name} has lost its membership.")


def _check_member(store: Datastore, node: Node, *, settled: bool) -> None:
    if store.type == EXTERNAL:
        return
    member = store.member_of(node)
    if member is None and settled:
        raise ReplanError(f"{node.name} is no longer a member of {store.type}.")
    if member is None or not member.healthy or member in store.unpromoted:
        raise NotYetError(f"it is not a working member of {store.type}")
    if SPACE_ALARM in store.alarms:
        problem = over_quota(SITE)
        raise ReplanError(str(problem), [problem])
    if store.alarms:
        raise KubeError(f"{store.type} has raised the alarm {store.alarms[0]}.")


def _check_kubelet(local: LocalNode, node: Node, service: Service, deadline: Deadline) -> None:
    try:
        registered = local.kubelet.request_once("GET", f"{NODES}/{node.name}", deadline)
        lease = local.kubelet.request_once("GET", f"{LEASES}/{node.name}", deadline)
    except ApiError as error:
        raise NotYetError(f"for its kubelet, {error}") from error
    if registered is None:
        raise NotYetError("its Node has not registered")
    renewed = (lease or {}).get("spec", {}).get("renewTime")
    if not renewed or parse_time(renewed) < service.started_at:
        raise NotYetError(STALE_LEASE)


def await_version(local: LocalNode, node: Node) -> None:
    """Waits until the Node shows the version that is installed."""
    found = local.distribution.installation()

    def shown() -> None:
        known = local.kubelet.request_once("GET", f"{NODES}/{node.name}", local.deadline) or {}
        version = known.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
        if found and numbers(version) != numbers(found.version):
            raise NotYetError(f"it is at {version}, and {found.version} is installed")

    local.deadline.poll(shown, f"the Node {node.name} to show its new version", 1)


def await_ready(local: LocalNode, args: AwaitReady) -> DnsQuery:
    """Waits until the nodes are ready and the cluster is usable. Returns where hosts should ask DNS, and for what."""
    deadline, kube = local.deadline, local.admin
    starts = {name: Start(int(booted), started) for name, (booted, started) in args.starts.items()}
    webhooks, pulls = WebhookWatch(), PullWatch()

    def ready() -> list[str]:
        patience = deadline.within(_ATTEMPT_SECONDS)
        expect = local.expectations(patience, args.dns)
        if args.trust_others:
            others = Readiness(kube, expect, None, patience).summary().nodes.values()
            starts.update({node.name: Start(0, 0) for node in others if not node.not_ready and node.name not in starts})
        readiness = Readiness(kube, expect, starts, patience)
        webhooks.check(lambda: readiness.blocking_webhooks(list(args.awaited.values())))
        pulls.check(lambda: readiness.blocking_pulls(list(args.awaited.values()), dns=not args.nodes_only))
        for name in args.awaited.values():
            reason = readiness.why_not_ready(name)
            if reason:
                raise NotYetError(f"{name} is not ready: {reason}")
        if args.nodes_only or (expect.dns and _dns_is_on_lost_nodes(local, starts, patience)):
            return []
        reason = readiness.why_not_usable()
        if reason:
            raise NotYetError(reason)
        return [server.address for server in readiness.dns_servers()[:1]] if expect.network else []

    addresses = deadline.poll(ready, "the cluster to be usable", 1)
    config = attempt(lambda: CoreDns(kube).read(deadline)) if addresses else None
    domains = parse_corefile(config.corefile).cluster_domains if config else ()
    return DnsQuery(tuple(addresses), f"kubernetes.default.svc.{next(iter(domains), 'cluster.local')}")


def _dns_is_on_lost_nodes(local: LocalNode, starts: Mapping[str, Start], deadline: Deadline) -> bool:
    """Returns whether all DNS pods are on nodes that are down or unreachable.

    Kubernetes takes five minutes to move them.
    """
    pods = (local.admin.request_once("GET", f"{SYSTEM}/pods?labelSelector=k8s-app%3Dkube-dns", deadline) or {}).get(
        "items"
    )
    places = {pod["spec"].get("nodeName") for pod in pods or ()}
    return bool(places) and places.isdisjoint((None, *starts))


def await_dns(query: DnsQuery, deadline: Deadline) -> None:
    """Waits for an answer from DNS, which shows that this node's routes and Service rules are in place."""

    def ask(address: str) -> None:
        lookup(client.Server(address), [query.name], deadline.within(_DNS_SECONDS))

    for address in query.addresses:
        try:
            deadline.poll(partial(ask, address), f"an answer from DNS at {address}")
        except DeadlineError as error:
            raise KubeError(f"{error} Check that the pod network's ports are open between the hosts.") from error


def lookup(server: client.Server, names: Sequence[str], deadline: Deadline) -> dict[str, set[str]]:
    """Resolves names at a DNS server, over TCP."""

    def exchange(queries: bytes, count: int) -> bytes:
        with socket.create_connection((server.address, server.port), deadline.remaining + 1) as connection:
            return client.converse(connection, queries, count)

    try:
        return deadline.call(lambda: client.lookup_over(exchange, names), f"DNS at {server.address}")
    except OSError as error:
        raise NotYetError(f"DNS at {server.address} does not answer ({error})") from error
