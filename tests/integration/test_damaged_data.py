"""Many damaged files at once, and a datastore that is damaged beyond what a run can heal."""

from __future__ import annotations

import time

import pytest

from support import modules
from support.live.clusters import Cluster, K3sCluster, docker, eventually, scratch_cluster
from support.live.damage import ETCD, HARMS, damage_file, meaning

pytestmark = [pytest.mark.extended, pytest.mark.timeout(900)]
KUBERNETES, KUBELET, K3S = "/etc/kubernetes", "/var/lib/kubelet", "/var/lib/rancher/k3s"
K3S_SETTINGS = "/etc/rancher/k3s/config.yaml.d"
# The files of a control plane, and of a worker.
FILES = {
    Cluster: (
        [
            *(f"{KUBERNETES}/manifests/kube-{name}.yaml" for name in ("scheduler", "apiserver", "controller-manager")),
            *(f"{KUBERNETES}/{name}.conf" for name in ("admin", "controller-manager", "super-admin", "kubelet")),
            f"{KUBERNETES}/manifests/etcd.yaml",
            *(f"{KUBERNETES}/pki/{name}" for name in ("apiserver.crt", "etcd/peer.key", "etcd/healthcheck-client.crt")),
            *(f"{KUBELET}/{name}" for name in ("pki/kubelet.key", "kubeadm-flags.env", "config.yaml")),
            *("/var/lib/evenkeel/record.json", "/kind/kubeadm.conf"),
        ],
        [
            *(f"{KUBERNETES}/{name}" for name in ("pki/ca.crt", "kubelet.conf")),
            *(f"{KUBELET}/{name}" for name in ("config.yaml", "pki/kubelet-client-current.pem")),
        ],
    ),
    K3sCluster: (
        [
            *(f"{K3S}/server/tls/{name}" for name in ("client-admin.crt", "etcd/client.key")),
            *(f"{K3S}/server/{name}" for name in ("cred/scheduler.kubeconfig", "token")),
            *(f"{K3S_SETTINGS}/{name}.yaml" for name in ("50-evenkeel-settings", "60-evenkeel-join")),
            *("/output/kubeconfig.yaml", "/etc/rancher/evenkeel/record.json"),
        ],
        [f"{K3S}/agent/client-kubelet.key", f"{K3S_SETTINGS}/50-evenkeel-settings.yaml"],
    ),
}
SHARED_KEY = {Cluster: f"{KUBERNETES}/pki/sa.key", K3sCluster: f"{K3S}/server/tls/client-ca.key"}
BOTH = pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"])


def refused(cluster, code):
    began = time.monotonic()
    result = modules.refuse("cluster", code, name=cluster.name, distribution=cluster.distribution, timeout=100)
    assert time.monotonic() - began < 60
    assert code in modules.codes(cluster.info())
    return result["msg"]


def heal(cluster, *shape, **options):
    result = cluster.ensure(timeout=150, **options)
    print([(step["action"], step.get("node"), step["seconds"]) for step in result["steps"]])
    cluster.check_whole(result, *shape)
    assert not cluster.ensure()["changed"]
    return modules.actions(result)


def set_aside(node, pattern):
    return docker("exec", node, "sh", "-c", f"ls -d /var/lib/evenkeel/{pattern} {K3S}/evenkeel/{pattern} || true")


@BOTH
def test_many_files_come_back_as_they_were(kind):
    with scratch_cluster("files", kind) as cluster:
        cluster.ensure(workers=1, tls_sans=["extra.example.test"])
        cluster.seed()
        nodes = (cluster.control_plane(), cluster.worker())
        files = [(node, path) for node, paths in zip(nodes, FILES[kind]) for path in paths]
        before = {file: meaning(*file) for file in files}
        for turn, crash in enumerate((False, True)):
            for index, (node, path) in enumerate(files):
                damage_file(node, path, list(HARMS)[(index + turn) % len(HARMS)], crash=False)
            if crash:
                docker("kill", *cluster.containers())
            assert "file_damaged" in modules.codes(cluster.info())
            planned = modules.succeed("cluster", check=True, name=cluster.name, distribution=cluster.distribution)
            assert "repair_files" in modules.actions(planned)
            heal(cluster, 1, 1)
            assert {file: meaning(*file) for file in files} == before
        assert set_aside(nodes[0], "damaged-*")


@BOTH
def test_the_only_members_damage_is_named_and_a_restore_cures_it(kind, tmp_path):
    with scratch_cluster("only", kind) as cluster:
        cluster.ensure()
        cluster.seed()
        node, archive = cluster.control_plane(), str(tmp_path / "snapshot.tar.gz")
        modules.succeed("snapshot", cluster=cluster.name, path=archive)

        def restore():
            modules.succeed("snapshot", cluster=cluster.name, path=archive, state="restored", force=True, timeout=150)
            cluster.check_whole(cluster.ensure(), 1, 0)

        damage_file(node, f"{ETCD[kind]}/member/wal/*.wal", "emptied", crash=True)
        message = refused(cluster, "data_lost")
        assert "its WAL is empty" in message
        assert "state: restored" in message
        restore()

        damage_file(node, f"{ETCD[kind]}/member", "deleted", crash=True)
        # As the engine does after a reboot.
        docker("start", node)
        if kind is Cluster:
            eventually(lambda: docker("exec", node, "sh", "-c", "grep -ls 'wal: file not' /var/log/containers/*; true"))
            assert docker("exec", node, "ls", f"{ETCD[kind]}/member/wal").split() == ["data-lost.wal"]
        refused(cluster, "data_lost")
        restore()

        key = docker("exec", node, "cat", SHARED_KEY[kind])
        damage_file(node, SHARED_KEY[kind], "emptied", crash=True)
        if kind is Cluster:
            assert "sa.key is empty" in refused(cluster, "key_lost")
            restore()
        else:
            heal(cluster, 1, 0)
        assert docker("exec", node, "cat", SHARED_KEY[kind]) == key


@BOTH
def test_one_damaged_member_joins_again_and_two_need_a_recovery(kind):
    with scratch_cluster("three", kind) as cluster:
        cluster.ensure(control_planes=3)
        cluster.seed()
        first, second, third = map(cluster.control_plane, range(3))
        key = docker("exec", second, "cat", SHARED_KEY[kind])

        damage_file(second, SHARED_KEY[kind], "cut off", crash=False)
        # Only etcd's own fatal line shows this.
        damage_file(first, f"{ETCD[kind]}/member/snap/db", "cut off", crash=True)
        assert {"repair_files", "remove_member", "join"} <= set(heal(cluster, 3, 0))
        assert docker("exec", second, "cat", SHARED_KEY[kind]) == key
        assert set_aside(first, "*/member") + set_aside(first, "*/db")

        damage_file(second, f"{ETCD[kind]}/member/wal/*.wal", "emptied", crash=True)
        damage_file(third, f"{ETCD[kind]}/member", "deleted", crash=True)
        modules.refuse("cluster", "majority_lost", name=cluster.name, distribution=cluster.distribution, timeout=100)
        heal(cluster, 3, 0, recover=True)
