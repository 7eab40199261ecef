"""Picking a program's fatal line out of its log, and reading the status of pods from a node's files."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.fatal_lines import fatal_line
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.pod_programs import pod_programs
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import root_causes

CRI = "2026-01-02T03:04:05.678901234Z stderr"
KLOG = "0102 03:04:05.678901       1 run.go:72]"
TRACE = "\n\ngoroutine 1 [running]:\nmain.main()\n\t/src/main.go:31 +0x20"


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (f'E{KLOG} "command failed" err="loading \\"p\\": no kind"\nI{KLOG} stopped', 'loading "p": no kind'),
        (f"F{KLOG} Error creating leases{TRACE}", "Error creating leases"),
        (f"{CRI} P Error: unknown \n{CRI} F flag: --x\n{CRI} F Usage:\n{CRI} F   --help", "Error: unknown flag: --x"),
        (
            '{"level":"fatal","ts":"1","msg":"discovery failed","error":"wal: not found"}',
            "discovery failed: wal: not found",
        ),
        (
            '{"level":"panic","msg":"no backend","error":"no snapshot","stacktrace":"a\npanic: no backend' + TRACE,
            "no backend: no snapshot",
        ),
        ('time="2026-01-02T03:04:05Z" level=fatal msg="starting: \\"x\\" is bad"', 'starting: "x" is bad'),
        (f"I{KLOG} serving\npanic: invalid freelist page{TRACE}", "panic: invalid freelist page"),
        ("flag provided but not defined: -x\nUsage:\n\n  etcd [flags]", "flag provided but not defined: -x"),
        (".:53\nplugin/hosts: this plugin can only be used once", "plugin/hosts: this plugin can only be used once"),
        ("[FATAL] plugin/loop: Loop detected\n[INFO] bye", "[FATAL] plugin/loop: Loop detected"),
        ("\x1b[31mError: red\x1b[0m\r", "Error: red"),
        (
            "Error: bad --token=hunter2hunter2 for https://bob:pa55word@db",
            "Error: bad --token=******** for https://bob:********@db",
        ),
        (f'E{KLOG} "Observed a panic" panic="x"\nI{KLOG} Shutting down', ""),
        ('{"level":"info","msg":"closed etcd server"}', ""),
        ("[INFO] SIGTERM: Shutting down servers", ""),
        ('Error: bad\ntime="1" level=fatal msg="etcd exited: exit status 1"', "etcd exited: exit status 1: Error: bad"),
        ("", ""),
    ],
)
def test_the_line_with_which_a_run_ended(log, expected):
    assert fatal_line(log, ended=True) == expected


def test_an_unmarked_last_line_counts_only_if_the_run_is_over():
    assert fatal_line(f"E{KLOG} a request failed") == ""


def test_a_long_line_keeps_its_end_where_the_innermost_error_is():
    line = fatal_line(f"Error: {'wrapped: ' * 200}disk is bad")
    assert (line.startswith("Error: "), line.endswith("disk is bad"), len(line) < 520) == (True, True, True)


def run(state, name, number, started=0, log="", seconds=2):
    path = f"/var/log/pods/kube-system_{name}-n_abc/{name}/{number}.log"
    return f"== {state} {path} {started} {started + seconds}\n{log}\n"


def test_only_the_last_run_of_this_boot_counts():
    output = "".join(
        (
            "== booted 900 10000\n",
            run("ended", "etcd", 10, 1020, f"{CRI} F Error: now"),
            run("ended", "etcd", 9, 1010, f"{CRI} F Error: before"),
            run("ended", "coredns", 4, 990, f"{CRI} F Error: in the last boot"),
            run("ended", "kube-proxy", 1, 990, f"{CRI} F Error: in the last boot"),
            run("running", "kube-proxy", 2),
            run("ended", "etcd-backup", 0, 1020),
        )
    )
    found = {p.name: (p.running, p.restarts, p.fatal_line, p.seconds_run, p.pod) for p in pod_programs("n", output)}
    assert found == {
        "etcd": (False, 10, "Error: now", 2, "kube-system/etcd-n"),
        "kube-proxy": (True, 2, "", 0, "kube-system/kube-proxy-n"),
    }


@pytest.mark.parametrize(
    ("error", "crashed_after", "running_for", "is_cause"),
    [
        ("bad policy", 1, 0, True),
        ("bad policy", 20, 15, True),
        ("bad policy", 1, 30, False),
        ("bad policy", 3600, 1, False),
        ("dial tcp: connection refused", 1, 0, False),
    ],
)
def test_a_crash_loop_is_a_cause_also_when_it_is_read_during_a_run(error, crashed_after, running_for, is_cause):
    output = run("ended", "kube-apiserver", 2, 100, f"{CRI} F Error: {error}", crashed_after)
    output += run("running", "kube-apiserver", 3, 5000, seconds=running_for)
    assert bool(root_causes(pod_programs("n", output))) == is_cause


@pytest.mark.parametrize(("faulting", "other", "said"), [("bbolt", "cni", " (in bbolt)"), ("cni", "bbolt", "")])
def test_a_memory_fault_says_whether_it_was_in_etcds_database(faulting, other, said):
    stacks = f"goroutine 9 [running]:\ngo.etcd.io/{faulting}.read()\n\ngoroutine 1 [select]:\ngo.etcd.io/{other}.f()\n"
    assert fatal_line(f"fatal error: fault\n[signal SIGBUS: bus error]\n\n{stacks}") == f"fatal error: fault{said}"


def test_systemd_says_why_it_cannot_boot_a_node_before_its_last_line():
    said = "Failed to allocate manager object: Too many open files"
    assert fatal_line(f"{said}\n[!!!!!!] Failed to allocate manager object.\nExiting PID 1...\n", ended=True) == said
