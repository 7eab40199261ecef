"""Damaged files and deleted objects, under a client that writes. One run heals each or names it, and loses no write."""

from __future__ import annotations

import random
from itertools import cycle

import pytest

from support import modules
from support.live.chaos import SEED, SharedArena
from support.live.clusters import Cluster, K3sCluster, attempt, eventually
from support.live.damage import ETCD, HARMS, add_webhook, damage_file, meaning

pytestmark = [pytest.mark.chaos, pytest.mark.timeout(600)]
CONTROL_PLANE, WORKER = "control_plane", "worker"
KUBERNETES, K3S = "/etc/kubernetes", "/var/lib/rancher/k3s"
KIND_LEAVES = (
    *("apiserver", "apiserver-kubelet-client", "apiserver-etcd-client", "front-proxy-client"),
    *("etcd/server", "etcd/peer", "etcd/healthcheck-client"),
)
K3S_LEAVES = ("serving-kube-apiserver", "client-admin", "etcd/client")
K3S_SETTINGS = "/etc/rancher/k3s/config.yaml.d"
COREDNS = (
    *("deployment/coredns", "service/kube-dns", "configmap/coredns", "serviceaccount/coredns"),
    *("clusterrole/system:coredns", "clusterrolebinding/system:coredns"),
)


def harms_of(role, *kinds):
    """Each kind of file is a list of paths. Each path gets some harm and each kind every harm; the seed pairs them."""
    cases = []
    for paths in kinds:
        choose = random.Random(f"{SEED} {role} {paths}")
        pairs = zip(cycle(paths), cycle(choose.sample(list(HARMS), len(HARMS))))
        for path, harm in (next(pairs) for _ in range(max(len(paths), len(HARMS)))):
            crash = choose.choice((True, False))
            name = f"{role} {path} {harm}{' in a crash' if crash else ''}"
            cases.append(pytest.param(role, path, harm, crash, id=name.replace(" ", "_")))
    return cases


def each(*paths):
    """Makes each path a kind of its own."""
    return ([path] for path in paths)


KIND_FILES = [
    *harms_of(
        CONTROL_PLANE,
        *each(
            *(
                f"{KUBERNETES}/manifests/{name}.yaml"
                for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
            )
        ),
        [f"{KUBERNETES}/{name}.conf" for name in ("admin", "controller-manager", "scheduler", "kubelet")],
        [f"{KUBERNETES}/pki/{name}.crt" for name in KIND_LEAVES],
        [f"{KUBERNETES}/pki/{name}.key" for name in KIND_LEAVES],
        ["/var/lib/kubelet/config.yaml", "/var/lib/kubelet/kubeadm-flags.env"],
        *each("/var/lib/evenkeel/record.json", "/kind/kubeadm.conf"),
    ),
    *harms_of(
        WORKER,
        *each(f"{KUBERNETES}/kubelet.conf", f"{KUBERNETES}/pki/ca.crt", "/var/lib/evenkeel/record.json"),
        *each("/var/lib/kubelet/pki/kubelet-client-current.pem", "/var/lib/kubelet/config.yaml"),
    ),
]
K3S_FILES = [
    *harms_of(
        CONTROL_PLANE,
        [f"{K3S}/server/tls/{name}.crt" for name in K3S_LEAVES],
        [f"{K3S}/server/tls/{name}.key" for name in K3S_LEAVES],
        [f"{K3S}/server/cred/scheduler.kubeconfig", "/output/kubeconfig.yaml"],
        *each(f"{K3S}/server/token", f"{K3S_SETTINGS}/50-evenkeel-settings.yaml", "/etc/rancher/evenkeel/record.json"),
    ),
    *harms_of(
        WORKER,
        [f"{K3S}/agent/client-kubelet.crt", f"{K3S}/agent/client-kubelet.key", f"{K3S}/agent/kubelet.kubeconfig"],
        *each(f"{K3S_SETTINGS}/50-evenkeel-settings.yaml", "/etc/rancher/evenkeel/record.json"),
    ),
]


def is_gone(cluster, node):
    listed = attempt("kubectl", f"--kubeconfig={cluster.kubeconfig}", "--request-timeout=5s", "get", "nodes", "-oyaml")
    return not listed.returncode and node["metadata"]["uid"] not in listed.stdout


@pytest.fixture(scope="class")
def shared(request):
    with SharedArena(request.cls.KIND, request.cls.SHAPE) as shared:
        yield shared


@pytest.fixture
def arena(shared):
    return shared.take()


