"""The k3s stand-in has the fault that Podman's dynamic addresses bring out. Nothing here uses the collection."""

from __future__ import annotations

import pytest

from support.live.k3d_like import K3d, wait_until


@pytest.mark.extended
def test_dynamic_addresses_break_a_restart_of_three_servers() -> None:
    with K3d() as k3d:
        servers = k3d.create(3, balancer=False).nodes("server")
        before = {k3d.address(server) for server in servers}
        wait_until(lambda: all(map(k3d.ready, servers)), "the API of every server")

        k3d.stop(timeout=0)
        with pytest.raises(TimeoutError, match=f"{servers[1]} to log 'k3s is up and running'"):
            k3d.start(timeout=25)

        # The order is not the cause: with all three running, etcd still looks for them where none is.
        k3d.launch(servers[2])
        k3d.await_log(servers[2], "Failed to test data store connection")
        assert not before & {k3d.address(server) for server in servers}
        for address in before:
            assert address in k3d.log(servers[0]) + k3d.log(servers[2])
        assert not any(k3d.ready(server) for server in servers)
