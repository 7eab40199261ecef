"""A join, a reboot and an upgrade, in order, on as few as three hosts. The fleet scenarios run these too."""

from __future__ import annotations

import os

import pytest

from support.live.fleet import client_writing, hosts_for

pytestmark = pytest.mark.extended

VARIABLE = {"k3s": "k3s_version", "microk8s": "microk8s_channel"}
LAB_RELEASES = {"k3s": "v1.31.4+k3s1 v1.31.4+k3s2", "microk8s": "1.30/stable 1.31/stable"}


def releases(fleet):
    """The one to build and the one to upgrade to."""
    return (os.environ.get("EVENKEEL_FLEET_RELEASES") or LAB_RELEASES[fleet.distribution]).split()


def enlist(fleet, hosts):
    fleet.servers, fleet.workers = hosts[:3], hosts[3:]


def check_nodes(fleet, played, release):
    """Each host is a Node that takes pods and runs this release, of which a channel names only the minor version."""
    nodes = fleet.get("nodes")["items"]
    assert sorted(node["metadata"]["name"] for node in nodes) == fleet.servers + fleet.workers
    assert not [node for node in nodes if node["spec"].get("unschedulable")]
    versions = {node["status"]["nodeInfo"]["kubeletVersion"] for node in nodes}
    if fleet.distribution == "k3s":
        assert versions == {release}
    else:
        assert {version.rpartition(".")[0] for version in versions} == {f"v{release.partition('/')[0]}"}
    fleet.check(played)


@pytest.fixture(scope="module", params=["k3s", "microk8s"])
def fleet(request, tmp_path_factory):
    """Lacks its last host, as the scenarios' converge leaves it."""
    with hosts_for(request.param, 3, tmp_path_factory.mktemp("fleet"), older=True) as fleet:
        enlist(fleet, fleet.hosts[:5][:-1])
        fleet.variables = {VARIABLE[request.param]: releases(fleet)[0]}
        if "EVENKEEL_FLEET_INVENTORY" in os.environ:
            # Real hosts download their images.
            fleet.variables[f"{request.param}_timeout"] = 600
        fleet.play()
        fleet.seed()
        yield fleet


def test_a_host_joins_the_running_cluster_and_restarts_no_other(fleet):
    enlist(fleet, fleet.hosts[:5])
    joined = fleet.play()
    assert joined.nodes("join") == fleet.hosts[:5][-1:]
    assert not joined.nodes("restart")
    check_nodes(fleet, joined, releases(fleet)[0])


def test_every_host_reboots_while_a_client_writes(fleet):
    def boots():
        return {fleet.shell(host, "cat /proc/sys/kernel/random/boot_id") for host in fleet.servers + fleet.workers}

    before = boots()
    with client_writing(fleet):
        rebooted = fleet.play("reboot", evenkeel_batch=2)
    assert not before & boots()
    check_nodes(fleet, rebooted, releases(fleet)[0])


def test_every_host_is_upgraded_while_a_client_writes(fleet):
    fleet.variables[VARIABLE[fleet.distribution]] = releases(fleet)[1]
    with client_writing(fleet):
        upgraded = fleet.play("upgrade", evenkeel_batch=2)
    assert sorted(upgraded.nodes("upgrade")) == fleet.servers + fleet.workers
    check_nodes(fleet, upgraded, releases(fleet)[1])
    assert fleet.play().changed == set()
