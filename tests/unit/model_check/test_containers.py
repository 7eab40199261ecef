"""The modules cluster, node and snapshot, on a simulated engine."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import strategies as st
from hypothesis.stateful import initialize, precondition, rule

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.node_steps import NodeSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._model import policy
from support.simulation.checking import PICK, UNDISTURBED, Machine, check, disruptions
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.kind import KindWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import CONTROL_PLANE, FAULTS, NAME, WORKER, image_of
from support.simulation.truth import InvariantError

DISRUPTIONS = disruptions(FAULTS, effects=(8, 30, 100))
CONTROL_PLANES, WORKERS = st.sampled_from((3, 1, 2, 4, 5)), st.sampled_from((0, 1, 2))


class Kind(Machine):
    world_type, store = KindWorld, "etcd"

    def __init__(self):
        super().__init__()
        self.home = TemporaryDirectory()
        self.archive = None
        # The nodes that any task has found in a record.
        self.ever_recorded = set()
        # The options of the next run that converges, which a remedy adds to, and those of the last.
        self.options, self.last_options = {}, {}

    def teardown(self):
        with self.home:
            super().teardown()

    @initialize(
        control_planes=CONTROL_PLANES,
        workers=WORKERS,
        origin=st.sampled_from(("made", "half made", "adopted", "adopted, pinnable")),
        disruptions=DISRUPTIONS,
    )
    def begin(self, control_planes, workers, origin, disruptions):
        self.world = self.world_type()
        control_planes = 1 if self.store == "sqlite" else control_planes
        self.counts = {CONTROL_PLANE: control_planes, WORKER: workers}
        if self.store == "sqlite" or origin.startswith("adopted"):
            self.world.log.append(f"{origin}: {control_planes} control planes, {workers} workers")
            self.world.adopt(control_planes, workers, self.store, pinnable=origin.endswith("pinnable"))
        else:
            self.cluster(disruptions if origin == "half made" else UNDISTURBED)
        self.back_up()

    # Tasks

    def run(self, module, **options):
        self.ever_recorded.update(node["name"] for node in self.world.record().get("nodes", ()))
        self.world.may_restart = (module, options.get("state")) != ("node", "stopped")
        self.last_job = run_module(self.world, self.home.name, module, **options)
        return self.last_job

    def run_cluster(self, **options):
        counts = {"control_planes": self.counts[CONTROL_PLANE], "workers": self.counts[WORKER]}
        return self.run("cluster", name=NAME, distribution=self.world.distribution, **counts, **options)

    def cluster(self, disruptions, **options):
        def work():
            for role, count in self.counts.items():
                self.dismiss(self.numbered(role)[count:], consent=options.get("delete_local_data"))
            self.run_cluster(**options)

        title = f"cluster {[*self.counts.values()]} {options}"
        return self.task(title, work, disruptions, outage=options.get("state") == "stopped")

    def run_node(self, name, role, state, consent, disruptions):
        self.dismiss([name] if state == "absent" else [], consent=consent)

        def work():
            if state == "stopped" and not self.world.serving():
                # Pinning may start a cluster that was down, which the stop then leaves as it found it.
                self.world.allow_outage()
            self.run("node", cluster=NAME, name=name, role=role, state=state, delete_local_data=consent)

        self.task(f"node {name} {state}, delete_local_data: {consent}", work, disruptions)

    def run_restore(self, disruptions):
        def work():
            self.run("snapshot", cluster=NAME, path=self.archive, state="restored", force=True)

        return self.task("restore", work, disruptions, outage=True, replaces_data=True)

    def destroy(self):
        world, engine = self.world, self.world.docker
        world.given_up |= world.claims
        self.task("destroy", lambda: self.run_cluster(state="absent"), UNDISTURBED, outage=True, replaces_data=True)
        left = [*world.containers, *engine.all_volumes, *(n for n, net in engine.all_networks.items() if net.labels)]
        if left:
            world.violated("it converges or refuses with a remedy", f"{left} are left of a destroyed cluster")

    def numbered(self, role):
        """Returns the nodes that the cluster's count for the role governs."""
        nodes = self.world.recorded_nodes()
        return sorted(n["name"] for n in nodes if n["role"] == role and n["counted"] and n["phase"] != "leaving")

    def dismiss(self, names, *, consent):
        self.world.dismissed.update(names)
        self.world.given_up.update(names if consent else ())

    # Rules

    @rule(control_planes=CONTROL_PLANES, workers=WORKERS, consent=st.booleans(), disruptions=DISRUPTIONS)
    def resize(self, control_planes, workers, consent, disruptions):
        self.counts = {CONTROL_PLANE: control_planes, WORKER: workers}
        self.cluster(disruptions, delete_local_data=consent)

    @rule(
        state=st.sampled_from(("started", "restarted", "stopped", "present")),
        recover=st.booleans(),
        disruptions=DISRUPTIONS,
    )
    def set_state(self, state, recover, disruptions):
        self.cluster(disruptions, state=state, recover=recover)

    @rule(name=st.sampled_from(("a.test", "b.test")), disruptions=DISRUPTIONS)
    def change_a_setting(self, name, disruptions):
        self.cluster(disruptions, tls_sans=[name])

    @rule(disruptions=DISRUPTIONS)
    def upgrade(self, disruptions):
        self.cluster(disruptions, image=image_of(31))

    @rule(
        pick=PICK,
        state=st.sampled_from(("absent", "started", "restarted", "stopped")),
        consent=st.booleans(),
        disruptions=DISRUPTIONS,
    )
    def node(self, pick, state, consent, disruptions):
        roles = {"extra-server": CONTROL_PLANE, "extra-worker": WORKER}
        roles.update((node["name"], node["role"]) for node in self.world.recorded_nodes())
        name = sorted(roles)[pick % len(roles)]
        self.run_node(name, roles[name], state, consent, disruptions)

    @rule(pick=PICK)
    def claim_a_volume(self, pick):
        names = sorted(set(self.world.kubelets()) - self.world.dismissed)
        if names:
            self.world.log.append(f"a volume on {names[pick % len(names)]}")
            self.world.claims.add(names[pick % len(names)])

    @rule()
    def back_up(self):
        """Only a cluster at rest: a restore brings back the cordons and the unfinished work that an archive has."""
        world, record = self.world, self.world.record()
        at_rest = world.cluster and world.cluster.writes and not (record.get("restoring") or record.get("unfinished"))
        if at_rest and not any(node.cordoned for node in world.cluster.nodes.values()):
            path = str(Path(self.home.name, f"snapshot-{next(world.numbers)}.tar.gz"))
            if not self.task("snapshot", lambda: self.run("snapshot", cluster=NAME, path=path), UNDISTURBED):
                self.archive = path

    @precondition(lambda self: self.archive)
    @rule(onto_nothing=st.booleans(), disruptions=DISRUPTIONS)
    def restore(self, onto_nothing, disruptions):
        if onto_nothing:
            self.destroy()
        self.run_restore(disruptions)

    # Once the faults are over

    def converge(self):
        self.last_options, self.options = self.options, {}
        error = self.cluster(UNDISTURBED, **self.last_options)
        if error is None:
            self.delete_unknown_nodes()
        return error

    def delete_unknown_nodes(self):
        """Follows a warning. Only the Node of a container that was gone before any record named it may be one."""
        for problem in self.last_job.problems:
            if problem.code == "unknown_node" and problem.node not in self.ever_recorded:
                self.run_node(problem.node, None, "absent", True, UNDISTURBED)

    def remedy(self, error, *, restoring=False):
        world, codes = self.world, {problem.code for problem in error.problems if problem.severity == "error"}
        self.options = dict(self.last_options)
        if codes == {"restore_unfinished"}:
            error = self.run_restore(UNDISTURBED)
            return error is None or self.remedy(error, restoring=True)
        if codes in ({"quorum"}, {"member_unhealthy"}) and (dead := self.unrecorded_members(error)):
            self.run_node(dead[0], None, "absent", True, UNDISTURBED)
        elif codes == {"member_missing"} and error.problems[0].node not in world.surviving_voters():
            self.run_node(error.problems[0].node, None, "absent", True, UNDISTURBED)
        elif codes == {"local_data"} and world.claims & world.dismissed:
            self.options["delete_local_data"] = True
        elif (codes == {"majority_lost"} and world.majority_is_lost()) or codes == {"orphaned_data"}:
            if self.options.get("recover"):
                self.destroy()
            self.options["recover"] = True
        elif codes == {"not_adoptable"} or (codes == {"data_lost"} and (restoring or not world.surviving_voters())):
            self.destroy()
        elif codes == {"name_clash"} and not world.nodes() and f"k3d-{NAME}" in world.docker.all_networks:
            # k3d's network has outlived its nodes.
            del world.docker.all_networks[f"k3d-{NAME}"]
        else:
            return self.learns_of_lost_majority(error, lost=world.majority_is_lost())
        return True

    def unrecorded_members(self, error):
        """Returns the members that the error names, and whose containers were gone before any record named them."""
        members = self.world.cluster.members.values() if self.world.cluster else ()
        named = {membership.node for membership in members if membership.node and membership.node in str(error)}
        return sorted(named - self.ever_recorded - self.world.containers.keys())

    def shortcomings(self):
        world, nodes = self.world, self.world.recorded_nodes()
        names = [[node["name"] for node in nodes if node["role"] == role] for role in self.counts]
        found = world.differences_from(*names, world.kubelets())
        everyone = {node["name"] for node in nodes}
        containers = [container for container in world.containers.values() if world.role_of(container)]
        unused = [name for name, volume in world.docker.all_volumes.items() if not world.docker.users_of(volume)]
        if everyone != {container.name for container in containers} or unused:
            found.append(f"the containers are {sorted(world.containers)}, and the unused volumes {unused}")
        if {role: len(self.numbered(role)) for role in self.counts} != self.counts:
            found.append(f"the nodes are {sorted(everyone)}")
        if len(set(map(world.version_of, containers))) > 1:
            found.append("the nodes have different versions")
        world.dismissed.clear()
        world.given_up.clear()
        return found

    def next_steps(self):
        return self.run_cluster(check_mode=True).steps


