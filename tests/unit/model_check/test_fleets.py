"""The planners of fleets and the steps that hosts take, over simulated hosts."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError, ReplanError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import node_steps, snapshot_steps, waits
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.context import Context
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.messages import Learned, Reply, Request
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.runner import FUNCTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import FleetHost
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.spec import HostSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.steps import AwaitReady
from ansible_collections.evenkeel.kube.plugins.module_utils._model import policy
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.plan import MOST_PLANS
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import NodeSpec, Removal, State
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import archives, planning
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import ClusterInventory
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.dispatch import with_learned
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import RunOptions
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.table import PROVIDERS
from support.inventories import role_of
from support.simulation import host_distributions
from support.simulation.checking import PICK, UNDISTURBED, Machine, check, disruptions
from support.simulation.host_steps import LocalNode, Shell, gather_facts
from support.simulation.hosts import FAULTS, Computer, K3sHosts, MicroK8sHosts
from support.simulation.truth import InvariantError, Replica

DISRUPTIONS = disruptions(FAULTS)
NAMES = ("s1", "s2", "s3", "s4", "s5", "w1", "w2")
_BEYOND_REPAIR = {"majority_lost", "no_quorum", "data_lost", "address_lost"}
# They touch nothing that the simulation has.
_IDLE = {Action.PREPARE, Action.CHECK_SPACE, Action.UNPACK, Action.AWAIT_DNS}
_RESTARTS = {Action.START, Action.RESTART, Action.REBOOT, Action.UPGRADE, Action.MIGRATE_DATASTORE}


@dataclass(frozen=True)
class Archive:
    snapshot: Snapshot
    replica: Replica


def await_ready(local, args):
    for name in args.awaited.values():
        local.deadline.poll(lambda name=name: local.admin.check_node(name), "the cluster to be usable")


def keep_off_this_machine(monkeypatch):
    monkeypatch.setattr(node_steps, "booted_at", lambda _host: 0)
    monkeypatch.setattr(waits, "await_ready", await_ready)
    monkeypatch.setattr(waits, "release_dead_leaders", lambda *_arguments: None)
    monkeypatch.setattr(snapshot_steps, "unpacked", lambda _local: None)
    monkeypatch.setattr(snapshot_steps, "discard", lambda _local: None)
    monkeypatch.setattr(archives, "existing", lambda _cluster_inventory: None)
    monkeypatch.setattr(archives, "before_upgrade", lambda _cluster_inventory: "before")
    monkeypatch.setattr(archives, "read", lambda _cluster_inventory: Fleet.current.archive.snapshot)


@cache
def spec_of(distribution, role, names, options):
    return PROVIDERS[distribution].spec(
        dict(options), role, HostSpec({"tls_sans": [*names]} if names else {}, preflight=False)
    )


class Fleet(Machine):
    """Hosts named s1, s2... are control planes, and w1, w2... are workers."""

    distribution, hosts, store = host_distributions.K3s, K3sHosts, "etcd"
    current = None

    @initialize(
        servers=st.sampled_from((3, 1, 2, 4)),
        workers=st.sampled_from((0, 1, 2)),
        disruptions=st.just(UNDISTURBED) | DISRUPTIONS,
    )
    def begin(self, servers, workers, disruptions):
        Fleet.current, self.world, self.archive = self, self.hosts(), None
        self.names, self.upgrading, self.removing = (), False, set()
        for name in (*NAMES[: 1 if self.store == SQLITE else servers], *NAMES[5 : 5 + workers]):
            self.world.computers[name] = Computer(self.world.new_address())
        self.playbook("site", UNDISTURBED if self.store == SQLITE else disruptions)
        if self.store == SQLITE:
            self.world.cluster.kind, self.world.computers["s1"].software.join = SQLITE, {}
        self.back_up()

    # A run, as rounds.py and dispatch.py conduct it

    def fleet(self, names, limit=None, leaving=(), options=()):
        hosts, rules = [], PROVIDERS[self.distribution.name]
        for name in names:
            spec = spec_of(self.distribution.name, role_of(name), self.names, options)
            try:
                seen = gather_facts(self.distribution(Shell(self.world, name)), leaving, "v1.31.0" if options else None)
            except KubeError:
                seen = None
            now = self.world.now
            hosts.append(
                FleetHost(name, role_of(name), spec if limit in (None, name) else None, seen, "down", now, now)
            )
        return assess("demo", rules.capabilities, hosts)

    def plan(self, choices, limit=None):
        names, options = sorted(self.world.computers), ()
        if choices.operation == "upgrade":
            options = (("version", "v1.31.0+k3s1") if self.distribution.name == "k3s" else ("channel", "1.31/stable"),)
        cluster_inventory = ClusterInventory(
            "demo", self.distribution.name, choices, {name: role_of(name) for name in names}
        )
        plan = planning.plan(cluster_inventory, self.fleet(names, limit, choices.remove, options), [])
        if plan.refusal:
            raise RefusalError(*plan.refusal)
        return plan

    def playbook(self, operation, disruptions, limit=None, **options):
        def work():
            choices = RunOptions(operation, **options)
            for number in range(1, MOST_PLANS + 1):
                plan = self.plan(choices, limit)
                try:
                    self.carry_out(plan)
                except ReplanError:
                    if number == MOST_PLANS:
                        raise
                else:
                    if not plan.continues:
                        break
                choices = replace(choices, force=False)
            self.finished = True

        self.finished, sweeping = False, operation in ("restore", "reset")
        title = f"{operation} {sorted(self.world.computers)} {limit or ''} {options or ''}"
        return self.task(title, work, disruptions, outage=sweeping, replaces_data=sweeping)

    def carry_out(self, plan):
        """With one fork, which the design promises to be enough."""
        learned, failed, errors = {}, set(), []
        for wave in plan.waves:
            self.world.begin_wave()
            halted = False
            for step in self.world.random.sample(wave, len(wave)):
                try:
                    if failed.isdisjoint((step.host, step.on)):
                        self.take(step, learned, failed)
                except KubeError as error:
                    self.world.log.append(f"    {step.action.value} {step.host} fails: {error}")
                    errors.append(error)
                    failed.add(step.host)
                    halted |= step.critical or isinstance(error, ReplanError)
            if halted:
                break
        for error in sorted(errors, key=lambda error: isinstance(error, ReplanError)):
            raise error

    def take(self, step, learned, failed):
        shell = Shell(self.world, step.on, f"{step.action.value} {step.host}", restarting=step.action in _RESTARTS)
        distribution, args = self.distribution(shell, self.archive), step.args
        args = with_learned(args, lambda action: learned.get(action) or Learned())
        if isinstance(args, AwaitReady):
            args = replace(args, awaited={host: name for host, name in args.awaited.items() if host not in failed})
        if step.action is Action.REBOOT:
            distribution.reboot()
        elif step.action is Action.SNAPSHOT:
            if args.path != "before":
                snapshot = Snapshot(str(next(self.world.numbers)), "", args.origin, {})
                self.archive = Archive(snapshot, replace(distribution.software.replica))
        elif step.action not in _IDLE:
            context = Context(LocalNode(distribution), Request(step, "demo", distribution.name, 0), Reply())
            FUNCTIONS[type(args)](context, args)
            learned[step.action] = context.reply.learned

    def pick(self, number):
        return sorted(self.world.computers)[number % len(self.world.computers)]

    # Rules

    @rule(limit=st.none() | PICK, disruptions=DISRUPTIONS)
    def site(self, limit, disruptions):
        self.playbook("site", disruptions, None if limit is None else self.pick(limit))

    @rule(names=st.sets(st.sampled_from(NAMES), min_size=1, max_size=2), disruptions=DISRUPTIONS)
    def add(self, names, disruptions):
        for name in sorted(names - self.world.computers.keys()):
            self.world.computers[name] = Computer(self.world.new_address())
        self.playbook("site", disruptions)

    @rule(picks=st.lists(PICK, min_size=1, max_size=2), consent=st.booleans(), disruptions=DISRUPTIONS)
    def remove(self, picks, consent, disruptions):
        self.remove_node(sorted(set(map(self.pick, picks))), consent, disruptions)

    def remove_node(self, names, consent, disruptions):
        world = self.world
        world.given_up.update(names if consent else ())
        error = self.playbook(
            "remove_node", disruptions, remove=tuple(names), removal=Removal(delete_local_data=consent)
        )
        for name in names if self.finished else ():
            del world.computers[name]
            world.claims.discard(name)
        world.given_up.clear()
        return error

    @rule(name=st.sampled_from(("a.test", "b.test")), disruptions=DISRUPTIONS)
    def change_a_setting(self, name, disruptions):
        self.names = (name,)
        self.playbook("site", disruptions)

    @rule(disruptions=DISRUPTIONS)
    def reboot(self, disruptions):
        self.playbook("reboot", disruptions)

    @rule(disruptions=DISRUPTIONS)
    def upgrade(self, disruptions):
        self.playbook("upgrade", disruptions)

    @rule(pick=PICK, state=st.sampled_from((State.STOPPED, State.RESTARTED, State.STARTED)), disruptions=DISRUPTIONS)
    def node(self, pick, state, disruptions):
        name = self.pick(pick)

        def work():
            fleet = self.fleet([name])
            if fleet.hosts[0].installation:
                own = replace(fleet.hosts[0], role=fleet.hosts[0].installation.role)
                self.carry_out(plan_node(fleet, own, NodeSpec("demo", name, state=state)))

        # Stopping the only voter is stopping the cluster.
        alone = self.world.cluster is not None and len(self.world.cluster.voters) == 1
        self.task(f"node {name} {state.value}", work, disruptions, outage=alone)

    @rule(pick=PICK)
    def claim_a_volume(self, pick):
        name = self.pick(pick)
        if name in self.world.ready() and self.world.kubelets()[name] is self.world.cluster:
            self.world.log.append(f"a volume on {name}")
            self.world.claims.add(name)

    @rule()
    def back_up(self):
        self.playbook("backup", UNDISTURBED, snapshot="archive")

    @precondition(lambda self: self.archive)
    @rule(force=st.booleans(), disruptions=DISRUPTIONS)
    def restore(self, force, disruptions):
        self.playbook("restore", disruptions, snapshot="archive", force=force)

    # Once the faults are over

    def converge(self):
        for name in self.world.computers:
            self.world.switch_on(name)
        self.world.settle()
        error = self.playbook("site", UNDISTURBED)
        versions = {software.version for software in self.world.installed().values()}
        marked = any("upgrade" in path for computer in self.world.computers.values() for path in computer.files)
        return error or (self.playbook("upgrade", UNDISTURBED) if marked or len(versions) > 1 else None)

    def remedy(self, error, *, restoring=False):
        world, codes = self.world, {problem.code for problem in error.problems}
        if codes == {"restore_unfinished"}:
            error = self.playbook("restore", UNDISTURBED, snapshot="archive")
            return error is None or self.remedy(error, restoring=True)
        if codes == {"fixed_option"} and "remove_node" in str(error):
            names = sorted(problem.node for problem in error.problems)
            world.given_up.update(names)
            error = self.remove_node(names, True, UNDISTURBED)
            for name in set(names) - world.computers.keys():
                world.computers[name] = Computer(world.new_address())
            return error is None or self.remedy(error)
        if codes == {"other_cluster"}:
            names = [problem.node for problem in error.problems]
            # A worker that was away while its only control plane was wiped and built anew.
            if any(world.installed()[name].control_plane for name in names):
                return False
            for name in names:
                world.wipe(name)
            return True
        # A member that has not heard of a change lists voters that are none, and keeps the run waiting for them.
        misled = "Timed out" in str(error) and any(map(world.has_missed_a_change, world.replicas().values()))
        if misled and world.quorum_is_out_of_reach():
            codes = {"no_quorum"}
        if codes and (
            (codes <= _BEYOND_REPAIR and world.quorum_is_out_of_reach()) or (codes == {"address_lost"} and restoring)
        ):
            world.given_up |= world.claims
            error = self.playbook("reset", UNDISTURBED)
            world.given_up.clear()
            return error is None
        return self.learns_of_lost_majority(error, lost=world.quorum_is_out_of_reach())

    def shortcomings(self):
        world = self.world
        world.settle()
        names = ([name for name in world.computers if role_of(name) is role] for role in Role)
        found = world.differences_from(*names, world.ready())
        versions = {software.version for software in world.installed().values()}
        return [*found, *([f"the versions are {sorted(versions)}"] if len(versions) > 1 else [])]

    def next_steps(self):
        return self.plan(RunOptions()).steps


class K3sOnSqlite(Fleet):
    store = SQLITE


class MicroK8s(Fleet):
    distribution, hosts, store = host_distributions.MicroK8s, MicroK8sHosts, "dqlite"


@pytest.mark.parametrize("machine", [Fleet, K3sOnSqlite, MicroK8s], ids=["k3s-etcd", "k3s-sqlite", "microk8s"])
def test_the_invariants_hold(machine, monkeypatch):
    keep_off_this_machine(monkeypatch)
    check(machine, 40)


def test_the_check_fails_without_the_quorum_guard(monkeypatch):
    keep_off_this_machine(monkeypatch)
    monkeypatch.setattr(policy, "_check_without", lambda *_arguments: None)
    with pytest.raises(InvariantError, match="no step costs quorum"):
        check(Fleet, 1000, shrink=False)
