"""The record on the nodes. Clusters in use hold format 1, so data/record-format-1.json must never be edited."""

from __future__ import annotations

import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import (
    FORMAT,
    ContainerNode,
    Record,
    Task,
    parse_record,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from support.observations import refused
from support.paths import DATA

FROZEN = (DATA / "record-format-1.json").read_bytes()
RECORD = Record(
    name="demo",
    distribution="kind",
    network="evenkeel-demo",
    subnet="172.30.0.0/24",
    api_address="127.0.0.1",
    api_port=20001,
    image="docker.io/kindest/node:v1.31.4",
    nodes=(
        ContainerNode(
            "demo-control-plane",
            Role.CONTROL_PLANE,
            "172.30.0.10",
            Phase.MEMBER,
            own_ports=(Port(41233, 6443),),
            own_mounts=(Mount("/src", "/dst"),),
            stale=True,
        ),
        ContainerNode("demo-control-plane2", Role.CONTROL_PLANE, "172.30.0.11", Phase.BOOTSTRAPPING),
        ContainerNode("demo-worker", Role.WORKER, "172.30.0.12", Phase.LEAVING),
        ContainerNode(
            "extra",
            Role.WORKER,
            "172.30.0.13",
            Phase.JOINING,
            counted=False,
            labels_and_taints=LabelsAndTaints(
                {"disk": "ssd"}, {"gpu:NoSchedule": "yes"}, ("disk",), ("gpu:NoSchedule",), True, True
            ),
        ),
    ),
    balancer="demo-external-load-balancer",
    balancer_address="172.30.0.2",
    balancer_image="docker.io/library/haproxy:3.0",
    balancer_forgets=True,
    tls_sans=("api.test",),
    ports=(Port(5353, 53, "udp", "0.0.0.0", "extra"),),
    mounts=(Mount("/home/zoë", "/data", "ro", "worker"),),
    env={"HTTP_PROXY": "http://proxy.test:3128"},
    settings={"control_plane": {"disable": ["traefik"], "debug": "true"}},
    datastore="sqlite",
    kubeconfigs=("/home/zoë/.kube/config",),
    adopted=True,
    inherited_settings={"worker": {"kubelet-arg": ["max-pods=50"]}},
    inherited_mounts=(Mount("k3d-demo-images", "/k3d/images"),),
    inherited_hosts={"host.k3d.internal": "172.30.0.1"},
    companions=("k3d-demo-registry",),
    port_targets={"80": ["demo-worker"]},
    unfinished=(
        Task.ATTACH,
        Task.KEEP_HOST_NAMES,
        Task.LIFT_CORDONS,
        Task.MIGRATE_DATASTORE,
        Task.MOVE_ENDPOINT,
        Task.READDRESS_NODES,
        Task.RENEW_CERTIFICATES,
        Task.REPAIR_ADDRESSES,
    ),
    recovering_on="demo-control-plane",
    generation=7,
)


def test_format_1_loads_whole():
    loaded = parse_record(FROZEN)
    assert loaded == RECORD
    # A str enum equals its bare text, but the planner compares by identity.
    assert loaded.nodes[0].role is Role.CONTROL_PLANE
    assert loaded.nodes[0].phase is Phase.MEMBER
    assert loaded.unfinished[0] is Task.ATTACH


def test_format_1_is_written_with_no_field_that_the_example_lacks():
    assert json.loads(RECORD.to_json()) == json.loads(FROZEN)


def test_what_is_written_is_read_back():
    assert parse_record(RECORD.to_json()) == RECORD


def test_a_newer_format_is_refused_and_not_taken_for_damage():
    content = json.dumps({"format": FORMAT + 1, "anything": "else"}).encode()
    assert "Upgrade evenkeel.kube" in refused("record_format", parse_record, content)


@pytest.mark.parametrize(
    "content",
    [b"", b"\0" * 64, b"\xff", b"[]", b"null", b'{"format": 1}', FROZEN[:-20], FROZEN.replace(b"leaving", b"leavinh")],
    ids=range(8),
)
def test_a_damaged_copy_is_passed_over(content):
    assert parse_record(content) is None


@pytest.mark.parametrize("change", [{"nodes": None}, {"nodes": [None]}, {"ports": None}])
def test_a_copy_with_a_null_in_place_of_a_value_is_passed_over(change):
    assert parse_record(json.dumps({**json.loads(FROZEN), **change}).encode()) is None


@pytest.mark.parametrize("key", ["name", "role", "address", "phase", "marks"])
def test_a_copy_whose_node_lacks_a_key_is_passed_over(key):
    data = json.loads(FROZEN)
    del data["nodes"][0][key]
    assert parse_record(json.dumps(data).encode()) is None
