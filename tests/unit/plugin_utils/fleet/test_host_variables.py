"""From hosts' variables to clusters."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import (
    find_clusters,
)
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import HostVariables, RunOptions
from support.inventories import VERSION, spec, variables_of

SERVER, WORKER = Role.CONTROL_PLANE, Role.WORKER
SECRET = "hunter22"  # noqa: S105


def test_a_null_variable_is_not_set_but_an_empty_one_is():
    unset = spec("s1", {"labels": None, "taints": None, "proxy": None}, config=None, tls_sans=None)
    assert (unset.labels, unset.taints, unset.settings) == (None, None, {})
    empty = spec("s1", {"labels": {}, "taints": []}, config={}, tls_sans=[])
    assert (empty.labels, empty.taints, empty.settings) == ({}, {}, {"config": {}, "tls_sans": []})


def test_text_from_the_command_line_serves_for_lists_and_numbers():
    found = variables_of(
        {"taints": "a=b:NoSchedule"}, {"recover": True, "remove": "w1, w2,", "batch": "3"}, tls_sans="A.test., *.b.test"
    )
    assert (found.options.remove, found.options.batch) == (("w1", "w2"), 3)
    assert (found.spec.taints, found.spec.settings["tls_sans"]) == ({"a:NoSchedule": "b"}, ["a.test", "*.b.test"])


@pytest.mark.parametrize("typed", ["1.31.4", "v1.31.4-k3s1", " v1.31.4+k3s1\n"])
def test_a_version_may_be_spelt_as_a_number_a_tag_or_a_release(typed):
    assert spec("s1", version=typed).source["version"] == VERSION


@pytest.mark.parametrize(("typed", "kept"), [("https://API.test:443/", "api.test:443"), ("192.0.2.1",) * 2, ("", "")])
def test_an_endpoint_is_kept_as_host_and_port(typed, kept):
    assert spec("s1", api_endpoint=typed).settings["api_endpoint"] == kept


@pytest.mark.parametrize(
    ("contact", "kept"), [("A.test", "a.test"), ("127.0.0.1", ""), ("localhost", ""), ("ssh_alias", "")]
)
def test_only_a_name_that_others_can_use_counts_as_the_way_to_a_host(contact, kept):
    assert spec("s1", {"contact": contact}).contact == kept


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"name": "My Cluster"}, "cluster name"),
        ({"host": {"role": None}}, "none of the groups control_planes, workers"),
        ({"host": {"address": "192.0.2.1/24"}}, "evenkeel_node_ip"),
        ({"host": {"address": "2001:db8::1"}}, "IPv4"),
        ({"host": {"labels": ["a=b"]}}, "must be a mapping"),
        ({"host": {"proxy": f"http://me:{SECRET} @proxy.test"}}, "special character"),
        ({"run": {"batch": 0}}, "evenkeel_batch must be a whole number"),
        ({"timeout": "10m"}, "timeout must be a whole number"),
        ({"tls_sans": ["a b"]}, "neither a DNS name nor an address"),
        ({"api_endpoint": "api.test:port"}, "not HOST or HOST:PORT"),
        ({"api_endpoint": "http://api.test"}, "not HOST or HOST:PORT"),
        ({"version": "v1.31"}, "use k3s_channel"),
        ({"channel": 1.30}, "put it in quotes"),
        ({"releases_url": "mirror.test/k3s"}, "must start with https://"),
        ({"config": {"cluster-init": True}}, "joins nodes itself"),
        ({"config": {"data-dir": "/my data"}}, "absolute path"),
        ({"registries": {"docker.io": {}}}, "mirrors and configs"),
        ({"registries": f'configs: "{SECRET}\n'}, "not valid YAML"),
        ({"manifests": {"a/b": {"kind": "A"}}}, "is not valid"),
        ({"manifests": {"a": "files/a.yaml"}}, "The manifest a"),
    ],
)
def test_a_bad_variable_is_explained(variables, said):
    found = variables_of(**variables)
    assert said in found.error
    assert SECRET not in found.error
    assert found.spec is None


def test_an_inventory_splits_into_clusters_that_include_their_hosts_outside_the_play():
    listed = {"a1": SERVER, "a2": WORKER, "b1": SERVER, "b2": WORKER, "c1": SERVER}
    play = {"b2": HostVariables("blue"), "a2": HostVariables("amber"), "a1": HostVariables("amber", SERVER)}
    found = find_clusters("k3s", play, listed, lambda host: host[0])
    assert [
        (cluster_inventory.name, list(cluster_inventory.roles.items()), cluster_inventory.play_hosts)
        for cluster_inventory in found
    ] == [
        ("blue", [("b1", SERVER), ("b2", WORKER)], ("b2",)),
        ("amber", [("a1", SERVER), ("a2", WORKER)], ("a2", "a1")),
    ]


def test_a_cluster_goes_by_the_choices_of_its_first_sound_control_plane():
    play = {
        "w1": HostVariables("demo", WORKER, options=RunOptions(timeout=1)),
        "s1": HostVariables("demo", SERVER, error="It is wrong."),
        "s2": HostVariables("demo", SERVER, options=RunOptions(timeout=2)),
    }
    assert find_clusters("k3s", play, {}, str)[0].options.timeout == 2


def test_a_bad_port_is_a_message():
    assert "number of a port" in variables_of(config={"https-listen-port": "6443/tcp"}).error
