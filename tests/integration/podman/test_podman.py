"""Podman, which gives a container a new address at every start unless it is pinned."""

from __future__ import annotations

import modules
from clusters import identities, on_engine, scratch_cluster


def test_five_control_planes_and_a_worker_survive_stop_and_start():
    """Five never come back if each is awaited before the next starts."""
    before = on_engine()
    with scratch_cluster("podman") as cluster:
        created = cluster.ensure(control_planes=5, workers=1)
        cluster.seed()

        assert cluster.cycle(state="stopped")["cluster"]["state"] == "stopped"
        result = cluster.cycle(state="started")

        cluster.check_whole(result, 5, 1)
        assert identities(result) == identities(created)
        assert modules.codes(result) == {"podman_boot"}
    assert on_engine() == before
