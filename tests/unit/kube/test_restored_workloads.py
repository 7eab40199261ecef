"""The wait for a restored cluster's workloads, on an API that still says what was true at the backup."""

from __future__ import annotations

import json
from copy import deepcopy

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube import restored_workloads
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube
from support.observations import refused

WEB = "Deployment shop/web"
POD = {
    "metadata": {
        "name": "web-5d-a",
        "namespace": "shop",
        "uid": "1",
        "labels": {"pod-template-hash": "5d"},
        "ownerReferences": [{"kind": "ReplicaSet", "name": "web-5d", "controller": True}],
    },
    "spec": {"restartPolicy": "Always"},
    "status": {
        "conditions": [{"type": "Ready", "status": "True"}],
        "podIPs": [{"ip": "10.244.0.7"}],
        "containerStatuses": [{"name": "main", "containerID": "containerd://new", "state": {}, "restartCount": 9}],
    },
}


class Restored(Kube):
    def __init__(self):
        self.pod = deepcopy(POD)
        self.deployment = {"metadata": {"name": "web", "namespace": "shop", "generation": 1}, "spec": {"replicas": 1}}
        self.deployment["status"] = dict.fromkeys(
            ("observedGeneration", "replicas", "updatedReplicas", "availableReplicas"), 1
        )
        self.endpoint = {"addresses": ["10.244.0.7"], "conditions": {"ready": True}, "targetRef": dict(POD["metadata"])}

    def send(self, _method, path, *_rest):
        managed = {"labels": {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}}
        lists = {"pods": [self.pod], "deployments": [self.deployment]}
        lists["endpointslices"] = [{"metadata": managed, "endpoints": [self.endpoint]}]
        return json.dumps({"items": lists.get(path.rpartition("/")[2], [])})

    def wait(self, counts=None, running=("new",), seconds=0.1):
        restored_workloads.await_ready(self, counts or {WEB: 1}, lambda: running, Deadline(seconds))


def test_only_pods_that_go_on_running_are_counted_and_under_their_workload():
    def owned_by(kind, policy="Always"):
        owners = [{"kind": kind, "name": "db", "controller": True}] if kind else []
        return {**POD, "metadata": {**POD["metadata"], "ownerReferences": owners}, "spec": {"restartPolicy": policy}}

    pods = [POD, POD, owned_by("Cluster"), owned_by("", "Never"), owned_by("Job", "Never"), owned_by("Node")]
    assert restored_workloads.ready_counts(pods) == {WEB: 2, "Cluster shop/db": 1, "Pod shop/web-5d-a": 1}


def test_a_status_from_the_backup_is_not_believed():
    Restored().wait()
    with pytest.raises(DeadlineError, match=f"{WEB} has 0 of 1 pods ready"):
        Restored().wait(running=("other",))


@pytest.mark.parametrize(
    "stale",
    [{"addresses": ["10.244.0.2"]}, {"conditions": {}}, {"targetRef": {"namespace": "shop", "name": "deleted"}}],
)
def test_a_service_must_lead_to_the_pods_that_run_now(stale):
    kube = Restored()
    kube.endpoint.update(stale)
    with pytest.raises(DeadlineError, match="out of date"):
        kube.wait()


def test_no_more_pods_are_awaited_than_a_workload_wants_now_or_had_ready():
    Restored().wait({WEB: 3, "DaemonSet shop/deleted": 1})
    kube = Restored()
    kube.deployment["spec"]["replicas"] = 2
    kube.wait()
    with pytest.raises(DeadlineError, match="1 of 2"):
        kube.wait({WEB: 2})


def test_the_restarts_of_earlier_resets_are_no_crash_loop_but_a_pod_without_a_node_ends_the_wait(monkeypatch):
    monkeypatch.setattr(restored_workloads, "_DIAGNOSIS_SECONDS", 0)
    monkeypatch.setattr(restored_workloads, "_STUCK_SECONDS", 0)
    kube = Restored()
    kube.pod["status"]["conditions"] = []
    kube.pod["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 137}}
    with pytest.raises(DeadlineError, match=r"web-5d-a|0 of 1"):
        kube.wait()
    kube.pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]
    kube.pod["status"]["conditions"][0]["message"] = "0/1 nodes are available"
    assert "0/1 nodes" in refused("workload_failed", kube.wait, seconds=5)
