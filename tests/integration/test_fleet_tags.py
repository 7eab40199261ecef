"""The tags of site, and what a refusal prints, on a real cluster of one host."""

from __future__ import annotations

import pytest

from support.live.clusters import eventually
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

MANIFEST = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "tagged", "namespace": "default"}}


def test_each_tag_does_its_part_and_restarts_nothing(tmp_path):
    with hosts_for("k3s", 1, tmp_path) as fleet:
        (host,) = fleet.servers = fleet.hosts
        refused = fleet.play("site", "--tags=kubeconfig", fails=True)
        assert (refused.codes, refused.changed, refused.recap[host]["failed"]) == ({"no_cluster"}, set(), 1)
        prepared = fleet.play("site", "--tags=preflight")
        assert (prepared.nodes("prepare"), fleet.attempt(host, "command -v k3s").stdout) == ([host], "")

        fleet.variables = {"k3s_manifests": {"tagged": MANIFEST}, "evenkeel_labels": {"zone": "a"}}
        fleet.play("site", "--skip-tags=kubeconfig,addons")
        assert not fleet.kubeconfig.exists()
        starts, fleet.variables["evenkeel_labels"] = fleet.starts(), {"zone": "b"}
        assert fleet.play("site", "--tags=kubeconfig").result["steps"] == []
        assert fleet.get("node", host)["metadata"]["labels"]["zone"] == "a"
        assert "tagged" not in fleet.kubectl("get", "configmaps")

        fleet.play("site", "--tags=addons,labels")
        assert fleet.get("node", host)["metadata"]["labels"]["zone"] == "b"
        eventually(lambda: "tagged" in fleet.kubectl("get", "configmaps"))
        assert (fleet.play().changed, fleet.starts()) == (set(), starts)
