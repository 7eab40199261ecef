"""Works out which cluster the hosts of an inventory make up, and whether each is a member of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..._core.errors import Problem, RefusalError
from ..._model import policy
from ..._model.datastore import DQLITE, EXTERNAL, Datastore, Member
from ..._model.health import STARTING_SECONDS
from ..._model.local_data import LocalData
from ..._model.node import Phase, Role
from ..._model.status import KubeNode, why_not_ready
from .capabilities import FleetCapabilities
from .facts import View
from .host import FleetHost, Membership

STALE_LEASE = "its kubelet has not renewed its Lease since it started"


@dataclass(frozen=True)
class Fleet:
    """A cluster of hosts, as the inventory lists it and as its hosts' facts show it."""

    name: str
    capabilities: FleetCapabilities
    hosts: tuple[FleetHost, ...]
    # Empty while there is no cluster.
    ca_digest: str = ""
    view: View = field(default_factory=View)
    ignore_problems: tuple[str, ...] = ()

    @property
    def store(self) -> Datastore:
        return self.view.datastore

    @cached_property
    def has_external_datastore(self) -> bool:
        """Whether its data is outside it or, once the provider has completed its hosts, will be."""
        installed = (host.installation.external_datastore for host in self.servers if host.installation)
        return any(installed) or any(host.datastore_addresses is not None for host in self.control_planes)

    @property
    def local_data(self) -> tuple[LocalData, ...]:
        return self.view.api.local_data if self.view.api else ()

    @property
    def members(self) -> list[FleetHost]:
        return [host for host in self.hosts if host.membership is Membership.MEMBER]

    @cached_property
    def control_planes(self) -> list[FleetHost]:
        return [host for host in self.hosts if host.is_control_plane]

    @cached_property
    def servers(self) -> list[FleetHost]:
        """The control planes among the members."""
        return [host for host in self.members if host.is_control_plane]

    @cached_property
    def node_count(self) -> int:
        """The number of its Nodes, and of the hosts that are to become one."""
        hosts = (host for host in self.hosts if host.membership is Membership.MEMBER or (host.managed and host.is_new))
        return len({*(host.name for host in hosts), *(self.view.api.nodes if self.view.api else ())})

    def model_for(self, role: Role) -> FleetHost | None:
        """Returns the member from which a new host of this role takes its settings."""
        return self._models.get(role)

    @cached_property
    def _models(self) -> dict[Role, FleetHost]:
        return {host.role: host for host in reversed(self.members)}

    @property
    def answers(self) -> bool:
        """Whether the datastore has quorum and the API answers."""
        return self.store.quorum and self.view.api is not None

    def kube_node(self, name: str) -> KubeNode | None:
        return self.view.api.nodes.get(name) if self.view.api else None

    def is_ready(self, host: FleetHost) -> bool:
        known = self.kube_node(host.name)
        return known is not None and not known.not_ready

    def holds_quorum(self, host: FleetHost) -> bool:
        """Returns whether the host's vote counts towards quorum."""
        return host.is_control_plane and policy.holds_quorum(self.store, self.store.member_of(host.node))

    def view_of(self, host: FleetHost) -> policy.NodeView:
        """Describes a host's node for the policy."""
        return policy.NodeView(
            host.name, host.role, why_not_ready(self.kube_node(host.name)), self.store.member_of(host.node)
        )

    def renews(self, host: FleetHost) -> bool:
        """Returns whether the host gets new certificates by itself. Otherwise a control plane issues them."""
        return host.is_control_plane or self.capabilities.workers_keep_token

    def delegates(self) -> list[FleetHost]:
        """Returns the control planes that can run steps on the cluster's behalf, the fittest first."""

        def unfit(host: FleetHost) -> tuple[bool, ...]:
            view = _view(host)
            return not (view.api and view.datastore.quorum), has_moved(host), not host.running, not host.managed

        found = [host for host in self.servers if host.running or host.managed]
        return sorted(found, key=unfit)


