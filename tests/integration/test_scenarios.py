"""What users run themselves: the Molecule scenarios and the demo."""

from __future__ import annotations

import pytest
from clusters import POD_IMAGE, ROOT, Cluster, on_engine, run


@pytest.mark.parametrize("scenario", ["default", "restart", "node_add"])
def test_molecule_scenario(scenario, monkeypatch):
    monkeypatch.chdir(ROOT)
    before = on_engine()
    run("molecule", "test", f"--scenario-name={scenario}", timeout=1200, EVENKEEL_TEST_POD_IMAGE=POD_IMAGE)
    assert on_engine() == before


def test_demo_ends_with_a_usable_cluster():
    cluster = Cluster("demo")
    try:
        output = run("make", f"--directory={ROOT}", "demo", timeout=900)
        assert f"KUBECONFIG={cluster.kubeconfig}" in output
        assert cluster.resolve("registry.example.test") == [["192.0.2.80"]]
        assert [node["ready"] for node in cluster.info()["cluster"]["nodes"]] == [True, True]
    finally:
        cluster.ensure(state="absent")