class K3sOnEtcd(Kind):
    world_type = K3sWorld


class K3sOnSqlite(K3sOnEtcd):
    store = "sqlite"


class OnlyNodeTasks(Kind):
    """Gets sooner to the tasks that take one control plane down."""

    resize = set_state = change_a_setting = upgrade = claim_a_volume = restore = None


class OnlyResizes(Kind):
    """Gets sooner to the removal of a control plane."""

    node = set_state = change_a_setting = upgrade = claim_a_volume = restore = None


@pytest.mark.parametrize("machine", [Kind, K3sOnEtcd, K3sOnSqlite], ids=["kind", "k3s-etcd", "k3s-sqlite"])
def test_the_invariants_hold(machine):
    check(machine, 30)


def test_the_check_fails_without_the_quorum_guard(monkeypatch):
    monkeypatch.setattr(policy, "_check_without", lambda *_arguments: None)
    with pytest.raises(InvariantError, match="no step costs quorum"):
        check(OnlyNodeTasks, 500, shrink=False)


def test_the_check_finds_a_bug_in_a_real_step(monkeypatch):
    """The step leaves the member of a removed control plane in etcd. The plan is right, so only running it shows."""
    monkeypatch.setattr(NodeSteps, "remove_member", lambda *_arguments: None)
    with pytest.raises(InvariantError, match=r"no step costs quorum|voter is down|member .* is down"):
        check(OnlyResizes, 500, shrink=False)
