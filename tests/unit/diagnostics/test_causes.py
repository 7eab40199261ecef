"""Naming causes. The log lines have the wording of the programs that write them."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import Problem
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics import causes
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import DNS, NODES, PODS, Evidence, Gap
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import Program, ProgramError

DOWN = Problem("service_down", "n is not running Kubernetes.", "Start it.", "n")
EXPIRY = "x509: certificate has expired or is not yet valid: current time 2026-01-02T00:00:00Z is {} 2026-01-01"
ROOMY = "disk /dev/a 9000000 1 8000000 1% /var\ninodes /dev/a 0 0 0 - /var\nMemAvailable:  900000 kB\n"


def found(files, known=(DOWN,), **more):
    return [(each.code, each.severity) for each in causes.with_causes(Evidence(files, **more), known, "Start it.")]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ('"Failed to start cAdvisor" err="inotify_init: too many open files"', "inotify_instances"),
        ("Failed to allocate manager object: Too many open files", "inotify_instances"),
        ("inotify_add_watch /sys/fs/cgroup/a: no space left on device", "inotify_watches"),
        ("write /var/lib/etcd/wal: no space left on device", "disk_full"),
        ("kernel: Out of memory: Killed process 71 (etcd)", "out_of_memory"),
        (EXPIRY.format("after"), "certificate_expired"),
        (EXPIRY.format("before"), "clock_skew"),
        ("this server is a not a member of the etcd cluster. Found [a=https://10.0.0.2:2380]", "address_shifted"),
        ("listen tcp 10.0.0.2:2380: bind: cannot assign requested address", "address_shifted"),
        ("open /proc/sys/net/netfilter/nf_conntrack_max: no such file or directory", "module_not_loaded"),
        ("kubelite.service: Start request repeated too quickly.", "start_limit"),
        ("etcdserver: can only promote a learner member which is in sync with leader", "learner_present"),
        ("dial tcp: lookup host.k3d.internal on 10.43.0.10:53: no such host", "dns_record_missing"),
        ('failed to get sandbox image "pause:3.10": failed to pull', "image_pull"),
    ],
)
def test_a_line_names_the_cause_and_is_quoted(line, code):
    evidence = Evidence({"nodes/n/kubelet.log": f"before\n{line}\nafter\n"})
    symptom, cause = causes.with_causes(evidence, [DOWN], "Start it.")
    assert (cause.code, cause.node, cause.severity, symptom) == (code, "n", "error", DOWN)
    assert cause.message.endswith(f"From nodes/n/kubelet.log: {line}")


@pytest.mark.parametrize(
    ("line", "codes"),
    [
        ("unknown flag: --x", ["service_down", "inotify_instances", "node_not_ready"]),
        ("inotify_init: too many open files", ["inotify_instances", "service_down", "node_not_ready"]),
    ],
)
def test_the_first_problem_is_that_of_a_failed_task_whatever_else_the_logs_hold(line, codes):
    failed = ProgramError([Program("kubelet", "n", False, 3, line)], "Start it.").problems
    log = {"nodes/n/kubelet.log": f"inotify_init: too many open files\n{line}"}
    known = [*failed, Problem("node_not_ready", "n is not ready.", "", "n")]
    problems = causes.with_causes(Evidence(log), known, "Start it.")
    assert ([problem.code for problem in problems], problems[0]) == (codes, failed[0])
    assert line in problems[0].message


def test_a_node_that_works_is_not_blamed_for_its_past():
    log = {"nodes/n/kubelet.log": f"{EXPIRY.format('after')}\ninotify_init: too many open files"}
    assert found(log, []) == [("inotify_instances", "warning")]


@pytest.mark.parametrize("path", ["nodes/n/pods/shop_web_1/main/0.log", "nodes/n/journal-previous-boot.log"])
def test_applications_and_earlier_boots_say_nothing_of_the_node(path):
    assert found({path: EXPIRY.format("after")}) == [("service_down", "error")]


def test_why_the_api_could_not_be_read_is_evidence_too():
    known = [Problem("api_down", "It is down.", "Start it.")]
    gaps = [Gap("kubernetes/", "n", EXPIRY.format("after"))]
    assert found({}, known, missing=gaps) == [("api_down", "error"), ("certificate_expired", "error")]


@pytest.mark.parametrize(
    ("limits", "codes"),
    [
        (ROOMY, []),
        (ROOMY.replace("8000000", "1024"), ["disk_full"]),
        (ROOMY.replace("0 0 0 -", "5000 4999 1 100%"), ["disk_full"]),
        (ROOMY.replace(" 900000 kB", " 9000 kB"), ["out_of_memory"]),
        ("inotify instances of root: 127\n/proc/sys/fs/inotify/max_user_instances:128", ["inotify_instances"]),
        ("inotify instances of root: 27\n/proc/sys/fs/inotify/max_user_instances:128", []),
    ],
)
def test_limits(limits, codes):
    assert found({"nodes/n/limits.txt": limits}, []) == [(code, "error") for code in codes]


def pod(namespace, name, **status):
    containers = [{"image": "x:1", **status}]
    metadata = {"namespace": namespace, "name": name}
    return {"metadata": metadata, "spec": {"nodeName": "n"}, "status": {"containerStatuses": containers}}


def test_only_the_systems_pods_make_errors():
    crashing = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    pods = [
        pod("shop", "a", state={"waiting": {"reason": "ImagePullBackOff"}}),
        pod("shop", "b", state={"waiting": {"reason": "ErrImagePull"}}),
        pod("shop", "c", **crashing, lastState={"terminated": {"reason": "OOMKilled"}}),
        pod("shop", "well-again", ready=True, lastState={"terminated": {"reason": "OOMKilled"}}),
        pod("kube-system", "d", **crashing, lastState={"terminated": {"exitCode": 3}}),
    ]
    node = {"metadata": {"name": "n"}, "status": {"conditions": [{"type": "DiskPressure", "status": "True"}]}}
    problems = causes.with_causes(Evidence({PODS: {"items": pods}, NODES: {"items": [node]}}), [], "")
    assert [(each.code, each.severity) for each in problems] == [
        ("disk_full", "error"),
        ("pod_crashing", "error"),
        ("image_pull", "warning"),
        ("pod_out_of_memory", "warning"),
    ]
    assert problems[2].message.endswith("The same goes for shop/b.")
    assert "well-again" not in problems[3].message


def test_records_that_k3s_has_dropped():
    evidence = Evidence({DNS: {"items": [{"data": {"NodeHosts": "10.0.0.9 kept.test"}}]}})
    (problem,) = causes.from_dns_records(evidence, ["kept.test", "host.k3d.internal"])
    assert "no record of host.k3d.internal:" in problem.message
    assert not list(causes.from_dns_records(Evidence(), ["host.k3d.internal"]))
