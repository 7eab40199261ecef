"""Clusters from kind's and k3d's config files. k3s is the lab's stand-in."""

from __future__ import annotations

import json
import re
import ssl
import uuid
from contextlib import contextmanager
from ipaddress import ip_address, ip_network

import pytest

from support import modules
from support.live.clusters import Cluster, K3sCluster, docker, eventually, free_port, on_engine, run, served

pytestmark = pytest.mark.extended

SECRET = "s3cret-" + uuid.uuid4().hex
RICH = """\
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
name: @NAME@
featureGates: {InPlacePodVerticalScaling: true}
runtimeConfig: {storagemigration.k8s.io/v1alpha1: "false"}
networking:
  ipFamily: dual
  podSubnet: 10.201.0.0/16,fd00:201::/56
  dnsSearch: [corp.example.test]
kubeadmConfigPatches:
- |
  kind: KubeletConfiguration
  maxPods: 61
  ---
  apiVersion: kubeadm.k8s.io/v1beta2
  kind: ClusterConfiguration
  clusterName: never
- |
  kind: JoinConfiguration
  nodeRegistration:
    kubeletExtraArgs: {node-labels: joined=yes}
kubeadmConfigPatchesJSON6902:
- group: kubeadm.k8s.io
  version: v1beta3
  kind: ClusterConfiguration
  patch: |
    - {op: add, path: /apiServer/certSANs/-, value: api.example.test}
    - {op: add, path: /apiServer/extraArgs/event-ttl, value: 7m}
containerdConfigPatches:
- |-
  [plugins."io.containerd.grpc.v1.cri"]
    max_concurrent_downloads = 7
  [plugins."io.containerd.grpc.v1.cri".registry.mirrors."old.example.test"]
    endpoint = ["http://mirror.example.test"]
nodes:
- role: control-plane
  kubeadmConfigPatches:
  - |
    kind: ClusterConfiguration
    etcd:
      local:
        extraArgs: {unsafe-no-fsync: true}
- role: worker
  labels: {release: 1.30}
  extraMounts:
  - {hostPath: @FOLDER@, containerPath: /shared, readOnly: true}
  extraPortMappings:
  - {containerPort: 30080}
"""
K3D = """\
apiVersion: k3d.io/v1alpha5
kind: Simple
metadata: {name: @NAME@}
servers: 1
agents: ${AGENTS}
kubeAPI: {host: localhost}
network: @NAME@-net
token: $CLUSTER_TOKEN
ports:
- {port: "@PORT@:30080", nodeFilters: ["agent:0"]}
volumes:
- {volume: "@FOLDER@:/shared:ro", nodeFilters: ["agent:*"]}
env:
- {envVar: "PASSWORD=$CLUSTER_TOKEN", nodeFilters: ["server:0"]}
files:
- source: |
    apiVersion: v1
    kind: Namespace
    metadata: {name: from-a-file}
  destination: k3s-manifests/mine.yaml
  nodeFilters: ["server:*"]
- {source: note, destination: /opt/deep/note}
hostAliases:
- {ip: 192.0.2.99, hostnames: [db.example.test]}
options:
  k3d:
    loadbalancer: {configOverrides: [settings.defaultProxyTimeout=900]}
  k3s:
    extraArgs:
    - {arg: --disable=traefik, nodeFilters: ["server:0"]}
    - {arg: --kubelet-arg=max-pods=44, nodeFilters: ["agent:0"]}
    nodeLabels:
    - {label: tier=edge, nodeFilters: ["agent:*"]}
  runtime:
    agentsMemory: 1g
    labels:
    - {label: owner=me, nodeFilters: [all]}
    ulimits:
    - {name: core, soft: 0, hard: 4096}
"""


@contextmanager
def configured(kind, text, folder, **values):
    """The cluster, and its file as Windows would save it."""
    cluster, path = kind(f"config-{uuid.uuid4().hex[:4]}"), folder / "cluster.yaml"
    for key, value in {"NAME": cluster.name, "FOLDER": folder, **values}.items():
        text = text.replace(f"@{key}@", str(value))
    path.write_text(f"---\n{text}---\n", encoding="utf-8-sig", newline="\r\n")
    (folder / "note").write_text("shared\n")
    try:
        yield cluster, path
    finally:
        cluster.ensure(state="absent")


