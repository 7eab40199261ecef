"""Host records in a real CoreDNS, asked from real pods."""

from __future__ import annotations

import json

import pytest

from support import modules
from support.live.clusters import docker, on_engine, run, scratch_cluster
from support.live.dns_layouts import check_other_layout, check_whole_blocks
from support.live.names import check_names, check_names_last
from support.paths import ROOT

SYSTEM = "--namespace=kube-system"
THEIRS = "    # theirs\n    hosts {\n        192.0.2.200 theirs.example.test\n        fallthrough\n    }\n"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    before = on_engine()
    with scratch_cluster("dns") as cluster:
        create_as_the_readme_says(cluster, str(tmp_path_factory.mktemp("collections")))
        set_corefile(cluster, corefile(cluster).replace("    prometheus", f"{THEIRS}    prometheus"))
        yield cluster
        run("kind", "delete", "cluster", f"--name={cluster.name}")
        assert cluster.containers() == []
    assert on_engine() == before
    assert not cluster.kubeconfig.exists()


def create_as_the_readme_says(cluster, collections):
    run("ansible-galaxy", "collection", "install", ROOT, ANSIBLE_COLLECTIONS_PATH=collections)
    options = ("-e", f"evenkeel_cluster={cluster.name}", "-e", "kind_control_planes=1")
    output = run("ansible-playbook", "evenkeel.kube.up", *options, timeout=660, ANSIBLE_COLLECTIONS_PATH=collections)
    assert f"export KUBECONFIG={cluster.kubeconfig}" in output


def corefile(cluster):
    return cluster.get(SYSTEM, "configmap", "coredns")["data"]["Corefile"]


def set_corefile(cluster, text):
    cluster.kubectl(SYSTEM, "patch", "configmap", "coredns", "--patch", json.dumps({"data": {"Corefile": text}}))


def test_records_match_exactly_and_leave_no_trace(cluster):
    before = corefile(cluster)
    hosts = {"Sibling.Example.Test.": ["192.0.2.1", "2001:db8::1"], "six.example.test": "2001:DB8::6"}

    result = modules.cycle("coredns_hosts", witness=lambda: corefile(cluster), cluster=cluster.name, hosts=hosts)

    assert result["hosts"]["sibling.example.test"] == ["192.0.2.1", "2001:db8::1"]
    names = ("sibling.example.test", "child.sibling.example.test", "outside.example.test", "theirs.example.test")
    assert cluster.resolve(*names, "six.example.test") == [
        ["192.0.2.1"],
        ["192.0.2.11"],
        ["192.0.2.10"],
        ["192.0.2.200"],
        [],
    ]
    assert cluster.resolve("sibling.example.test", "six.example.test", kind="aaaa") == [
        ["2001:db8::1"],
        ["2001:db8::6"],
    ]

    cluster.kubectl(SYSTEM, "delete", "pods", "--selector=k8s-app=kube-dns")
    cluster.kubectl(SYSTEM, "rollout", "status", "deployment/coredns", "--timeout=100s")
    cluster.await_health()
    assert cluster.resolve("sibling.example.test", "kubernetes.default.svc.cluster.local") == [
        ["192.0.2.1"],
        ["10.96.0.1"],
    ]

    modules.cycle("coredns_hosts", cluster=cluster.name, hosts=hosts, state="absent")
    assert cluster.resolve("sibling.example.test") == [["192.0.2.11"]]
    assert corefile(cluster) == before


def test_wildcards_aliases_and_names_on_nodes(cluster):
    check_names(cluster)


@pytest.mark.extended
def test_nodes_pull_by_a_name_for_good(cluster):
    check_names_last(cluster)


@pytest.mark.extended
def test_simultaneous_writers_through_a_kubeconfig_lose_nothing(cluster):
    hosts = {f"writer{number}.example.test": f"192.0.2.{number + 1}" for number in range(4)}
    target = {"kubeconfig": str(cluster.kubeconfig)}

    runs = [modules.Running("coredns_hosts", {**target, "hosts": {name: hosts[name]}}) for name in hosts]

    assert [run.result().get("msg") for run in runs] == [None] * 4
    assert cluster.resolve(*hosts) == [[address] for address in hosts.values()]
    only = modules.cycle("coredns_hosts", hosts={"writer0.example.test": "192.0.2.9"}, exclusive=True, **target)
    assert sorted(only["hosts"]) == ["host.docker.internal", "host.evenkeel.internal", "writer0.example.test"]


