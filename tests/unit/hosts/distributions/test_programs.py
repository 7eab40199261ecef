"""The status of a host's units from systemd and its journal, and the watch that ends a wait on them."""

from __future__ import annotations

import itertools
import time
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core import watch
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import watching
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions import programs
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.systemd import Unit
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import CrashLoops, Program, ProgramError
from support.fake_host import Staged

EXITED = "systemd[1]: k3s.service: Main process exited, code=exited, status=1/FAILURE"
KILLED = "systemd[1]: k3s.service: Main process exited, code=killed, status=9/KILL"
AGAIN = ["systemd[1]: k3s.service: Scheduled restart job, restart counter is at 1.", "systemd[1]: Starting k3s..."]
ROUTINE = 'k3s[7]: time="now" level=info msg="Starting k3s"'
UNRELATED = 'k3s[7]: E0101 00:00:00.000000 7 pod_workers.go:1] "Error syncing pod, skipping"'
OUT_OF_MEMORY = "systemd[1]: k3s.service: Failed with result 'oom-kill'."
WAITING = "ActiveState=activating SubState=auto-restart MainPID=0 NRestarts=1"


def fatal(text):
    return f'k3s[7]: time="now" level=fatal msg="{text}"'


@pytest.mark.parametrize(
    ("state", "journal", "line"),
    [
        (WAITING, [fatal("old"), EXITED, *AGAIN, ROUTINE, fatal("bad flag"), EXITED], "bad flag"),
        (WAITING, [ROUTINE, EXITED, fatal("late")], "late"),
        (WAITING, [fatal("old"), EXITED, *AGAIN, UNRELATED, KILLED], "Main process exited, code=killed, status=9/KILL"),
        (WAITING, [KILLED, OUT_OF_MEMORY], "Main process exited, code=killed, status=9/KILL (out of memory)"),
        (WAITING, ["k3s[7]: failed to load TOML", EXITED], "failed to load TOML"),
        ("ActiveState=failed MainPID=0", [fatal("bad flag"), EXITED, *AGAIN], "bad flag"),
        ("ActiveState=activating MainPID=7 NRestarts=1 STARTED=2", [fatal("bad"), EXITED, *AGAIN, ROUTINE], "bad"),
        ("ActiveState=active MainPID=7 NRestarts=1 STARTED=61", [fatal("bad"), EXITED, *AGAIN, ROUTINE], ""),
        ("ActiveState=inactive MainPID=0", [fatal("Shutdown request received"), EXITED], ""),
    ],
    ids=["loop", "logged late", "killed", "memory", "unmarked", "given up", "between crashes", "steady", "stopped"],
)
def test_a_unit_is_quoted_from_its_last_run_if_that_crashed(tmp_path, monkeypatch, state, journal, line):
    staged = Staged(tmp_path, monkeypatch)
    properties, _marker, age = state.partition(" STARTED=")
    started = f" ExecMainStartTimestampMonotonic={int((time.monotonic() - int(age or 0)) * 1e6)}"
    entries = "".join(f"{number}.000000 s1 {entry}\n" for number, entry in enumerate(journal))
    staged.files({"/state": (properties + started).replace(" ", "\n"), "/journal": entries})
    staged.program("systemctl", 'cat "$ROOT/state"')
    staged.program("journalctl", 'cat "$ROOT/journal"')
    (program,) = programs.unit_programs({"k3s": Unit(staged.host, "k3s.service")}, "s1", Deadline(30))
    assert (program.fatal_line, program.has_own_fault) == (line, bool(line) and "killed" not in line)


@pytest.mark.parametrize(("job", "running"), [("12", True), ("", False)])
def test_a_unit_that_waits_for_its_turn_after_a_boot_is_not_gone(tmp_path, monkeypatch, job, running):
    staged = Staged(tmp_path, monkeypatch)
    staged.program("systemctl", f"echo ActiveState=inactive; echo Job={job}")
    (program,) = programs.unit_programs({"k3s": Unit(staged.host, "k3s.service")}, "s1", Deadline(30))
    assert program.running is running