def edit(path, old, new):
    path.write_bytes(path.read_bytes().replace(old.encode(), new.encode()))


def by_name(cluster):
    return {node["metadata"]["name"]: node for node in cluster.get("nodes")["items"]}


def families(addresses):
    return [ip_address(address).version for address in addresses]


def node_addresses(node):
    return [entry["address"] for entry in node["status"]["addresses"] if entry["type"] == "InternalIP"]


def test_a_kind_file_with_patches_and_both_families(tmp_path):
    with configured(Cluster, RICH, tmp_path) as (cluster, path):
        first, worker = cluster.control_plane(), cluster.worker()
        result = modules.cycle("cluster", witness=on_engine, config=str(path))
        (unmatched,) = [problem for problem in result["problems"] if problem["code"] == "unmatched_patch"]
        assert "kubeadmConfigPatches[0], for kubeadm.k8s.io/v1beta2" in unmatched["message"]

        manifests = docker("exec", first, "sh", "-c", "cat /etc/kubernetes/manifests/*")
        assert manifests.count("--feature-gates=InPlacePodVerticalScaling=true") == 3
        for flag in (
            "--event-ttl=7m",
            "--unsafe-no-fsync=true",
            "--runtime-config=storagemigration.k8s.io/v1alpha1=false",
        ):
            assert flag in manifests
        assert "max_concurrent_downloads = 7" in docker("exec", worker, "containerd", "config", "dump")
        assert "search corp.example.test\n" in docker("exec", worker, "cat", "/etc/resolv.conf")
        assert docker("exec", worker, "cat", "/shared/note") == "shared\n"

        cluster.serve(30080)
        (published,) = result["cluster"]["ports"]
        assert eventually(lambda: served(published.split(":")[1]), 30) == b"served\n"
        four, six = (entry["ip"] for entry in cluster.get("pod", "web")["status"]["podIPs"])
        assert ip_address(four) in ip_network("10.201.0.0/16")
        assert ip_address(six) in ip_network("fd00:201::/56")
        assert docker("exec", first, "curl", "-gsSm5", f"http://[{six}]/") == "served\n"

        # The task's options win, a later node inherits, and new names do not push out the patch's.
        grown = modules.succeed("cluster", config=str(path), workers=2, tls_sans=["more.example.test"])
        assert grown["cluster"]["healthy"]
        nodes = by_name(cluster)
        assert [(node["status"]["capacity"]["pods"], families(node_addresses(node))) for node in nodes.values()] == [
            ("61", [4, 6])
        ] * 3
        labels = [tuple(map(node["metadata"]["labels"].get, ("release", "joined"))) for node in nodes.values()]
        assert labels == [(None, None), ("1.30", "yes"), (None, "yes")]
        assert "max_concurrent_downloads = 7" in docker("exec", cluster.worker(1), "containerd", "config", "dump")
        cluster.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz")
        eventually(lambda: b"more.example.test" in certificate(first), 10)
        assert b"api.example.test" in certificate(first)

        edit(path, "maxPods: 61", "maxPods: 62")
        assert "kubeadmConfigPatches" in modules.refuse("cluster", "fixed_option", config=str(path), workers=2)["msg"]


def certificate(node):
    return ssl.PEM_cert_to_DER_cert(docker("exec", node, "cat", "/etc/kubernetes/pki/apiserver.crt"))


def test_ipv6_alone_grows_and_restarts():
    cluster, port = Cluster(f"config-{uuid.uuid4().hex[:4]}"), free_port()
    config = {"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", "networking": {"ipFamily": "ipv6"}}
    try:
        cluster.ensure(config=config, ports=[f"{port}:30080"])
        cluster.ensure(control_planes=2)
        result = cluster.ensure(state="restarted")

        assert result["cluster"]["healthy"]
        assert [families(node_addresses(node)) for node in by_name(cluster).values()] == [[6], [6]]
        assert all(m["peer_urls"][0].startswith("https://[") for m in result["cluster"]["datastore"]["members"])
        service = cluster.get("service", "kubernetes")["spec"]["clusterIP"]
        assert cluster.resolve("kubernetes.default.svc.cluster.local", kind="aaaa") == [[service]]
        cluster.serve(30080)
        assert eventually(lambda: served(port), 30) == b"served\n"
    finally:
        cluster.ensure(state="absent")


