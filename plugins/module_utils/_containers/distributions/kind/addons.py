"""What a cluster runs besides its control plane: kubeadm's add-ons, and the image's network and storage."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping

from ...._core.commands import CommandError
from ...._core.deadline import Deadline, NotYetError
from ...._core.errors import KubeError
from ...._core.yaml_reader import load_documents
from ...._kube.addons import DNS, KINDNET, Addon
from ...._kube.api import SYSTEM_APPS, Kube, Object
from ...._kube.dns.coredns import CoreDns, with_reload_interval
from ...._model.versions import numbers
from ...engine.machine import Machine
from ..base import Cluster
from . import kubeadm, patches
from . import node as kind_node

_DNS_PODS = "labelSelector=k8s-app%3Dkube-dns"
_RELOAD_INTERVAL = "2s 1s"
_FIRST_TO_PRINT_MANIFESTS = (1, 25)
_PROXY_CONFIGURATION = "KubeProxyConfiguration"


def install_dns(cluster: Cluster, machine: Machine, add_host_records: Callable[[Kube], object]) -> None:
    """Installs CoreDNS. It runs before the network exists, so that the first pods start with the host records."""
    kube, deadline = kind_node.kube(machine), cluster.deadline
    kind_node.run_phases(machine, ["addon coredns"], deadline, alone=False)
    kube.update(f"{SYSTEM_APPS}/deployments/coredns", _probe_every_second, deadline)
    # A rolling update would start one of the old pods too. The Deployment brings back only the new ones.
    kube.delete(f"{SYSTEM_APPS}/replicasets?{_DNS_PODS}", deadline)
    CoreDns(kube).reload_every(_RELOAD_INTERVAL, deadline)
    add_host_records(kube)


def _probe_every_second(deployment: Object) -> None:
    """Shortens the period of CoreDNS's readiness probe, the first of which it misses at every start.

    It may still fail for 30 s before it counts as not ready.
    """
    probe = deployment["spec"]["template"]["spec"]["containers"][0].get("readinessProbe", {})
    if probe and (probe.get("periodSeconds", 10), probe.get("failureThreshold", 3)) == (10, 3):
        probe.update(periodSeconds=1, failureThreshold=30)


def apply_storage(cluster: Cluster, machine: Machine) -> None:
    storage = machine.read("/kind/manifests/default-storage.yaml", cluster.deadline)
    if storage:
        _apply(machine, storage, cluster.deadline)


def apply_network(cluster: Cluster, machine: Machine, pod_subnet: str, endpoint: str) -> None:
    if cluster.record.config.cluster.get("disableDefaultCNI"):
        return
    documents = _network_manifest(cluster, machine, pod_subnet, endpoint)
    _apply(machine, json.dumps({"apiVersion": "v1", "kind": "List", "items": documents}).encode(), cluster.deadline)


def manifest(cluster: Cluster, machine: Machine, addon: Addon) -> list[Object]:
    """Returns an add-on's objects as a new cluster gets them. kubeadm's own phase would overwrite those that exist."""
    deadline, documents = cluster.deadline, kind_node.read_config(machine, cluster.deadline)
    configuration, version = documents["ClusterConfiguration"], kind_node.version(machine, deadline)
    if addon.name == KINDNET.name:
        pod_subnet, endpoint = configuration["networking"]["podSubnet"], configuration["controlPlaneEndpoint"]
        return _network_manifest(cluster, machine, pod_subnet, endpoint)
    if numbers(version) < _FIRST_TO_PRINT_MANIFESTS:
        return []
    if addon.name == DNS:
        return _dns_manifest(cluster, machine, configuration, version)
    return _proxy_manifest(cluster, machine, documents, version)


def _dns_manifest(cluster: Cluster, machine: Machine, configuration: Object, version: str) -> list[Object]:
    networking, image = configuration["networking"], configuration.get("dns") or {}
    flags = {
        "image-repository": configuration.get("imageRepository"),
        "kubernetes-version": version,
        "service-cidr": networking.get("serviceSubnet"),
        "service-dns-domain": networking.get("dnsDomain"),
    }
    objects = _printed(machine, "coredns", flags, cluster.deadline)
    data, container = objects["ConfigMap"]["data"], objects["Deployment"]["spec"]["template"]["spec"]["containers"][0]
    data["Corefile"] = with_reload_interval(data["Corefile"], _RELOAD_INTERVAL)
    repository, _slash, tag = container["image"].rpartition("/coredns:")
    container["image"] = f"{image.get('imageRepository', repository)}/coredns:{image.get('imageTag', tag)}"
    _probe_every_second(objects["Deployment"])
    return list(objects.values())


def _proxy_manifest(cluster: Cluster, machine: Machine, documents: dict[str, Object], version: str) -> list[Object]:
    configuration = documents["ClusterConfiguration"]
    flags = {
        "image-repository": configuration.get("imageRepository"),
        "kubernetes-version": version,
        "apiserver-advertise-address": patches.at(documents, "InitConfiguration.localAPIEndpoint.advertiseAddress"),
        "control-plane-endpoint": configuration.get("controlPlaneEndpoint"),
    }
    objects = _printed(machine, "kube-proxy", flags, cluster.deadline)
    # The defaults do not work in a container, and a control plane that joined has no settings of kube-proxy.
    recorded = kubeadm.component_configurations(version, cluster.engine.facts, cluster.record)
    settings = next((item for item in (*documents.values(), *recorded) if item.get("kind") == _PROXY_CONFIGURATION), {})
    data = objects["ConfigMap"]["data"]
    defaults = kubeadm.load(data["config.conf"])[_PROXY_CONFIGURATION]
    # As a flag, kubeadm would check it against the default size of a node's range.
    defaults["clusterCIDR"] = configuration["networking"].get("podSubnet", "")
    data["config.conf"] = kubeadm.dump([patches.merged(defaults, settings)]).decode()
    return list(objects.values())


def _printed(machine: Machine, phase: str, flags: Mapping[str, object], deadline: Deadline) -> dict[str, Object]:
    """Returns by kind the objects that kubeadm would create. Most releases refuse to print them from a config file."""
    given = [f"--{flag}={value}" for flag, value in flags.items() if value]
    done = machine.run(["kubeadm", "init", "phase", "addon", phase, "--print-manifest", *given], deadline)
    return kubeadm.load(done.text)


def _network_manifest(cluster: Cluster, machine: Machine, pod_subnet: str, endpoint: str) -> list[Object]:
    network = machine.read("/kind/manifests/default-cni.yaml", cluster.deadline)
    if network is None:
        raise KubeError(f"The image {cluster.record.image} has no /kind/manifests/default-cni.yaml.")
    text = re.sub(r"\{\{\s*\.PodSubnet\s*\}\}", pod_subnet, network.decode())
    documents = load_documents(text, "The image's default-cni.yaml", unique_keys=False)
    for document in documents:
        # The image's way of asking to be told the endpoint.
        if document["kind"] == "DaemonSet" and "would you kindly patch this file" in text:
            point_at_endpoint(document, endpoint)
    return list(documents)


def point_at_endpoint(daemon_set: Object, endpoint: str) -> None:
    """Tells kindnet's DaemonSet where the API is."""
    container = daemon_set["spec"]["template"]["spec"]["containers"][0]
    others = [entry for entry in container.get("env") or () if entry["name"] != "CONTROL_PLANE_ENDPOINT"]
    container["env"] = [*others, {"name": "CONTROL_PLANE_ENDPOINT", "value": endpoint}]


def _apply(machine: Machine, content: bytes, deadline: Deadline) -> None:
    def apply() -> None:
        try:
            machine.run([*kind_node.kube(machine).kubectl, "apply", "--validate=false", "-f", "-"], deadline, content)
        except CommandError as error:
            if re.search("is invalid|error parsing|no matches for kind", str(error)):
                raise
            raise NotYetError(str(error)) from error

    deadline.poll(apply, "the API to take the image's manifests")
