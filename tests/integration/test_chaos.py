"""Faults at every step of every operation. After each, one more run must make the cluster whole."""

from __future__ import annotations

import os
import random
from contextlib import contextmanager

import pytest

from support import modules
from support.live.chaos import SEED, Arena, SharedArena, cut_off
from support.live.clusters import LAB, Cluster, K3sCluster, docker, eventually, run, scratch_cluster

pytestmark = pytest.mark.timeout(1800)
KINDS = pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"], scope="class")


def counts(shape):
    return dict(zip(("control_planes", "workers"), shape))


@pytest.fixture(scope="class")
def shared(request, kind):
    with SharedArena(kind, request.cls.SHAPE) as shared:
        yield shared


@pytest.fixture
def arena(shared):
    return shared.take()


@pytest.mark.extended
@pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"])
def test_a_few_seeded_kills(kind):
    with scratch_cluster("chaos", kind) as cluster:
        arena, choose = Arena(cluster), random.Random(f"{SEED} {kind.distribution}").choice
        for verb, shape in {"create": (1, 0), "grow": (1, 1), "shrink": (1, 0)}.items():
            task = arena.task(**counts(shape))
            action = choose(arena.actions(task))
            with arena.surviving(f"{verb} killed in {action}", task, shape, new=verb == "create"):
                arena.kill(task, action)


@pytest.mark.chaos
@KINDS
class TestCreation:
    SHAPE = (2, 1)

    def test_killed_at_each_step(self, kind):
        with scratch_cluster("chaos", kind) as cluster:
            arena = Arena(cluster)
            task = arena.task(**counts(self.SHAPE))
            for action in arena.actions(task):
                with arena.surviving(f"create killed in {action}", task, self.SHAPE, new=True):
                    arena.kill(task, action)
                cluster.ensure(state="absent")


@pytest.mark.chaos
@KINDS
class TestWithQuorum:
    SHAPE = (3, 1)

    @pytest.mark.parametrize(("role", "smaller"), [("control plane", (2, 1)), ("worker", (3, 0))])
    def test_removing_and_adding_killed_at_each_step(self, arena, role, smaller):
        """They take turns, so that each undoes the other."""
        moves = {"remove": smaller, "add": self.SHAPE}
        left = {}
        while len(left) < len(moves) or any(left.values()):
            for verb, shape in moves.items():
                task = arena.task(**counts(shape))
                if left.setdefault(verb, arena.actions(task)):
                    action = left[verb].pop(0)
                    with arena.surviving(f"{verb} {role} killed in {action}", task, shape):
                        arena.kill(task, action)
                else:
                    arena.run(task)

    def test_restart_killed_at_each_step(self, arena):
        restart = arena.task(state="restarted")
        for action in arena.actions(restart):
            with arena.surviving(f"restart killed in {action}", arena.task(), self.SHAPE):
                arena.kill(restart, action)

    def test_each_container_killed(self, arena):
        for name in arena.cluster.containers():
            with arena.surviving(f"{name.partition(arena.cluster.name)[2]} killed", arena.task(), self.SHAPE):
                docker("kill", name)

    def test_a_control_plane_killed_while_another_joins(self, arena):
        arena.run(arena.task(**counts((2, 1))))
        task = arena.task(**counts(self.SHAPE))
        with arena.surviving("a control plane killed while another joins", task, self.SHAPE):
            impatient = arena.task(**counts(self.SHAPE), timeout=60)
            arena.kill(impatient, "join", then=lambda: docker("kill", arena.cluster.control_plane(1)))

    def test_each_node_cut_off(self, arena):
        cluster = arena.cluster
        for name in sorted(set(cluster.containers()) - {cluster.balancer}):
            with arena.surviving(f"{name.partition(cluster.name)[2]} cut off", arena.task(), self.SHAPE):
                with cut_off(name):
                    eventually(lambda: "node_not_ready" in modules.codes(cluster.info()))
                    # A run meanwhile may fail, but must end on time and remove nothing.
                    meanwhile = modules.attempt("cluster", name=cluster.name, timeout=20)
                    assert not {"remove", "remove_member", "remove_node"} & set(modules.actions(meanwhile))
                # A task waits only for the nodes that it acts on, and this one needs nothing done.
                cluster.await_health()

    def test_engine_restarted(self, arena):
        with arena.surviving("engine restarted", arena.task(), self.SHAPE):
            run(LAB / "restart-engine", timeout=300)

    def test_engine_restarted_while_a_worker_joins(self, arena):
        task = arena.task(**counts((3, 2)))
        with arena.surviving("engine restarted while a worker joins", task, (3, 2)):
            impatient = arena.task(**counts((3, 2)), timeout=60)
            arena.kill(impatient, "join", then=lambda: run(LAB / "restart-engine", timeout=300))
        arena.run(arena.task(**counts(self.SHAPE)))


@pytest.mark.chaos
@KINDS
class TestDayTwo:
    SHAPE = (1, 1)

    def test_restore_killed_at_each_step(self, arena, tmp_path):
        def restoring(name):
            arguments = {"cluster": arena.cluster.name, "path": str(tmp_path / name)}
            modules.succeed("snapshot", **arguments)
            return "snapshot", {**arguments, "state": "restored"}

        for action in arena.actions(restoring("plan")):
            task = restoring(action)
            arena.cluster.kubectl("delete", "configmap", "survivor")
            with arena.surviving(f"restore killed in {action}", task, self.SHAPE, rolls_back=True):
                arena.kill(task, action)

    def test_upgrade_killed_at_each_step(self, arena, tmp_path):
        """Each goes to another tag of the same image. test_upgrades.py kills one that changes the version."""
        image = os.environ[f"EVENKEEL_{arena.cluster.distribution.upper()}_IMAGE"]

        @contextmanager
        def upgrading(name):
            tagged = f"lab/chaos-{name.replace('_', '-')}:{image.rpartition(':')[2]}"
            docker("tag", image, tagged)
            try:
                yield arena.task(image=tagged, upgrade_snapshots=str(tmp_path / name))
            finally:
                docker("rmi", tagged)

        with upgrading("plan") as task:
            actions = arena.actions(task)
        for action in actions:
            with upgrading(action) as task, arena.surviving(f"upgrade killed in {action}", task, self.SHAPE):
                arena.kill(task, action)