@pytest.fixture
def wait_through(monkeypatch):
    """Waits while the watch takes these readings, five seconds apart, and succeeds after the last."""
    seconds = itertools.count(step=5)
    monkeypatch.setattr(programs, "time", type("Clock", (), {"monotonic": lambda: next(seconds)}))
    monkeypatch.setattr(watch, "Deadline", lambda _seconds: Deadline(0))

    def wait(readings):
        left, deadline = list(readings), Deadline(30)

        def done():
            if left:
                raise NotYetError("not yet")

        with programs.watching(deadline, lambda _deadline: left.pop(0) if left else []):
            deadline.poll(done, "the node", 0.001)
        return not left

    return wait


def kubelite(*, running, restarts=0, line=""):
    return [Program("kubelite", "s1", running, restarts, line)]


def test_a_unit_that_has_failed_for_a_while_and_is_started_again_ends_no_wait(wait_through):
    failed = kubelite(running=False, line="Main process exited, code=killed, status=15/TERM")
    assert wait_through([failed] * 6 + [kubelite(running=True)] * 20)


def test_a_unit_that_stays_failed_ends_the_wait_within_a_minute(wait_through):
    with pytest.raises(ProgramError, match="kubelite keeps crashing on s1: bad flag") as failure:
        wait_through([kubelite(running=False, line="bad flag")] * 12)
    assert [problem.code for problem in failure.value.problems] == ["service_down"]


def test_a_crash_of_dqlite_is_named_and_not_the_kubelite_that_misses_it(wait_through):
    def reading(count):
        dqlite = Program("k8s-dqlite", "s1", running=False, restarts=count, fatal_line="bad segment")
        return [dqlite, *kubelite(running=False, restarts=count, line="context deadline exceeded")]

    with pytest.raises(ProgramError) as failure:
        wait_through(map(reading, range(12)))
    assert [program.name for program in failure.value.programs] == ["k8s-dqlite"]


@pytest.mark.parametrize("quorum", [False, True])
def test_a_kubelite_that_times_out_has_failed_only_while_dqlite_has_quorum(monkeypatch, quorum):
    def units(*_arguments):
        count = next(readings)
        dqlite = Program("k8s-dqlite", "s1", running=True, restarts=0)
        return [dqlite, *kubelite(running=count % 4 != 0, restarts=count // 4, line="context deadline exceeded")]

    readings, loops = itertools.count(), CrashLoops()
    monkeypatch.setattr(watching, "unit_programs", units)
    monkeypatch.setattr(watching, "watching", lambda _deadline, reader: reader)
    read = watching.watching_node(Mock(), "s1", has_quorum=lambda: quorum)
    assert any(loops.failed(read(Deadline(1)), seconds) for seconds in range(0, 300, 5)) is quorum


def test_a_wait_that_times_out_first_still_names_the_crash():
    deadline = Deadline(0)
    expected = pytest.raises(ProgramError, match=r"Timed out waiting for s1\.\nkubelite keeps crashing on s1: bad flag")
    with expected, programs.watching(deadline, lambda _deadline: kubelite(running=False, line="bad flag")):
        deadline.check("s1")


@pytest.mark.parametrize(
    ("name", "run", "restarted"),
    [("calico-node", 0, False), ("calico-node", 1, True), ("calico-node", 10, True), ("web", 1, False)],
)
def test_the_links_to_logs_show_whether_an_add_on_has_been_restarted(tmp_path, monkeypatch, name, run, restarted):
    staged = Staged(tmp_path, monkeypatch)
    assert not programs.has_restarted(staged.host, ["calico-node"])
    staged.link(f"/var/log/containers/a_kube-system_{name}-{'0' * 64}.log", f"/var/log/pods/a/{name}/{run}.log")
    assert programs.has_restarted(staged.host, ["calico-node"]) is restarted
