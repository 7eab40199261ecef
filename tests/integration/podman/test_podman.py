"""Podman, which gives a container a new address at every start unless it is pinned."""

from __future__ import annotations

import modules
from clusters import on_engine, scratch_cluster


def test_cluster_survives_stop_and_start():
    before = on_engine()
    with scratch_cluster("podman") as cluster:
        result = cluster.survive_stop_and_start(3, 2)
        assert modules.codes(result) == {"podman_boot"}
    assert on_engine() == before
