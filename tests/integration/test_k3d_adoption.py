"""Containers that are labelled and started as k3d does it. Their k3s is the lab's stand-in."""

from __future__ import annotations

from contextlib import contextmanager

import pytest

from support import modules
from support.live.clusters import (
    LAB,
    POD_IMAGE,
    K3sCluster,
    docker,
    eventually,
    free_port,
    on_engine,
    run,
    scratch_cluster,
    served,
)
from support.live.k3d_like import K3d


@contextmanager
def made_by_k3d(*counts, **options):
    before = on_engine()
    with scratch_cluster("k3d", K3sCluster) as cluster:
        cluster.k3d = K3d(cluster.name).create(*counts, **options)
        cluster.await_health()
        untouched = on_engine()
        assert modules.actions(cluster.ensure()) == ["write_kubeconfig"]
        again = cluster.ensure()
        assert (again["changed"], modules.codes(again)) == (False, {"unpinned_addresses"})
        assert on_engine() == untouched
        cluster.seed(wait=False)
        yield cluster
    assert on_engine() == before


def addresses(result):
    return {node["name"]: node["address"] for node in result["cluster"]["nodes"]}


def fail_to_migrate(cluster):
    """After a failed migration, k3s would go on with an etcd that lacks the cluster's objects."""
    server, obstacle = cluster.control_plane(), "/var/lib/rancher/k3s/server/db/state.db.migrated"
    docker("exec", server, "mkdir", obstacle)

    failed = modules.fail("cluster", name=cluster.name, servers=2)

    assert "back on SQLite" in failed["msg"]
    assert "failed to migrate content" in failed["msg"]
    assert cluster.ensure(servers=1)["cluster"]["datastore"]["type"] == "sqlite"
    assert cluster.get("configmap", "survivor")["data"]["text"] == cluster.data
    docker("exec", server, "rmdir", obstacle)


@pytest.mark.extended
def test_sqlite_cluster_is_grown_and_restarted_with_its_ports_and_neighbours():
    port = free_port()
    with made_by_k3d(1, 1, ports={port: 30080}, server_args=["--service-cidr", "10.53.0.0/16"]) as cluster:
        before = cluster.info()
        assert before["cluster"]["datastore"] == {"type": "sqlite", "quorum": True, "members": []}
        modules.refuse("etcd_member", "no_etcd", cluster=cluster.name, name=cluster.control_plane(), state="absent")
        cluster.serve(30080)
        network = (f"--network={cluster.k3d.network}", "--network-alias=neighbour")
        neighbour = docker("run", "--detach", *network, POD_IMAGE, "busybox", "sleep", "900").strip()
        try:
            fail_to_migrate(cluster)
            grown = cluster.cycle(servers=2)

            cluster.check_whole(grown, 2, 1)
            assert addresses(before).items() <= addresses(grown).items()
            address = docker("inspect", "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}", neighbour)
            assert cluster.resolve("neighbour") == [[address.strip()]]
        finally:
            docker("rm", "--force", neighbour)

        restarted = cluster.cycle(state="restarted", repeat=False)

        cluster.check_whole(restarted, 2, 1)
        assert restarted["cluster"]["api_url"] == before["cluster"]["api_url"]
        assert cluster.resolve("host.k3d.internal") == [[cluster.k3d.gateway]]
        assert f"{cluster.k3d.gateway} host.k3d.internal" in docker("exec", cluster.worker(), "cat", "/etc/hosts")
        assert eventually(lambda: served(port), 60) == b"served\n"


@pytest.mark.extended
def test_sqlite_cluster_is_upgraded_with_its_volumes_and_restored_here_and_on_etcd(tmp_path):
    image = run(str(LAB / "k3s-image"), "v1.31.4+k3s2", timeout=600).strip()
    with made_by_k3d(1, 1) as cluster:
        docker("exec", cluster.worker(), "touch", "/var/lib/rancher/k3s/mine", "/etc/mine")

        result = cluster.ensure(image=image, upgrade_snapshots=str(tmp_path))

        assert [node["version"] for node in result["cluster"]["nodes"]] == ["v1.31.4+k3s2"] * 2
        docker("exec", cluster.worker(), "ls", "/var/lib/rancher/k3s/mine", "/etc/mine")
        cluster.kubectl("delete", "configmap", "survivor")
        restore = {"path": str(next(tmp_path.iterdir())), "state": "restored"}
        assert modules.succeed("snapshot", cluster=cluster.name, **restore)["cluster"]["healthy"]
        assert cluster.get("configmap", "survivor")["data"]["text"] == cluster.data
    with scratch_cluster("ours", K3sCluster) as ours:
        ours.ensure(servers=2, wait=False)
        ours.data = cluster.data
        ours.check_whole(modules.succeed("snapshot", cluster=ours.name, **restore), 2, 0)


@pytest.mark.extended
def test_servers_that_swapped_addresses_get_them_back():
    with made_by_k3d(2, 1) as cluster:
        before = addresses(cluster.info())
        cluster.k3d.stop(timeout=0)
        for name in sorted(before, key=before.get, reverse=True):
            cluster.k3d.launch(name)
        assert cluster.k3d.address(cluster.worker()) == before[cluster.control_plane()]
        eventually(lambda: "address_shifted" in modules.codes(cluster.info()))

        result = cluster.cycle()

        cluster.check_whole(result, 2, 1)
        after = addresses(result)
        assert after.pop(cluster.worker()) != before.pop(cluster.worker())
        assert (after, result["problems"]) == (before, [])
