"""The list from which a worker's API proxy learns the control planes."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import ARGS
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.microk8s_hosts import DEFAULT_ARGS, SnapHost

PROVIDER = f"{ARGS}/traefik/provider.yaml"
# As `microk8s join` writes it.
LISTED = "servers:\n- address: 192.0.2.1:16443\n- address: '[2001:db8::1]:16443'\n# - address: 192.0.2.7:16443\n"


@pytest.fixture
def worker(tmp_path):
    host = SnapHost(tmp_path, "clustered.lock", "no-cert-reissue")
    host.write(PROVIDER, LISTED)
    return host


@pytest.mark.parametrize(
    ("servers", "refresh", "replaced"),
    [
        (["192.0.2.7"], "30s", True),
        (["192.0.2.11"], "", True),
        (["192.0.2.7", "192.0.2.1"], "30s", False),
        (["2001:db8::1"], "30s", False),
        ([], "30s", False),
        (["192.0.2.7"], "0s", False),
        (["192.0.2.7"], "0", False),
    ],
)
def test_a_list_with_none_of_the_control_planes_is_replaced_unless_it_is_the_users(worker, servers, refresh, replaced):
    flag = f"--refresh-interval {refresh}\n" if refresh else ""
    worker.write(f"{ARGS}/apiserver-proxy", DEFAULT_ARGS["apiserver-proxy"] + flag)
    worker.microk8s.start(servers, restart=False)
    assert (worker.read(PROVIDER) != LISTED) is replaced
    assert any("stop snap.microk8s.daemon-apiserver-proxy" in line for line in worker.commands) is replaced


def test_a_worker_that_keeps_its_credentials_learns_where_the_cluster_was_restored(worker):
    node = Node("w", Role.WORKER, "192.0.2.9")
    worker.microk8s.rejoin(node, LabelsAndTaints(), {}, ["198.51.100.1"], new_credentials=False)
    assert '- address: "198.51.100.1:16443"' in worker.read(PROVIDER)
    assert not [line for line in worker.commands if " join " in line]
