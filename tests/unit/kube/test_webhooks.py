"""A webhook that fails closed is named if it blocks new workloads and its backend will not come up by itself."""

from __future__ import annotations

import time

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.times import parse_time
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import SYSTEM, api_error
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.node_leases import LEASES
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.readiness import Expectations, Readiness, Start
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.webhook_backends import CONFIGURATIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.webhooks import WebhookWatch
from ansible_collections.evenkeel.kube.plugins.module_utils._model.health import api_problems
from support.fake_api import Objects

NOW, LATELY, LONG_AGO = (f"2030-01-01T{clock}Z" for clock in ("10:30:00", "10:29:40", "09:00:00"))
SAID = 'Post "https://policy.guard.svc:443/?timeout=10s": no endpoints available for service "policy"'
FAILED = f'Internal error occurred: failed calling webhook "policy.example.com": failed to call webhook: {SAID}'


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    return now


def backend(created=LONG_AGO, waiting=None):
    status = {"containerStatuses": [{"state": {"waiting": waiting} if waiting else {}}]}
    metadata = {"name": "policy-1", "creationTimestamp": created, "labels": {"k8s-app": "policy"}}
    return {"metadata": metadata, "spec": {"nodeName": "s1"}, "status": status}


def cluster(pod=None, *, group="", resource="pods", policy="Fail", only="", error=("InternalError", FAILED)):
    """The webhook makes every write fail whose path contains `only`."""
    webhook = {
        "name": "policy.example.com",
        "failurePolicy": policy,
        "clientConfig": {"service": {"namespace": "guard", "name": "policy"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [group], "resources": [resource]}],
    }
    kube = Objects(
        {
            f"{CONFIGURATIONS[1]}/guard": {"metadata": {"name": "guard"}, "webhooks": [webhook]},
            f"{LEASES}/s1": {"metadata": {"name": "s1"}, "spec": {"renewTime": NOW}},
            "/api/v1/namespaces/default/serviceaccounts/default": {"metadata": {}},
            "/api/v1/namespaces/guard/services/policy": {"spec": {"selector": {"app": "policy"}}},
            **({"/api/v1/namespaces/guard/pods/policy-1": pod} if pod else {}),
        }
    )
    kube.written = []

    def admit(path):
        kube.written.append(path)
        if only in path:
            raise api_error(*error)

    kube.admit = admit
    return kube


def look(kube, booted=None):
    starts = booted and {"s1": Start(parse_time(booted), 0)}
    return Readiness(kube, Expectations(dns=False), starts, Deadline(20))


def codes(kube, booted=None):
    return [problem.code for problem in api_problems(look(kube, booted).summary())]


@pytest.mark.parametrize(("group", "resource"), [("", "pods"), ("apps", "deployments"), ("", "nodes"), ("*", "*/*")])
def test_a_webhook_without_a_backend_is_named_with_the_apis_words_and_the_command(group, resource):
    (problem,) = api_problems(look(cluster(group=group, resource=resource)).summary())
    assert (problem.code, "policy.example.com" in problem.message, SAID in problem.message) == ("webhook_down", 1, 1)
    assert "`kubectl delete validatingwebhookconfiguration/guard`" in problem.remedy
    assert ("rollout restart" in problem.remedy) == (resource in ("pods", "*/*"))


@pytest.mark.parametrize("options", [{"group": "cert-manager.io", "resource": "*/*"}, {"policy": "Ignore"}])
def test_a_webhook_that_blocks_no_workload_costs_no_dry_run(options):
    kube = cluster(**options)
    assert (codes(kube), kube.written) == ([], [])


@pytest.mark.parametrize(
    "options",
    [
        {"only": "/namespaces/mesh/"},
        {"error": ("BadRequest", 'admission webhook "policy.example.com" denied the request')},
        {"error": ("Forbidden", "pods is forbidden")},
    ],
)
def test_other_namespaces_a_denial_and_a_lack_of_rights_are_no_problem(options):
    assert codes(cluster(**options)) == []


@pytest.mark.parametrize(
    ("pod", "booted", "code"),
    [
        (backend(LATELY), None, "not_usable"),
        (backend(), LATELY, "not_usable"),
        (backend(waiting={"message": "back-off 5m0s restarting failed container"}), LATELY, "not_usable"),
        (backend(LATELY, {"message": "back-off 10s restarting failed container"}), LONG_AGO, "not_usable"),
        (backend(LATELY, {"message": "back-off 1m20s restarting failed container"}), LONG_AGO, "webhook_down"),
        (backend(LATELY, {"reason": "ImagePullBackOff"}), LONG_AGO, "webhook_down"),
        (backend(), LONG_AGO, "webhook_down"),
        (None, LATELY, "webhook_down"),
    ],
)
def test_a_backend_that_is_starting_is_waited_for(pod, booted, code):
    assert codes(cluster(pod), booted) == [code]


def test_only_a_webhook_that_blocks_what_a_node_lacks_ends_its_wait():
    assert [webhook.name for webhook in look(cluster()).blocking_webhooks(["w1"])] == ["policy.example.com"]
    assert look(cluster()).blocking_webhooks([]) == []
    assert look(cluster(only="/default/")).blocking_webhooks(["w1"]) == []
    assert look(cluster(backend(LATELY))).blocking_webhooks(["w1"]) == []


def test_the_watch_gives_a_backend_time_to_be_replaced_and_then_ends_the_wait(clock):
    watch, found = WebhookWatch(), look(cluster()).webhooks()
    for clock[0], seen in ((5, found), (15, ()), (25, found), (35, found)):
        watch.check(lambda seen=seen: seen)
    clock[0] = 45
    with pytest.raises(RefusalError, match="validatingwebhookconfiguration/guard"):
        watch.check(lambda: found)


def test_a_blocked_write_ends_within_a_minute_unless_the_backend_is_starting(clock):
    secret = {"metadata": {"name": "token"}}
    with pytest.raises(RefusalError, match="validatingwebhookconfiguration/guard"):
        cluster().create(f"{SYSTEM}/secrets", secret, Deadline(600))
    assert clock[0] < 60
    with pytest.raises(DeadlineError):
        cluster(backend(LATELY)).create(f"{SYSTEM}/secrets", secret, Deadline(100))
