"""Host records in a CoreDNS that the user has rearranged, on k3s in a container and on a host."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import K3sCluster, scratch_cluster
from support.live.dns_layouts import check_other_layout
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended


def test_in_a_container():
    with scratch_cluster("dns", K3sCluster) as cluster:
        cluster.ensure()
        modules.cycle("coredns_hosts", cluster=cluster.name, hosts={"db.example.test": "192.0.2.5"})
        check_other_layout(cluster, lambda **options: modules.attempt("coredns_hosts", cluster=cluster.name, **options))


def test_on_a_host(tmp_path):
    with hosts_for("k3s", 1, tmp_path) as fleet:
        fleet.servers, fleet.workers = list(fleet.hosts), []
        fleet.play()

        def coredns_hosts(hosts):
            return fleet.module(fleet.servers[0], "coredns_hosts", hosts=hosts, fails="a.example.com" not in hosts)

        check_other_layout(fleet, coredns_hosts)
