"""The planners of clusters, nodes and restores, over a simulated engine."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import (
    ClusterSpec,
    Defaults,
    Upgrade,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import desired_record, restore
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.steps import Plan
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError, ReplanError
from ansible_collections.evenkeel.kube.plugins.module_utils._model import datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import NodeSpec, Removal, State
from support.observations import CAPABILITIES, K3S
from support.simulation.checking import CALM, PICK, Machine, check, mishaps
from support.simulation.engine import BINDING, FAULTS, NAME, SUBNET, Engine, image_of
from support.simulation.k3s_steps import K3sSteps
from support.simulation.kind_steps import KindSteps
from support.simulation.truth import InvariantError, Replica

MISHAPS = mishaps(FAULTS)
CONTROL_PLANES, WORKERS = st.sampled_from((3, 1, 2, 4, 5)), st.sampled_from((0, 1, 2))
_MOST_ROUNDS = 4


@dataclass(frozen=True)
class Archive:
    snapshot: Snapshot
    record: Record
    replica: Replica


class Containers(Machine):
    capabilities = CAPABILITIES
    store = "etcd"

    @initialize(
        control_planes=CONTROL_PLANES,
        workers=WORKERS,
        origin=st.sampled_from(("made", "half made", "adopted", "adopted, pinnable")),
        mishaps=MISHAPS,
    )
    def begin(self, control_planes, workers, origin, mishaps):
        self.world, self.archive, self.minor = Engine(self.capabilities), None, 30
        self.ever_recorded = set()
        control_planes = 1 if self.store == SQLITE else control_planes
        self.counts = {Role.CONTROL_PLANE: control_planes, Role.WORKER: workers}
        if self.store == SQLITE or origin.startswith("adopted"):
            self.world.log.append(f"adopted: {control_planes} control planes, {workers} workers")
            self.world.adopt(control_planes, workers, self.store, pinnable=origin.endswith("pinnable"))
        else:
            self.cluster(mishaps if origin == "half made" else CALM)
        self.back_up()

    # Tasks, as _runs/cluster.py, node.py, snapshot.py and converging.py run them

    def loop(self, observe, planner, removal, *, may_restart=True):
        steps, observed = K3sSteps if self.world.k3s else KindSteps, observe()
        for round_number in range(1, _MOST_ROUNDS + 1):
            plan, blind = planner(observed, round_number == 1), observed.record and observed.api is None
            if observed.record and observed.record.generation:
                self.ever_recorded.update(node.name for node in observed.record.nodes)
            try:
                steps(self.world, plan, observed, removal, self.archive).apply(may_restart=may_restart)
            except ReplanError:
                if round_number == _MOST_ROUNDS:
                    raise
                observed = observe()
                continue
            observed = observe()
            if not (plan.steps and blind and observed.api and planner(observed, False).changes):
                break
        return observed

    def wanted(self, **options):
        defaults = Defaults(image_of(self.minor), "haproxy")
        return ClusterSpec(NAME, counts=self.counts, defaults=defaults, **options)

    def plan(self, wanted, observed, *, first=True):
        if wanted.state is State.RESTARTED and not first:
            wanted = replace(wanted, state=State.STARTED)
        record = observed.record
        if record is None:
            wanted = replace(wanted, subnet=SUBNET, api_port=BINDING.host_port)
        elif wanted.state is not State.ABSENT:
            current = record.upgrading_to or record.image
            image = record.upgrading_to if wanted.image in (None, current) else wanted.image
            wanted = replace(wanted, upgrade=Upgrade(image, snapshot="before"))
        return plan_cluster(wanted, observed, self.capabilities)

    def bring_about(self, wanted):
        def observe():
            return self.world.observe(
                reattach=wanted.recover,
                leaving=lambda record: [n.name for n in desired_record.surplus(record, wanted.counts)],
            )

        self.loop(observe, lambda observed, first: self.plan(wanted, observed, first=first), wanted.removal)

    def cluster(self, mishaps, **options):
        wanted = self.wanted(**options)

        def work():
            for role, count in self.counts.items():
                self.dismiss(self.numbered(role)[count:], wanted.removal)
            self.bring_about(wanted)

        title = f"cluster {[*self.counts.values()]} {options}"
        return self.task(title, work, mishaps, outage=wanted.state is State.STOPPED)

    def stored(self):
        """The nodes of the newest record."""
        try:
            return getattr(self.world.record(reattach=True), "nodes", ())
        except RefusalError:
            return ()

    def numbered(self, role):
        return sorted(n.name for n in self.stored() if n.role is role and n.counted and n.phase is not Phase.LEAVING)

    def dismiss(self, names, removal):
        self.world.dismissed.update(names)
        self.world.given_up.update(names if removal.delete_local_data else ())

    # Rules

    @rule(control_planes=CONTROL_PLANES, workers=WORKERS, consent=st.booleans(), mishaps=MISHAPS)
    def resize(self, control_planes, workers, consent, mishaps):
        self.counts = {Role.CONTROL_PLANE: control_planes, Role.WORKER: workers}
        self.cluster(mishaps, removal=Removal(delete_local_data=consent))

    @rule(
        state=st.sampled_from((State.STARTED, State.RESTARTED, State.STOPPED, State.PRESENT)),
        recover=st.booleans(),
        mishaps=MISHAPS,
    )
    def set_state(self, state, recover, mishaps):
        self.cluster(mishaps, state=state, recover=recover)

    @rule(name=st.sampled_from(("a.test", "b.test")), mishaps=MISHAPS)
    def change_a_setting(self, name, mishaps):
        self.cluster(mishaps, tls_sans=(name,))

    @rule(mishaps=MISHAPS)
    def upgrade(self, mishaps):
        self.cluster(mishaps, image=image_of(self.minor + 1))

    @rule(
        pick=PICK,
        state=st.sampled_from((State.ABSENT, State.STARTED, State.RESTARTED, State.STOPPED)),
        consent=st.booleans(),
        mishaps=MISHAPS,
    )
    def node(self, pick, state, consent, mishaps):
        roles = {"extra-server": Role.CONTROL_PLANE, "extra-worker": Role.WORKER}
        roles.update((node.name, node.role) for node in self.stored())
        name = sorted(roles)[pick % len(roles)]
        self.run_node(name, roles[name], state, consent, mishaps)

    def run_node(self, name, role, state, consent, mishaps):
        wanted = NodeSpec(NAME, name, role, state, removal=Removal(delete_local_data=consent))
        leaving = [name] if state is State.ABSENT else []
        self.dismiss(leaving, wanted.removal)

        def planner(observed, first):
            now = wanted if first or state is not State.RESTARTED else replace(wanted, state=State.STARTED)
            return plan_node(now, observed, self.capabilities)

        def observe():
            return self.world.observe(leaving=lambda _record: leaving)

        def work():
            if state is State.STOPPED and not self.world.serving():
                # Pinning may start a cluster that was down, which the stop then leaves as it found it.
                self.world.allow_outage()
            self.loop(observe, planner, wanted.removal, may_restart=state is not State.STOPPED)

        self.task(f"node {name} {state.value} {wanted.removal}", work, mishaps)

    @rule(pick=PICK)
    def claim_a_volume(self, pick):
        names = sorted(set(self.world.kubelets()) - self.world.dismissed)
        if names:
            self.world.log.append(f"a volume on {names[pick % len(names)]}")
            self.world.claims.add(names[pick % len(names)])

    @rule()
    def back_up(self):
        world = self.world
        replica = next((r for r in world.serving().values() if r.store is world.cluster and r.writes), None)
        if replica and self.stored() and not any(node.cordoned for node in replica.nodes.values()):
            record = world.record()
            origin = Origin(NAME, self.capabilities.name, "container", "", record.datastore)
            if not (record.restoring or record.unfinished):
                world.log.append("snapshot")
                self.archive = Archive(Snapshot(str(next(world.numbers)), "", origin, {}), record, replace(replica))

    @precondition(lambda self: self.archive)
    @rule(mishaps=MISHAPS)
    def restore(self, mishaps):
        self.run_restore(mishaps)

    def run_restore(self, mishaps):
        return self.task("restore", self._restore, mishaps, outage=True, replaces_data=True)

    def _restore(self):
        archive, record = self.archive, self.world.observe().record

        def planner(observed, first):
            if observed.record and not (first or observed.record.restoring):
                return Plan(record=observed.record)
            return restore.plan_restore(archive.snapshot, "path", archive.record, observed, self.capabilities)

        if record is None:
            self.bring_about(restore.cluster_like(archive.record, NAME, "haproxy", self.capabilities))
        elif record.in_phase(Phase.FOUNDING) and not record.restoring:
            self.bring_about(ClusterSpec(NAME))
        after = self.loop(self.world.observe, planner, Removal()).record
        if after.unfinished or after.in_phase(Phase.MEMBER) != after.nodes:
            self.bring_about(ClusterSpec(NAME))

    def destroy(self):
        world = self.world
        world.given_up |= world.claims
        wanted = ClusterSpec(NAME, State.ABSENT)

        def work():
            observed = world.remains()
            KindSteps(world, self.plan(wanted, observed), observed, Removal()).apply(may_restart=True)

        self.task("destroy", work, CALM, outage=True, replaces_data=True)
        if world.boxes or world.data or world.identities or world.our_networks:
            world.violated("it converges or refuses with a remedy", "something is left of a destroyed cluster")

    # Once the faults are over

    options = None

    def converge(self):
        options, self.options = self.options or {}, None
        self.last_options = options
        error = self.cluster(CALM, **options)
        if error is None:
            self.delete_unknown_nodes()
        return error

    def delete_unknown_nodes(self):
        """Follows a warning. Only the Node of a container that was gone before any record named it may be one."""
        for problem in health.problems(self.world.observe()):
            if problem.code == "unknown_node" and problem.node not in self.ever_recorded:
                self.run_node(problem.node, None, State.ABSENT, True, CALM)

    def remedy(self, error, *, restoring=False):
        world, codes = self.world, {problem.code for problem in error.problems}
        self.options = dict(self.last_options)
        if codes == {"restore_unfinished"}:
            error = self.run_restore(CALM)
            return error is None or self.remedy(error, restoring=True)
        if codes in ({"quorum"}, {"member_unhealthy"}) and (dead := self.unrecorded_members(error)):
            self.run_node(dead[0], None, State.ABSENT, True, CALM)
        elif codes == {"member_missing"} and error.problems[0].node not in world.surviving_voters():
            self.run_node(error.problems[0].node, None, State.ABSENT, True, CALM)
        elif codes == {"local_data"} and world.claims & world.dismissed:
            self.options["removal"] = Removal(delete_local_data=True)
        elif (codes == {"majority_lost"} and world.majority_is_lost()) or codes == {"orphaned_data"}:
            if self.options.get("recover"):
                self.destroy()
            self.options["recover"] = True
        elif codes == {"not_adoptable"} or (codes == {"data_lost"} and (restoring or not world.surviving_voters())):
            self.destroy()
        else:
            return self.learns_of_lost_majority(error, lost=world.majority_is_lost())
        return True

    def unrecorded_members(self, error):
        """Those that it names, whose containers were gone before any record named them."""
        seats = self.world.cluster.seats.values() if self.world.cluster else ()
        return sorted(
            {s.node for s in seats if s.node and s.node in str(error)} - self.ever_recorded - self.world.boxes.keys()
        )

    def shortcomings(self):
        world, record = self.world, self.world.record()
        names = {role: [node.name for node in record.nodes if node.role is role] for role in Role}
        found = world.faults_in(*names.values(), world.kubelets())
        everyone = {node.name for node in record.nodes}
        if not everyone == world.boxes.keys() - {world.balancer} == world.data.keys() == world.identities.keys():
            found.append(f"containers are {sorted(world.boxes)} and volumes {sorted(world.volumes())}")
        if {role: len(self.numbered(role)) for role in Role} != self.counts:
            found.append(f"the nodes are {sorted(everyone)}")
        if len({world.boxes[name].image for name in everyone & world.boxes.keys()}) > 1:
            found.append("the nodes have different versions")
        world.dismissed.clear()
        world.given_up.clear()
        return found

    def next_steps(self):
        return self.plan(self.wanted(), self.world.observe()).steps


class K3sOnEtcd(Containers):
    capabilities = K3S


class K3sOnSqlite(K3sOnEtcd):
    store = SQLITE


@pytest.mark.parametrize("machine", [Containers, K3sOnEtcd, K3sOnSqlite], ids=["kind", "k3s-etcd", "k3s-sqlite"])
def test_the_invariants_hold(machine):
    check(machine, 100)


def test_the_check_fails_without_the_quorum_guard(monkeypatch):
    monkeypatch.setattr(datastore, "_check_without", lambda *_arguments: None)
    with pytest.raises(InvariantError, match="no step costs quorum"):
        check(Containers, 1000, shrink=False)
