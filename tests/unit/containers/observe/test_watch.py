"""Which failures end a wait in containers, and how an observation and a failed step name them."""

from __future__ import annotations

import threading
import time
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.failures import explained
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.watching import watch_for
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.programs import read_programs
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount, hiding_problems
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.observe import health
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.steps import Step
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import (
    API_SERVER,
    COREDNS,
    ETCD,
    Program,
    ProgramError,
)
from support.observations import CAPABILITIES, CP1, CP2, CP3, K3S, S0, W1, cluster, healthy, in_phase, waves

ERROR = "Error: unknown flag: --x"
NO_LOADER = "exec /usr/local/bin/entrypoint: no such file or directory"
WELL = healthy(3, 1)


def crashed(name, node):
    return Program(name, node, False, 5, ERROR, pod=f"kube-system/{name}")


def cluster_with(monkeypatch, programs, *, api=True):
    """Returns a cluster in which every other program runs, on a clock that sleeping moves."""
    clock = Mock(now=0)
    monkeypatch.setattr(time, "monotonic", lambda: clock.now)
    monkeypatch.setattr(time, "sleep", lambda seconds: setattr(clock, "now", clock.now + seconds))
    monkeypatch.setattr(threading.Thread, "start", threading.Thread.run)
    down = {(program.name, program.node) for program in programs}
    others = [(name, node) for name in ("kubelet", ETCD, API_SERVER) for node in (CP1, CP2, CP3)]
    everything = [*programs, *(Program(*key, True, 0) for key in (*others, ("kubelet", W1)) if key not in down)]
    monkeypatch.setattr(Cluster, "programs", lambda _self, names: [p for p in everything if p.node in names])
    monkeypatch.setattr(Cluster, "find_api", Mock(side_effect=None if api else NotYetError("down")))
    monkeypatch.setattr(Cluster, "etcd", lambda _self: Mock(observe=lambda _deadline: Datastore()))
    return Cluster(Mock(), Mock(capabilities=CAPABILITIES), WELL.record, Deadline(300))


@pytest.mark.parametrize(
    ("step", "programs", "api", "ends"),
    [
        (Step(Action.AWAIT_DATASTORE, awaited=(CP2,)), [crashed(ETCD, CP2)], True, True),
        (Step(Action.JOIN, W1), [crashed("kubelet", W1)], True, True),
        # The other two carry on.
        (Step(Action.JOIN, W1), [crashed(ETCD, CP2), crashed(API_SERVER, CP2)], True, False),
        (Step(Action.AWAIT_DATASTORE, awaited=(CP1,)), [crashed(ETCD, CP2)], False, False),
        (Step(Action.DRAIN, W1), [crashed(ETCD, CP2), crashed(ETCD, CP3)], False, True),
        (Step(Action.LABEL, W1), [crashed(API_SERVER, name) for name in (CP1, CP2, CP3)], False, True),
        # Its own faults must not keep a node from being removed.
        (Step(Action.DRAIN, W1), [crashed("kubelet", W1)], True, False),
        (Step(Action.AWAIT_READY, awaited=(CP1,)), [crashed(COREDNS, W1)], True, True),
        (Step(Action.AWAIT_DATASTORE, awaited=(CP1,)), [crashed(COREDNS, CP1)], True, False),
        # kubeadm starts the kubelet only when it has prepared the node.
        (Step(Action.JOIN, W1), [Program("kubelet", W1, False)], True, False),
        (Step(Action.AWAIT_READY, awaited=(W1,)), [Program("kubelet", W1, False)], True, True),
    ],
)
def test_a_wait_ends_within_a_minute_for_the_programs_that_it_needs_and_no_others(
    monkeypatch, step, programs, api, ends
):
    found = cluster_with(monkeypatch, programs, api=api)
    with pytest.raises(KubeError) as raised, watch_for(found, [step]).during():
        found.deadline.within(200).poll(Mock(side_effect=NotYetError("no")), "something", 1)
    assert [problem.node for problem in raised.value.problems] == [program.node for program in programs if ends]
    assert (time.monotonic() < 60) == ends


@pytest.mark.parametrize("action", [Action.RECONFIGURE, Action.RENEW, Action.HALT, Action.RECOVER, Action.REMOVE])
def test_a_step_that_may_mend_a_crash_is_not_ended_by_it(monkeypatch, action):
    assert watch_for(cluster_with(monkeypatch, []), [Step(action, CP1)]) is None


def test_a_watch_ends_a_command_that_blocks_but_not_the_cleaning_up_after_it():
    deadline, blocked = Deadline(60), threading.Event()
    with deadline.watched(Mock(side_effect=[None, KubeError("crashed")])):
        with pytest.raises(KubeError, match="crashed"):
            deadline.within(30).call(blocked.wait, "kubeadm")
        assert deadline.overtime(5).call(lambda: "cleaned", "a command") == "cleaned"
    blocked.set()


def test_a_timeout_quotes_the_program_that_has_said_why_and_not_the_kubelet():
    machine = Mock(inspect=lambda _deadline: None, status=lambda _deadline: "running")
    distribution = Mock(log=lambda *_arguments: "E0102 the kubelet cannot reach the API")
    failures = [(Step(Action.CONFIGURE, CP1), DeadlineError("Timed out."))]
    for programs in ([crashed(API_SERVER, CP1)], []):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Cluster, "machine", Mock(return_value=machine))
            patch.setattr(Cluster, "programs", Mock(return_value=programs))
            error = explained(
                Mock(deadline=Deadline(0)), Cluster(Mock(), distribution, WELL.record, Deadline(0)), failures
            )
        assert (ERROR in str(error), "kubelet" in str(error)) == (bool(programs), not programs)
        assert [problem.code for problem in error.problems] == [*(["component_down"] if programs else []), "timeout"]


