"""Stop and start with five control planes, which never come back if each is awaited before the next starts."""

from __future__ import annotations

import pytest

from support.live.clusters import scratch_cluster


@pytest.mark.extended
def test_five_control_planes_survive_stop_and_start():
    with scratch_cluster("five") as cluster:
        cluster.survive_stop_and_start(5, 0)
