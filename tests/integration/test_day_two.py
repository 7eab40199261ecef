"""Snapshots, images, diagnostics and certificates on one node. The tests run in order, each on what the last left."""

from __future__ import annotations

import json
import stat
import tarfile

import pytest

from support import modules
from support.live import stack
from support.live.chores import check_load, check_status
from support.live.clusters import POD_IMAGE, K3sCluster, docker, on_engine, run, scratch_cluster
from support.live.expiry import expire_while_stopped


@pytest.fixture(scope="module")
def original():
    with scratch_cluster("first") as cluster:
        cluster.ensure(registries={"local": True})
        cluster.seed(wait=False)
        stack.install(cluster, cluster.control_plane())
        yield cluster


@pytest.fixture(scope="module")
def archive(original, tmp_path_factory):
    path = tmp_path_factory.mktemp("backups") / "new folder" / "first.tar.gz"
    arguments = {"cluster": original.name, "path": str(path), "max_age": 3600}
    modules.cycle("snapshot", witness=lambda: path.exists() and path.read_bytes(), **arguments)
    return path


@pytest.fixture(scope="module")
def copy():
    with scratch_cluster("second") as cluster:
        yield cluster


def test_the_archive_is_one_private_file_with_the_authorities(archive):
    assert [file.name for file in archive.parent.iterdir()] == [archive.name]
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    with tarfile.open(archive) as content:
        assert {"manifest.json", "etcd.db", "pki/ca.key", "pki/sa.key"} <= set(content.getnames())


def test_each_backup_is_fresh_and_the_latest_earlier_ones_stay(original, tmp_path):
    path, contents = tmp_path / "first.tar.gz", []
    for _ in range(3):
        result = modules.succeed("snapshot", cluster=original.name, path=str(path), keep=1)
        contents.append(path.read_bytes())
    (earlier,) = set(tmp_path.iterdir()) - {path}
    assert (result["changed"], result["snapshot"]["earlier"]) == (True, [str(earlier)])
    assert (len(set(contents)), earlier.read_bytes()) == (3, contents[1])


def test_a_cut_off_or_foreign_archive_leaves_the_cluster_untouched(original, archive, tmp_path):
    cut, foreign, before = tmp_path / "cut", tmp_path / "foreign", on_engine()
    cut.write_bytes(archive.read_bytes()[:-2000])
    with tarfile.open(foreign, "w:gz") as content:
        content.add(__file__, "etcd.db")

    modules.refuse("snapshot", "damaged_archive", cluster=original.name, path=str(cut), state="restored")
    modules.refuse("snapshot", "foreign_archive", cluster=original.name, path=str(foreign), state="restored")
    modules.refuse("snapshot", "foreign_archive", cluster=original.name, path=str(foreign))

    assert on_engine() == before
    assert not original.ensure()["changed"]


def test_a_reset_brings_the_data_back_and_restarts_no_node_and_no_pod_without_a_volume(original, archive):
    before = on_engine(), stack.container_of(original, "app=web")
    stack.in_pod(original, "db-0", "echo spoilt >/data/id; echo left >/data/over")
    original.kubectl("delete", "service", "web")

    modules.cycle("snapshot", repeat=False, cluster=original.name, path=str(archive), state="restored")

    stack.check(original, original.control_plane())
    assert (on_engine(), stack.container_of(original, "app=web")) == before


def test_a_destroyed_cluster_comes_back_under_another_name_with_its_workloads(original, archive, copy):
    original.ensure(state="absent")
    copy.data = original.data
    arguments = {"cluster": copy.name, "path": str(archive), "state": "restored"}
    before = on_engine()
    assert modules.succeed("snapshot", check=True, **arguments)["changed"]
    assert on_engine() == before

    variables = json.dumps({"evenkeel_cluster": copy.name, "evenkeel_snapshot": str(archive)})
    run("ansible-playbook", "evenkeel.kube.restore", "--extra-vars", variables, timeout=700)
    stack.check(copy, copy.control_plane())

    modules.refuse("snapshot", "already_restored", **arguments)
    result = modules.succeed("snapshot", force=False, **arguments)
    assert not result["changed"]
    copy.check_whole(result, 1, 0)
    gateway = docker("network", "inspect", "--format={{(index .IPAM.Config 0).Gateway}}", result["cluster"]["network"])
    assert copy.resolve("host.evenkeel.internal") == [[gateway.strip()]]


def test_pods_run_from_a_loaded_image_and_from_the_local_registry(copy):
    names = {"loaded": f"{copy.name}:1", "pulled": f"{copy.info()['cluster']['registry']['host']}/pulled:1"}
    # The nodes hold the image itself from the start.
    changed = docker("create", POD_IMAGE, "busybox", "true").strip()
    image = docker("commit", changed).strip()
    docker("rm", "--force", changed)
    try:
        for name in names.values():
            docker("tag", image, name)
        docker("push", names["pulled"])
        assert modules.actions(modules.cycle("image", cluster=copy.name, name=names["loaded"])) == ["load_image"]
    finally:
        docker("rmi", *names.values())

    for pod, policy in (("loaded", "Never"), ("pulled", "Always")):
        source = (f"--image={names[pod]}", f"--image-pull-policy={policy}")
        copy.kubectl("run", pod, *source, "--restart=Never", "--command", "--", "busybox", "true")
    copy.kubectl("wait", "--for=jsonpath={.status.phase}=Succeeded", "pod/loaded", "pod/pulled", "--timeout=110s")


def test_the_playbooks_load_and_status(copy):
    check_load(copy)
    check_status(copy)


def test_diagnostics_end_with_a_paused_node_and_say_what_they_lack(copy, tmp_path):
    docker("pause", copy.control_plane())
    try:
        result = modules.succeed("diagnostics", cluster=copy.name, dest=str(tmp_path), timeout=60)
    finally:
        docker("unpause", copy.control_plane())

    assert "node_paused" in modules.codes(result)
    assert copy.control_plane() in {entry["node"] for entry in result["missing"]}
    with tarfile.open(result["dest"]) as content:
        assert any(name.endswith("inspect.json") for name in content.getnames())


@pytest.mark.extended
def test_a_cluster_whose_certificates_ran_out_while_it_was_stopped_starts(copy):
    expire_while_stopped(copy, copy.control_plane())
    assert "certificate_expired" in modules.codes(copy.info())
    before = copy.kubeconfig.read_text()

    result = copy.cycle(state="started")

    copy.check_whole(result, 1, 0)
    assert min(entry["days_left"] for entry in result["cluster"]["certificates"]) > 300
    assert copy.kubeconfig.read_text() != before


@pytest.mark.extended
def test_k3s_is_restored_into_a_cluster_of_another_shape(archive, tmp_path):
    path = str(tmp_path / "k3s.tar.gz")
    with scratch_cluster("first", K3sCluster) as first, scratch_cluster("second", K3sCluster) as second:
        first.ensure()
        first.seed(wait=False)
        modules.succeed("snapshot", cluster=first.name, path=path)
        modules.refuse("snapshot", "foreign_archive", cluster=first.name, path=str(archive), state="restored")
        first.ensure(state="absent")
        second.ensure(servers=2, agents=1, wait=False)
        second.data = first.data

        result = modules.succeed("snapshot", cluster=second.name, path=path, state="restored")

        second.check_whole(result, 2, 1)
