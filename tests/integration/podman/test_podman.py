"""Podman, which gives a container a new address at every start unless it is pinned."""

from __future__ import annotations

import pytest

from support import modules
from support.live.clusters import on_engine, scratch_cluster


@pytest.mark.parametrize("shape", [(1, 1), pytest.param((3, 2), marks=pytest.mark.extended)], ids=str)
def test_cluster_survives_stop_and_start(shape):
    before = on_engine()
    with scratch_cluster("podman") as cluster:
        result = cluster.survive_stop_and_start(*shape)
        assert modules.codes(result) == {"podman_boot"}
    assert on_engine() == before
