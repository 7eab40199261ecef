"""The benchmark's arithmetic, and its probe's refusal of what an API still says from before a restart."""

from __future__ import annotations

import importlib

import pytest

from support.paths import ROOT

OLD, START, NEW = "2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z", "2026-01-01T00:01:05.000000Z"


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/bench")
    return importlib.import_module


def test_steps_that_overlap_count_once(bench):
    assert bench("timing").covered([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_the_report_comes_from_the_file_with_medians_verdicts_and_failures(bench, tmp_path):
    samples = bench("samples")
    create, add = samples.Row("create", "", ratio=0.7), samples.Row("add", "", ratio=0.5, baseline="create")
    session = samples.Session(tmp_path / "samples", ["create", "add"], 3, ["ours", "peer"])
    for pair, side in session.turns():
        session.record(create, side, {"ours": (9, 10, 50), "peer": (20, 21, 19)}[side][pair], megabytes=pair)
    session.record(add, "ours", 6)
    with session.attempt(add, "ours"):
        raise TimeoutError("no Lease")

    lines = bench("report").render(samples.read(session.path)).splitlines()

    cells = [[cell.strip() for cell in line.split("|")[4:-1]] for line in lines[4:6]]
    assert cells == [
        ["10 (9 to 50; 3)", "20 (19 to 21; 3)", "0.50", "0.7", "yes", "ours megabytes 2; peer megabytes 2"],
        ["6 (6 to 6; 1)", "10 (9 to 50; 3)", "0.60", "0.5", "NO", ""],
    ]
    assert lines[-1] == "FAILED add, ours: TimeoutError: no Lease"
    assert session.failed
    assert [side for _pair, side in session.turns()] == ["ours", "peer", "peer", "ours", "ours", "peer"]


class Answers:
    """Stands for the API and for etcd: the stale moments of a real restart are too short to be staged."""

    def __init__(self, renewed=NEW, started=NEW, address="10.0.0.2", ready="True", health="true"):
        container = {"ready": True, "state": {"running": {"startedAt": started}}}
        self.health = health
        self.objects = {
            "leases": {"spec": {"renewTime": renewed}},
            "endpointslices": {"endpoints": [{"conditions": {"ready": True}, "addresses": ["10.0.0.2"]}]},
            "pods": {"status": {"podIP": address, "containerStatuses": [container]}},
            "nodes": {"status": {"conditions": [{"type": "Ready", "status": ready}]}},
        }

    def text(self, _path):
        return ""

    def named(self, path):
        return {"one": self.objects[path.partition("?")[0].rpartition("/")[2]]}

    def get(self, _path):
        return {"health": self.health}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"renewed": OLD}, "Leases"),
        ({"started": OLD}, "before the start"),
        ({"address": "10.0.0.3"}, "before the start"),
        ({"ready": "Unknown"}, "Ready"),
        ({"health": "false"}, "etcd"),
    ],
)
def test_the_probe_wants_every_piece_of_evidence_and_none_from_before_the_start(bench, monkeypatch, fault, reason):
    probe = bench("probe")
    monkeypatch.setattr(probe.Server, "of_kubeconfig", lambda answers: answers)
    monkeypatch.setattr(probe.Probe, "_datastore", lambda self, _nodes: self.api)

    probe.Probe(Answers(), probe.moment(START)).usable(1)
    with pytest.raises(probe.NotYetError, match=reason):
        probe.Probe(Answers(**fault), probe.moment(START)).usable(1)


@pytest.mark.parametrize("new", [True, False])
def test_the_plan_rows_time_a_plan_that_builds_the_fleet_or_finds_it_healthy(bench, monkeypatch, tmp_path, new):
    monkeypatch.setattr("ansible.constants.DEFAULT_LOCAL_TMP", str(tmp_path))
    _seconds, orders = bench("fleet_plan_rows").plan(6, tmp_path, new=new)
    assert bool(orders) == new