def assess(name: str, capabilities: FleetCapabilities, hosts: Sequence[FleetHost]) -> Fleet:
    """Builds the fleet: it gives each host its membership, name and address, and picks the best view of the cluster."""
    ca_digest = _cluster_ca(name, hosts)
    named = [_identified(replace(host, membership=_membership(host, name, ca_digest))) for host in hosts]
    named = _without_given_up(named)
    servers = [host for host in named if host.membership is Membership.MEMBER and host.is_control_plane]
    view = max(map(_view, servers), key=_view_rank, default=View())
    view = replace(view, datastore=_with_host_names(view.datastore, named))
    fleet = Fleet(name, capabilities, (), ca_digest, _with_leases_checked(view, named))
    store = view.datastore
    trusted = policy.has_majority_of(store, len(servers), sum(_concedes(host, store) for host in servers))
    return replace(fleet, hosts=tuple(_reconsidered(host, fleet, trusted=trusted) for host in named))


def other_cluster_problems(fleet: Fleet) -> Iterator[Problem]:
    """Yields a problem for each host that belongs to another cluster, or that cannot be managed."""
    for host in fleet.hosts:
        if host.membership is not Membership.OTHER_CLUSTER or host.facts is None:
            continue
        record, conflicting = host.record, host.facts.conflicting_distribution
        if conflicting:
            owner = f"runs {conflicting}"
        elif record and record.cluster != fleet.name:
            owner = f"belongs to the cluster {record.cluster}"
        else:
            owner = (
                f"belongs to another cluster than the other hosts of {fleet.name}: its certificate authority differs"
            )
        remedy = "Correct the inventory or, if that cluster's data may go, uninstall it there."
        yield Problem("other_cluster", f"{host.host} {owner}.", remedy, host.host)
    for host in fleet.hosts:
        if host.installation and host.installation.unsupported:
            message = f"{host.host} cannot be managed: {host.installation.unsupported}."
            yield Problem("unsupported", message, "Leave this cluster out of the inventory.", host.host)


def restore_problems(fleet: Fleet) -> list[Problem]:
    """Returns the problem of an unfinished restore, if there is one."""
    unfinished = [host.restoring for host in fleet.hosts if host.restoring]
    if not unfinished:
        return []
    path = max(unfinished, key=lambda progress: progress.attempt).path
    remedy = f"Finish it: run evenkeel.kube.restore with evenkeel_snapshot={path}, or with another archive."
    return [Problem("restore_unfinished", f"A restore of {fleet.name} is unfinished.", remedy)]


def check_not_restoring(fleet: Fleet) -> None:
    for problem in restore_problems(fleet):
        raise RefusalError(problem)


def addresses_of(host: FleetHost) -> set[str]:
    return {address.partition("/")[0] for address in host.facts.system.addresses} if host.facts else set()


def has_moved(host: FleetHost) -> bool:
    """Returns whether a control plane has lost the address that its datastore is bound to once others have joined."""
    found = host.installation
    bound = found.address if found and found.joined and host.is_control_plane and not found.external_datastore else ""
    # The system facts have only IPv4 addresses.
    return bool(bound) and ":" not in bound and bound not in addresses_of(host)


def has_just_started(host: FleetHost) -> bool:
    """Returns whether the host's node started so recently that it is still expected to become ready by itself."""
    if host.facts is None or host.installation is None:
        return False
    return host.facts.system.clock - host.installation.service.started_at < STARTING_SECONDS


def node_name(host: FleetHost, fleet: Fleet) -> str:
    """Returns the name of the host's Node. For one that does not answer, it is looked up by name and address."""
    if host.facts:
        return host.name
    nodes = fleet.view.api.nodes if fleet.view.api else {}
    heard = {other.name for other in fleet.hosts if other.facts}
    keys = (host.host.lower(), host.host.lower().partition(".")[0], *_listed_addresses(host))
    matches = (n.name for key in keys for n in nodes.values() if key in (n.name, n.address) and n.name not in heard)
    return next(matches, host.host)


def unlisted_nodes(fleet: Fleet) -> list[KubeNode]:
    """Returns the Nodes that have neither the name nor the address of a host in the inventory."""
    listed = {key for host in fleet.hosts for key in (node_name(host, fleet), host.address)}
    nodes = fleet.view.api.nodes.values() if fleet.view.api else ()
    return [known for known in nodes if listed.isdisjoint((known.name, known.address or known.name))]