@pytest.mark.extended
def test_a_thousand_records_resolve(cluster):
    hosts = {f"service-{number}.many.example.test": f"198.18.{number // 250}.{number % 250}" for number in range(1000)}

    modules.cycle("coredns_hosts", cluster=cluster.name, hosts=hosts)

    asked = list(hosts)[::111]
    assert cluster.resolve(*asked) == [[hosts[name]] for name in asked]
    modules.succeed("coredns_hosts", cluster=cluster.name, hosts=hosts, state="absent")


def test_names_of_the_live_cluster_domain_are_refused(cluster):
    before = corefile(cluster)
    set_corefile(cluster, before.replace("kubernetes cluster.local", "kubernetes corp.test cluster.local"))
    for name in ("web.default.svc.corp.test", "corp.test", "1-2-3-4.default.pod.cluster.local"):
        modules.refuse("coredns_hosts", "shadows_cluster", cluster=cluster.name, hosts={name: "192.0.2.1"})
    set_corefile(cluster, before)


def test_a_change_that_coredns_rejects_is_undone(cluster):
    before = corefile(cluster)
    broken = before.replace("    prometheus", "    no_such_plugin\n    prometheus")
    set_corefile(cluster, broken)

    result = modules.fail("coredns_hosts", cluster=cluster.name, hosts={"new.example.test": "192.0.2.1"})

    assert "coredns_rejected" in modules.codes(result)
    assert "no_such_plugin" in result["msg"]
    assert not result["changed"]
    assert corefile(cluster) == broken
    set_corefile(cluster, before)


def test_info_answers_queries_by_name_by_kubeconfig_and_for_all(cluster):
    def ask(query, **target):
        return modules.succeed("cluster_info", query=query, **target)["result"]

    ready = "[cluster.healthy, cluster.nodes[?ready].name]"
    assert ask(ready, cluster=cluster.name) == [True, [cluster.control_plane()]]
    assert ask(ready, kubeconfig=str(cluster.kubeconfig)) == [True, [cluster.control_plane()]]
    assert ask(f"clusters[?name=='{cluster.name}'].kubeconfig") == [str(cluster.kubeconfig)]
    assert ask("cluster.state", cluster="no-such-cluster") == "absent"


@pytest.mark.extended
def test_an_import_of_coredns_custom_is_used(cluster):
    volume = {"name": "custom", "configMap": {"name": "coredns-custom", "optional": True}}
    container = {"name": "coredns", "volumeMounts": [{"name": "custom", "mountPath": "/etc/custom"}]}
    patch = {"spec": {"template": {"spec": {"volumes": [volume], "containers": [container]}}}}
    cluster.kubectl(SYSTEM, "create", "configmap", "coredns-custom", "--from-literal=theirs.override=# theirs")
    set_corefile(
        cluster, corefile(cluster).replace("    prometheus", "    import /etc/custom/*.override\n    prometheus")
    )
    cluster.kubectl(SYSTEM, "patch", "deployment", "coredns", "--patch", json.dumps(patch))
    cluster.kubectl(SYSTEM, "rollout", "status", "deployment/coredns", "--timeout=100s")

    modules.cycle("coredns_hosts", cluster=cluster.name, hosts={"custom.example.test": "192.0.2.5"})

    assert cluster.resolve("custom.example.test", "theirs.example.test") == [["192.0.2.5"], ["192.0.2.200"]]
    assert "custom.example.test" not in corefile(cluster)
    assert cluster.get(SYSTEM, "configmap", "coredns-custom")["data"]["theirs.override"] == "# theirs"


@pytest.mark.extended
def test_a_service_that_pods_cannot_reach_fails_the_task(cluster):
    hosts = {"unreachable.example.test": "192.0.2.6"}
    modules.succeed("coredns_hosts", cluster=cluster.name, hosts=hosts)

    def drop(verb):
        for chain in ("PREROUTING", "OUTPUT"):
            docker("exec", cluster.control_plane(), "iptables", "-t", "raw", verb, chain, "-d10.96.0.10", "-jDROP")

    drop("-A")
    targets = ({"cluster": cluster.name}, {"kubeconfig": str(cluster.kubeconfig)})
    runs = [modules.Running("coredns_hosts", {**target, "hosts": hosts}) for target in targets]
    results = [run.result() for run in runs]
    drop("-D")

    for result in results:
        assert (result.get("failed"), modules.codes(result)) == (True, {"dns_down"})
        assert "kube-dns at 10.96.0.10" in result["msg"]


def test_another_port_and_config_map(cluster):
    check_other_layout(cluster, lambda **options: modules.attempt("coredns_hosts", cluster=cluster.name, **options))


@pytest.mark.extended
def test_a_corefile_that_imports_only_whole_blocks(cluster):
    check_whole_blocks(cluster)