class Damage:
    """The cases of both distributions. A subclass names its `KIND`."""

    SHAPE = (3, 1)

    def node(self, arena, role, fault):
        """The seed picks the control plane, so the first one and etcd's leader get their share."""
        index = random.Random(f"{SEED} {fault}").randrange(self.SHAPE[0])
        return arena.cluster.worker() if role == WORKER else arena.cluster.control_plane(index)

    def check_file(self, arena, role, path, harm, crash):
        fault = f"{path} {harm} on a {role}{' in a crash' if crash else ''}"
        node = self.node(arena, role, fault)
        before = meaning(node, path)
        with arena.surviving(fault, arena.task(timeout=180), self.SHAPE):
            damage_file(node, path, harm, crash=crash)
        assert meaning(node, path) == before

    def check_object(self, arena, name):
        with arena.surviving(f"{name} deleted", arena.task(timeout=180), self.SHAPE):
            arena.cluster.kubectl("delete", "--namespace=kube-system", name)
        assert arena.cluster.get("--namespace=kube-system", name)

    @pytest.mark.parametrize(
        ("path", "harm"),
        [*((path, harm) for path in ("member/wal/*.wal", "member/snap/db") for harm in HARMS), ("member", "deleted")],
    )
    def test_etcd_data(self, arena, path, harm):
        fault = f"etcd's {path} {harm}"
        with arena.surviving(fault, arena.task(timeout=180), self.SHAPE):
            damage_file(self.node(arena, CONTROL_PLANE, fault), f"{ETCD[self.KIND]}/{path}", harm, crash=True)

    @pytest.mark.parametrize("role", [CONTROL_PLANE, WORKER])
    def test_node_deleted(self, arena, role):
        fault = f"the Node of a {role} deleted"
        node = self.node(arena, role, fault)
        before = arena.cluster.get("node", node)
        with arena.surviving(fault, arena.task(timeout=180), self.SHAPE):
            # kubectl might wait on the very server that k3s then takes out of etcd.
            arena.cluster.kubectl("delete", "node", node, "--wait=false")
            eventually(lambda: is_gone(arena.cluster, before), 60)
        after = arena.cluster.get("node", node)
        assert after["metadata"]["labels"] == before["metadata"]["labels"]
        assert after["metadata"]["annotations"].keys() >= before["metadata"]["annotations"].keys()
        assert after["spec"].get("taints") == before["spec"].get("taints")


class TestKind(Damage):
    KIND = Cluster

    @pytest.mark.parametrize(("role", "path", "harm", "crash"), KIND_FILES)
    def test_file(self, arena, role, path, harm, crash):
        self.check_file(arena, role, path, harm, crash)

    @pytest.mark.parametrize(
        "name",
        [
            *COREDNS,
            *(f"{kind}/kube-proxy" for kind in ("daemonset", "configmap", "serviceaccount")),
            "clusterrolebinding/kubeadm:node-proxier",
            *(f"{kind}/kindnet" for kind in ("daemonset", "serviceaccount", "clusterrole", "clusterrolebinding")),
        ],
    )
    def test_object(self, arena, name):
        self.check_object(arena, name)


class TestK3s(Damage):
    KIND = K3sCluster

    @pytest.mark.parametrize(("role", "path", "harm", "crash"), K3S_FILES)
    def test_file(self, arena, role, path, harm, crash):
        self.check_file(arena, role, path, harm, crash)

    @pytest.mark.parametrize("name", [*COREDNS, "configmap/coredns-custom"])
    def test_object(self, arena, name):
        self.check_object(arena, name)


class BeyondHealing:
    SHAPE = (1, 0)

    @pytest.mark.parametrize(
        ("path", "harm"), [("member/wal/*.wal", "emptied"), ("member/snap/db", "cut off"), ("member", "deleted")]
    )
    def test_the_only_members_data(self, arena, tmp_path, path, harm):
        archive = {"cluster": arena.cluster.name, "path": str(tmp_path / "snapshot")}
        modules.succeed("snapshot", **archive)

        def restore():
            modules.succeed("snapshot", **archive, state="restored", timeout=180)

        with arena.naming(f"the only member's {path} {harm}", "data_lost", restore, self.SHAPE, rolls_back=True):
            damage_file(arena.cluster.control_plane(), f"{ETCD[self.KIND]}/{path}", harm, crash=True)

    def test_a_webhook_without_a_backend(self, arena):
        def delete():
            arena.cluster.kubectl("delete", "validatingwebhookconfiguration", "policy")

        with arena.naming("a webhook without a backend", "webhook_down", delete, self.SHAPE):
            add_webhook(arena.cluster, "policy", "", "pods")
            eventually(lambda: not arena.cluster.info()["cluster"]["healthy"], 20)


class TestKindBeyondHealing(BeyondHealing):
    KIND = Cluster


class TestK3sBeyondHealing(BeyondHealing):
    KIND = K3sCluster
