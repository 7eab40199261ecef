"""Restoring archives without volumes, in place and onto new nodes, when one volume has data and one never had any."""

from __future__ import annotations

import json

import pytest

from support import modules
from support.live.clusters import Cluster, K3sCluster, attempt, docker, eventually, on_engine, run, scratch_cluster
from support.live.fleet import hosts_for
from support.live.stored import bind_volume, start_writer

pytestmark = pytest.mark.extended


def fill(cluster):
    start_writer(cluster, "db-data")
    bind_volume(cluster, "unused")


def check_named(result):
    assert modules.codes(result) == {"volume_data_missing"}, result["msg"]
    assert ("db-data (/var/db-data" in result["msg"], "unused" in result["msg"]) == (True, False)
    assert result["cluster"]["healthy"]


def kill_in_last_wait(cluster, arguments):
    record = {"kind": "/var/lib/evenkeel/record.json", "k3s": "/etc/rancher/evenkeel/record.json"}[cluster.distribution]
    task = modules.Running("snapshot", arguments)

    def is_loaded():
        assert task.process.poll() is None, task.result()
        return '"restored"' in attempt("docker", "exec", cluster.control_plane(), "cat", record).stdout

    try:
        eventually(is_loaded, 300)
    finally:
        task.process.kill()
        task.process.communicate()


@pytest.mark.parametrize("kind", [Cluster, K3sCluster])
def test_containers(kind, tmp_path):
    with scratch_cluster("again", kind) as cluster:
        backup = {"cluster": cluster.name, "path": str(tmp_path / "archive.tar.gz"), "volumes": False}
        restore = {**backup, "state": "restored"}
        cluster.ensure()
        fill(cluster)
        modules.succeed("snapshot", **backup)
        cluster.ensure(state="stopped")
        assert not modules.succeed("snapshot", max_age=600, **backup)["changed"]
        modules.refuse("snapshot", "cluster_stopped", **backup)

        assert modules.cycle("snapshot", witness=on_engine, repeat=False, **restore)["problems"] == []

        cluster.kubectl("create", "configmap", "later")
        variables = {"evenkeel_cluster": cluster.name, "evenkeel_snapshot": backup["path"]}
        run("ansible-playbook", "evenkeel.kube.restore", "--extra-vars", json.dumps(variables), timeout=700)
        assert "later" not in cluster.kubectl("get", "configmaps")

        cluster.ensure(state="absent")
        kill_in_last_wait(cluster, restore)
        eventually(lambda: attempt("docker", "exec", cluster.control_plane(), "cat", "/var/db-data/log").stdout)
        started = docker("inspect", "--format={{.State.StartedAt}}", cluster.control_plane())
        check_named(modules.fail("snapshot", **restore))
        assert docker("inspect", "--format={{.State.StartedAt}}", cluster.control_plane()) == started
        modules.refuse("snapshot", "already_restored", **restore)
        check_named(modules.fail("snapshot", force=True, **restore))


def test_hosts(tmp_path):
    with hosts_for("k3s", 1, tmp_path) as fleet:
        path = tmp_path / "archives" / "fleet.tar.gz"
        fleet.servers = fleet.hosts[:1]
        fleet.variables = {"evenkeel_snapshot": str(path), "k3s_preflight": False}
        fleet.play()
        fill(fleet)
        saved = [fleet.play("backup", evenkeel_keep=1).result["snapshot"] for _ in range(3)]
        assert {str(file) for file in path.parent.iterdir()} == {str(path), *saved[2]["earlier"]}
        assert [saved[1]["id"][:8] in name for name in saved[2]["earlier"]] == [True]

        fleet.power("wipe", *fleet.servers)
        fleet.kubeconfig.unlink()
        check_named(fleet.play("restore", fails=True).result)

        eventually(lambda: fleet.shell(fleet.servers[0], "cat /var/db-data/log || true"))
        check_named(fleet.play("restore", fails=True).result)
        fleet.play("restore", evenkeel_ignore_problems=["volume_data_missing"])

        fleet.kubectl("create", "configmap", "later")
        assert fleet.play("restore").codes == set()
        assert "later" not in fleet.kubectl("get", "configmaps")
