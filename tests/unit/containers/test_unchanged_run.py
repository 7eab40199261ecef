"""What a task that finds nothing to do asks of the engine, on a simulated cluster."""

from __future__ import annotations

from functools import partial
from unittest.mock import Mock

from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME


def test_the_engine_lists_and_describes_itself_once(tmp_path, monkeypatch):
    world = K3sWorld()
    run = partial(run_module, world, tmp_path, "cluster", name=NAME, distribution="k3s")
    run()
    calls = {name: Mock(wraps=getattr(world.docker, name)) for name in ("info", "containers", "volumes", "networks")}
    for name, call in calls.items():
        monkeypatch.setattr(world.docker, name, call)
    assert not run().changed
    assert {name: call.call_count for name, call in calls.items()} == dict.fromkeys(calls, 1)
