"""The manifests from which deleted add-ons are restored have the cluster's settings."""

from __future__ import annotations

from unittest.mock import Mock

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import addons, kubeadm
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.addons import COREDNS, KUBE_PROXY_ADDON
from support.observations import healthy

PROXY = [{"kind": "ConfigMap", "data": {"config.conf": "{kind: KubeProxyConfiguration, conntrack: {min: 7}}"}}]
CONTAINER = {"image": "registry.k8s.io/coredns/coredns:v1.11.3", "readinessProbe": {"httpGet": {}}}
DNS = [
    {"kind": "ConfigMap", "data": {"Corefile": ".:53 {\n    reload\n}\n"}},
    {"kind": "Deployment", "spec": {"template": {"spec": {"containers": [CONTAINER]}}}},
]


def manifest(monkeypatch, addon, printed, version="v1.31.4", **settings):
    """Returns the objects by kind, and kubeadm's arguments. The node has the configuration of one that joined."""
    record = healthy().record
    configuration = {**kubeadm.cluster_configuration(record, version, EngineFacts()), **settings}
    monkeypatch.setattr(addons.kind_node, "read_config", lambda *_where: {"ClusterConfiguration": configuration})
    monkeypatch.setattr(addons.kind_node, "version", lambda *_where: version)
    run = Mock(return_value=Mock(text=kubeadm.dump(printed).decode()))
    objects = addons.manifest(Mock(record=record, engine=Mock(facts=EngineFacts())), Mock(run=run), addon)
    return {item["kind"]: item for item in objects}, run.call_args and run.call_args.args[0]


def test_kube_proxy_gets_the_settings_that_a_container_needs(monkeypatch):
    objects, argv = manifest(monkeypatch, KUBE_PROXY_ADDON, PROXY)
    settings = kubeadm.load(objects["ConfigMap"]["data"]["config.conf"])["KubeProxyConfiguration"]
    assert (settings["conntrack"], settings["clusterCIDR"]) == ({"min": 7, "maxPerCore": 0}, kubeadm.POD_SUBNET)
    assert f"--control-plane-endpoint={kubeadm.endpoint(healthy().record)}" in argv


def test_coredns_gets_the_configured_image_and_what_we_tune(monkeypatch):
    objects, argv = manifest(monkeypatch, COREDNS, DNS, dns={"imageRepository": "mirror.test/dns"})
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["readinessProbe"]["periodSeconds"]) == ("mirror.test/dns/coredns:v1.11.3", 1)
    assert "reload 2s 1s" in objects["ConfigMap"]["data"]["Corefile"]
    # kubeadm refuses --config beside --print-manifest.
    assert [word for word in argv if word.startswith(("--config", "--service"))] == ["--service-cidr=10.96.0.0/16"]


def test_an_old_kubeadm_is_not_asked(monkeypatch):
    assert manifest(monkeypatch, COREDNS, DNS, "v1.24.17") == ({}, None)
