"""A cluster is usable only if a new workload would run in it."""

from __future__ import annotations

import pytest
from apis import Objects

from ansible_collections.evenkeel.kube.plugins.module_utils._machines.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._plan.health import api_problems
from ansible_collections.evenkeel.kube.plugins.module_utils._services.dns import Server
from ansible_collections.evenkeel.kube.plugins.module_utils._services.kube import SYSTEM, SYSTEM_APPS
from ansible_collections.evenkeel.kube.plugins.module_utils._services.leaders import ELECTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._services.readiness import LEASES, Expectations, Readiness

SLICE = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices/dns"
PROXY, PROXY_POD = f"{SYSTEM_APPS}/daemonsets/kube-proxy", f"{SYSTEM}/pods/kube-proxy-1"
SCHEDULER = f"{ELECTIONS}/kube-scheduler"


def named(path, labels=(), **parts):
    return {path: {"metadata": {"name": path.rpartition("/")[2], "labels": dict(labels)}, "spec": {}, **parts}}


def lease(path, minute, holder=""):
    return named(
        path, spec={"renewTime": f"2030-01-01T10:{minute}Z", "leaseDurationSeconds": 15, "holderIdentity": holder}
    )


def ready_node(name, minute):
    status = {"conditions": [{"type": "Ready", "status": "True"}]}
    running = {"containerStatuses": [{"ready": True, "state": {"running": {"startedAt": "2030-01-01T09:00:00Z"}}}]}
    pod = named(
        f"{SYSTEM}/pods/kube-proxy-{name[1:]}", {"k8s-app": "kube-proxy"}, spec={"nodeName": name}, status=running
    )
    return {**named(f"/api/v1/nodes/{name}", status=status), **lease(f"{LEASES}/{name}", minute), **pod}


def look(changes=(), without=()):
    endpoints = [{"addresses": ["10.244.0.2"], "conditions": {"ready": True}}]
    ports = [{"protocol": "TCP", "port": 9153}, {"protocol": "UDP", "port": 1053}]
    objects = {
        **ready_node("s1", "30:00"),
        **lease(SCHEDULER, "30:02", "s1_a"),
        **lease(f"{ELECTIONS}/kube-controller-manager", "29:58", "s1_b"),
        **lease(f"{ELECTIONS}/somebody-elses", "00:00"),
        **named(PROXY),
        **named(SLICE, {"kubernetes.io/service-name": "dns"}, endpoints=endpoints, ports=ports),
        **named(f"{SYSTEM}/services/dns", spec={"clusterIP": "10.96.0.10"}),
        **named("/api/v1/namespaces/default/serviceaccounts/default"),
        **dict(changes),
    }
    kube = Objects({path: item for path, item in objects.items() if path not in without})
    return Readiness(kube, Expectations(required_agents=("kube-proxy",)), None, Deadline(10))


def problems(*arguments, **options):
    return [(problem.code, problem.message) for problem in api_problems(look(*arguments, **options).summary())]


def test_a_working_cluster_has_no_problem_also_without_leader_election():
    assert problems() == problems(without=[SCHEDULER]) == []


@pytest.mark.parametrize("name", ["kube-scheduler", "kube-controller-manager"])
def test_a_lease_that_nobody_renews_is_a_problem(name):
    message = f"Pods cannot work: no {name} has renewed its Lease since 2030-01-01T10:29:00Z."
    assert problems(lease(f"{ELECTIONS}/{name}", "29:00", "s1_a")) == [("not_usable", message)]


def test_another_nodes_fast_clock_does_not_make_a_lease_lapse():
    assert problems(ready_node("s2", "35:00")) == []


def test_kube_proxy_must_run_unless_something_has_replaced_it():
    deleted = [PROXY, PROXY_POD]
    assert [code for code, _message in problems(without=deleted)] == ["component_missing"]
    assert problems(without=[PROXY_POD]) == [("not_usable", "Pods cannot work: kube-proxy has no pods.")]
    assert problems(named(f"{SYSTEM_APPS}/daemonsets/cilium"), without=deleted) == []
    assert problems(named(f"{SYSTEM_APPS}/daemonsets/log-shipper"), without=deleted) != []


def test_a_node_without_its_kube_proxy_is_not_ready():
    nodes = look(ready_node("s2", "30:00"), without=[PROXY_POD]).summary().nodes
    assert (nodes["s1"].not_ready, nodes["s2"].not_ready) == ("its kube-proxy pod is not running", "")


def test_dns_that_is_scaled_to_zero_is_a_problem_that_no_wait_waits_for():
    scaled = named(f"{SYSTEM_APPS}/deployments/coredns", spec={"replicas": 0})
    api = look(scaled, without=[SLICE]).summary()
    assert (api.missing, api.not_usable) == (("CoreDNS",), "")


def test_dns_pods_are_asked_on_the_port_that_they_listen_on():
    assert look().dns_servers() == [Server("10.96.0.10"), Server("10.244.0.2", port=1053)]