def test_without_a_network_or_kube_proxy_the_task_ends_with_the_api_up(tmp_path):
    text = (
        "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\nname: @NAME@\n"
        "networking: {disableDefaultCNI: true, kubeProxyMode: none}\nnodes: [{}, {role: worker}]\n"
    )
    with configured(Cluster, text, tmp_path) as (cluster, path):
        variables = json.dumps({"kind_config": str(path), "kind_timeout": 240})
        run("ansible-playbook", "evenkeel.kube.up", "--extra-vars", variables, timeout=300)

        assert list(by_name(cluster)) == [cluster.control_plane(), cluster.worker()]
        assert cluster.get("daemonsets", "--all-namespaces")["items"] == []
        assert "changed=0" in run("ansible-playbook", "evenkeel.kube.start", "--extra-vars", variables)
        run("ansible-playbook", "evenkeel.kube.destroy", "--extra-vars", variables)
        assert cluster.containers() == []


def test_a_k3d_file(tmp_path):
    port, environment = free_port(), {"AGENTS": "1", "CLUSTER_TOKEN": SECRET}
    with configured(K3sCluster, K3D, tmp_path, PORT=port) as (cluster, path):
        server, agent, network = cluster.control_plane(), cluster.worker(), f"{cluster.name}-net"
        docker("network", "create", network)
        try:
            planned = modules.succeed("cluster", check=True, config=str(path), environment=environment)
            assert planned["diff"]["after"]["network"] == network
            assert cluster.containers() == []
            docker("network", "rm", network)

            result = modules.cycle("cluster", witness=on_engine, config=str(path), environment=environment)
            assert SECRET not in json.dumps(result)
            assert result["cluster"]["network"] == network
            assert result["cluster"]["api_url"].startswith("https://localhost:")
            assert docker("exec", server, "cat", "/var/lib/rancher/k3s/server/token").strip().endswith(SECRET)
            nodes = by_name(cluster)
            assert [nodes[name]["status"]["capacity"]["pods"] for name in (server, agent)] == ["110", "44"]
            assert nodes[agent]["status"]["capacity"]["memory"] in ("1Gi", "1048576Ki")
            assert [nodes[name]["metadata"]["labels"].get("tier") for name in (server, agent)] == [None, "edge"]
            seen = 'echo "${PASSWORD:-none}"; cat /opt/deep/note /shared/note 2>/dev/null || true'
            assert docker("exec", server, "sh", "-c", seen).split() == [SECRET, "shared"]
            assert docker("exec", agent, "sh", "-c", seen).split() == ["none", "shared", "shared"]
            assert re.search(r"core file size +0 +4096 ", docker("exec", agent, "cat", "/proc/1/limits"))
            assert len(docker("ps", "--quiet", "--filter=label=owner=me", f"--filter=name={cluster.name}").split()) == 3
            cluster.get("namespace", "from-a-file")
            assert cluster.resolve("db.example.test") == [["192.0.2.99"]]
            cluster.serve(30080)
            assert eventually(lambda: served(port), 30) == b"served\n"

            edit(path, "max-pods=44", "max-pods=45")
            changed = modules.succeed("cluster", config=str(path), environment=environment)
            assert [step["node"] for step in changed["steps"] if step["action"] == "stop"] == [agent]
            assert eventually(lambda: by_name(cluster)[agent]["status"]["capacity"]["pods"] == "45", 30)

            docker("network", "create", f"{network}2")
            edit(path, network, f"{network}2")
            assert modules.cycle("cluster", config=str(path), environment=environment)["cluster"]["network"] == network
            assert docker("network", "inspect", "--format={{len .Containers}}", f"{network}2") == "2\n"
            edit(path, f"network: {network}2", "")
            modules.cycle("cluster", config=str(path), environment=environment)
            docker("network", "rm", f"{network}2")
        finally:
            cluster.ensure(state="absent")
            docker("network", "rm", network)
