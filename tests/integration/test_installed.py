"""The collection as strangers get it: installed outside the checkout, on the oldest and newest Python and Ansible."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import pytest

from support.live.clusters import POD_IMAGE, RECORD, Cluster, K3sCluster, docker, environment, run, scratch_cluster
from support.paths import ROOT

pytestmark = pytest.mark.extended


@pytest.fixture
def collections(tmp_path, monkeypatch):
    """An empty place for collections, and no way from the working folder or the environment to the checkout."""
    monkeypatch.setenv("ANSIBLE_COLLECTIONS_PATH", str(tmp_path / "collections"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "collections"


def install(programs, source, collections):
    run(programs / "ansible-galaxy", "collection", "install", source, timeout=300)
    listed = json.loads(run(programs / "ansible-galaxy", "collection", "list", "--format=json", "evenkeel.kube"))
    assert list(listed) == [str(collections / "ansible_collections")]
    installed = collections / "ansible_collections/evenkeel/kube"
    assert not [path for path in installed.rglob("*") if path.is_symlink() or path.name in ("tests", ".git")]


def tarball(programs):
    run(programs / "ansible-galaxy", "collection", "build", ROOT)
    return next(Path.cwd().glob("evenkeel-kube-*.tar.gz"))


def repository():
    """A commit of the files as they are now, since the checkout's own may lag behind them."""
    git = ("git", f"--git-dir={Path.cwd()}/kube.git")
    run(*git, "init", "--bare")
    run(*git, f"--work-tree={ROOT}", "add", "--all")
    run(
        *git, f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test@example.test", "commit", "-m", "All"
    )
    return f"git+file://{Path.cwd()}/kube.git"


def test_git_url_installs_and_creates_a_cluster(collections):
    programs = Path(sys.executable).parent
    install(programs, repository(), collections)
    with scratch_cluster("git", K3sCluster) as cluster:
        variables = f"evenkeel_cluster={cluster.name} evenkeel_distribution=k3s"
        run(programs / "ansible-playbook", "evenkeel.kube.up", "--extra-vars", variables, timeout=700)
        cluster.kubectl("wait", "--for=condition=Ready", "--timeout=0", f"node/{cluster.control_plane()}")


def test_tarball_serves_the_newest_ansible_with_modules_on_the_oldest_python(collections, tmp_path):
    programs, oldest = environment("newest") / "bin", environment("oldest") / "bin/python"
    assert run(oldest, "--version").startswith("Python 3.9.")
    install(programs, tarball(programs), collections)
    with scratch_cluster("tarball", Cluster) as cluster:
        first, on = cluster.control_plane(), {"cluster": cluster.name}
        config = {
            "kind": "Cluster",
            "apiVersion": "kind.x-k8s.io/v1alpha4",
            "containerdConfigPatches": ['[debug]\nlevel = "warn"'],
        }
        tasks = [
            ("cluster", {"name": cluster.name, "config": config}),
            ("node", {**on, "name": first, "labels": {"python": "oldest"}}),
            ("coredns_hosts", {"kubeconfig": str(cluster.kubeconfig), "hosts": RECORD}),
            ("etcd_member", {**on, "name": first, "state": "voter"}),
            ("image", {**on, "name": "installed:1"}),
            ("snapshot", {**on, "path": str(tmp_path / "snapshot.tar.gz")}),
            ("diagnostics", {**on, "dest": str(tmp_path / "diagnostics.tar.gz")}),
            ("cluster_info", {**on, "query": "cluster.healthy"}),
        ]
        play = {
            "hosts": "localhost",
            "gather_facts": False,
            "vars": {"ansible_python_interpreter": str(oldest)},
            "tasks": [
                *({f"evenkeel.kube.{module}": options, "register": "last"} for module, options in tasks),
                {"ansible.builtin.assert": {"that": "last.result is true"}},
            ],
        }
        Path("play.json").write_text(json.dumps([play]))
        docker("tag", POD_IMAGE, "installed:1")
        try:
            run(programs / "ansible-playbook", "play.json", timeout=900)
        finally:
            docker("rmi", "installed:1")
        assert cluster.get("node", first)["metadata"]["labels"]["python"] == "oldest"
        assert "installed:1" in docker("exec", first, "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
        assert {path.name for path in tmp_path.glob("*.tar.gz")} >= {"snapshot.tar.gz", "diagnostics.tar.gz"}
