"""The examples, copied out of the checkout and run as their users would."""

from __future__ import annotations

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import modules
from support.live.clusters import (
    POD_IMAGE,
    Cluster,
    K3sCluster,
    attempt,
    docker,
    free_port,
    on_engine,
    run,
    scratch_cluster,
    served,
)
from support.paths import ROOT


@pytest.fixture
def own_kubeconfig():
    """The user's, which must come through untouched and gain no neighbour."""
    path = Path.home() / ".kube/config"
    path.parent.mkdir(exist_ok=True)
    text = "# mine\napiVersion: v1\nkind: Config\nclusters: []\n"
    path.write_text(text)
    before = sorted(path.parent.rglob("*.yaml"))
    yield
    assert path.read_text() == text
    assert sorted(path.parent.rglob("*.yaml")) == before
    path.unlink()


def molecule(project, *arguments, **env):
    run("env", f"--chdir={project}", "molecule", *arguments, timeout=600, BUSYBOX_IMAGE=POD_IMAGE, **env)


def nodes_behind(kubeconfig):
    return run("kubectl", f"--kubeconfig={kubeconfig}", "get", "nodes", "--output=name").strip()


@pytest.mark.extended
@pytest.mark.usefixtures("own_kubeconfig")
def test_molecule_example_with_both_distributions_at_once(tmp_path):
    projects = {name: shutil.copytree(ROOT / "examples/molecule", tmp_path / name) for name in ("kind", "k3s")}
    before = on_engine()

    def scenario(distribution):
        # There is nothing to destroy yet.
        molecule(projects[distribution], "destroy")
        molecule(projects[distribution], "test", "--destroy=never", EVENKEEL_DISTRIBUTION=distribution)

    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(scenario, projects))
        kind, k3s = sorted(Path.home().glob(".ansible/tmp/*/kubeconfig.yaml"), key=nodes_behind, reverse=True)
        assert re.fullmatch(r"node/molecule-default-\w{8}-control-plane", nodes_behind(kind))
        # Not told the distribution, as in another shell.
        molecule(projects["kind"], "destroy")
        assert not kind.exists()
        assert re.fullmatch(r"node/k3d-molecule-default-\w{8}-server-0", nodes_behind(k3s))
    finally:
        for project in projects.values():
            molecule(project, "destroy")
    assert not [line for line in on_engine() if line not in before and "molecule-default" in line]


@pytest.mark.extended
@pytest.mark.usefixtures("own_kubeconfig")
def test_molecule_boots_a_scenario_from_an_archive(tmp_path):
    project = shutil.copytree(ROOT / "examples/molecule", tmp_path / "project")
    scenario = project / "molecule/default"
    with scratch_cluster("saved") as cluster:
        cluster.ensure()
        cluster.kubectl("create", "configmap", "saved")
        modules.succeed("snapshot", cluster=cluster.name, path=str(scenario / "stack.tar.gz"))
    create = "- import_playbook: evenkeel.kube.molecule_create\n  vars:\n    evenkeel_snapshot: stack.tar.gz\n"
    (scenario / "create.yml").write_text(create)
    try:
        molecule(project, "converge")
        (kubeconfig,) = Path.home().glob(".ansible/tmp/*/kubeconfig.yaml")
        assert "configmap/saved" in run("kubectl", f"--kubeconfig={kubeconfig}", "get", "configmaps", "--output=name")
        molecule(project, "verify")
    finally:
        molecule(project, "destroy")
    assert not kubeconfig.exists()


@pytest.mark.extended
@pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"])
def test_app_example_serves_a_loaded_and_a_pushed_image_and_rolls_out_a_change(kind, tmp_path):
    project = shutil.copytree(ROOT / "examples/app", tmp_path / "app")
    ports = {"loaded_port": free_port(), "pushed_port": free_port(), "registry_port": free_port()}
    page = project / "image/index.html"
    with scratch_cluster("example", kind) as cluster:
        given = {"cluster_name": cluster.name, "evenkeel_distribution": kind.distribution, "base_image": POD_IMAGE}
        extra = " ".join(f"{name}={value}" for name, value in {**given, **ports}.items())
        command = ("ansible-playbook", str(project / "deploy.yml"), "--extra-vars", extra)
        try:
            for text in ("first\n", "second\n"):
                page.write_text(f"{cluster.name} {text}")
                done = attempt(*command, timeout=900)
                print(done.stderr)
                assert done.returncode == 0, done.stdout
                assert " s  Load " in done.stderr
                assert served(ports["loaded_port"]) == served(ports["pushed_port"]) == page.read_bytes()
            assert "changed=0" in run(*command, timeout=300)
        finally:
            for name in docker("images", "--format={{.Tag}}", f"localhost:{ports['registry_port']}/hello").split():
                docker("rmi", f"hello:{name}", f"localhost:{ports['registry_port']}/hello:{name}")