def unlisted_control_planes(fleet: Fleet) -> list[str]:
    """Returns the working control planes that the inventory lacks, if no list of members would show them."""
    nodes = unlisted_nodes(fleet) if fleet.store.type == EXTERNAL else ()
    return [known.name for known in nodes if known.role is Role.CONTROL_PLANE and not known.not_ready]


def unidentified_hosts(fleet: Fleet, role: Role) -> list[FleetHost]:
    """Returns the hosts of a role that do not answer, and whose Nodes cannot be told by name or address."""
    silent = (host for host in fleet.hosts if host.role is role and host.membership is Membership.UNREACHABLE)
    return [host for host in silent if fleet.kube_node(node_name(host, fleet)) is None]


def unreachable_nodes(fleet: Fleet) -> set[str]:
    """Returns the names of the Nodes whose hosts do not answer.

    Unlisted Nodes count if there are enough unidentified hosts for them. That is a guess, so nothing is removed by it.
    """
    names = {node_name(host, fleet) for host in fleet.hosts if host.membership is Membership.UNREACHABLE}
    for role in Role if names else ():
        unlisted = [known.name for known in unlisted_nodes(fleet) if known.role is role]
        if len(unlisted) <= len(unidentified_hosts(fleet, role)):
            names.update(unlisted)
    return names


def split_brain_problems(fleet: Fleet) -> list[Problem]:
    """Names each control plane that runs a datastore of its own beside the cluster's, and that no majority outvotes."""
    others = ", ".join(member.node or str(member) for member in fleet.store.members)
    problems = []
    for host in fleet.servers:
        if fleet.store.member_of(host.node) is None and policy.is_split_brain(_view(host).datastore, fleet.store):
            message = f"{host.host} and {others} each run a datastore of their own, so their objects differ."
            remedy = "Stop the one whose data is wrong, move its datastore away, and run evenkeel.kube.site."
            problems.append(Problem("member_missing", message, remedy, host.name))
    return problems


def member_at(host: FleetHost, fleet: Fleet) -> Member | None:
    """Returns the datastore's member at an address of the host, under whatever name."""
    return next((member for member in fleet.store.members if not addresses_of(host).isdisjoint(member.hosts)), None)


def _cluster_ca(name: str, hosts: Sequence[FleetHost]) -> str:
    """Returns the digest of the cluster's CA: that of the hosts with our record, or else of the most control planes.

    After a tie, no host has it, so that all count as another cluster's.
    """
    votes: dict[str, list[int]] = defaultdict(lambda: [0, 0, 0])
    for host in hosts:
        found, record = host.installation, host.record
        if not found or not found.ca_digest or (record and record.cluster != name) or _is_half_installed(host):
            continue
        for place, vote in enumerate((record is not None, host.is_control_plane and found.whole, True)):
            votes[found.ca_digest][place] += vote
    best = sorted(votes.values(), reverse=True)[:2]
    if not best:
        return ""
    return "disputed" if best[1:] == best[:1] else max(votes, key=votes.__getitem__)


def _is_half_installed(host: FleetHost) -> bool:
    """Returns whether we installed the host for a bootstrap or a join that has not got anywhere yet."""
    found, record = host.installation, host.record
    if found is None or record is None:
        return False
    return (record.phase is Phase.JOINING and not found.joined) or (
        record.phase is Phase.BOOTSTRAPPING and not found.whole
    )


def _membership(host: FleetHost, name: str, ca_digest: str) -> Membership:
    found, record = host.installation, host.record
    if host.facts is None:
        return Membership.UNREACHABLE
    if host.facts.conflicting_distribution or (found and record and record.cluster != name):
        return Membership.OTHER_CLUSTER
    if found is None or not found.ca_digest or _is_half_installed(host):
        return Membership.NOT_INSTALLED
    if found.ca_digest != ca_digest:
        # Half-way through a restore, some hosts have the archive's and some still their own.
        return (
            Membership.NOT_INSTALLED if host.restoring and host.restoring.cluster == name else Membership.OTHER_CLUSTER
        )
    return Membership.MEMBER if found.whole else Membership.NOT_INSTALLED


def _identified(host: FleetHost) -> FleetHost:
    """Returns the host with its node's name and address."""
    if host.facts is None:
        return replace(host, name=host.host)
    system, found, spec = host.facts.system, host.installation, host.spec
    present = addresses_of(host)
    own = found.address if found and found.address in present else ""
    name = (found.name if found else "") or (spec.settings.get("name") if spec else "") or system.hostname
    return replace(host, name=name, address=(spec.address if spec else None) or own or system.default_address)


