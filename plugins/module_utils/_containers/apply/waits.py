"""Waiting for a cluster's datastore and nodes. The runner has a `Watch` end these waits if a program fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ..._core.errors import DeadlineError, KubeError, Problem, ReplanError, warning
from ..._core.names import host_and_port
from ..._kube.api import SYSTEM, ApiError, Kube
from ..._kube.dns.client import Server
from ..._kube.kubeconfig import entries
from ..._kube.leaders import release_dead_leaders
from ..._kube.pulls import PullWatch
from ..._kube.readiness import Readiness, Start
from ..._kube.webhooks import WebhookWatch
from ..._model.datastore import Datastore
from ..distributions.base import Cluster
from ..engine.api_objects import parse_container
from ..model.observed import Container, Observed, Power
from ..observe.kubeconfigs import credentials_of
from ..observe.running_nodes import starts_of
from ..plan import adoption, deleted_objects, healing

_OBSERVE_SECONDS = 20
_BRIEF_SECONDS = 5
# Less than the second after which a connection is tried again.
_FREEING_SECONDS = 0.5
_DNS_SECONDS = 3
_OBJECTS_SECONDS = 8
_REACH_SECONDS = 30
_FAR_REACH_SECONDS = 5


def await_datastore(cluster: Cluster, names: Sequence[str], planned_on: Observed) -> None:
    """Waits for quorum and the API, and for the members and API servers of these control planes."""
    etcd, deadline = cluster.etcd(), cluster.deadline
    distribution, released = cluster.distribution, False

    def answers() -> None:
        nonlocal released
        released = bool(names) and _await_first_api(cluster, names[0], released=released)
        store = etcd.observe(deadline)
        _check_plan_holds(cluster, store, planned_on)
        if not store.quorum:
            raise NotYetError(f"no quorum; {store.describe_quorum() if store.members else etcd.last_error}")
        for name in names:
            member = store.member_of(cluster.record.node(name))
            if member is None or not member.healthy:
                raise NotYetError(f"its member on {name} is down")
        if store.alarms:
            # An API server cannot finish starting while etcd takes no writes.
            return
        for name in names:
            try:
                distribution.kube(cluster.machine(name)).check_ready(deadline)
            except KubeError as error:
                raise NotYetError(f"on {name}, {error}") from error
        cluster.find_api()

    deadline.poll(answers, "etcd and the API", _poll_interval(names))


def await_ready(cluster: Cluster, names: Sequence[str], planned_on: Observed) -> list[Problem]:
    """Waits until these nodes are ready and the cluster is usable. Returns warnings on reaching it from here."""
    stored = planned_on.record
    unseen = (
        stored is not None and planned_on.api is None and not (stored.restoring or cluster.record.finishing_restore)
    )
    cluster.deadline.poll(
        ReadyCheck(cluster, names, objects_unseen=unseen), "the cluster to be usable", _poll_interval(names)
    )
    return _check_reachable(cluster)


class ReadyCheck:
    """One round of waiting for nodes. Most rounds end early, so they start as few programs on the nodes as they can."""

    def __init__(self, cluster: Cluster, names: Sequence[str], *, objects_unseen: bool = False) -> None:
        """`objects_unseen` says that the plan was made without the API, and so could not see deleted objects."""
        self._cluster = cluster
        self._names = names
        self._webhooks, self._pulls = WebhookWatch(), PullWatch()
        self._until_objects_are_read = Deadline(_OBJECTS_SECONDS) if objects_unseen else None
        self._kube = cluster.api()
        self._expect = cluster.distribution.expectations(cluster.record, self._kube, cluster.deadline)
        self._dns = DnsProbe(cluster, self._expect.domain)
        self._starts: dict[str, Start] = {}
        self._trusted, self._freed = Deadline(_BRIEF_SECONDS), Deadline(0)

    def __call__(self) -> None:
        if not self._trusted.remaining:
            self._kube, self._trusted = self._cluster.find_api(), Deadline(_BRIEF_SECONDS)
        try:
            self._check()
        except ApiError:
            # It may be starting again, and until it is ready it refuses what it will allow.
            self._trusted = Deadline(0)
            raise

    def _check(self) -> None:
        cluster = self._cluster
        if not self._starts.keys() >= set(self._names) or not self._starts:
            self._starts = _starts(cluster)
            _release_leaders(cluster, self._kube)
        readiness = Readiness(self._kube, self._expect, self._starts, cluster.deadline.within(_OBSERVE_SECONDS))
        self._check_nothing_is_deleted(readiness)
        self._webhooks.check(lambda: readiness.blocking_webhooks(self._names))
        self._pulls.check(lambda: readiness.blocking_pulls(self._names))
        for name in self._names:
            reason = readiness.why_not_ready(name)
            if reason:
                raise NotYetError(f"{name} is not ready: {reason}")
        reason = readiness.why_not_usable()
        if reason:
            self._free_connections()
            raise NotYetError(reason)
        self._dns.check(self._names, readiness.dns_servers())
        last: list[Callable[[], object]] = [cluster.find_api, self._check_no_restart, self._check_datastore]
        in_parallel(lambda check: check(), last)

    def _check_nothing_is_deleted(self, readiness: Readiness) -> None:
        """Asks for a new plan if the wait lasts, and a Node or an add-on turns out to have been deleted."""
        if self._until_objects_are_read is None or self._until_objects_are_read.remaining:
            return
        api = readiness.summary()
        self._until_objects_are_read = None
        lacking = [node.name for node in self._cluster.record.members if deleted_objects.lacks_its_node(node, api)]
        if lacking or api.deleted:
            raise ReplanError(f"Objects of {', '.join((*lacking, *api.deleted))} have been deleted.")

    def _free_connections(self) -> None:
        cluster, brief = self._cluster, self._cluster.deadline.within(_BRIEF_SECONDS)

        def free(name: str) -> None:
            attempt(lambda: cluster.distribution.free_connections(cluster.machine(name), brief))

        if not self._freed.remaining:
            in_parallel(free, self._names)
            self._freed = Deadline(_FREEING_SECONDS)

    def _check_no_restart(self) -> None:
        running = _running(self._cluster)
        services = self._cluster.services(list(running))
        if starts_of(running, services) != self._starts:
            self._starts = {}
            self._dns.forget()
            raise NotYetError("a node restarted meanwhile")
        for name in self._names:
            if name in services and services[name].components_down:
                raise NotYetError(f"{services[name].components_down[0]} is not running on {name}")

    def _check_datastore(self) -> None:
        store = self._cluster.etcd().observe(self._cluster.deadline)
        if not store.quorum or store.alarms:
            raise NotYetError(f"etcd has the alarm {store.alarms[0]}" if store.alarms else "etcd has no quorum")


def _check_plan_holds(cluster: Cluster, store: Datastore, planned_on: Observed) -> None:
    """Asks for a new plan if etcd shows a fault that no wait cures, and that was hidden while it was down."""
    record, now = cluster.record, replace(planned_on, datastore=store)
    misplaced = adoption.is_misplaced(record, now, cluster.distribution.capabilities)
    if misplaced and adoption.shifted(record, now) != adoption.shifted(record, planned_on):
        raise ReplanError("etcd knows its members at addresses that they no longer have.")
    if "NOSPACE" in store.alarms and "NOSPACE" not in planned_on.datastore.alarms:
        raise ReplanError("etcd is over its space quota.")
    for node in record.members:
        if healing.is_removed_member(node, record, now) and not healing.is_removed_member(node, record, planned_on):
            raise ReplanError(f"{node.name} is no longer a member of etcd.")


def _poll_interval(names: Sequence[str]) -> float:
    """Returns the seconds between polls. Each takes processor time from the nodes, and more for more nodes."""
    return min(1, 0.15 + 0.1 * len(names))


def _running(cluster: Cluster) -> dict[str, Container]:
    inspected = in_parallel(lambda node: cluster.machine(node.name).inspect(cluster.deadline), cluster.record.nodes)
    containers = [parse_container(data, None) for data in inspected if data]
    return {container.name: container for container in containers if container.power is Power.STARTED}


def _starts(cluster: Cluster) -> dict[str, Start]:
    running = _running(cluster)
    return starts_of(running, cluster.services(list(running)))


def _await_first_api(cluster: Cluster, name: str, *, released: bool) -> bool:
    """Waits a few seconds for an API server, and returns whether dead leaders' Leases have been released.

    An API server answers well before it is ready, and the controllers can use that time.
    """
    distribution, machine = cluster.distribution, cluster.machine(name)
    if not released:
        distribution.await_path(machine, "/version", cluster.deadline.within(_OBSERVE_SECONDS))
        released = _release_leaders(cluster, distribution.kube(machine))
    if released:
        distribution.await_path(machine, "/readyz", cluster.deadline.within(_OBSERVE_SECONDS))
    return released


def _release_leaders(cluster: Cluster, kube: Kube) -> bool:
    """Releases the Leases of leaders that have died. Returns False if the API does not answer yet."""
    deadline = cluster.deadline.within(_BRIEF_SECONDS)
    try:
        kube.request_once("GET", SYSTEM, deadline)
        release_dead_leaders(kube, {name: found.started_at for name, found in _running(cluster).items()}, deadline)
    except KubeError:
        return False
    return True


class DnsProbe:
    """Checks that each DNS server answers each node, which shows that the node's routes and Service rules are set up.

    Answers are kept and the timeout grows, since on a busy engine all lookups may never be quick in the same round.
    """

    def __init__(self, cluster: Cluster, domain: str) -> None:
        self._cluster = cluster
        self._question = [f"kubernetes.default.svc.{domain}"]
        self._answered: set[tuple[str, Server]] = set()
        self._seconds = _DNS_SECONDS

    def forget(self) -> None:
        self._answered.clear()

    def check(self, names: Sequence[str], servers: Sequence[Server]) -> None:
        cluster, seconds = self._cluster, self._seconds

        def ask_from(name: str) -> None:
            lookup = cluster.distribution.lookup(cluster.machine(name))
            for server in servers:
                if (name, server) in self._answered:
                    continue
                try:
                    lookup(server, self._question, cluster.deadline.within(seconds))
                except KubeError as error:
                    if isinstance(error, DeadlineError):
                        self._seconds = min(seconds + _DNS_SECONDS, _OBSERVE_SECONDS)
                    raise NotYetError(f"DNS at {server.address} does not answer {name}") from error
                self._answered.add((name, server))

        in_parallel(ask_from, names)


def _check_reachable(cluster: Cluster) -> list[Problem]:
    """Checks that this machine reaches the API. Only for a local engine is that an error."""
    facts, credentials = cluster.engine.facts, credentials_of(cluster)
    url = f"https://{host_and_port(cluster.record.bound_host(facts.host), cluster.record.api_port)}"
    deadline = cluster.deadline.within(_REACH_SECONDS if facts.local else _FAR_REACH_SECONDS)
    try:
        deadline.poll(lambda: entries.check_reachable(url, credentials, deadline), f"the API at {url}", 0.25)
    except DeadlineError as error:
        if facts.local:
            raise
        message = f"The cluster works, but not from this machine. {error}"
        return [
            warning("api_unreachable", message, "Create it with an api_address that you can reach, or use a tunnel.")
        ]
    named, brief = cluster.record.api_url(facts.host), cluster.deadline.within(_FAR_REACH_SECONDS)
    try:
        if named != url:
            entries.check_reachable(named, credentials, brief)
    except KubeError:
        # The name may be meant for other machines.
        message = (
            f"The API answers at {url}, but not at {named}, which the config's kubeAPI.host puts in the kubeconfig."
        )
        return [warning("api_unreachable", message, "Make that name lead to the API's address.")]
    return []
