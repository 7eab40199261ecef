"""The inventory plugin, run by Ansible against a stand-in engine."""

from __future__ import annotations

import json
import os
import subprocess
import time

import pytest

from support.fake_engine import SILENCE, serving
from support.modules import COLLECTIONS

TOKEN = "made-up-by-k3d"  # noqa: S105
KIND, ROLE = "io.x-k8s.kind.cluster", "io.x-k8s.kind.role"
CONFIG = """\
plugin: evenkeel.kube.clusters
strict: true
compose:
  note: evenkeel_node_labels.note | default('none')
groups:
  odd: note != 'none'
keyed_groups:
  - {key: evenkeel_node_distribution, prefix: runs}
"""


def container(name, labels, state="running"):
    networks = {"Networks": {"net": {"IPAddress": "192.0.2.5"}}}
    return {
        "Id": name,
        "Names": [f"/{name}"],
        "State": state,
        "Image": "i",
        "Labels": labels,
        "NetworkSettings": networks,
    }


CONTAINERS = [
    container("my.shop-control-plane", {KIND: "my.shop", ROLE: "control-plane", "note": "{{ 6 * 7 }}"}),
    container("my.shop-worker", {KIND: "my.shop", ROLE: "worker"}, "paused"),
    container("my.shop-worker2", {KIND: "my.shop", ROLE: "worker"}, "exited"),
    container("my.shop-external-load-balancer", {KIND: "my.shop", ROLE: "external-load-balancer"}),
    container("k3d-edge-agent-0", {"k3d.cluster": "edge", "k3d.role": "agent", "k3d.cluster.token": TOKEN}),
    container("stranger", None),
]


def ansible(tmp_path, config, *command, replies=None):
    (tmp_path / "nodes.yml").write_bytes(config.encode())
    with serving(replies or {"GET /containers/json": CONTAINERS}) as engine:
        settings = {"ANSIBLE_COLLECTIONS_PATH": COLLECTIONS, "ANSIBLE_INVENTORY_UNPARSED_FAILED": "1"}
        return subprocess.run(
            [*(command or ("ansible-inventory", "--list")), "-i", tmp_path / "nodes.yml"],
            env={**os.environ, **settings, "DOCKER_HOST": engine.url},
            input="",
            capture_output=True,
            text=True,
            check=False,
        )


def test_running_nodes_are_grouped_from_a_file_that_windows_saved(tmp_path):
    done = ansible(tmp_path, f"\ufeff---\n# Mine\n{CONFIG}".replace("\n", "\r\n"))
    listed = json.loads(done.stdout)
    shop, edge = ["my.shop-control-plane"], ["k3d-edge-agent-0"]
    assert {name: group["hosts"] for name, group in listed.items() if "hosts" in group} == {
        **dict.fromkeys(
            ("cluster_my_shop", "cluster_my_shop_control_plane", "role_control_plane", "odd", "runs_kind"), shop
        ),
        **dict.fromkeys(("cluster_edge", "cluster_edge_worker", "role_worker", "runs_k3s"), edge),
    }
    variables = listed["_meta"]["hostvars"][edge[0]]
    assert (variables["evenkeel_node_address"], variables["evenkeel_node_cluster"]) == ("192.0.2.5", "edge")
    # With this one, site and reset would take the node for a host of a fleet.
    assert "evenkeel_distribution" not in variables
    assert TOKEN not in done.stdout


def test_labels_and_names_are_never_templates(tmp_path):
    named = container("n", {KIND: "{{ 7 * 7 }}", ROLE: "worker", "note": "{{ 6 * 7 }}"})
    message = "msg='{{ evenkeel_node_cluster }} {{ evenkeel_node_labels.note }} {{ note }}'"
    done = ansible(
        tmp_path, CONFIG, "ansible", "all", "-m", "debug", "-a", message, replies={"GET /containers/json": [named]}
    )
    assert "{{ 7 * 7 }} {{ 6 * 7 }} {{ 6 * 7 }}" in done.stdout, done.stderr


def test_only_the_named_clusters(tmp_path):
    done = ansible(tmp_path, f"{CONFIG}clusters: edge, gone\n")
    assert list(json.loads(done.stdout)["_meta"]["hostvars"]) == ["k3d-edge-agent-0"]
    assert "There is no cluster named gone." in done.stderr


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (f"{CONFIG}cluster: edge\n", "has no option cluster. Did you mean clusters?"),
        (f"{CONFIG}timeout: 0\n", "timeout must be from 1"),
        (CONFIG.replace("note != ", "nothing != "), "Could not add host"),
    ],
    ids=["misspelt", "timeout", "strict"],
)
def test_a_mistake_is_named(tmp_path, config, said):
    done = ansible(tmp_path, config)
    assert done.returncode
    assert said in done.stderr


def test_a_silent_engine_ends_it_in_time(tmp_path):
    began = time.monotonic()
    done = ansible(tmp_path, f"{CONFIG}timeout: 2\n", replies={"GET /containers/json": SILENCE})
    assert time.monotonic() - began < 25
    assert "Timed out waiting for the engine" in done.stderr
