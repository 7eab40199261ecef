"""The planner that builds, grows and heals a cluster of hosts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import islice

from ..._core.errors import RefusalError
from ..._model import policy
from ..._model.certificates import due_leaves
from ..._model.datastore import DQLITE, SPACE_ALARM, SQLITE, Datastore
from ..._model.labels import LabelsAndTaints
from ..._model.node import Phase
from ..._model.programs import crashed_pods
from ..._model.webhooks import check_admits_nodes
from ..model.fleet import Fleet, addresses_of, has_just_started, has_moved, other_cluster_problems
from ..model.host import FleetHost, Membership
from ..model.step import Step
from ..preflight.needs import Needs
from . import addons, preparation, refusals, steps, virtual_address
from .fleet_plan import FleetPlan, await_nodes, await_ready, step_for
from .hung_nodes import restart_hung
from .node_objects import RestartToRegister, finishing_deletion, labelling, labels_and_taints_for, restart_to_register
from .procedure import Obstacle, Procedure
from .provider import crashes_on_its_record

_NO_NODE = "its Node is missing"


def plan_site(
    fleet: Fleet,
    needs: Needs,
    *,
    expects_dns: bool,
    procedure: Callable[[Fleet], Procedure] = lambda _fleet: Procedure(),
) -> FleetPlan:
    """Plans the steps that give every managed host its spec, or refuses with the reasons why that cannot be done."""
    refused = list(refusals.site_problems(fleet))
    if refused:
        raise RefusalError(*refused, *preparation.problems(fleet, needs))
    plan = plan_preflight(fleet, needs)
    if not plan.refusal:
        fleet = replace(fleet, hosts=tuple(_with_renewals(host) for host in fleet.hosts))
        _Site(fleet, plan, procedure(fleet)).converge(expects_dns=expects_dns)
        if not plan.continues:
            virtual_address.converge(plan, fleet)
    return plan


def plan_preflight(fleet: Fleet, needs: Needs) -> FleetPlan:
    """Plans the checks and the preparation of the hosts.

    A plan that refuses still tries ports, to report all at once.
    """
    plan, needs = FleetPlan(), virtual_address.with_vrrp(needs, fleet)
    found = [*other_cluster_problems(fleet), *preparation.problems(fleet, needs)]
    found += virtual_address.problems(fleet, needs)
    if any(problem.severity == "error" for problem in found):
        plan.refusal = found
        preparation.first_probes(plan, fleet, needs)
    else:
        plan.warnings += found
        preparation.prepare(plan, fleet, needs)
    return plan


def _with_renewals(host: FleetHost) -> FleetHost:
    """Returns the host with the certificates that are due added to its drift."""
    if host.facts is None or host.installation is None:
        return host
    now = host.facts.system.clock
    due = due_leaves(host.installation.certificates, now)
    expired = any(leaf.expires <= now for leaf in due)
    return replace(host, drift=replace(host.drift, renew=tuple(leaf.name for leaf in due), expired=expired))


class _Site:
    """Adds the waves of `site` to a plan. `converge` lists its phases in order."""

    def __init__(self, fleet: Fleet, plan: FleetPlan, procedure: Procedure) -> None:
        self._fleet = fleet
        self._plan = plan
        self._procedure = procedure
        self._members = [host for host in fleet.members if host.managed and not _waits_for_api(host, fleet)]
        self._new = [host for host in fleet.hosts if host.managed and host.is_new]
        self._acted_on: dict[str, FleetHost] = {}
        # Once it is false, only the steps themselves can check quorum.
        self._store_is_known = fleet.answers

    def converge(self, *, expects_dns: bool) -> None:
        fleet, plan = self._fleet, self._plan
        delegate = next(iter(fleet.delegates()), None)
        if fleet.ca_digest:
            check_admits_nodes(fleet.view.api.webhooks if fleet.view.api and self._new else ())
            self._configure()
            if self._unblock(expects_dns=expects_dns):
                return
            moved = (host for host in self._members if _node_has_lost_address(host, fleet))
            plan.together(step_for(host, steps.ReaddressNode(), delegate) for host in moved)
            self._issue_certificates(delegate)
            restarted = self._start()
            stale = [host for host in self._members if self._needs_rolling_restart(host) and host.host not in restarted]
            if (self._new or stale) and self._acted_on and not fleet.answers and any(map(has_moved, fleet.servers)):
                # No control plane can join or restart until the next plan has replaced that voter.
                plan.continues = True
                return
            if delegate:
                self._clear_remains(delegate)
            self._restart_hung()
            self._roll(stale)
            plan.together(self._install(host, Phase.JOINING) for host in self._new)
            # Cordons, missing Nodes and removed members show only once the API is up.
            plan.continues = bool(self._acted_on) and not fleet.answers
            put_off = any(restart_to_register(h, self._fleet) is RestartToRegister.LATER for h in self._members)
            plan.continues |= self._procedure.obstacle is not None
            plan.continues |= put_off and any(host.is_control_plane for host in self._acted_on.values())
        elif self._new:
            delegate = self._bootstrap()
        if delegate is None:
            return
        restoring = list(addons.restoring(fleet, delegate))
        self._change_addons(restoring, delegate)
        # MicroK8s takes an add-on without pods for disabled, so only the next plan knows what else it needs.
        plan.continues |= bool(restoring)
        self._join(delegate)
        self._change_addons(() if restoring else addons.switching(fleet, delegate), delegate)
        self._restart_crashed_pods(delegate)
        managed = (host for host in fleet.hosts if host.managed)
        plan.together(filter(None, (labelling(h, fleet, delegate, acted_on=h.host in self._acted_on) for h in managed)))
        for host in self._members:
            known = fleet.kube_node(host.name)
            if known and known.labels_and_taints.our_cordon:
                plan.then(step_for(host, steps.Uncordon(), delegate))
        if self._acted_on:
            await_ready(plan, fleet, list(self._acted_on.values()), delegate, dns=None if restoring else expects_dns)
        _provide_kubectl(plan, fleet)

    def _bootstrap(self) -> FleetHost:
        """Installs every new host and starts the first control plane, which it returns."""
        servers = [host for host in self._new if host.is_control_plane]
        first = next((host for host in servers if host.record and host.record.phase is Phase.BOOTSTRAPPING), servers[0])
        if self._fleet.capabilities.resolves_version and not (
            first.package.get("version") or first.package.get("files")
        ):
            self._plan.then(step_for(first, steps.ResolveVersion(first.settings, first.package)))
        self._plan.together(self._install(h, Phase.BOOTSTRAPPING if h is first else Phase.JOINING) for h in self._new)
        self._plan.then(step_for(first, steps.Bootstrap(first.settings, labels_and_taints_for(first, self._fleet))))
        self._acted_on[first.host] = first
        return first

    def _install(self, host: FleetHost, phase: Phase) -> Step:
        may_be_joining = host.running and host.installation is not None and not host.installation.joined
        return step_for(
            host,
            steps.Install(package=host.package, settings=host.settings, phase=phase, may_be_joining=may_be_joining),
            why=[host.damage] if host.damage else (),
        )

    def _configure(self) -> None:
        self._plan.together(
            step_for(
                host,
                steps.Configure(
                    package=host.package, settings=host.settings, restart_follows=bool(host.drift.needs_restart)
                ),
                why=host.drift.quiet,
            )
            for host in self._members
            if host.drift.quiet
        )

    def _unblock(self, *, expects_dns: bool) -> bool:
        """Adds the repair that must come before all else, if there is one. The rest is then left to the next plan."""
        self._plan.together(self._procedure.preparation)
        if SPACE_ALARM in self._fleet.store.alarms and any(host.is_control_plane for host in self._members):
            self._clear_space_alarm(expects_dns=expects_dns)
        elif step := finishing_deletion(self._fleet):
            self._plan.then(step)
            self._plan.continues = True
        elif self._procedure.obstacle is Obstacle.SERVERS_DOWN:
            # Workers may be unable to start until the procedure is over.
            self._members = [host for host in self._members if host.is_control_plane]
            self._start()
            self._plan.continues = True
        elif self._procedure.waves:
            self._follow_procedure()
        return self._plan.continues

    def _follow_procedure(self) -> None:
        for wave in self._procedure.waves:
            self._plan.together(wave)
        for delegate in self._fleet.delegates()[:1] if self._procedure.restarted else ():
            await_nodes(self._plan, self._procedure.restarted, delegate)
        self._plan.continues = True

    def _clear_space_alarm(self, *, expects_dns: bool) -> None:
        """Frees space on one server at a time and clears the alarm. All else needs writes, and is the next plan's."""
        fleet, plan = self._fleet, self._plan
        servers = policy.rolling_order((host for host in self._members if host.is_control_plane), fleet.view_of)
        policy.check_rolling(fleet.store, (fleet.view_of(host) for host in servers if _is_stale(host)), "Restarting")
        plan.together(
            step_for(host, steps.Start({}, ()), why=self._why_start(host))
            for host in servers
            if not host.running and not _is_stale(host)
        )
        for host in servers:
            # The new setting may be a larger quota, without which the alarm would come back.
            if _is_stale(host):
                start = steps.Start(
                    host.settings, (), restart=True, renew=host.drift.renew, changes=host.drift.needs_restart
                )
                plan.then(step_for(host, start, why=_why_restart(host)))
            plan.then(step_for(host, steps.Defragment(), why=["etcd is over its space quota"]))
        plan.then(step_for(servers[-1], steps.ClearAlarm()))
        plan.together(step_for(host, steps.AwaitService()) for host in servers)
        await_ready(plan, fleet, servers, servers[-1], dns=expects_dns)
        plan.continues = True

    def _issue_certificates(self, delegate: FleetHost | None) -> None:
        """Has a control plane make the certificates that nodes then get as they restart."""
        addresses = {h.name: sorted({h.address, *addresses_of(h)}) for h in self._members if self._issued_for(h)}
        if addresses and delegate:
            self._plan.then(step_for(delegate, steps.IssueCertificates(addresses), why=[f"for {', '.join(addresses)}"]))

    def _issued_for(self, host: FleetHost) -> str:
        """Returns the node's name if it needs certificates from a control plane, and otherwise nothing."""
        return host.name if host.drift.reissue or (host.drift.renew and not self._fleet.renews(host)) else ""

    def _start(self) -> set[str]:
        """Starts the members that need it, and returns those that it restarts with new settings.

        All are started before any is awaited, since a control plane alone waits for a quorum that needs the next.
        """
        servers = [host.address for host in self._fleet.servers]
        starts, awaited, restarted = [], [], set()
        for host in self._members:
            why = self._why_start(host)
            restart_now = self._restarts_now(host)
            if why or restart_now:
                start = steps.Start({}, servers, _NO_NODE in why, labels_and_taints=self._registration(host))
                if restart_now:
                    changes, renew = host.drift.needs_restart, host.drift.renew
                    start = replace(start, settings=host.settings, restart=True, renew=renew, changes=changes)
                    start = replace(start, issued_for=self._issued_for(host))
                starts.append(step_for(host, start, why=(*why, *(_why_restart(host) if restart_now else ()))))
            # The wait needs the node's credentials, so with damaged files it comes after the node's turn to restart.
            if why or restart_now or (self._is_starting(host) and not _damaged_files(host)):
                awaited.append(host)
            if restart_now:
                restarted.add(host.host)
        self._plan.together(starts)
        # A setting that breaks one node must reach no other.
        rolling = any(_is_stale(host) and host.host not in restarted for host in self._members)
        self._plan.together(
            step_for(host, steps.AwaitService(), critical=host.is_control_plane or (rolling and host.host in restarted))
            for host in sorted(awaited, key=lambda host: not host.is_control_plane)
        )
        self._acted_on.update((host.host, host) for host in awaited)
        self._store_is_known &= not any(host.is_control_plane for host in awaited)
        return restarted

    def _restarts_now(self, host: FleetHost) -> bool:
        """Returns whether a node cannot wait for the rolling restart, since it may not work until it has had that."""
        fleet, record = self._fleet, host.record
        awaited = bool(self._why_start(host)) or self._is_starting(host) or not fleet.answers
        if awaited and (host.drift.expired or (_damaged_files(host) and not fleet.holds_quorum(host))):
            return True
        # The setting that is being changed may be why it fails.
        failing = _is_stale(host) and not fleet.is_ready(host) and not fleet.holds_quorum(host)
        unverified = record is not None and (record.unproven or crashes_on_its_record(host, fleet))
        return failing and (not host.running or fleet.answers or unverified)

    def _registration(self, host: FleetHost) -> LabelsAndTaints | None:
        """Returns what a member whose Node was deleted is to register with, if that is known."""
        fleet = self._fleet
        known = host.name in fleet.view.saved_labels or (host.spec is not None and host.spec.taints is not None)
        return labels_and_taints_for(host, fleet) if known and restart_to_register(host, fleet) else None

    def _why_start(self, host: FleetHost) -> tuple[str, ...]:
        faults = host.installation.faults if host.installation and not _damaged_files(host) else ()
        if not host.running:
            return (*faults, "it is not running")
        return (*faults, *([_NO_NODE] if restart_to_register(host, self._fleet) is RestartToRegister.NOW else ()))

    def _needs_rolling_restart(self, host: FleetHost) -> bool:
        return _is_stale(host) or restart_to_register(host, self._fleet) is RestartToRegister.ROLLING

    def _is_starting(self, host: FleetHost) -> bool:
        fleet, record = self._fleet, host.record
        unfinished = record is not None and record.phase is not Phase.MEMBER
        unusable = fleet.view.api is not None and bool(fleet.view.api.not_usable)
        # A deleted Node comes back only with the restart that follows.
        fresh = has_just_started(host) and not restart_to_register(host, fleet)
        unsettled = fresh and (unusable or not fleet.is_ready(host))
        return unfinished or unsettled or (host.is_control_plane and not fleet.answers)

    def _clear_remains(self, delegate: FleetHost) -> None:
        """Removes the members and Nodes of hosts that are about to join again.

        A dead member goes before a new one comes.
        """
        fleet, store = self._fleet, self._fleet.store
        handing_over = [host for host in self._new if _has_only_vote(host, store)]
        self._plan.together(step_for(h, steps.Stop()) for h in self._new if _may_interfere(h) or h in handing_over)
        self._store_is_known &= not handing_over
        for host in policy.removal_order(self._new, fleet.view_of):
            member = store.member_of(host.node) if host.is_control_plane else None
            if member and self._store_is_known:
                policy.check_removal(store, member)
                store = store.without(member)
            if member or (host.is_control_plane and not fleet.answers):
                self._plan.then(step_for(host, steps.RemoveMember(replacing=True), delegate))
        known = [host for host in self._new if not fleet.answers or fleet.kube_node(host.name) or host.installation]
        self._plan.together(
            step_for(
                h, steps.RemoveNode(rejoining=True, replacing=not fleet.answers, wiped=not h.installation), delegate
            )
            for h in known
        )
        self._fleet = replace(fleet, view=replace(fleet.view, datastore=store))

    def _restart_hung(self) -> None:
        others = (h for h in self._members if h.host not in self._acted_on and not self._needs_rolling_restart(h))
        self._acted_on.update({host.host: host for host in restart_hung(self._plan, self._fleet, others)})

    def _roll(self, stale: Sequence[FleetHost]) -> None:
        """Restarts the nodes one at a time, so that a bad setting takes down only the first."""

        def view(host: FleetHost) -> policy.NodeView:
            return replace(self._fleet.view_of(host), interrupted=host.record is not None and host.record.unproven)

        ordered = policy.rolling_order(stale, view)
        if self._store_is_known:
            policy.check_rolling(self._fleet.store, map(view, ordered), "Restarting")
        for host in ordered:
            why = _why_restart(host) or ("an earlier restart was cut short" if _is_stale(host) else _NO_NODE,)
            # With a damaged certificate, a server cannot ask the datastore whether it may stop, so another one does.
            if host.is_control_plane and _damaged_files(host):
                others = (other for other in self._fleet.delegates() if other is not host and not _damaged_files(other))
                self._plan.together(step_for(host, steps.TransferLeadership(), other) for other in islice(others, 1))
            kind = steps.RenewCertificates if host.drift.renew and not host.drift.needs_restart else steps.Restart
            restart = kind(host.settings, host.drift.renew, host.drift.needs_restart, self._issued_for(host))
            self._plan.then(step_for(host, restart, critical=True, why=why))
            self._acted_on[host.host] = host

    def _join(self, delegate: FleetHost) -> None:
        fleet, plan = self._fleet, self._plan
        joining = [host for host in self._new if host is not delegate]
        servers = [host for host in joining if host.is_control_plane]
        workers = [host for host in joining if not host.is_control_plane]
        if servers and fleet.store.type == SQLITE:
            plan.then(step_for(delegate, steps.MigrateDatastore(), why=["a second control plane needs etcd"]))
            self._acted_on[delegate.host] = delegate
        elif servers and self._store_is_known:
            policy.check_addition(fleet.store, servers[0].name)
        groups = [workers] if fleet.capabilities.workers_join_together and workers else [[host] for host in workers]
        for group in (*([host] for host in servers), *groups):
            subject, names = delegate if group[1:] else group[0], [host.name for host in group]
            token = steps.CreateJoinToken(delegate.address, names, group[0].is_control_plane, after_restore=False)
            plan.then(step_for(subject, token, delegate))
            plan.together(
                step_for(host, steps.Join(host.settings, labels_and_taints_for(host, self._fleet))) for host in group
            )
        self._acted_on.update((host.host, host) for host in joining)

    def _change_addons(self, changes: Iterable[Step], delegate: FleetHost) -> None:
        for step in changes:
            self._plan.then(step)
            self._acted_on[delegate.host] = delegate

    def _restart_crashed_pods(self, delegate: FleetHost) -> None:
        """Gives the add-ons' crashed pods a new start. The wait that follows shows whether the cause is gone."""
        fleet, restarts = self._fleet, []
        for host in self._members if "component_down" not in fleet.ignore_problems else ():
            pods = tuple(crashed_pods(program for program in fleet.view.programs if program.node == host.name))
            if pods:
                why = [f"{pod} has crashed" for pod in pods]
                restarts.append(step_for(host, steps.RestartPods(pods), delegate, why=why))
                self._acted_on[host.host] = host
        self._plan.together(restarts)


