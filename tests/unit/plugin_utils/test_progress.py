"""Progress, through the real ansible-playbook. The engine is canned, so that a step can be made to hang or fail."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import threading
from contextlib import contextmanager

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.pull_progress import PullMeter
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._core import progress
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, ReplanError
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import holder
from ansible_collections.evenkeel.kube.plugins.plugin_utils._progress import listening
from support.fake_engine import STALL, serving
from support.paths import ROOT
from support.progress_playbooks import playing


def networks_of(names):
    """Each name is a cluster of which a network is left, so removing it takes one step."""
    labels = {"evenkeel.format": "1", "evenkeel.distribution": "kind"}
    return [{"Name": name, "Labels": {**labels, "evenkeel.cluster": name}, "IPAM": {}} for name in names]


def play(folder, networks, tasks, **env):
    """Gives stdout and progress."""
    with serving({"GET /networks": networks_of(networks)}) as engine:
        defaults = {"group/evenkeel.kube.all": {"docker_host": engine.url}}
        with playing(folder, {"module_defaults": defaults, "tasks": tasks}, **env) as process:
            output, errors = process.communicate(timeout=600)
    assert process.returncode == 0, output + errors
    return output, [
        re.sub(r" +[\d.]+ s ", "", line) for line in errors.splitlines() if re.search(r"[-✓] .*Remove", line)
    ]


def removing(name, **keywords):
    return {"evenkeel.kube.cluster": {"name": name, "state": "absent"}, **keywords}


def lines(*names):
    return [f" {'-' if name == 'checked' else '✓'} Remove the network {name}" for name in names]


def test_ansibles_keywords_keep_their_meaning(tmp_path):
    seen = "[plain, detached, remote, hidden] | map(attribute='steps') | flatten | map(attribute='action')"
    tasks = [
        removing("plain", register="plain"),
        removing("{{ item }}", loop=["one", "hush", "two"], no_log="{{ item == 'hush' }}"),
        removing("hidden", no_log=True, register="hidden"),
        removing("async", poll=1, register="detached", **{"async": 300}),
        removing("checked", check_mode=True),
        removing("remote", delegate_to="far", register="remote"),
        removing("off", vars={"evenkeel_progress": "{{ 'no' }}"}),
        removing("off", vars={"evenkeel_progress": "loud"}, ignore_errors=True),
        {"cluster": {"name": "short", "state": "absent"}, "collections": ["evenkeel.kube"]},
        {
            "evenkeel.kube.cluster": {"name": "moved", "state": "absent", "docker_host": "{{ omit }}"},
            "environment": {"DOCKER_HOST": "{{ plain.cluster.engine }}"},
        },
        {"assert": {"that": f"{seen} == ['remove_network'] * 4"}},
    ]
    names = ["plain", "one", "hush", "two", "hidden", "async", "checked", "remote", "off", "short", "moved"]
    output, shown = play(tmp_path, names, tasks)
    assert shown == lines("plain", "one", "two", "checked", "short", "moved")
    assert "evenkeel_progress must be true or false, not 'loud'" in output
    assert "network plain" not in output


def test_a_line_names_its_host_if_the_play_has_several(tmp_path):
    task = removing("{{ inventory_hostname }}")
    with serving({"GET /networks": networks_of(["near"])}) as engine:
        own = {"hosts": "all", "tasks": [task], "environment": {"DOCKER_HOST": engine.url}}
        with playing(tmp_path, own) as process:
            assert "[near]  ✓ " in process.communicate(timeout=600)[1]


@pytest.mark.skipif(os.geteuid() != 0, reason="su would ask for a password")
def test_become_and_delegation_to_this_machine(tmp_path):
    task = removing("raised", become=True, become_method="su", delegate_to="localhost")
    assert play(tmp_path, ["raised"], [task])[1] == lines("raised")


def test_the_environment_turns_it_off_and_a_variable_wins(tmp_path):
    tasks = [removing("off"), removing("on", vars={"evenkeel_progress": True})]
    assert play(tmp_path, ["off", "on"], tasks, EVENKEEL_PROGRESS="0")[1] == lines("on")


def test_a_json_callback_keeps_its_output_to_itself(tmp_path):
    (tmp_path / "callback_plugins").mkdir()
    (tmp_path / "callback_plugins/json.py").write_text(
        "from ansible.plugins.callback import CallbackBase\n"
        "class CallbackModule(CallbackBase):\n"
        "    CALLBACK_VERSION, CALLBACK_TYPE, CALLBACK_NAME = 2.0, 'stdout', 'json'\n"
        "    def v2_playbook_on_stats(self, stats):\n"
        "        self._display.display(self._dump_results(stats.changed))\n"
    )
    tasks = [removing("quiet"), removing("asked", vars={"evenkeel_progress": True})]
    output, shown = play(tmp_path, ["quiet", "asked"], tasks, ANSIBLE_STDOUT_CALLBACK="json")
    assert (json.loads(output), shown) == ({"near": 2}, lines("asked"))


def test_a_step_shows_while_it_runs_and_an_interrupt_leaves_nothing(tmp_path):
    def nothing_left():
        if left := list((tmp_path / "tmp").iterdir()):
            raise NotYetError(str(left))

    (tmp_path / "tmp").mkdir()
    # A shell's background jobs ignore SIGINT, and their children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with serving({"POST /images/create": STALL}) as engine:
        task = {"evenkeel.kube.cluster": {"name": "demo", "balancer_image": "slow", "docker_host": engine.url}}
        with playing(tmp_path, {"tasks": [task]}, TMPDIR=str(tmp_path / "tmp")) as process:
            assert re.fullmatch(r" … +[\d.]+ s  Pull .*slow\n", next(line for line in process.stderr if "slow" in line))
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=120)
    assert not [path for path in (tmp_path / ".ansible").rglob("*") if not path.is_dir()]
    # The module gets the signal too, and may end a moment after the controller.
    Deadline(60).poll(nothing_left, "the module to clean up", 0.1)


def test_every_module_that_takes_steps_is_sent_to_the_action():
    runtime = yaml.safe_load((ROOT / "meta/runtime.yml").read_text())
    running = {path.stem for path in (ROOT / "plugins/modules").glob("*.py") if "run_module(" in path.read_text()}
    routed = {name for name, route in runtime["plugin_routing"]["modules"].items() if "action_plugin" in route}
    assert routed <= running
    assert set(runtime["action_groups"]["all"]) - routed == {"cluster"}


@contextmanager
def watched_job(monkeypatch):
    shown = []
    with listening(shown.append) as environment:
        monkeypatch.setenv(progress.VARIABLE, environment[progress.VARIABLE])
        yield EngineJob(Deadline(60)), shown


@pytest.mark.parametrize(
    ("error", "outcome"), [(KubeError, "failed"), (ValueError, "failed"), (ReplanError, "superseded")]
)
def test_a_step_that_does_not_finish_says_so_without_the_error(monkeypatch, error, outcome):
    with watched_job(monkeypatch) as (job, shown), pytest.raises(error), job.step("join", "n1"):
        raise error("a log, which may hold anything")
    assert shown == [progress.Report(state, "join", "n1") for state in ("started", outcome)]


def test_secrets_are_not_sent_and_no_text_breaks_a_report(monkeypatch):
    with watched_job(monkeypatch) as (job, shown):
        job.secrets.update(("hunter22", "demo-worker"))
        with job.step("fetch", "demo-worker", "https://me:pass@host/hunter22\0é"):
            job.report_progress("é" * 9000)
    assert shown[0] == progress.Report("started", "fetch", "demo-worker", "https://me:********@host/********é")
    assert shown[1].text.startswith("éé")


def test_a_wide_wave_loses_no_line_and_the_end_leaves_no_thread_or_socket(monkeypatch):
    threads = set(threading.enumerate())
    with watched_job(monkeypatch) as (job, shown):
        port = int(os.environ[progress.VARIABLE].split()[0])
        with socket.socket(type=socket.SOCK_DGRAM) as stray:
            stray.sendto(b"not from the module", (progress.LOOPBACK, port))
        for number in range(400):
            job.report_progress(str(number))
    assert [report.text for report in shown] == [str(number) for number in range(400)]
    assert set(threading.enumerate()) <= threads
    with socket.socket(type=socket.SOCK_DGRAM) as successor:
        successor.bind((progress.LOOPBACK, port))
    job.report_progress("A module outlives a controller that was killed.")


def test_a_task_runs_where_there_is_no_loopback(monkeypatch):
    def refuse(*_arguments):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket.socket, "bind", refuse)
    with listening(print) as environment:
        assert environment == {}


def test_waiting_for_another_task_is_said(monkeypatch):
    with serving() as engine, watched_job(monkeypatch) as (job, shown):
        job.connection = Connection(engine.url)
        with job.locking("demo"):
            job.deadline = Deadline(0.5)
            with pytest.raises(KubeError, match="another task"), job.locking("demo"):
                pass
    assert shown == [progress.Report(text=f"Waiting for the cluster demo: another task, of {holder()}, is changing it")]


def metered(*events):
    """Each event is (second, status, layer) and perhaps (bytes so far, size) in MB."""
    told, now = [], [0]
    meter = PullMeter(told.append, lambda: now[0])
    for now[0], status, layer, *numbers in events:
        detail = dict(zip(("current", "total"), (number * 10**6 for number in numbers)))
        meter({"status": status, "id": layer, "progressDetail": detail})
    return told


def test_a_pull_is_summed_over_its_layers_at_most_every_three_seconds():
    assert metered(
        (0, "Pulling from library/node", "v1"),
        (0, "Already exists", "base"),
        (0, "Pulling fs layer", "a"),
        (0, "Waiting", "b"),
        (1, "Downloading", "a", 10, 100),
        (2, "Downloading", "b", 5, 50),
        (4, "Downloading", "a", 90, 100),
        (5, "Download complete", "a"),
        (8, "Extracting", "a", 1, 100),
        (9, "Download complete", "b"),
        (15, "Extracting", "b", 1, 50),
        (20, "Pull complete", "b"),
    ) == [
        "10.0 of at least 100.0 MB, 0 of 2 layers",
        "95.0 of 150.0 MB, 0 of 2 layers",
        "105.0 of 150.0 MB, 1 of 2 layers",
        "150.0 MB downloaded, unpacking",
    ]


def test_a_pull_of_unknown_size_or_of_nothing():
    assert metered((0, "Downloading", "a", 7, -1)) == ["7.0 of at least 7.0 MB, 0 of 1 layers"]
    assert metered((0, "Already exists", "a"), (0, "Download complete", "image")) == []


def test_the_thread_that_shows_lines_takes_no_signal(monkeypatch):
    blocked = []
    with listening(lambda _line: blocked.extend(signal.pthread_sigmask(signal.SIG_BLOCK, []))) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        EngineJob(Deadline(5)).report_progress("a line")
    assert {signal.SIGINT, signal.SIGTERM} <= set(blocked)


def test_a_signal_is_handled_only_after_the_line_that_is_being_shown(monkeypatch):
    events, showing, handled = [], threading.Event(), threading.Event()

    def show(_line):
        showing.set()
        handled.wait(0.5)
        events.append("shown")

    before = signal.signal(signal.SIGTERM, lambda *_details: (events.append("handled"), handled.set()))
    try:
        with listening(show) as environment:
            for name, value in environment.items():
                monkeypatch.setenv(name, value)
            EngineJob(Deadline(5)).report_progress("a line")
            assert showing.wait(60)
            signal.raise_signal(signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert events == ["shown", "handled"]
