"""Which data a cluster keeps on its nodes, and that a node which holds some is not removed unasked."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.local_data import with_files
from ansible_collections.evenkeel.kube.plugins.module_utils._model.local_data import in_cluster, on_node
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import Removal
from support import observations
from support.inventories import Inventory
from support.observations import W1, volume_on

NODES = [{"metadata": {"name": name, "labels": {"rack": rack}}} for name, rack in (("w1", "a"), ("w2", "b"))]
UNPLACED = volume_on("db", path="/var/db-data")


def volume(name, affinity=None, **spec):
    if affinity:
        rule = {"key": affinity[0], "operator": "In", "values": [affinity[1]]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}}
    return {"metadata": {"name": name}, "spec": {"claimRef": {"namespace": "app", "name": name}, **spec}}


def pod(*volumes, **spec):
    return {"metadata": {"namespace": "app", "name": "web"}, "spec": {"volumes": list(volumes), **spec}}


def held(node, paths, volumes=(), pods=(), workloads=()):
    return list(map(str, on_node(node, in_cluster(volumes, NODES, pods, workloads), paths)))


def test_a_volume_that_no_pod_uses_is_on_the_node_whose_disk_has_its_files():
    volumes = [volume("db", hostPath={"path": "/var/db-data/"})]
    assert held("w1", ["/var/db-data"], volumes) == ["the persistent volume db (/var/db-data)"]
    assert held("w2", [], volumes) == []


@pytest.mark.parametrize(
    ("volumes", "pods"),
    [
        ([volume("db", ("kubernetes.io/hostname", "w1"), local={"path": "/data"})], []),
        ([volume("db", ("rack", "a"), local={"path": "/data"})], []),
        ([volume("db", ("driver.example.test/node", "w1"), csi={})], []),
        (
            [volume("db", hostPath={"path": "/data"})],
            [pod({"persistentVolumeClaim": {"claimName": "db"}}, nodeName="w1")],
        ),
    ],
)
def test_a_volume_is_on_the_node_that_the_api_ties_it_to(volumes, pods):
    assert [len(held(node, [], volumes, pods)) for node in ("w1", "w2")] == [1, 0]


def test_a_network_volume_of_a_zone_is_on_no_node():
    assert held("w1", None, [volume("db", ("rack", "a"), csi={}), volume("share", nfs={"path": "/x"})]) == []


@pytest.mark.parametrize("path", ["/mnt/data", "/tmp/cache", "/usr/local/pgdata", "/var/lib/rancher/k3s/storage/x"])
def test_a_pods_host_path_counts_if_it_has_files_or_the_disk_cannot_be_read(path):
    pods = [pod({"hostPath": {"path": path}}, nodeName="w1")]
    assert [held("w1", paths, pods=pods) for paths in ([path], None, [])] == [[f"the pod app/web ({path})"]] * 2 + [[]]


@pytest.mark.parametrize(
    "path",
    ["/", "/etc/cni/net.d", "/var/log/pods", "/var/lib/etcd", "/run/x.lock", "/usr/src", "/usr/share/ca-certificates"],
)
def test_the_systems_folders_do_not_count(path):
    assert held("w1", [path], pods=[pod({"hostPath": {"path": path}}, nodeName="w1")]) == []


def test_workloads_without_pods_count():
    def template(path):
        return {"template": pod({"hostPath": {"path": path}})}

    scaled_down = {**pod(), "spec": {"replicas": 0, **template("/a")}}
    nightly = {**pod(), "spec": {"jobTemplate": {"spec": template("/b")}}}
    found = held("w1", ["/a", "/b"], workloads=[("Deployment", scaled_down), ("CronJob", nightly)])
    assert found == ["the CronJob app/web (/b)", "the Deployment app/web (/a)"]


def test_only_paths_with_files_hold_data(tmp_path):
    for folder in ("empty/below", "deep/a/b", "odd $(name)\nhere"):
        (tmp_path / folder).mkdir(parents=True)
    for file, text in (("deep/a/b/.hidden", ""), ("odd $(name)\nhere/x", ""), ("file", "x"), ("made-by-kubelet", "")):
        (tmp_path / file).write_text(text)
    (tmp_path / "link").symlink_to("deep")
    names = ("empty", "deep", "odd $(name)\nhere", "file", "made-by-kubelet", "link", "missing")
    found = with_files(Host().run, [f"{tmp_path}/{name}" for name in names], Deadline(20))
    assert found == tuple(f"{tmp_path}/{name}" for name in ("deep", "odd $(name)\nhere", "file", "link"))


def test_a_container_goes_only_if_its_disk_has_none():
    observed = observations.with_volume(observations.healthy(1, 1), "db", path=UNPLACED.path)
    assert ("remove", W1) in observations.waves(
        observations.cluster(replace(observed, paths_with_files={W1: ()}), workers=0)
    )
    holding = replace(observed, paths_with_files={W1: (UNPLACED.path,)})
    assert "db (/var/db-data)" in observations.refused("local_data", observations.cluster, holding, workers=0)


def fleet_with_files_on(name):
    inventory = Inventory("s1 w1 w2").holding(UNPLACED)
    for host in inventory.hosts:
        inventory.with_facts(host, paths_with_files=(UNPLACED.path,) if host == name else ())
    return inventory


def test_a_host_goes_only_if_its_disk_has_none_whatever_its_name_in_the_inventory():
    inventory = fleet_with_files_on("w1")
    inventory.hosts["w1"] = replace(inventory.hosts["w1"], host="db-host")
    assert inventory.only("uninstall", "remove_node", remove=("w2",)) == ["w2"]
    assert "db (/var/db-data)" in inventory.refusal("remove_node", remove=("db-host",))["local_data"]
    assert inventory.plan("remove_node", remove=("db-host",), removal=Removal(delete_local_data=True)).waves


def test_the_plan_of_a_reset_names_the_volumes_that_go():
    reasons = {host: step.why for host, step in fleet_with_files_on("w1").steps("uninstall", "reset").items()}
    assert reasons == {"s1": (), "w1": ("with the data of the persistent volume db (/var/db-data)",), "w2": ()}


@pytest.mark.parametrize("off", ["", "s3"])
def test_reset_is_refused_while_the_inventory_lacks_a_control_plane(off):
    refusal = Inventory("s1 s2 s3 w1").switch_off(off).unlist("s3").refusal("reset")
    assert "goes on on s3, outside the inventory" in refusal["outside_limit"]


def test_reset_is_refused_for_workers_alone_and_beside_a_silent_control_plane_outside_the_limit():
    assert list(Inventory("s1 w1").unlist("s1").refusal("reset")) == ["outside_limit"]
    assert list(Inventory("s1 w1").cut_off("s1").limit("w1").refusal("reset")) == ["outside_limit"]


def test_reset_goes_on_without_a_listed_host_that_is_off_or_a_lost_majority():
    assert Inventory("s1 s2 s3").switch_off("s3").only("uninstall", "reset") == ["s1 s2"]
    assert Inventory("s1 s2 s3").switch_off("s2 s3").unlist("s2").unlist("s3").only("uninstall", "reset") == ["s1"]
