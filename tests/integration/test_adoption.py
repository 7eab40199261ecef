"""Clusters that the real kind CLI made."""

from __future__ import annotations

import json
import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import modules
from support.live.clusters import attempt, docker, eventually, on_engine, run, scratch_cluster


@contextmanager
def made_by_kind(roles, *network_options):
    network = "kind-shared"
    docker("network", "create", *network_options, network)
    shared = docker("network", "inspect", "--format={{.Id}}", network)
    try:
        with scratch_cluster("adopted") as cluster:
            config = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": [{"role": r} for r in roles]}
            options = (f"--name={cluster.name}", f"--image={os.environ['EVENKEEL_KIND_IMAGE']}", "--config=-")
            run(
                "kind",
                "create",
                "cluster",
                *options,
                stdin=json.dumps(config),
                timeout=400,
                KIND_EXPERIMENTAL_DOCKER_NETWORK=network,
            )
            cluster.kubeconfig = Path.home() / ".kube/config"
            cluster.await_health()
            yield cluster
        assert cluster.name not in " ".join(on_engine())
        assert not cluster.kubeconfig.exists()
        assert docker("network", "inspect", "--format={{.Id}}", network) == shared
    finally:
        attempt("docker", "network", "rm", network)


def addresses(names):
    return docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", *names).split()


@pytest.mark.extended
def test_three_control_planes_dead_after_a_reverse_restart_come_back():
    with made_by_kind(["control-plane"] * 3) as cluster:
        # kind lets pods run on a control plane only if it is the only node.
        cluster.kubectl("taint", "nodes", "--all", "node-role.kubernetes.io/control-plane-")
        cluster.seed(wait=False)
        before = on_engine()
        first = cluster.ensure()
        assert not first["changed"]
        assert on_engine() == before
        assert modules.codes(first) == {"unpinned_addresses"}

        names = cluster.containers()
        old = dict(zip(names, addresses(names)))
        docker("stop", *names)
        for name in sorted(names, key=old.get, reverse=True):
            docker("start", name)
        assert all(old[name] != address for name, address in zip(names, addresses(names)))
        eventually(lambda: "address_shifted" in modules.codes(cluster.info()))
        assert not cluster.info()["cluster"]["datastore"]["quorum"]

        repaired = cluster.cycle()

        cluster.check_whole(repaired, 3, 0)
        assert repaired["problems"] == []
        cluster.cycle_node(f"{cluster.name}-extra")
        cluster.check_whole(cluster.cycle_node(cluster.control_plane(), state="absent"), 2, 1)


@pytest.mark.extended
def test_single_node_is_pinned_in_place_and_grows_a_balancer():
    with made_by_kind(["control-plane"], "--subnet=10.78.0.0/24") as cluster:
        cluster.seed(wait=False)
        before = addresses([cluster.control_plane()])

        cluster.cycle(state="stopped")
        started = cluster.cycle(state="started")

        assert (started["cluster"]["network"], addresses([cluster.control_plane()])) == ("kind-shared", before)
        cluster.check_whole(cluster.cycle(control_planes=2), 2, 0)
        cluster.check_whole(cluster.cycle_node(cluster.control_plane(), state="absent"), 1, 0)


@pytest.mark.extended
def test_nodes_that_move_to_another_network_still_reach_their_registry():
    registry = "kind-registry"
    with made_by_kind(["control-plane"]) as cluster:
        options = (f"--name={registry}", "--network=kind-shared", "--network-alias=images.test")
        try:
            docker("run", "--detach", *options, os.environ["EVENKEEL_REGISTRY_IMAGE"])
            cluster.cycle(state="stopped")
            assert cluster.cycle(state="started")["cluster"]["network"] == f"evenkeel-{cluster.name}"

            for host in (registry, "images.test"):
                docker("exec", cluster.control_plane(), "bash", "-c", f"exec 3<>/dev/tcp/{host}/5000")
            assert "kind-shared" in json.loads(
                docker("inspect", "--format={{json .NetworkSettings.Networks}}", registry)
            )
        finally:
            attempt("docker", "rm", "--force", "--volumes", registry)
