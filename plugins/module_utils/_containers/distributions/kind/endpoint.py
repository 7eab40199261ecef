"""Changing the names by which the API is reached."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from ...._core.deadline import Deadline, in_parallel
from ...._kube.api import SYSTEM, SYSTEM_APPS, Kube, Object
from ...engine.machine import Machine
from ..base import Cluster
from . import kubeadm
from . import node as kind_node
from .addons import point_at_endpoint
from .joining import CLUSTER_CONFIG
from .node import KUBERNETES, PKI

_STAGE = "/run/evenkeel/pki"
_STAGE_CAS = f"""
rm -rf {_STAGE}; mkdir -p {_STAGE}/etcd; cd {PKI}
cp ca.crt ca.key {_STAGE}; cp etcd/ca.crt etcd/ca.key {_STAGE}/etcd
"""
_INSTALL = f"""
for name; do for part in key crt; do cp "{_STAGE}/$name.$part" "{PKI}/$name.$part.new"; done; done
for name; do for part in key crt; do mv "{PKI}/$name.$part.new" "{PKI}/$name.$part"; done; done
rm -rf {_STAGE}
"""
# The lone control plane's kubelet already talks to its own API server, and goes on doing so.
_REPOINT = f"""
cd {KUBERNETES}
edit="s|server: https://.*|server: https://$1|"
if [ "$2" = worker ]; then
  sed -i "$edit" kubelet.conf
  systemctl restart kubelet
fi
for file in admin.conf super-admin.conf; do
  [ ! -e "$file" ] || sed -i "$edit" "$file"
done
"""


def reissue(machine: Machine, names: Sequence[str], configuration: kubeadm.Document, deadline: Deadline) -> None:
    """Issues certificates beside the live ones and swaps them in. The API server and etcd load them by themselves."""
    init = kind_node.read_config(machine, deadline)["InitConfiguration"]
    staged = {**configuration, "certificatesDir": _STAGE}
    machine.shell(_STAGE_CAS, deadline)
    machine.write(f"{_STAGE}/kubeadm.conf", kubeadm.dump([init, staged]), deadline)
    phases = [f"certs {name.replace('/', '-')}" for name in names]
    kind_node.run_phases(machine, phases, deadline, f"{_STAGE}/kubeadm.conf")
    machine.shell(_INSTALL, deadline, *names)


def renew_certificates(cluster: Cluster) -> None:
    """Issues the API servers' certificates again, with the names in the record."""
    _reconfigure(cluster, lambda _configuration: None)


def move_endpoint(cluster: Cluster) -> None:
    """Points a cluster that was created without a load balancer at the one it now has."""
    deadline, endpoint = cluster.deadline, kubeadm.endpoint(cluster.record)
    _reconfigure(cluster, lambda configuration: configuration.update(controlPlaneEndpoint=endpoint))
    kube = cluster.api()
    deadline.poll(lambda: kind_node.check_endpoints(kube.machine, [endpoint], deadline), "the API")
    publish(kube, endpoint, deadline)
    members = cluster.record.members
    in_parallel(lambda node: cluster.machine(node.name).shell(_REPOINT, deadline, endpoint, node.role.value), members)


def publish(kube: Kube, endpoint: str, deadline: Deadline) -> None:
    """Writes the API's endpoint into cluster-info, kube-proxy and kindnet, which each keep a copy of it."""

    def repoint(config_map: Object) -> None:
        for key, text in config_map["data"].items():
            config_map["data"][key] = re.sub(r"server: https://\S+", f"server: https://{endpoint}", text)

    def restart(daemon_set: Object) -> None:
        daemon_set["spec"]["template"]["metadata"].setdefault("annotations", {})["evenkeel.kube/endpoint"] = endpoint

    kube.update("/api/v1/namespaces/kube-public/configmaps/cluster-info", repoint, deadline)
    kube.update(f"{SYSTEM}/configmaps/kube-proxy", repoint, deadline)
    kube.update(f"{SYSTEM_APPS}/daemonsets/kube-proxy", restart, deadline)
    kube.update(f"{SYSTEM_APPS}/daemonsets/kindnet", lambda agent: point_at_endpoint(agent, endpoint), deadline)


def _reconfigure(cluster: Cluster, change: Callable[[kubeadm.Document], None]) -> None:
    """Changes the cluster's configuration where later joins read it and on each control plane."""
    record, deadline = cluster.record, cluster.deadline

    def revise(configuration: kubeadm.Document) -> kubeadm.Document:
        api_server = configuration.setdefault("apiServer", {})
        # An adopted cluster keeps the names that its own tool gave it.
        earlier = api_server.get("certSANs", []) if record.adopted else []
        ours = kubeadm.cluster_configuration(record, configuration["kubernetesVersion"], cluster.engine.facts)
        api_server["certSANs"] = list(dict.fromkeys([*earlier, *ours["apiServer"]["certSANs"]]))
        change(configuration)
        return configuration

    def revise_stored(config_map: Object) -> None:
        stored = kubeadm.load(config_map["data"]["ClusterConfiguration"])["ClusterConfiguration"]
        config_map["data"]["ClusterConfiguration"] = kubeadm.dump([revise(stored)]).decode()

    cluster.api().update(CLUSTER_CONFIG, revise_stored, deadline)
    for node in record.control_plane_members:
        machine = cluster.machine(node.name)
        documents = kind_node.read_config(machine, deadline)
        reissue(machine, ["apiserver"], revise(documents["ClusterConfiguration"]), deadline)
        kind_node.write_config(machine, list(documents.values()), deadline)
