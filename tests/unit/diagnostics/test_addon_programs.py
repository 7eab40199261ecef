"""The status of the add-ons' pods, from the API."""

from __future__ import annotations

import json
import time
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.addon_programs import addon_programs
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import crashed_pods, root_causes

CRASH = {"reason": "Error", "startedAt": "2026-01-01T00:00:00Z", "finishedAt": "2026-01-01T00:00:01Z"}
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def container(state, last=None, *, name="coredns", ready=False):
    return {"name": name, "ready": ready, "restartCount": 2, "state": state, "lastState": {"terminated": last}}


def programs_of(main, *init, phase="Running", log=""):
    status = {"phase": phase, "containerStatuses": [main], "initContainerStatuses": list(init)}
    pod = {"metadata": {"namespace": "kube-system", "name": "pod"}, "spec": {"nodeName": "w1"}, "status": status}
    kube = Mock(get_many=lambda *_: [json.loads(json.dumps({"items": [pod]})), None])
    kube.send = lambda _method, path, *_: log or f"[INFO] starting\nlog of {path.partition('?')[2]}"
    return addon_programs(kube, Deadline(10))


@pytest.mark.parametrize(
    ("main", "expected"),
    [
        (container(BACKING_OFF, CRASH), [(False, "log of container=coredns&tailLines=400&previous=true")]),
        (container({"terminated": CRASH}), [(False, "log of container=coredns&tailLines=400")]),
        (container({"running": {}}, CRASH, ready=True), [(True, "")]),
        (container({"running": {}}, {"reason": "Unknown"}), [(True, "")]),
        (container({"terminated": {"reason": "Unknown"}}), []),
        (container({"waiting": {"reason": "ContainerCreating"}}), []),
        (container({"waiting": {"reason": "CreateContainerConfigError", "message": "no key"}}), [(False, "no key")]),
        (container(BACKING_OFF, CRASH, name="web"), []),
    ],
    ids=["backing off", "just ended", "recovered", "rebooted", "not started again", "pulling", "no config", "other"],
)
def test_only_a_crash_of_this_boot_is_quoted_and_a_slow_start_is_no_failure(main, expected):
    assert [(program.running, program.fatal_line) for program in programs_of(main)] == expected


@pytest.mark.parametrize(("running_for", "is_cause"), [(0, True), (30, False)])
def test_a_crash_loop_is_a_cause_also_when_it_is_read_during_a_run(running_for, is_cause):
    started = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - running_for))
    assert bool(root_causes(programs_of(container({"running": {"startedAt": started}}, CRASH)))) == is_cause


def test_an_init_container_that_crashes_stands_for_its_pod():
    main = container({"waiting": {"reason": "PodInitializing"}}, name="calico-node")
    (program,) = programs_of(main, container(BACKING_OFF, CRASH, name="install-cni"))
    assert (program.name, "container=install-cni" in program.fatal_line) == ("calico-node", True)
    assert crashed_pods([program]) == ["kube-system/pod"]


def test_neither_an_evicted_pod_nor_a_log_that_is_gone_passes_for_a_crash():
    ended = container({"terminated": CRASH})
    assert programs_of(ended, phase="Failed") == []
    assert crashed_pods(programs_of(ended, log="unable to retrieve container logs for containerd://1")) == []
