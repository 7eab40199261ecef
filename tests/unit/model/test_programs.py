"""Telling a program that keeps crashing or is gone from one that is slow, and a cause from its followers."""

from __future__ import annotations

from itertools import accumulate

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import (
    API_SERVER,
    COREDNS,
    ETCD,
    CrashLoops,
    Program,
    problem_of,
    root_causes,
)

SCHEDULER = "kube-scheduler"
BAD_FLAG, NO_ETCD, LOST = (
    "Error: unknown flag: --x",
    "Error creating leases: context deadline exceeded",
    "Leaderelection lost",
)
ALL_WORK = (ETCD, API_SERVER)


def crashing(name, line, seconds, *, crashes=99, earlier=0):
    """Returns the program's status by time, under the kubelet's back-off. `earlier` crashes have lengthened that."""
    pauses = [min(300, 5 * 2**n) if n else 0 for n in range(earlier, earlier + min(crashes, 12))]
    starts = [0, *accumulate(seconds + pause for pause in pauses)]

    def at(now):
        run = sum(start <= now for start in starts) - 1
        running = run >= crashes or now < starts[run] + seconds
        ended = run or not running
        return Program(
            name, "n", running, earlier + run, line if ended else "", seconds if ended else 0, "kube-system/p"
        )

    return at


def verdict(*programs, working=lambda _now: ()):
    """Returns when a wait that reads every 4 s gives up and on what, or None if it has not after 10 minutes."""
    loops = CrashLoops()
    for now in range(3, 600, 4):
        if failed := loops.failed([at(now) for at in programs], now, working(now)):
            return now, [program.name for program in failed]
    return None


@pytest.mark.parametrize("earlier", [0, 2, 9])
@pytest.mark.parametrize("seconds", [0, 1, 10])
def test_an_error_of_its_own_ends_the_wait_within_a_minute_whatever_the_back_off(seconds, earlier):
    when, names = verdict(crashing(API_SERVER, BAD_FLAG, seconds, earlier=earlier))
    assert (when < 60, names) == (True, [API_SERVER])


@pytest.mark.parametrize(("line", "seconds"), [(BAD_FLAG, 1), (NO_ETCD, 20), ("", 240), (BAD_FLAG, 90)])
def test_a_program_that_comes_up_after_two_crashes_is_only_slow(line, seconds):
    assert verdict(crashing(API_SERVER, line, seconds, crashes=2), working=lambda _now: (ETCD,)) is None


@pytest.mark.parametrize("line", ["fatal error: fault (in bbolt)", "walpb: crc mismatch"])
def test_damaged_data_ends_the_wait_at_the_second_crash(line):
    """A restarted node's third comes after 40 s, which leaves no time to name the damage within the minute."""
    assert verdict(crashing(ETCD, line, 1, earlier=1))[0] < 20
    assert verdict(crashing(ETCD, line, 1, crashes=1, earlier=1)) is None


def test_a_scheduler_that_loses_elections_now_and_then_has_not_failed():
    assert verdict(crashing(SCHEDULER, LOST, 70, crashes=3), working=lambda _now: ALL_WORK) is None


def test_crashes_while_the_api_was_down_and_the_back_off_that_they_earned_do_not_count():
    scheduler = crashing(SCHEDULER, "timed out waiting for the condition", 10, crashes=6)
    assert verdict(scheduler, working=lambda now: ALL_WORK if now > 215 else ()) is None


def test_a_program_that_keeps_missing_one_that_works_has_failed():
    api_server = crashing(API_SERVER, NO_ETCD, 20)
    assert verdict(api_server) is None
    # Its third crash is at 70 s.
    assert verdict(api_server, working=lambda _now: (ETCD,))[0] < 130


def test_etcd_is_named_and_not_the_programs_that_miss_it():
    followers = (crashing(API_SERVER, NO_ETCD, 1), crashing(COREDNS, "dial tcp: i/o timeout", 1))
    assert verdict(*followers, crashing(ETCD, "walpb: crc mismatch", 5))[1] == [ETCD]


def test_a_service_that_no_reading_finds_down_still_counts_as_crashing():
    assert verdict(lambda now: Program("kubelet", "n", True, now // 2, BAD_FLAG))[0] < 30


def test_a_pod_that_never_starts_is_gone_only_with_an_error_or_on_a_machine_that_is_not_slow():
    assert verdict(lambda _now: Program(ETCD, "n", False)) is None
    assert verdict(lambda _now: Program(ETCD, "n", False, fatal_line="its manifest is empty"))[0] < 60
    assert verdict(lambda _now: Program(SCHEDULER, "n", False), working=lambda _now: ALL_WORK)[0] < 60


def test_root_causes_come_in_order_and_keep_a_follower_that_has_an_error_of_its_own():
    programs = [
        Program(COREDNS, "b", False, 3, "plugin/hosts: used twice"),
        Program(SCHEDULER, "b", False, 3, LOST),
        Program(API_SERVER, "a", False, 3, NO_ETCD),
        Program(ETCD, "a", False, 3, "walpb: crc mismatch"),
        Program("kubelet", "a", True, 3, BAD_FLAG),
    ]
    assert [program.name for program in root_causes(programs)] == [ETCD, COREDNS]


def test_a_problem_has_the_node_the_line_and_a_remedy():
    problem = problem_of(Program("k3s", "n", False, 4, f"{BAD_FLAG}."), "Start it.")
    assert (problem.code, problem.node, problem.message) == (
        "service_down",
        "n",
        f"k3s keeps crashing on n: {BAD_FLAG}.",
    )
    assert problem.remedy.endswith(" Start it.")


def test_a_service_that_crashes_in_silence_has_failed_too():
    assert verdict(lambda now: Program("k3s", "n", False, now // 2))[0] < 30
    assert problem_of(Program("k3s", "n", False, 9), "").message == "k3s keeps crashing on n, and logs no error."


def test_a_service_that_runs_for_minutes_between_its_crashes_has_not_failed():
    assert verdict(lambda now: Program("k3s", "n", True, now // 90, LOST)) is None
