"""The steps that act on containers and volumes, on a simulated engine."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.kind import KindWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME, image_of
from support.simulation.truth import Disruptions, Killed


def after_effect(world, text, happen):
    """Has something happen once, right after the first effect whose description has the text."""
    effect = world.effect

    def watch(what):
        effect(what)
        if text in what:
            world.effect = effect
            happen()

    world.effect = watch


def kill_after(world, text, home, module, **options):
    """Runs a module, and kills it after that effect."""
    after_effect(world, text, lambda: world.scheduler.end(Killed()))
    with pytest.raises(Killed):
        run_module(world, home, module, **options)


def test_a_node_that_one_plan_creates_and_removes_leaves_no_volume(tmp_path):
    world = KindWorld()
    kill_after(world, f"{world.balancer_name} started", tmp_path, "cluster", name=NAME, control_planes=2)
    world.dismissed.add(f"{NAME}-control-plane2")

    job = run_module(world, tmp_path, "cluster", name=NAME, control_planes=1)

    assert {"create", "remove"} <= {step["action"] for step in job.steps if step["node"] == f"{NAME}-control-plane2"}
    assert sorted(world.docker.all_volumes) == [f"{NAME}-control-plane-kubernetes", f"{NAME}-control-plane-var"]


def test_a_container_that_is_deleted_while_addresses_are_pinned_is_made_again(tmp_path):
    world = KindWorld()
    world.adopt(1, 1, "etcd", pinnable=True)
    world.begin(Disruptions(), outage=True)
    after_effect(world, "disconnected", lambda: world.delete(f"{NAME}-worker"))

    run_module(world, tmp_path, "cluster", name=NAME, state="restarted")

    assert sorted(world.kubelets()) == [f"{NAME}-control-plane", f"{NAME}-worker"]


def test_a_container_that_is_deleted_while_it_is_replaced_is_made_again(tmp_path):
    world, agent = K3sWorld(), f"k3d-{NAME}-agent-0"
    run_module(world, tmp_path, "cluster", name=NAME, distribution="k3s", workers=1)
    after_effect(world, f"{agent} stopped", lambda: world.delete(agent))

    with pytest.raises(KubeError, match=f"No such container: {agent}"):
        run_module(world, tmp_path, "cluster", name=NAME, image=image_of(31))
    run_module(world, tmp_path, "cluster", name=NAME)

    assert {node.version for node in world.cluster.nodes.values()} == {"v1.31.0"}
    assert agent in world.kubelets()


def test_a_probe_that_a_killed_run_left_does_not_keep_a_node_from_being_removed(tmp_path):
    world, first, archive = KindWorld(), f"{NAME}-control-plane", str(tmp_path / "snapshot.tar.gz")
    world.begin(Disruptions(), outage=True)
    run_module(world, tmp_path, "cluster", name=NAME, control_planes=2)
    run_module(world, tmp_path, "snapshot", cluster=NAME, path=archive)
    run_module(world, tmp_path, "cluster", name=NAME, state="stopped")
    # To measure the free space of a stopped cluster, a restore mounts its first node's volumes.
    kill_after(world, "probe created", tmp_path, "snapshot", cluster=NAME, path=archive, state="restored")
    run_module(world, tmp_path, "cluster", name=NAME)
    world.dismissed.add(first)

    run_module(world, tmp_path, "node", cluster=NAME, name=first, state="absent")

    assert sorted(world.docker.all_volumes) == [f"{first}2-kubernetes", f"{first}2-var"]


def test_a_replacement_that_a_killed_upgrade_left_is_not_taken_over_as_a_node(tmp_path):
    world, agent = K3sWorld(), f"k3d-{NAME}-agent-0"
    world.adopt(1, 1, "etcd", pinnable=True)
    kill_after(world, f"{agent}-evenkeel-next created", tmp_path, "cluster", name=NAME, image=image_of(31))
    # Without its network, the cluster has its addresses pinned again, which takes k3d's containers over.
    world.prune(agent)

    run_module(world, tmp_path, "cluster", name=NAME)

    assert {node.version for node in world.cluster.nodes.values()} == {"v1.31.0"}
    assert f"{agent}-evenkeel-next" not in world.containers


@pytest.mark.parametrize("make_world", [KindWorld, K3sWorld])
def test_a_replacement_that_a_killed_run_left_is_removed_with_its_node(tmp_path, make_world):
    world = make_world()
    options = {"name": NAME, "distribution": world.distribution, "workers": 1}
    first, worker = (
        node["name"] for node in run_module(world, tmp_path, "cluster", **options).result["cluster"]["nodes"]
    )
    world.begin(Disruptions(), outage=True)
    kill_after(world, f"{worker}-evenkeel-next created", tmp_path, "cluster", **options, env={"COLOUR": "blue"})
    world.dismissed.add(worker)

    run_module(world, tmp_path, "cluster", **{**options, "workers": 0}, delete_local_data=True)

    assert sorted(world.containers) == sorted([first, world.balancer_name])
    assert [name for name in world.docker.all_volumes if worker in name] == []


@pytest.mark.parametrize("make_world", [KindWorld, K3sWorld])
@pytest.mark.parametrize("effect", ["stopped", "evenkeel-next created", "removed", "renamed"])
def test_a_node_whose_new_container_is_cut_short_gets_it_from_the_next_run(tmp_path, make_world, effect):
    world = make_world()
    options = {"name": NAME, "distribution": "k3s" if make_world is K3sWorld else "kind"}
    (node,) = run_module(world, tmp_path, "cluster", **options).result["cluster"]["nodes"]
    world.begin(Disruptions(), outage=True)
    kill_after(world, effect, tmp_path, "cluster", **options, env={"COLOUR": "blue"})

    assert run_module(world, tmp_path, "cluster", **options).result["cluster"]["healthy"]

    assert sorted(world.containers) == sorted([node["name"], world.balancer_name])
    assert "COLOUR=blue" in world.docker.inspect_container(node["name"])["Config"]["Env"]