def half_made():
    observed = in_phase(healthy(1), Phase.BOOTSTRAPPING, CP1)
    return replace(observed, api=None, datastore=Datastore(), programs=(crashed(API_SERVER, CP1),))


def test_a_half_made_cluster_has_its_api_servers_error_first_and_no_word_of_quorum():
    assert [problem.code for problem in health.problems(half_made())] == ["component_down", "unfinished", "api_down"]


def test_the_next_run_ends_the_back_off_of_a_static_pod_whose_error_may_have_been_mended():
    assert ("restart_service", CP1) in waves(cluster(half_made()))


def test_a_crashed_add_on_gets_a_new_pod_and_is_awaited():
    observed = replace(
        WELL, programs=(crashed(COREDNS, W1), Program("kube-proxy", W1, True, 3, ERROR, pod="kube-system/p"))
    )
    assert waves(cluster(observed)) == [("restart_pods", W1, "kube-system/coredns"), ("await_ready", W1)]


def test_a_task_that_ignores_a_crashing_program_neither_restarts_nor_awaits_it():
    observed = replace(WELL, programs=(crashed(COREDNS, W1), crashed(ETCD, CP2)))
    assert waves(cluster(observed, restart_crashed=False)) == []


@pytest.mark.parametrize(
    ("target", "hides"),
    [("/lib", True), ("/usr/local/bin", True), ("/etc", True), ("/lib/modules", False), ("/etc/hosts", False)],
)
def test_only_a_mount_over_what_a_node_boots_with_is_blamed(target, hides):
    assert bool(hiding_problems(CP1, [Mount("/empty", target)], NO_LOADER)) == hides
    assert not hiding_problems(CP1, [Mount("/empty", target)], ERROR)


def test_the_mount_is_named_also_if_the_node_is_caught_between_two_crashes(monkeypatch):
    data = {
        "Name": CP1,
        "Config": {"Image": "node"},
        "State": {"Status": "running", "StartedAt": "2026-01-02T03:04:05Z"},
        "RestartCount": 2,
        "HostConfig": {"NetworkMode": "none", "Binds": ["/empty:/lib"]},
        "NetworkSettings": {},
    }
    machine = Mock(inspect=Mock(return_value=data), console=Mock(return_value=NO_LOADER))
    monkeypatch.setattr(Cluster, "machine", Mock(return_value=machine))
    found = Cluster(Mock(), Mock(), healthy(1).record, Deadline(9))
    error = explained(Mock(deadline=Deadline(9)), found, [(Step(Action.START, CP1), KubeError("It is restarting."))])
    assert error.problems[0].message == f"The mount /empty:/lib hides /lib of the image on {CP1}."


def test_a_kind_node_says_why_a_static_pod_has_not_been_started():
    status = (
        "Id=kubelet.service\nActiveState=active\n\n== lacks /etc/kubernetes/manifests/kube-scheduler.yaml\n== end\n"
    )
    header = "E0102 03:04:05.678901 1 file.go:187]"
    journal = f"""
{header} "Could not process manifest file" err="no containers" path="/etc/kubernetes/manifests/etcd.yaml"
{header} "Error syncing pod, skipping" err="failed to \\"StartContainer\\": timed out" pod="kube-apiserver-{CP1}"
"""
    machine = Mock(inspect=lambda _deadline: None, run=Mock(side_effect=[Mock(text=status), Mock(text=journal)]))
    machine.name = CP1
    lines = {program.name: program.fatal_line for program in read_programs(machine, WELL.record.node(CP1), Deadline(9))}
    assert ('err="no containers"' in lines[ETCD], lines[API_SERVER]) == (True, "")
    assert lines["kube-scheduler"].endswith("kube-scheduler.yaml is missing or empty")


def test_a_k3s_that_crashes_in_silence_on_a_new_image_is_named_alike_and_with_the_way_back(monkeypatch):
    observed, silent = healthy(1, capabilities=K3S), Program("k3s", S0, False, 6)
    observed = replace(observed, record=replace(observed.record, upgrading_to="k3s:new"), programs=(silent,))
    monkeypatch.setattr(Cluster, "machine", Mock(return_value=Mock(inspect=lambda _deadline: None)))
    found = Cluster(Mock(), Mock(capabilities=K3S), observed.record, Deadline(9))
    (problem,) = explained(Mock(), found, [(Step(Action.AWAIT_READY), ProgramError([silent], ""))]).problems
    assert problem.message == health.problems(observed)[0].message
    assert f"image: {observed.record.image}" in problem.remedy


@pytest.mark.parametrize(
    ("name", "line", "codes"),
    [
        ("kubelet", "inotify_init: too many open files", ["inotify_instances", "service_down"]),
        ("kube-proxy", "failed complete: too many open files", ["inotify_instances", "component_down"]),
        (ETCD, "write /var/lib/etcd/wal: no space left on device", ["disk_full", "component_down"]),
    ],
)
def test_a_wait_and_an_observation_both_begin_with_the_fault_of_the_machine_that_a_crash_shows(name, line, codes):
    programs = (Program(name, CP1, False, 5, line),)
    failed = ProgramError(programs, health.START_REMEDY).problems
    assert [problem.code for problem in failed] == codes
    assert tuple(health.problems(replace(WELL, programs=programs))) == failed
    assert failed[0].remedy == failed[1].remedy
