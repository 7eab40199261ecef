"""The entries that a fleet has in its kubeconfig."""

from __future__ import annotations

import json
from dataclasses import replace

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import ClusterInventory
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import RunOptions
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.kubeconfig import FleetKubeconfig
from support.inventories import Inventory, address_of
from support.virtual_addresses import VIRTUAL, with_address


class File:
    def __init__(self, path):
        self.path = path

    def of(self, inventory, ca="first"):
        config = {"clusters": [{"cluster": {"certificate-authority-data": ca}}], "users": [{"user": {"token": ca}}]}
        view = replace(inventory.fleet().view, kubeconfig=json.dumps(config))
        for name in (name for name in inventory.voters if inventory.hosts[name].facts):
            inventory.with_facts(name, view=view)
        return FleetKubeconfig(
            ClusterInventory("demo", "k3s", RunOptions(kubeconfig=str(self.path))), inventory.fleet()
        )

    def update(self, inventory, ca="first"):
        """Returns the address that each context leads to."""
        assert self.of(inventory, ca).update(check_mode=False) == (True, [])
        assert self.of(inventory, ca).update(check_mode=False) == (False, [])
        config = yaml.safe_load(self.path.read_text())
        clusters = {entry["name"]: entry["cluster"] for entry in config["clusters"]}
        assert {cluster["certificate-authority-data"] for cluster in clusters.values()} == {ca}
        assert (config["current-context"], len(config["users"])) == ("demo", 1)
        servers = {entry["name"]: clusters[entry["context"]["cluster"]]["server"] for entry in config["contexts"]}
        return {name: url.removeprefix("https://").removesuffix(":6443") for name, url in servers.items()}


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(entries, "check_reachable", lambda *_arguments: None)
    return File(tmp_path / "kubeconfig")


def contexts(usual, names):
    return {"demo": address_of(usual), **{f"demo@{name}": address_of(name) for name in names.split()}}


def test_each_of_several_control_planes_has_a_context_for_as_long_as_it_is_listed(file):
    assert file.update(Inventory("s1 w1")) == contexts("s1", "")
    assert file.update(Inventory("s1 s2 s3 w1")) == contexts("s1", "s1 s2 s3")
    assert file.update(Inventory("s1 s2 s3").switch_off("s1")) == contexts("s2", "s1 s2 s3")
    assert file.update(Inventory("s2 s3")) == contexts("s2", "s2 s3")


def test_a_virtual_address_takes_their_place_and_gives_it_back(file):
    file.update(Inventory("s1 s2 s3"))
    assert file.update(with_address("s1 s2 s3")) == {"demo": VIRTUAL}
    assert file.update(Inventory("s1 s2 s3")) == contexts("s1", "s1 s2 s3")


def test_a_cluster_that_is_built_anew_takes_its_predecessors_place(file):
    file.update(Inventory("s1 s2 s3"))
    assert file.update(Inventory("s1 s2 s4"), "second") == contexts("s1", "s1 s2 s4")
    assert file.update(with_address("s1 s2"), "third") == {"demo": VIRTUAL}


def test_a_new_endpoint_is_not_written_by_a_run_that_gives_no_certificate_its_name(file):
    fleet = Inventory("s1").ask(api_endpoint="api.example.test").fleet()
    options = RunOptions(kubeconfig=str(file.path), parts=("kubeconfig",))
    assert FleetKubeconfig(ClusterInventory("demo", "k3s", options), fleet).url == f"https://{address_of('s1')}:6443"


def test_a_reset_leaves_no_entry(file):
    file.update(Inventory("s1 s2 s3"))
    assert file.of(Inventory("s1 s2 s3")).remove(check_mode=False)
    assert not file.path.exists()
