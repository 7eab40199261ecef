"""What users run themselves: the Molecule scenarios and the demo."""

from __future__ import annotations

import pytest

from support.live.clusters import Cluster, on_engine, run
from support.paths import ROOT

extended = pytest.mark.extended


@pytest.mark.parametrize(
    ("distribution", "scenario"),
    [
        ("kind", "restart"),
        ("kind", "node_add"),
        pytest.param("kind", "default", marks=extended),
        pytest.param("k3s", "restart", marks=extended),
        pytest.param("k3s", "node_add", marks=extended),
    ],
)
def test_molecule_scenario(distribution, scenario):
    before = on_engine()
    choice = (f"DISTRIBUTION={distribution}", f"SCENARIOS={scenario}")
    run("make", f"--directory={ROOT}", "scenarios", *choice, timeout=1200)
    assert on_engine() == before


@extended
def test_demo_ends_with_a_usable_cluster():
    cluster = Cluster("demo")
    try:
        output = run("make", f"--directory={ROOT}", "demo", timeout=900)
        assert f"KUBECONFIG={cluster.kubeconfig}" in output
        assert cluster.resolve("registry.example.test") == [["192.0.2.80"]]
        assert [node["ready"] for node in cluster.info()["cluster"]["nodes"]] == [True, True]
    finally:
        cluster.ensure(state="absent")
