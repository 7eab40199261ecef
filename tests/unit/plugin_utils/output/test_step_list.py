"""The lines of a task's steps, and their plain names."""

from __future__ import annotations

import ast

import pytest
from ansible.utils.display import Display

from ansible_collections.evenkeel.kube.plugins.module_utils._core.progress import Report
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from ansible_collections.evenkeel.kube.plugins.module_utils._model.etcd_members import Change
from ansible_collections.evenkeel.kube.plugins.plugin_utils._output.step_names import TITLES, title
from ansible_collections.evenkeel.kube.plugins.plugin_utils._output.steps import StepList, lines_of
from support.paths import ROOT
from support.terminals import screen


def literal_steps():
    """The names that the source gives to a job's methods as text, and not as an Action."""
    for path in ROOT.glob("plugins/module_utils/**/*.py"):
        for call in (node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Call)):
            name = getattr(call.func, "attr", getattr(call.func, "id", ""))
            first = getattr(call.args[0], "value", None) if call.args else None
            if name in ("step", "list_step", "run_step", "take") and isinstance(first, str):
                yield first


def test_every_step_has_a_plain_name_and_every_name_a_step():
    steps = {*(action.value for action in (*Action, *Change)), *literal_steps()}
    assert steps == set(TITLES), "Make TITLES in plugins/plugin_utils/_output/step_names.py agree with the steps."


@pytest.mark.parametrize("action", TITLES)
def test_a_name_is_in_plain_words(action):
    words = title(action, [("n1", "thing")])
    assert words[0].isupper()
    assert not set(words) & set("_{}[]")


@pytest.mark.parametrize(
    ("action", "targets", "words"),
    [
        ("start", [("b", ""), ("a", "")], "Start a and b"),
        ("start", [(name, "") for name in "abc"], "Start a, b and c"),
        ("start", [(name, "") for name in "abcde"], "Start a and 4 more"),
        ("start", [("", "docker")], "Start docker"),
        ("await_ready", [("", "")], "Wait until pods can run"),
        ("await_ready", [("a", "")], "Wait until pods can run on a"),
        ("load_image", [("a", "web:1"), ("b", "web:1")], "Load web:1 into a and b"),
        ("pull_image", [("", f"node:v1@sha256:{'0' * 64}")], "Pull node:v1"),
        ("make_folder", [("", "/{node}/[x]")], "Create the folder /{node}/[x]"),
        ("from_a_newer_module", [("a", "")], "From a newer module a"),
    ],
)
def test_a_name_says_what_the_steps_act_on(action, targets, words):
    assert title(action, targets) == words


@pytest.fixture
def written(monkeypatch):
    """Plays events, each a second and a report or None for a tick, and returns what a terminal would get."""

    def play(*events, redraws=False):
        parts, now = [], [0]

        def display(_self, text, *, newline=True, **_options):
            parts.append(text + "\r\n" * newline)

        monkeypatch.setattr(Display, "display", display)
        steps = StepList("", redraws=redraws, clock=lambda: now[0])
        for now[0], *report in events:
            steps.show(Report(*report)) if report else steps.tick()
        steps.close()
        return "".join(parts)

    return play


WAVE = ((0, "started", "join", "a"), (0, "started", "join", "b"), (1, "done", "join", "a"), (4,), (6,), (7,))


def test_steps_that_run_together_share_a_line_and_a_log_names_a_slow_one_once(written):
    assert screen(written(*WAVE, (12, "done", "join", "b"))) == [
        " …   6.0 s  Join b to the cluster",
        " ✓  12.0 s  Join a and b to the cluster",
        "",
    ]


def test_a_terminal_counts_the_seconds_and_keeps_only_the_result(written):
    text = written(*WAVE, (12, "done", "join", "b"), redraws=True)
    assert " …   4.0 s  Join b to the cluster" in text
    assert screen(text) == [" ✓  12.0 s  Join a and b to the cluster", ""]


def test_a_step_that_fails_or_never_ends_is_not_shown_as_done(written):
    assert screen(written(*WAVE[:3], (2, "failed", "join", "b")))[:-1] == [
        " ✓   2.0 s  Join a to the cluster",
        " ✗   2.0 s  Join b to the cluster",
    ]
    assert screen(written(*WAVE[:3], redraws=True))[1] == " …   1.0 s  Join b to the cluster"


def test_a_pull_shows_how_far_it_is_and_no_text_steers_the_terminal(written):
    pull = ("pull_image", "", "a\n\x1b[2Jb")
    events = (
        (0, "started", *pull),
        (3, "running", *pull, "1 of 2 MB"),
        (4, "done", *pull),
        (5, "", "", "", "", "Wait"),
    )
    lines = [" …   3.0 s  Pull a b: 1 of 2 MB", " ✓   4.0 s  Pull a b", " …          Wait", ""]
    assert written(*events).split("\r\n") == lines
    assert lines[0] in written(*events, redraws=True)
    assert screen(written(*events, redraws=True)) == lines[1:]


def test_a_lost_report_loses_only_the_time(written):
    assert screen(written((1, "done", "stop", "a")))[0] == " ✓          Stop a"


def test_the_steps_of_a_result():
    steps = [{"action": "stop", "node": name, "seconds": seconds} for name, seconds in (("a", 1.0), ("b", 2.0))]
    steps.append({"action": "start", "node": "a", "seconds": 0.5, "failed": True})
    assert list(lines_of(steps, planned=False)) == [" ✓   2.0 s  Stop a and b", " ✗   0.5 s  Start a"]
    assert list(lines_of(steps, planned=True)) == [" - Stop a and b", " - Start a"]
    many = [{"action": "remove", "node": name, "seconds": 0} for name in "abcd"]
    assert list(lines_of(many, planned=True)) == [" - Remove a, b, c and d"]
