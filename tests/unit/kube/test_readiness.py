"""A cluster is usable only if a new workload would run in it."""

from __future__ import annotations

import time
from functools import partial
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import SYSTEM, SYSTEM_APPS
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.client import Server
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.leaders import ELECTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.network_agents import ever_installed
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.node_leases import LEASES
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.pulls import PullWatch
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.readiness import Expectations, Readiness
from ansible_collections.evenkeel.kube.plugins.module_utils._model.health import api_problems
from support.fake_api import Objects

SLICE = "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices/dns"
PROXY, PROXY_POD = f"{SYSTEM_APPS}/daemonsets/kube-proxy", f"{SYSTEM}/pods/kube-proxy-1"
ACCOUNT = "/api/v1/namespaces/default/serviceaccounts/default"
SCHEDULER = f"{ELECTIONS}/kube-scheduler"


def named(path, labels=(), **parts):
    return {
        path: {
            "metadata": {"name": path.rpartition("/")[2], "namespace": "kube-system", "labels": dict(labels)},
            "spec": {},
            **parts,
        }
    }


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
        **named(ACCOUNT),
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
    assert problems(named(f"{SYSTEM_APPS}/daemonsets/kube-router"), without=deleted) == []
    assert problems(named(f"{SYSTEM_APPS}/daemonsets/log-shipper"), without=deleted) != []


@pytest.mark.parametrize(
    ("plugin", "setting"),
    [
        ("cilium", named(f"{SYSTEM}/configmaps/cilium-config", data={"kube-proxy-replacement": "true"})),
        ("calico-node", named("/apis/crd.projectcalico.org/v1/felixconfigurations/default", spec={"bpfEnabled": True})),
    ],
)
def test_cilium_and_calico_replace_kube_proxy_only_when_they_are_set_to(plugin, setting):
    installed, deleted = named(f"{SYSTEM_APPS}/daemonsets/{plugin}"), [PROXY, PROXY_POD]
    assert [code for code, _message in problems(installed, without=deleted)] == ["component_missing"]
    assert problems({**installed, **setting}, without=deleted) == []


def test_without_kube_proxy_nodes_are_still_awaited_and_dns_is_not():
    unwell = named("/api/v1/nodes/s1", status={"conditions": [{"type": "Ready", "status": "False"}]})
    found = look(unwell, without=[PROXY, PROXY_POD])
    assert (bool(found.why_not_ready("s1")), found.dns_servers()) == (True, [])


def test_an_agent_is_required_of_another_tools_cluster_if_it_has_left_a_trace():
    kube = Objects(named(f"{SYSTEM}/serviceaccounts/kindnet"))
    assert ever_installed(kube, ["kube-proxy", "kindnet"], Deadline(10)) == ("kindnet",)


@pytest.mark.parametrize(("created", "missing"), [("09:00:00", ("CoreDNS",)), ("10:29:50", ())])
def test_dns_that_does_not_exist_has_been_deleted_unless_the_cluster_is_new(created, missing):
    account = {ACCOUNT: {"metadata": {"creationTimestamp": f"2030-01-01T{created}Z"}}}
    api = look(account, without=[SLICE]).summary()
    assert (api.missing, bool(api.not_usable)) == (missing, not missing)


def test_a_node_without_its_kube_proxy_is_not_ready():
    nodes = look(ready_node("s2", "30:00"), without=[PROXY_POD]).summary().nodes
    assert (nodes["s1"].not_ready, nodes["s2"].not_ready) == ("its kube-proxy pod is not running", "")


def test_dns_that_is_scaled_to_zero_is_a_problem_that_no_wait_waits_for():
    scaled = named(f"{SYSTEM_APPS}/deployments/coredns", spec={"replicas": 0})
    api = look(scaled, without=[SLICE]).summary()
    assert (api.missing, api.not_usable) == (("CoreDNS",), "")


def test_dns_pods_are_asked_on_the_port_that_they_listen_on():
    assert look().dns_servers() == [Server("10.96.0.10"), Server("10.244.0.2", port=1053)]


