"""What Podman's releases need that Docker does not."""

from __future__ import annotations

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.container_steps import ContainerSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.distribution import Kind
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import host_probe
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import Engine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.machine import Machine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import podman
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from support import modules
from support.fake_engine import PODMAN, serving
from support.observations import CP1, NOTHING, healthy, new_record
from support.simulation.containers.engine import DockerError
from support.simulation.containers.kind import KindWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME
from support.simulation.truth import Disruptions

DELEGATED = {"GET /libpod/info": {"host": {"cgroupControllers": ["cpu", "memory", "pids"]}}}
HOSTS_FILE = "192.0.2.7\thost.containers.internal host.docker.internal\n"
GETENT = "192.168.127.254 STREAM host.containers.internal\n192.168.127.254 DGRAM\n"
NSLOOKUP = "Server:\t172.30.0.1\nAddress:\t172.30.0.1:53\n\nName:\thost.containers.internal\nAddress: 192.168.127.254\n"


def create_node(monkeypatch, version, said="", **facts):
    """Returns what is done to containers, in order, and the bodies of those that are created."""
    events = []
    for verb in ("start", "remove", "put"):
        monkeypatch.setattr(Machine, verb, lambda m, *_a, verb=verb: events.append((verb, m.name == CP1)))
    monkeypatch.setattr(Machine, "run", lambda *_arguments, **_options: Completed(0, said.encode(), ""))
    with serving({"POST /containers/create": {}}, {**PODMAN, "Version": version}) as server:
        engine = Engine(Connection(server.url), Deadline(60))
        engine.facts = replace(engine.facts, **{"local": True, **facts})
        ContainerSteps(Cluster(engine, Kind(), new_record(), Deadline(60)), Mock(), NOTHING).create(CP1)
    return events, [json.loads(body) for call, body in server.calls if call == "POST /containers/create"]


def test_podman_4_fills_the_volumes_from_the_image_before_a_file_is_copied(monkeypatch):
    events, (probe, node) = create_node(monkeypatch, "4.9.3")
    assert events[:3] == [("start", False), ("remove", False), ("put", True)]
    assert (probe["Image"], probe["HostConfig"]["Binds"]) == (node["Image"], node["HostConfig"]["Binds"][:2])
    assert len(create_node(monkeypatch, "5.4.2")[1]) == 1


@pytest.mark.parametrize(
    ("version", "facts", "said", "address"),
    [
        ("4.3.1", {"rootless": True}, HOSTS_FILE, "192.0.2.7"),
        ("4.3.1", {"rootless": True}, "", "172.30.0.1"),
        ("4.3.1", {}, HOSTS_FILE, "172.30.0.1"),
        ("4.9.3", {"rootless": True}, HOSTS_FILE, "host-gateway"),
        ("5.5.2", {"local": False}, GETENT, "192.168.127.254"),
        ("5.5.2", {"local": False}, NSLOOKUP, "192.168.127.254"),
        ("5.6.0", {"local": False}, GETENT, "host-gateway"),
    ],
)
def test_host_gateway_is_sent_only_to_a_podman_that_has_an_address_for_it(monkeypatch, version, facts, said, address):
    node = create_node(monkeypatch, version, said, **facts)[1][-1]
    # In its VM, Podman answers Docker's name itself.
    tools = ("evenkeel", "docker") if facts.get("local", True) else ("evenkeel",)
    assert node["HostConfig"]["ExtraHosts"] == [f"host.{tool}.internal:{address}" for tool in tools]


@pytest.mark.parametrize(
    ("version", "rootless", "score"),
    [("4.3.1", True, 200), ("4.6.2", True, 200), ("4.7.0", True, 0), ("4.3.1", False, 0)],
)
def test_no_container_asks_for_a_lower_oom_score_than_a_rootless_podman_may_set(monkeypatch, version, rootless, score):
    bodies = create_node(monkeypatch, version, rootless=rootless)[1]
    assert {body["HostConfig"].get("OomScoreAdj", 0) for body in bodies} == {score}


def test_podman_4_3_says_in_a_field_of_its_own_that_it_is_rootless():
    with serving({}, {**PODMAN, "Version": "4.3.1"}, Rootless=True) as server:
        assert Engine(Connection(server.url), Deadline(60)).facts.rootless


