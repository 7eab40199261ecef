"""Host records on k3s in containers and on a host, also in a CoreDNS that the user has rearranged."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import K3sCluster, scratch_cluster
from support.live.dns_layouts import check_other_layout
from support.live.fleet import hosts_for
from support.live.names import check_names, check_names_last

pytestmark = pytest.mark.extended


@pytest.fixture(scope="class")
def cluster():
    with scratch_cluster("dns", K3sCluster) as cluster:
        cluster.ensure()
        yield cluster


class TestInContainers:
    def test_wildcards_aliases_and_names_on_nodes(self, cluster):
        check_names(cluster)

    def test_nodes_pull_by_a_name_for_good(self, cluster):
        check_names_last(cluster)

    def test_another_port_and_config_map(self, cluster):
        modules.cycle("coredns_hosts", cluster=cluster.name, hosts={"db.example.test": "192.0.2.5"})
        check_other_layout(cluster, lambda **options: modules.attempt("coredns_hosts", cluster=cluster.name, **options))


def test_on_a_host(tmp_path):
    with hosts_for("k3s", 1, tmp_path) as fleet:
        fleet.servers, fleet.workers = list(fleet.hosts), []
        fleet.play()

        fleet.module(fleet.servers[0], "coredns_hosts", hosts={"*.apps.test": "kubernetes.default.svc"})
        assert fleet.resolve("a.apps.test") == [[fleet.get("service", "kubernetes")["spec"]["clusterIP"]]]

        def coredns_hosts(hosts):
            return fleet.module(fleet.servers[0], "coredns_hosts", hosts=hosts, fails="a.example.com" not in hosts)

        check_other_layout(fleet, coredns_hosts)
