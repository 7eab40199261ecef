"""Five control planes with a virtual address lose three, are recovered with one command, and get the three back."""

from __future__ import annotations

import pytest

from support.live.clusters import attempt, eventually
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended
STOP = "systemctl stop 'k3s*' 'snap.microk8s.*'"
ASIDE = {
    "k3s": "/var/lib/rancher/k3s/evenkeel-aside-*/etcd/member",
    "microk8s": "/var/snap/microk8s/common/evenkeel-aside-*/backend",
}
TOMBSTONE = {
    "k3s": "/var/lib/rancher/k3s/server/db/etcd/tombstone",
    "microk8s": "/var/snap/microk8s/current/var/kubernetes/backend/evenkeel-tombstone",
}


@pytest.fixture(scope="module", params=["k3s", "microk8s"])
def fleet(request, tmp_path_factory):
    with hosts_for(request.param, 6, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.offer_keepalived()
        fleet.servers, fleet.workers, fleet.virtual = fleet.hosts[:5], fleet.hosts[5:], fleet.free_address()
        fleet.variables["evenkeel_virtual_address"] = fleet.virtual
        fleet.play()
        fleet.seed()
        yield fleet


def writes_at(fleet, host, name):
    options = f"--kubeconfig={fleet.kubeconfig}", f"--server=https://{fleet.address(host)}:{fleet.api_port}"
    done = attempt("kubectl", *options, "--request-timeout=5s", "create", "configmap", name)
    return done.returncode == 0 or "already exists" in done.stderr


def in_dqlite(fleet, host, statement):
    client = "/snap/microk8s/current/bin/dqlite -s file://$PWD/cluster.yaml -c cluster.crt -k cluster.key"
    return fleet.shell(host, f"cd /var/snap/microk8s/current/var/kubernetes/backend; {client} k8s '{statement}'")


def test_the_newest_survivor_is_chosen_once_the_silent_hosts_are_named(fleet):
    assert fleet.play(evenkeel_recover=True).changed == set()
    behind, newest, *lost = fleet.servers
    fleet.kubectl("label", "node", behind, "disk=ssd")
    fleet.shell(behind, STOP)
    eventually(lambda: writes_at(fleet, newest, "late"))
    # dqlite holds none of Kubernetes's data in the stand-in, so its log gets a write of its own.
    if fleet.distribution == "microk8s":
        in_dqlite(fleet, newest, "create table late as select 42")
    eventually(lambda: writes_at(fleet, newest, "later"))
    fleet.power("off", *lost)

    unnamed = fleet.play(evenkeel_recover=True, evenkeel_remove=lost[0], fails=True)
    assert f"-e evenkeel_remove={','.join(lost)}" in unnamed.output
    assert (unnamed.nodes("stop"), unnamed.nodes("recover")) == ([], [])

    recovered = fleet.play(evenkeel_recover=True, evenkeel_remove=lost)
    assert (recovered.nodes("recover"), recovered.nodes("join")) == ([newest], [behind])
    assert fleet.play(evenkeel_recover=True, evenkeel_remove=lost).changed == set()
    fleet.servers = [behind, newest]
    fleet.check(recovered)
    assert fleet.get("configmap", "late")
    assert fleet.distribution == "k3s" or in_dqlite(fleet, behind, "select * from late").endswith("42")
    assert fleet.get("node", behind)["metadata"]["labels"]["disk"] == "ssd"
    assert all(fleet.shell(host, f"ls {ASIDE[fleet.distribution]}") for host in fleet.servers)


def test_a_majority_that_comes_back_is_no_second_cluster_and_can_join_again(fleet):
    lost = fleet.hosts[2:5]
    fleet.kubectl("create", "configmap", "after")
    fleet.power("on", *lost)
    for host in lost:
        eventually(lambda host=host: fleet.attempt(host, f"test -e {TOMBSTONE[fleet.distribution]}").returncode == 0)
        assert not writes_at(fleet, host, "second-cluster")
    assert fleet.holders(fleet.virtual, lost) == []

    fleet.power("off", *lost[1:])
    fleet.servers.append(lost[0])
    rejoined = fleet.play()
    assert rejoined.nodes("join") == lost[:1]
    fleet.check(rejoined)
    assert fleet.get("configmap", "after")
