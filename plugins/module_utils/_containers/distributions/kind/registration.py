"""Giving a node whose Node was deleted a new one, with what kubeadm gave the first."""

from __future__ import annotations

from ipaddress import ip_address, ip_network

from ...._core.deadline import Deadline, NotYetError, attempt
from ...._kube.api import SYSTEM, Kube, Object
from ...._kube.network_agents import is_from_earlier_node
from ...._kube.nodes import NODES, labels_and_taints_of, registered
from ...._model.labels import CONTROL_PLANE_LABEL, CONTROL_PLANE_TAINT
from ...engine.kube import NodeKube
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from . import kubeadm
from . import node as kind_node
from .bootstrap import EXCLUDED_FROM_BALANCERS, has_workers
from .node import NETWORK_CONFIG

_RANGE_SECONDS = 30
# The kubelet then stops the pod's containers in good order, and starts them in a new sandbox with a new address.
_END_SANDBOXES = """
for uid; do
  filter="labels.\\"io.kubernetes.pod.uid\\"==$uid,labels.\\"io.cri-containerd.kind\\"==sandbox"
  for id in $(ctr -n k8s.io containers list -q "$filter"); do ctr -n k8s.io tasks kill -s KILL "$id" || true; done
done
"""


def register(cluster: Cluster, node: ContainerNode) -> None:
    kind_node.restart_service(cluster.machine(node.name), cluster.deadline)


def complete(cluster: Cluster, node: ContainerNode) -> None:
    """Moves the node's pods into the new Node's range, and gives that kubeadm's labels, annotation and taints."""
    kube, machine, deadline = cluster.api(), cluster.machine(node.name), cluster.deadline
    pods = kube.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{node.name}", deadline)
    kindnet = [pod for pod in pods if pod["metadata"].get("labels", {}).get("k8s-app") == "kindnet"]
    # Another network plugin hands out addresses by its own rules.
    if (kindnet or machine.has(NETWORK_CONFIG, deadline)) and (ranges := _pod_ranges(kube, node.name, deadline)):
        _readdress_pods(kube, machine, ranges, kindnet, deadline)
    current = deadline.poll(lambda: registered(kube, node.name, deadline), f"the Node {node.name}")
    # The next run knows by these pods, or by the lack of kubeadm's annotation, that this step was cut short.
    _delete(kube, [pod for pod in pods if is_from_earlier_node(pod, current)], deadline)
    wanted, outdated = _taints(cluster, kube, node)

    def mark(item: Object) -> None:
        labels, taints = item["metadata"].setdefault("labels", {}), item["spec"].get("taints") or []
        taints = [taint for taint in taints if taint not in outdated]
        if node.is_control_plane and CONTROL_PLANE_LABEL not in labels:
            labels.update({CONTROL_PLANE_LABEL: "", **({EXCLUDED_FROM_BALANCERS: ""} if has_workers(cluster) else {})})
            present = [(taint["key"], taint["effect"]) for taint in taints]
            taints += [taint for taint in wanted if (taint["key"], taint["effect"]) not in present]
        item["spec"]["taints"] = taints
        kubeadm.annotate(item)

    kube.update(f"{NODES}/{node.name}", mark, deadline)


def _pod_ranges(kube: Kube, name: str, deadline: Deadline) -> list[str]:
    """Waits a while for the controller manager to give the Node its ranges. It may be set to give none."""

    def ranges() -> list[str]:
        found: list[str] = registered(kube, name, deadline)["spec"].get("podCIDRs") or []
        if not found:
            raise NotYetError("it has none")
        return found

    return attempt(lambda: deadline.within(_RANGE_SECONDS).poll(ranges, f"the pod range of {name}")) or []


def _readdress_pods(kube: Kube, machine: Machine, ranges: list[str], kindnet: list[Object], deadline: Deadline) -> None:
    """Restarts the pods whose addresses are from the deleted Node's range, which no other node has a route to."""
    config = machine.read(NETWORK_CONFIG, deadline)
    if config and f'"{ranges[0]}"'.encode() not in config:
        # No pod starts without it, and kindnet writes it again only when it starts or sees a change.
        machine.run(["rm", "-f", NETWORK_CONFIG], deadline)
        _delete(kube, kindnet, deadline)

    def is_outside(pod: Object) -> bool:
        address = None if pod["spec"].get("hostNetwork") else pod["status"].get("podIP")
        return bool(address) and not any(ip_address(str(address)) in ip_network(text) for text in ranges)

    pods = kube.items(f"/api/v1/pods?fieldSelector=spec.nodeName%3D{machine.name}", deadline)
    machine.shell(_END_SANDBOXES, deadline, *(pod["metadata"]["uid"] for pod in pods if is_outside(pod)))


def _delete(kube: Kube, pods: list[Object], deadline: Deadline) -> None:
    for metadata in (pod["metadata"] for pod in pods if pod["metadata"]["namespace"] == "kube-system"):
        kube.delete(f"{SYSTEM}/pods/{metadata['name']}?gracePeriodSeconds=0", deadline)


def _taints(cluster: Cluster, kube: NodeKube, node: ContainerNode) -> tuple[list[Object], list[Object]]:
    """Returns the taints that the node would get if it joined now, and those from its join that it has lost since."""
    record, deadline = cluster.record, cluster.deadline
    documents = kind_node.read_config(cluster.machine(node.name), deadline)
    stored = documents.get("InitConfiguration", {}).get("nodeRegistration", {}).get("taints")
    others = [
        labels_and_taints_of(item) for item in kube.items(NODES, deadline) if item["metadata"]["name"] != node.name
    ]
    models = [CONTROL_PLANE_TAINT in other.taints for other in others if CONTROL_PLANE_LABEL in other.labels]
    # Without a list, kubeadm taints a control plane.
    was_tainted = stored is None or any(taint["key"] == CONTROL_PLANE_LABEL for taint in stored)
    tainted = any(models) if models else was_tainted and has_workers(cluster)
    configuration = kind_node.read_config(kube.machine, deadline)["ClusterConfiguration"]
    init = kubeadm.init_configuration(configuration, record, node, cluster.engine.facts, tainted=tainted)
    wanted = init["nodeRegistration"].get("taints") or []
    # The record of an adopted cluster does not say which taints its config file gave.
    return wanted, [taint for taint in stored or () if taint not in wanted and not record.adopted]