def _provide_kubectl(plan: FleetPlan, fleet: Fleet) -> None:
    plan.together(step_for(h, steps.TakeKubectl(), critical=False) for h in fleet.control_planes if h.loses_kubectl)
    plan.together(
        step_for(host, steps.GiveKubectl(user), critical=False, why=[f"kubectl for {user or 'the login user'}"])
        for host in fleet.control_planes
        if (user := host.kubectl_user) is not None
    )


def _waits_for_api(host: FleetHost, fleet: Fleet) -> bool:
    """Returns whether a host that has moved would be awaited in vain. The next plan replaces or readdresses it."""
    if fleet.answers or host.is_control_plane:
        return not fleet.answers and has_moved(host)
    pinned = host.installation.address if host.installation else ""
    return _is_lost(pinned, host, fleet) and any(server.managed for server in fleet.servers)


def _node_has_lost_address(host: FleetHost, fleet: Fleet) -> bool:
    known = fleet.kube_node(host.name)
    return known is not None and _is_lost(known.address, host, fleet) and (_is_stale(host) or not fleet.is_ready(host))


def _is_lost(address: str, host: FleetHost, fleet: Fleet) -> bool:
    """Returns whether the host lacks this IPv4 address, and its node may therefore not start."""
    needed = fleet.capabilities.needs_readdressing and address not in ("", host.address) and ":" not in address
    return needed and address not in addresses_of(host)


def _is_stale(host: FleetHost) -> bool:
    """Returns whether the node must be restarted for its settings, its certificates or a damaged file."""
    record = host.record
    return bool(_why_restart(host)) or (record is not None and record.phase is Phase.MEMBER and record.unproven)


def _why_restart(host: FleetHost) -> tuple[str, ...]:
    renewal = f"certificates {'have expired' if host.drift.expired else 'expire soon'}"
    return (*host.drift.needs_restart, *([renewal] if host.drift.renew else ()), *_damaged_files(host))


def _damaged_files(host: FleetHost) -> tuple[str, ...]:
    """Returns the node's faults if they take a restart, as those of files that it reads only at its start do."""
    found = host.installation
    return found.faults if found and found.faults_need_restart else ()


def _has_only_vote(host: FleetHost, store: Datastore) -> bool:
    """Returns whether dqlite has given its only vote to this half-joined member, which passes it on as it stops."""
    return store.type == DQLITE and host.running and store.voters == (store.member_of(host.node),)


def _may_interfere(host: FleetHost) -> bool:
    """Returns whether the host, left running, could register or add itself again while its remains are cleared."""
    return host.installation is not None and (host.membership is Membership.REMOVED or host.installation.joined)