def _view(host: FleetHost) -> View:
    return (host.facts.view if host.facts else None) or View()


def _without_given_up(hosts: Sequence[FleetHost]) -> list[FleetHost]:
    """Marks as removed the control planes that still have the datastore as it was before a recovery.

    They may outnumber those that have the rebuilt one, and have a quorum of their own.
    """
    given_up: set[int] = set()
    for host in hosts:
        if host.facts and host.facts.given_up and host.membership is Membership.MEMBER and _view(host).datastore.quorum:
            given_up |= {one.id for one in host.facts.given_up} - {one.id for one in _view(host).datastore.members}

    def is_outdated(host: FleetHost) -> bool:
        return host.membership is Membership.MEMBER and any(one.id in given_up for one in _view(host).datastore.members)

    return [replace(host, membership=Membership.REMOVED) if is_outdated(host) else host for host in hosts]


def _concedes(host: FleetHost, store: Datastore) -> bool:
    """Returns whether the host sees this very datastore at work without it, as when its client asks the leader."""
    own = _view(host).datastore
    same = {other.id for other in own.members} == {other.id for other in store.members}
    return own.quorum and same and not own.works_on(host.node)


def _view_rank(view: View) -> tuple[object, ...]:
    store = view.datastore
    working = len(store.healthy_voters) if store.quorum else 0
    # A member that has been down may list the voters as they once were.
    return working, view.api is not None, view.log_position, len(store.members), store.quorum, store.type == EXTERNAL


def _with_host_names(store: Datastore, hosts: Sequence[FleetHost]) -> Datastore:
    """Names dqlite's members after their hosts. dqlite knows only addresses, and without quorum no API has names."""
    if store.type != DQLITE:
        return store
    names = {address: host.host for host in hosts for address in (host.address, *_listed_addresses(host))}
    members = (m if m.node else replace(m, name=names.get(m.hosts[0], m.name)) for m in store.members)
    return replace(store, members=tuple(members))


def _listed_addresses(host: FleetHost) -> tuple[str, ...]:
    """Returns the addresses that the inventory gives for a host."""
    return tuple(filter(None, (host.spec.address, host.spec.contact))) if host.spec else ()


def _with_leases_checked(view: View, hosts: Sequence[FleetHost]) -> View:
    """Marks as not ready the Nodes whose host shows that their Ready condition is out of date."""
    if view.api is None:
        return view
    nodes = dict(view.api.nodes)
    for host in hosts:
        known = nodes.get(host.name)
        if known is None or known.not_ready or host.facts is None:
            continue
        if host.installation is None or not host.running:
            nodes[host.name] = replace(known, not_ready="it is not running")
        elif view.leases.get(host.name, 0) < host.installation.service.started_at:
            nodes[host.name] = replace(known, not_ready=STALE_LEASE)
    return replace(view, api=replace(view.api, nodes=nodes))


def _reconsidered(host: FleetHost, fleet: Fleet, *, trusted: bool) -> FleetHost:
    """Returns the host as removed if the cluster no longer counts it. `trusted` says that a majority agrees."""
    if host.membership is not Membership.MEMBER or host.facts is None or host.installation is None:
        return host
    known, role, external = fleet.kube_node(host.name), host.installation.role, host.installation.external_datastore
    present = addresses_of(host)
    if known and known.address in present and not (host.spec and host.spec.address) and not host.installation.address:
        host = replace(host, address=known.address)
    if role is not host.role:
        return host
    if not host.is_control_plane or external:
        half_joined = host.record is not None and host.record.phase is Phase.JOINING and fleet.answers and not known
        return replace(host, membership=Membership.REMOVED) if half_joined else host
    member, own = fleet.store.member_of(host.node), _view(host).datastore
    split_brain = policy.runs_alone(own, fleet.store)
    several = len(fleet.store.members) > 1
    moved = member is not None and several and present.isdisjoint(member.hosts) and not member.healthy
    removed = member is None and member_at(host, fleet) is None
    left_out = trusted and (removed or split_brain or moved)
    return replace(host, membership=Membership.REMOVED) if left_out else host
