from __future__ import annotations

import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.restore_steps import RestoreSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import SYSTEM, Kube
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshot_contents import Contents
from support.observations import healthy
from support.simulation.containers.engine import DockerError
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME
from support.simulation.truth import Disruptions


class EarlyCoreDns(Kube):
    """A restored API whose CoreDNS won the race against the restore's last steps."""

    machine = SimpleNamespace(name="demo-control-plane")

    def __init__(self):
        self.deleted = []

    def send(self, method, path, *_rest):
        if method == "DELETE":
            self.deleted.append(path.partition("?")[0])
        pod = {"metadata": {"name": "coredns-1"}, "spec": {"nodeName": self.machine.name}, "status": {}}
        return json.dumps({"items": [pod] if "/pods?" in path else []})


@pytest.mark.parametrize(("moved", "deleted"), [(True, [f"{SYSTEM}/pods/coredns-1"]), (False, [])])
def test_no_coredns_goes_on_giving_the_archives_address_of_the_host(moved, deleted):
    kube = EarlyCoreDns()
    cluster = Mock(api=lambda: kube, deadline=Deadline(5), record=healthy().record)
    archive = Mock(record=cluster.record, contents=Contents())
    steps = RestoreSteps(cluster, Mock(), Mock(add_host_records=lambda *_where: moved), archive)

    steps.settle()

    assert kube.deleted == deleted


def test_a_server_that_crashes_just_after_it_was_seen_running_is_restored(tmp_path, monkeypatch):
    world, archive = K3sWorld(), str(tmp_path / "snapshot.tar.gz")
    world.begin(Disruptions(), outage=True, replaces_data=True)
    run_module(world, tmp_path, "cluster", name=NAME, distribution="k3s")
    run_module(world, tmp_path, "snapshot", cluster=NAME, path=archive)
    run_command = world.docker.run_command

    def crashed(name, argv, stdin):
        if argv[0] == "df" and name in world.nodes():
            raise DockerError(409, f"Container {name} is restarting")
        return run_command(name, argv, stdin)

    monkeypatch.setattr(world.docker, "run_command", crashed)

    job = run_module(world, tmp_path, "snapshot", cluster=NAME, path=archive, state="restored")

    assert job.result["cluster"]["healthy"]


def test_k3s_does_not_start_on_a_new_server_before_that_has_the_archives_data(tmp_path):
    world, archive = K3sWorld(), str(tmp_path / "snapshot.tar.gz")
    world.begin(Disruptions(), outage=True, replaces_data=True)
    run_module(world, tmp_path, "cluster", name=NAME, distribution="k3s")
    run_module(world, tmp_path, "snapshot", cluster=NAME, path=archive)
    run_module(world, tmp_path, "cluster", name=NAME, distribution="k3s", state="absent")

    job = run_module(world, tmp_path, "snapshot", cluster=NAME, path=archive, state="restored")

    assert job.result["cluster"]["healthy"]
