"""kubeadm's documents. The expected values are those that the kind CLI generates."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import (
    kubeadm,
    patches,
    tuning,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from support.observations import CP1, CP2, CP3, LB, W1, new_record

RECORD = new_record(3, 1)
DOCKER = EngineFacts()
TOKEN = "012345.0123456789012345"  # noqa: S105 - made up; YAML would read it as a number unless it is quoted


def documents(version="v1.31.4", node=RECORD.nodes[0], engine=DOCKER, *, tainted=True):
    """By kind, after a trip through YAML."""
    cluster = kubeadm.cluster_configuration(RECORD, version, engine)
    init = kubeadm.init_configuration(cluster, RECORD, node, engine, tainted=tainted)
    join = kubeadm.join_configuration(init, node, "/discovery.conf", TOKEN)
    return kubeadm.load(kubeadm.dump([cluster, init, join, *kubeadm.component_configurations(version, engine, RECORD)]))


@pytest.mark.parametrize(
    ("version", "api"),
    [("v1.24.17", "v1beta3"), ("v1.30.13", "v1beta3"), ("v1.31.0", "v1beta4"), ("v1.37.0-rc.1+abc", "v1beta4")],
)
def test_arguments_are_maps_in_v1beta3_and_lists_in_v1beta4(version, api):
    def arguments(values):
        return values if api == "v1beta3" else [{"name": name, "value": value} for name, value in values.items()]

    found = documents(version)
    assert found["ClusterConfiguration"] == {
        "apiVersion": f"kubeadm.k8s.io/{api}",
        "kind": "ClusterConfiguration",
        "clusterName": "demo",
        "kubernetesVersion": version,
        "controlPlaneEndpoint": "172.30.0.2:6443",
        "networking": {"podSubnet": "10.244.0.0/16", "serviceSubnet": "10.96.0.0/16"},
        "apiServer": {"certSANs": ["localhost", "127.0.0.1", LB]},
        "controllerManager": {"extraArgs": arguments({"enable-hostpath-provisioner": "true"})},
    }
    for kind in ("InitConfiguration", "JoinConfiguration"):
        assert found[kind]["apiVersion"] == f"kubeadm.k8s.io/{api}"
        registration = found[kind]["nodeRegistration"]
        assert (registration["name"], registration["criSocket"]) == (CP1, "unix:///run/containerd/containerd.sock")
        kubelet = {"node-ip": "172.30.0.10", "provider-id": f"kind://docker/demo/{CP1}"}
        assert registration["kubeletExtraArgs"] == arguments(kubelet)

    static = kubeadm.with_static_members(found["ClusterConfiguration"], RECORD.control_planes, RECORD)
    members = f"{CP1}=https://172.30.0.10:2380,{CP2}=https://172.30.0.11:2380,{CP3}=https://172.30.0.12:2380"
    assert static["etcd"]["local"]["extraArgs"] == arguments(
        {"initial-cluster": members, "initial-cluster-state": "new"}
    )
    assert "etcd" not in found["ClusterConfiguration"]


def test_only_a_control_plane_joins_with_an_api_endpoint():
    second, worker = (documents(node=RECORD.node(name))["JoinConfiguration"] for name in (CP2, W1))
    assert second["controlPlane"] == {"localAPIEndpoint": {"advertiseAddress": "172.30.0.11", "bindPort": 6443}}
    assert "controlPlane" not in worker
    assert worker["skipPhases"] == ["preflight"]
    assert worker["discovery"] == {"file": {"kubeConfigPath": "/discovery.conf"}, "tlsBootstrapToken": TOKEN}


def test_taints():
    def taints(node, *, tainted):
        found = documents(node=node, tainted=tainted)["InitConfiguration"]["nodeRegistration"]["taints"]
        return [(taint["key"], taint.get("value") or "", taint["effect"]) for taint in found]

    assert taints(RECORD.node(CP1), tainted=True) == [("node-role.kubernetes.io/control-plane", "", "NoSchedule")]
    # Only an empty list keeps kubeadm from adding its own.
    assert taints(RECORD.node(CP1), tainted=False) == []
    worker = replace(RECORD.node(W1), labels_and_taints=LabelsAndTaints(taints={"gpu:NoExecute": "yes"}))
    assert taints(worker, tainted=True) == [("gpu", "yes", "NoExecute")]


def test_the_certificate_names_a_remote_engine_and_no_wildcard_address():
    record = new_record(api_address="0.0.0.0", tls_sans=("api.test", "localhost"))
    names = record.api_names("builder.test")
    assert sorted(names) == ["127.0.0.1", "api.test", "builder.test", LB, "localhost"]


def test_the_kubelet_and_the_proxy():
    found = documents()
    assert found["KubeletConfiguration"] == {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cgroupDriver": "systemd",
        "cgroupRoot": "/kubelet",
        "failSwapOn": False,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"},
    }
    assert found["KubeProxyConfiguration"] == {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "iptables",
        "iptables": {"minSyncPeriod": "100ms"},
        "conntrack": {"maxPerCore": 0},
    }


def test_rootless_podman():
    found = documents("v1.30.0", engine=EngineFacts(podman=True, rootless=True))
    assert found["KubeletConfiguration"]["featureGates"] == {"KubeletInUserNamespace": True}
    conntrack = {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"}
    assert found["KubeProxyConfiguration"]["conntrack"] == conntrack
    arguments = found["InitConfiguration"]["nodeRegistration"]["kubeletExtraArgs"]
    assert arguments["provider-id"] == f"kind://podman/demo/{CP1}"


@pytest.mark.parametrize(
    ("version", "cgroup", "expected"), [("v1.35.0", 1, False), ("v1.35.0", 2, None), ("v1.30.0", 1, None)]
)
def test_a_kubelet_that_would_refuse_cgroup_v1_is_told_not_to(version, cgroup, expected):
    kubelet = documents(version, engine=EngineFacts(cgroup_version=cgroup))["KubeletConfiguration"]
    assert kubelet.get("failCgroupV1") is expected


@pytest.mark.parametrize(
    ("version", "chosen", "expected"),
    [
        ("v1.31.4", {}, "ECDSA-P256"),
        ("v1.31.4", {"encryptionAlgorithm": "RSA-4096"}, "RSA-4096"),
        ("v1.31.4", {"featureGates": {"PublicKeysECDSA": False}}, None),
        ("v1.30.0", {}, None),
    ],
)
def test_quick_keys_give_way_to_a_config_and_to_a_kubeadm_that_has_none(version, chosen, expected):
    cluster = {**documents(version)["ClusterConfiguration"], **chosen}
    assert tuning.with_quick_keys(cluster).get("encryptionAlgorithm") == expected


@pytest.mark.parametrize(("version", "form"), [("v1.30.0", dict), ("v1.31.4", list)])
def test_a_configs_flag_keeps_out_those_of_ours_that_might_not_suit_it(version, form):
    own = {"leader-elect-renew-deadline": "1s", "kube-api-qps": "5"}
    cluster = patches.merged(documents(version)["ClusterConfiguration"], {"controllerManager": {"extraArgs": own}})
    tuned = tuning.with_quick_controllers(cluster)
    controllers, scheduler = (tuned[part]["extraArgs"] for part in ("controllerManager", "scheduler"))
    assert isinstance(controllers, form)
    assert dict(patches.pairs(controllers)) == {
        "enable-hostpath-provisioner": "true",
        "node-monitor-period": "1s",
        **own,
    }
    assert dict(patches.pairs(scheduler)) == {"leader-elect-retry-period": "1s"}
