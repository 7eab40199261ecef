"""A task of the cluster module whose settings make k3s hang, on a simulated cluster."""

from __future__ import annotations

from functools import partial

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from support.simulation.containers import scheduler
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME

GOOD, NEW = {"kubelet-arg": ["max-pods=50"]}, {"kubelet-arg": ["max-pods=60"]}
SERVER = f"k3d-{NAME}-server-0"


class Hanging(K3sWorld):
    """k3s runs, but neither its datastore nor its kubelet works, on the nodes that `hangs` selects."""

    hangs = staticmethod(lambda _node: False)

    def member_runs(self, node):
        return super().member_runs(node) and not self.hangs(node)

    def store_of_kubelet(self, node, apis):
        return None if self.hangs(node) else super().store_of_kubelet(node, apis)


@pytest.fixture(autouse=True)
def _frequent_polls(monkeypatch):
    """A simulated wait would otherwise sleep through the moment at which the task gives up on a setting."""
    monkeypatch.setattr(scheduler, "_BACK_OFF", 1.03)


def has_new_setting(node):
    return b"max-pods=60" in (node.read("/etc/rancher/k3s/config.yaml.d/50-evenkeel-settings.yaml") or b"")


def made(home, control_planes=1, workers=1):
    world = Hanging()
    run = partial(run_module, world, home, "cluster", name=NAME)
    run(distribution="k3s", k3s_config=GOOD, control_planes=control_planes, workers=workers)
    return world, run


def failure_codes(run, **options):
    with pytest.raises(KubeError) as raised:
        run(**options)
    return [problem.code for problem in raised.value.problems]


@pytest.mark.parametrize(("control_planes", "role"), [(1, "server"), (2, "server"), (3, "server"), (1, "agent")])
def test_a_setting_with_which_a_node_never_gets_ready_is_taken_back(tmp_path, control_planes, role):
    world, run = made(tmp_path, control_planes)
    world.hangs = lambda node: role in node.name and has_new_setting(node)
    with pytest.raises(KubeError, match=r"(?s)change to kubelet-arg.*still not ready.*works again"):
        run(k3s_config=NEW)
    assert not any(map(has_new_setting, world.nodes().values()))
    assert not run(k3s_config=GOOD).changed


def test_a_slow_node_keeps_its_new_setting(tmp_path):
    world, run = made(tmp_path)
    world.hangs = lambda node: node.name == SERVER and has_new_setting(node) and world.now < node.started_at + 400
    run(k3s_config=NEW)
    assert all(map(has_new_setting, world.nodes().values()))


def test_the_new_setting_stays_if_the_node_hangs_with_the_old_one_too(tmp_path):
    world, run = made(tmp_path)
    began = world.now
    world.now += 1
    world.hangs = lambda node: node.name == SERVER and node.started_at > began
    assert "bad_setting" not in failure_codes(run, k3s_config=NEW)
    world.hangs = Hanging.hangs
    run()
    assert all(map(has_new_setting, world.nodes().values()))


def test_a_setting_that_works_on_another_node_of_the_role_stays(tmp_path):
    world, run = made(tmp_path, workers=2)
    world.hangs = lambda node: has_new_setting(node) and node.name.endswith("agent-1")
    assert failure_codes(run, k3s_config=NEW) == ["timeout"]
    assert all(map(has_new_setting, world.nodes().values()))


def test_a_worker_that_only_misses_its_server_keeps_its_setting(tmp_path):
    world, run = made(tmp_path)
    world.member_runs = partial(K3sWorld.member_runs, world)
    world.hangs = lambda _node: has_new_setting(world.containers[f"k3d-{NAME}-agent-0"])
    assert failure_codes(run, k3s_config={**GOOD, "agents": NEW}) == ["timeout"]
    assert has_new_setting(world.containers[f"k3d-{NAME}-agent-0"])
