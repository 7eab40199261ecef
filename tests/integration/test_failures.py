"""Programs that keep crashing: a task soon fails with their own error, all modules agree, and the remedy works."""

from __future__ import annotations

import json
import time

import pytest

from support import modules
from support.live.clusters import Cluster, K3sCluster, docker, scratch_cluster

MANIFESTS = "/etc/kubernetes/manifests"
START_SECONDS = 15
POLICY = "/etc/kubernetes/policies/policy.yaml"
AUDITING = f"""
kind: ClusterConfiguration
apiServer:
  extraArgs: {{audit-log-path: /var/log/audit.log, audit-policy-file: {POLICY}}}
  extraVolumes: [{{name: policies, hostPath: /etc/kubernetes/policies, mountPath: /etc/kubernetes/policies}}]
"""


def kind_config(folder, **node):
    path = folder / "kind.yaml"
    path.write_text(json.dumps({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "nodes": [node]}))
    return str(path)


def named(cluster, code, error, **options):
    """Runs a task that must fail, soon after the first crash, and returns the problem that it puts first."""
    result = modules.fail("cluster", name=cluster.name, distribution=cluster.distribution, timeout=100, **options)
    print(result["msg"])
    cause = result["problems"][0]
    assert (cause["code"], cause["node"]) == (code, cluster.control_plane()), result["msg"]
    assert error in cause["message"]
    assert cause["message"] in result["msg"]
    # The step also waits for the kubelet to start the program at all.
    assert max(step["seconds"] for step in result["steps"]) < 60 + START_SECONDS
    return cause


def check_agreement(cluster, cause, folder):
    diagnosed = modules.succeed("diagnostics", cluster=cluster.name, dest=str(folder / f"{time.time()}.tar.gz"))
    print(diagnosed["problems"])
    assert cluster.info()["problems"][0] == cause
    assert diagnosed["problems"][0] == cause
    return modules.codes(diagnosed)


def test_an_api_server_that_rejects_a_mounted_file_is_named_and_starts_once_that_is_mended(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("not: a policy\n")
    mounts = [{"hostPath": str(policy), "containerPath": POLICY, "readOnly": True}]
    config = kind_config(tmp_path, extraMounts=mounts, kubeadmConfigPatches=[AUDITING])
    with scratch_cluster("policy") as cluster:
        cause = named(cluster, "component_down", "loading audit policy file", config=config)
        assert cause["message"].startswith("kube-apiserver keeps crashing")
        assert "no_quorum" not in check_agreement(cluster, cause, tmp_path)

        policy.write_text("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n")
        assert cluster.ensure(config=config, timeout=100)["cluster"]["healthy"]


@pytest.mark.extended
def test_a_mount_that_hides_the_nodes_libraries_is_named_and_can_be_taken_out(tmp_path):
    (tmp_path / "empty").mkdir()
    config = kind_config(tmp_path, extraMounts=[{"hostPath": str(tmp_path / "empty"), "containerPath": "/lib"}])
    with scratch_cluster("hidden") as cluster:
        named(cluster, "mount_hides_files", f"{tmp_path}/empty:/lib", config=config)
        assert cluster.ensure(config=kind_config(tmp_path), timeout=200)["cluster"]["healthy"]


@pytest.mark.extended
def test_on_kind_the_root_cause_is_named_and_not_the_programs_that_miss_it(tmp_path):
    with scratch_cluster("roots", Cluster) as cluster:
        cluster.ensure()
        node = cluster.control_plane()
        for path, line, code, error in (
            (f"{MANIFESTS}/etcd.yaml", "s/--snapshot-count/--no-such-count/", "component_down", "no-such-count"),
            ("/var/lib/kubelet/kubeadm-flags.env", 's/="/="--no-such-flag /', "service_down", "no-such-flag"),
        ):
            docker("exec", node, "sh", "-ec", f"cp {path} /root/kept; sed '{line}' /root/kept > {path}")
            check_agreement(cluster, named(cluster, code, error, state="restarted"), tmp_path)
            docker("exec", node, "cp", "/root/kept", path)
        assert cluster.ensure(timeout=100)["cluster"]["healthy"]


@pytest.mark.extended
def test_on_k3s_a_crash_of_coredns_or_of_the_server_is_named_and_ends_with_its_cause(tmp_path):
    def set_override(text):
        patch = json.dumps({"data": {"a.override": text}})
        cluster.kubectl("patch", "--namespace=kube-system", "configmap", "coredns-custom", f"--patch={patch}")

    with scratch_cluster("crash", K3sCluster) as cluster:
        cluster.ensure()
        set_override("hosts {\n  192.0.2.9 a.example.test\n  fallthrough\n}\n")
        cause = named(cluster, "component_down", "this plugin can only be used once", state="restarted")
        check_agreement(cluster, cause, tmp_path)
        set_override(None)
        result = cluster.ensure(timeout=100)
        assert ("restart_pods" in modules.actions(result), result["cluster"]["healthy"]) == (True, True)

        result = modules.fail("cluster", name=cluster.name, k3s_config={"kube-apiserver-arg": ["no-such-flag=1"]})
        assert f"k3s keeps crashing on {cluster.control_plane()}" in result["msg"]
        assert "unknown flag: --no-such-flag" in result["msg"]