def test_an_add_on_whose_image_cannot_be_pulled_is_named_with_the_kubelets_error():
    waiting = {"reason": "ErrImagePull", "message": "lookup registry.k8s.io: no such host"}
    status = {"containerStatuses": [{"ready": False, "image": "dns:1", "state": {"waiting": waiting}}]}
    said = "cannot pull dns:1: lookup registry.k8s.io: no such host"

    dns = named(f"{SYSTEM}/pods/coredns-1", {"k8s-app": "kube-dns"}, status=status)
    assert look(dns, without=[SLICE]).why_not_usable() == f"DNS has no ready endpoint; coredns-1 {said}"
    proxy = named(PROXY_POD, {"k8s-app": "kube-proxy"}, spec={"nodeName": "s1"}, status=status)
    assert look(proxy).why_not_ready("s1") == f"its kube-proxy pod is not running; kube-proxy-1 {said}"


GONE = 'failed to resolve reference "far/dns:1": far/dns:1: not found'
DENIED = "unexpected status from HEAD request to https://far/v2/dns/manifests/1: 403 Forbidden"
BACKING_OFF = ("ImagePullBackOff", 'Back-off pulling image "far/dns:1"')


def retried(error):
    """Returns the kubelet's status by the second at which it begins, for a pull that keeps failing."""
    failed = ("ErrImagePull", error)
    return {0: failed, 1: BACKING_OFF, 26: failed, 38: BACKING_OFF, 52: failed, 65: BACKING_OFF, 105: failed}


def end_of_wait(monkeypatch, states, app, *, awaited=("s1",), others=()):
    """Returns when a wait for readiness gives up on the pod of this app and why, or None if it does not."""
    clock = Mock(now=0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    watch = PullWatch()
    for clock.now in range(200):
        reason, message = states[max(second for second in states if second <= clock.now)]
        waiting = {"ready": False, "image": "far/dns:1", "state": {"waiting": {"reason": reason, "message": message}}}
        path = PROXY_POD if app == "kube-proxy" else f"{SYSTEM}/pods/coredns-1"
        pod = named(path, {"k8s-app": app}, spec={"nodeName": "s1"}, status={"containerStatuses": [waiting]})
        try:
            watch.check(partial(look({**pod, **dict(others)}, without=[SLICE]).blocking_pulls, awaited))
        except RefusalError as error:
            return clock.now, error.problems[0]
    return None


@pytest.mark.parametrize("app", ["kube-proxy", "kube-dns"])
@pytest.mark.parametrize(
    "states",
    [
        *map(retried, (GONE, DENIED, "pull access denied, repository does not exist or may require authorization")),
        {0: ("InvalidImageName", "invalid reference format")},
        {0: ("ErrImageNeverPull", "is not present with pull policy of Never")},
    ],
)
def test_a_wait_ends_within_a_minute_for_an_image_that_can_never_be_pulled(monkeypatch, states, app):
    seconds, problem = end_of_wait(monkeypatch, states, app)
    assert (seconds < 60, problem.code, problem.node) == (True, "image_pull", "s1")
    assert states[0][1] in problem.message


@pytest.mark.parametrize(
    "states",
    [
        {0: ("ContainerCreating", "")},
        *map(retried, ("lookup far: no such host", "429 Too Many Requests", "503 Service Unavailable")),
        retried("failed to extract layer: content digest sha256:403: not found"),
        # The status stays while the next attempt takes its time.
        {0: ("ErrImagePull", GONE)},
        {0: ("ErrImagePull", GONE), 5: ("ImagePullBackOff", f"Back-off pulling image: ErrImagePull: {GONE}")},
        {0: BACKING_OFF, 5: ("ErrImagePull", GONE), 15: ("ContainerCreating", "")},
    ],
)
def test_a_pull_that_is_slow_or_may_yet_succeed_ends_no_wait(monkeypatch, states):
    assert end_of_wait(monkeypatch, states, "kube-dns") is None


def test_a_pull_that_the_wait_does_not_depend_on_does_not_end_it(monkeypatch):
    assert end_of_wait(monkeypatch, retried(GONE), "kube-proxy", awaited=()) is None
    starting = named(f"{SYSTEM}/pods/coredns-2", {"k8s-app": "kube-dns"}, spec={"nodeName": "s1"}, status={})
    assert end_of_wait(monkeypatch, retried(GONE), "kube-dns", others=starting) is None


def test_a_client_that_batches_is_asked_once_for_a_summary():
    kube = Objects(ready_node("s1", "30:00"))
    kube.batches, kube.get_many = True, Mock(wraps=kube.get_many)
    assert list(Readiness(kube, Expectations(dns=False), None, Deadline(10)).summary().nodes) == ["s1"]
    ((paths, _deadline),) = (call.args for call in kube.get_many.call_args_list)
    assert sum("webhookconfigurations" in path for path in paths) == 2
