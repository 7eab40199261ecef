"""Whom the nodes of a kind cluster still reach when they move to a network that takes fixed addresses."""

from __future__ import annotations

import json
from dataclasses import replace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.container_steps import ContainerSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.distribution import Kind
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import Engine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Container, Power
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from support.fake_engine import serving
from support.observations import CP1, NOTHING, new_record

NEW = "evenkeel-demo"


def container(name, labels, *networks):
    attached = {network: {"Aliases": [f"{name}.test"]} for network in networks}
    return {"Id": name, "Name": f"/{name}", "Config": {"Labels": labels}, "NetworkSettings": {"Networks": attached}}


@pytest.mark.parametrize(("nodes_network", "connected"), [("kind", ["registry", CP1]), (NEW, [CP1])])
def test_the_old_networks_other_containers_join_the_new_one_before_any_node_leaves(nodes_network, connected):
    containers = [
        container(CP1, {"io.x-k8s.kind.cluster": "demo"}, nodes_network),
        container("registry", None, "bridge", "kind"),
        container("connected-before", {}, "kind", NEW),
        container("attached-by-a-later-step", {}, "kind"),
        container("other-control-plane", {"io.x-k8s.kind.cluster": "other"}, "kind"),
        container("k3d-other-server-0", {"k3d.cluster": "other"}, "kind"),
        container("elsewhere", {}, "bridge"),
    ]
    replies = {f"GET /containers/{one['Id']}/json": one for one in containers}
    replies.update({"GET /containers/json": containers, f"GET /networks/{NEW}": {"Labels": {"evenkeel.format": "1"}}})
    posts = (f"networks/{NEW}/connect", f"networks/{nodes_network}/disconnect", f"containers/{CP1}/update")
    record = replace(new_record(), registries={"use": [{"name": "attached-by-a-later-step"}]})
    record = record.beginning(Task.ATTACH, Task.REPAIR_ADDRESSES)
    observed = replace(NOTHING, containers={CP1: Container(CP1, Power.STOPPED, ours=False, network=nodes_network)})
    with serving({**replies, **{f"POST /{path}": {} for path in posts}}) as server:
        engine = Engine(Connection(server.url), Deadline(60))
        ContainerSteps(Cluster(engine, Kind(), record, Deadline(60)), Mock(), observed).attach()
    connects = [json.loads(body) for call, body in server.calls if call.endswith("/connect")]
    assert [body["Container"] for body in connects] == connected
    assert all(body["EndpointConfig"]["Aliases"] == ["registry.test"] for body in connects[:-1])
    assert [json.loads(body)["Container"] for call, body in server.calls if call.endswith("/disconnect")] == [CP1]
