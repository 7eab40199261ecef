"""Podman, which gives a container a new address at every start unless it is pinned."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import docker, identities, on_engine, scratch_cluster


@pytest.mark.parametrize("shape", [(1, 1), pytest.param((3, 2), marks=pytest.mark.extended)], ids=str)
def test_cluster_survives_stop_and_start(shape):
    before = on_engine()
    with scratch_cluster("podman") as cluster:
        result = cluster.survive_stop_and_start(*shape)
        assert modules.codes(result) == {"podman_boot"}
    assert on_engine() == before


@pytest.mark.extended
def test_the_network_is_made_again_around_stopped_containers():
    """That is also how an address is freed which a failed start has kept."""
    with scratch_cluster("podman") as cluster:
        network, before = f"evenkeel-{cluster.name}", identities(cluster.ensure())
        cluster.seed()
        cluster.ensure(state="stopped")
        created = docker("network", "inspect", "--format={{.Created}}", network)
        docker("network", "disconnect", network, cluster.balancer)

        result = cluster.ensure(state="started")

        assert docker("network", "inspect", "--format={{.Created}}", network) != created
        cluster.check_whole(result, 1, 0)
        assert identities(result) == before


@pytest.mark.extended
def test_a_new_container_has_the_old_ones_links_and_nothing_goes_into_its_new_mount(tmp_path):
    with scratch_cluster("again") as cluster:
        cluster.ensure()
        node = cluster.control_plane()
        docker("exec", node, "sh", "-c", "ln -s /kind/version /etc/link; mkdir /usr/lib/own; touch /usr/lib/own/file")

        assert cluster.cycle(mounts=[f"{tmp_path}:/lib/own"])["cluster"]["healthy"]

        assert docker("exec", node, "readlink", "/etc/link") == "/kind/version\n"
        assert docker("exec", node, "ls", "/evenkeel-covered/usr/lib/own") == "file\n"
        assert list(tmp_path.iterdir()) == []
