"""Which pods end the wait for a workload."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.manifests.workloads import PodWatch

DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"name": "web", "namespace": "shop", "generation": 2},
    "spec": {"replicas": 1, "selector": {"matchLabels": {"app": "web"}}},
    "status": {"observedGeneration": 2, "replicas": 1},
}


def pod(created, restarts, reason="CrashLoopBackOff"):
    container = {"name": "web", "image": "web", "restartCount": restarts, "state": {"waiting": {"reason": reason}}}
    metadata = {"name": f"web-{created}", "namespace": "shop", "creationTimestamp": created}
    return {"metadata": metadata, "status": {"containerStatuses": [container]}}


def check(*pods):
    kube = Mock(items=lambda *_: pods, send=lambda *_: "starting\nno DATABASE_URL\n")
    PodWatch(kube, Deadline(10)).check_ready([DEPLOYMENT])


def test_a_pod_that_keeps_crashing_ends_the_wait_with_its_log():
    with pytest.raises(RefusalError, match=r"(?s)Deployment shop/web keeps crashing.*no DATABASE_URL"):
        check(pod("1", 4))


@pytest.mark.parametrize("pods", [[pod("2", 3)], [pod("1", 9), pod("2", 0, "ContainerCreating")]])
def test_a_few_crashes_or_those_of_an_older_pod_do_not(pods):
    with pytest.raises(NotYetError, match=r"is not rolled out \(web-2: "):
        check(*pods)