@pytest.mark.parametrize(
    ("version", "controllers", "code"),
    [("5.4.1", ["cpu", "memory", "pids"], "engine_version"), ("4.9.3", ["memory", "pids"], "cgroup_delegation")],
)
def test_an_engine_that_cannot_work_is_refused_before_any_pull(version, controllers, code):
    native = {"GET /libpod/info": {"host": {"cgroupControllers": controllers}}}
    with serving(native, {**PODMAN, "Version": version}, SecurityOptions=["name=rootless"]) as server:
        result = modules.refuse("cluster", code, name="demo", docker_host=server.url)
    assert [problem["code"] for problem in result["problems"] if problem["severity"] == "error"] == [code]
    assert not [call for call, _body in server.calls if call == "POST /images/create"]


def test_creation_on_rootless_podman_warns_of_what_a_reboot_needs():
    with serving(DELEGATED, PODMAN, SecurityOptions=["name=rootless"]) as server:
        result = modules.succeed("cluster", check=True, name="demo", docker_host=server.url)
    assert "systemctl --user enable podman-restart.service" in str(result["warnings"])


@pytest.mark.parametrize(("version", "drop_in"), [("4.3.1", True), ("5.7.1", True), ("5.8.0", False)])
def test_the_remedy_for_a_reboot_covers_our_restart_policy(version, drop_in):
    (problem,) = health.problems(replace(healthy(), engine=EngineFacts(podman=True, rootless=True, version=version)))
    assert "loginctl enable-linger" in problem.remedy
    assert ("ExecStart=/usr/bin/podman start" in problem.remedy) == drop_in


@pytest.mark.parametrize(("said", "warned"), [("iptables 0", True), ("", False)])
def test_rootless_podman_is_warned_of_modules_that_it_cannot_load(said, warned):
    found = host_probe.read_through(Mock(**{"run.return_value.text": said}), Deadline(60))
    problems = podman.rootless_warnings(EngineFacts(podman=True, rootless=True), iptables=found.iptables)
    assert ("iptables_modules" in {problem.code for problem in problems}) == warned


def test_a_container_on_no_network_can_be_pinned():
    refused = (500, {"message": "container 1 is not connected to network podman: no such network"})
    with serving({"POST /networks/podman/disconnect": refused, "POST /networks/ours/connect": {}}, PODMAN) as server:
        Machine(Engine(Connection(server.url), Deadline(60)), CP1).pin("ours", "172.30.0.10", ["podman"], Deadline(60))
    assert server.calls[-1][0] == "POST /networks/ours/connect"


def leaking_world(monkeypatch, version="5.4.2"):
    """A Podman on which the start of a container in `failing` fails once, and keeps its address from then on."""
    world, failing, leaked = KindWorld(), set(), set()
    start, remove_network = world.docker.start, world.docker.remove_network

    def leaky_start(name):
        if name in leaked:
            raise DockerError(500, "IPAM error: requested ip address 172.30.0.2 is already allocated to container ID 1")
        if name in failing:
            failing.remove(name)
            leaked.add(name)
            raise DockerError(500, "pasta failed with exit code 1: Failed to open() /dev/net/tun")
        start(name)

    monkeypatch.setattr(world.docker, "version", lambda: {**PODMAN, "Version": version})
    monkeypatch.setattr(world.docker, "start", leaky_start)
    monkeypatch.setattr(world.docker, "remove_network", lambda name: (remove_network(name), leaked.clear()))
    return world, failing


def test_a_creation_goes_on_after_a_failed_start_has_kept_its_address(monkeypatch, tmp_path):
    world, failing = leaking_world(monkeypatch)
    failing.add(world.balancer_name)
    with pytest.raises(KubeError, match="pasta failed"):
        run_module(world, tmp_path, "cluster", name=NAME)

    job = run_module(world, tmp_path, "cluster", name=NAME)

    assert job.result["cluster"]["healthy"]
    assert not run_module(world, tmp_path, "cluster", name=NAME).changed


def test_a_running_cluster_is_not_stopped_to_free_an_address(monkeypatch, tmp_path):
    (world, failing), worker = leaking_world(monkeypatch), f"{NAME}-worker"
    run_module(world, tmp_path, "cluster", name=NAME, workers=1)
    world.begin(Disruptions(), outage=True)
    run_module(world, tmp_path, "node", cluster=NAME, name=worker, state="stopped")
    failing.add(worker)
    with pytest.raises(KubeError, match="pasta failed"):
        run_module(world, tmp_path, "cluster", name=NAME)

    with pytest.raises(RefusalError, match="state: stopped"):
        run_module(world, tmp_path, "cluster", name=NAME)
    run_module(world, tmp_path, "cluster", name=NAME, state="stopped")

    assert run_module(world, tmp_path, "cluster", name=NAME).result["cluster"]["healthy"]
