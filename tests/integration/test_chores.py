"""The playbooks for daily chores, and the commands of a CI recipe."""

from __future__ import annotations

import os
import re
import shlex
import tarfile

import pytest

from support.ci_recipes import GITLAB
from support.live.chores import check_load, check_status, play
from support.live.clusters import POD_IMAGE, Cluster, attempt, docker, run, scratch_cluster
from support.live.fleet import hosts_for
from support.live.remote_engines import behind_tls

pytestmark = pytest.mark.extended


def test_a_cluster_is_restarted_and_comes_back_after_kind_delete_cluster():
    with scratch_cluster("chores") as cluster:
        assert f"\nexport KUBECONFIG={cluster.kubeconfig}\n" in play("up", cluster)
        check_load(cluster)
        cluster.kubectl("create", "configmap", "survivor")
        inspect = ("inspect", "--format={{.State.StartedAt}}", cluster.control_plane())
        before = docker(*inspect)
        assert f"The cluster {cluster.name} is ready" in play("restart", cluster)
        assert docker(*inspect) != before

        run("kind", "delete", "cluster", f"--name={cluster.name}")
        refused = attempt("ansible-playbook", "evenkeel.kube.up", "-e", f"evenkeel_cluster={cluster.name}")
        bring_back, clear_away = map(shlex.split, re.findall("`(.*?)`", refused.stdout))
        run(*bring_back, timeout=660)
        cluster.kubectl("get", "configmap", "survivor")
        check_status(cluster)
        assert f"The cluster {cluster.name} has been removed." in run(*clear_away)
        assert f"There is no cluster named {cluster.name}" in run(*clear_away)


def test_status_shows_a_fleet_with_a_host_that_has_not_joined(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet:
        server, worker = fleet.hosts
        fleet.servers = [server]
        fleet.play()
        assert re.search(rf" k3s +healthy .*\n  {server} +control plane +ready ", fleet.play("status").output)
        fleet.workers = [worker]
        played = fleet.play("status")
        assert re.search(rf" k3s +unhealthy .*\n.*\n  {worker} +- +missing ", played.output)
        assert (played.changed, fleet.attempt(worker, "command -v k3s").stdout) == (set(), "")


def test_the_gitlab_recipe_passes_over_tls_then_from_its_cache_and_keeps_diagnostics_after_a_failure(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Dockerfile").write_text(f'FROM {POD_IMAGE}\nCMD ["busybox", "sleep", "600"]\n')
    (tmp_path / "stack.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: stack}}")
    with behind_tls(os.environ["DOCKER_HOST"], tmp_path) as url:
        job = {**GITLAB["variables"], "DOCKER_HOST": url, "DOCKER_CERT_PATH": str(tmp_path)}
        try:
            run("sh", "-ec", "\n".join(GITLAB["script"]), timeout=700, **job)
            created = Cluster("ci").get("configmap", "stack")["metadata"]["uid"]
            Cluster("ci").ensure(state="absent")
            for part, status in (("script", "running"), ("after_script", "success"), ("after_script", "failed")):
                assert not (tmp_path / "diagnostics").exists()
                run("sh", "-ec", "\n".join(GITLAB[part]), timeout=700, CI_JOB_STATUS=status, **job)
            assert Cluster("ci").get("configmap", "stack")["metadata"]["uid"] == created
        finally:
            Cluster("ci").ensure(state="absent")
            attempt("docker", "rmi", "app:ci")
    (archive,) = (tmp_path / GITLAB["artifacts"]["paths"][0]).iterdir()
    with tarfile.open(archive) as content:
        assert "ci-diagnostics/summary.txt" in content.getnames()
