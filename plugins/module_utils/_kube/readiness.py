"""Whether nodes and a cluster are usable.

After a restart the API still says what was true before it. So each piece of evidence must be newer than the
start of the node it is about, going by that node's own clock.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from .._core.deadline import Deadline, in_background
from .._core.times import parse_time
from .._model.labels import CONTROL_PLANE_LABEL
from .._model.node import Role
from .._model.status import Api, KubeNode
from .._model.versions import numbers
from .._model.webhooks import WORKLOADS, FailingWebhook
from .addons import DNS, Addon, deleted_objects
from .api import SYSTEM, SYSTEM_APPS, ApiError, Kube, Object
from .dns.corefile import DNS_PORT
from .leaders import ELECTED, ELECTIONS
from .network_agents import AGENTS, is_from_earlier_node, without_replacement
from .node_leases import LEASES, renewal_times
from .nodes import NODES, labels_and_taints_of
from .pulls import FailedPull, failed_pull, with_pull_failure
from .webhook_backends import CONFIGURATIONS
from .webhooks import failing_webhooks

if TYPE_CHECKING:
    from .dns.client import Server
CRI_SOCKET_ANNOTATION = "kubeadm.alpha.kubernetes.io/cri-socket"
# From this version kubeadm keeps the socket in a file on the node, and removes the annotation when it upgrades one.
FIRST_WITHOUT_CRI_SOCKET = (1, 34)
_PATHS = {
    "nodes": NODES,
    "leases": LEASES,
    "pods": f"{SYSTEM}/pods?labelSelector=k8s-app",
    "endpoints": "/apis/discovery.k8s.io/v1/namespaces/kube-system/endpointslices"
    "?labelSelector=k8s-app%20in%20(kube-dns,coredns)",
    "elections": ELECTIONS,
    "account": "/api/v1/namespaces/default/serviceaccounts/default",
}
# A distribution installs DNS within this time of bootstrapping a cluster.
_INSTALL_SECONDS = 180
_STARTUP_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.cloudprovider.")
_CONTROL_PLANE_LABELS = (
    CONTROL_PLANE_LABEL,
    "node-role.kubernetes.io/master",
    "node.kubernetes.io/microk8s-controlplane",
)


@dataclass(frozen=True)
class Expectations:
    """What a cluster must have to count as ready. The user may have switched off its network or its DNS."""

    network: bool = True
    dns: bool = True
    domain: str = "cluster.local"
    # The DaemonSets that the cluster was given, and cannot do without unless the user has replaced them.
    required_agents: tuple[str, ...] = ()
    # The add-ons whose every object is checked, since a run can create them again.
    addons: tuple[Addon, ...] = ()
    # The control planes, if kubeadm has set up the Nodes. Unlike k3s, it does that only once.
    kubeadm_control_planes: tuple[str, ...] = ()
    # Whether every Node has been given kubeadm's annotation, also at the versions at which kubeadm gives none.
    nodes_annotated: bool = False


@dataclass(frozen=True)
class Start:
    """When a node's machine booted and when its Kubernetes service started, by the node's own clock."""

    machine: float
    service: float


class Readiness:
    """Judges nodes and the cluster by one reading of the API. Make a new one for each poll.

    To keep polling cheap, it reads everything in one batch if the client can, and otherwise only what it is asked
    about.
    """

    def __init__(
        self, kube: Kube, expect: Expectations, starts: Mapping[str, Start] | None, deadline: Deadline
    ) -> None:
        self._kube = kube
        self._expect = expect
        # The start times of the running nodes, or None for a cluster whose machines we cannot see.
        self._starts = starts
        self._deadline = deadline
        self._read: dict[str, Object] = {}
        self._webhooks: tuple[FailingWebhook, ...] | None = None

    def summary(self) -> Api:
        """Returns the status of every Node and of the cluster as a whole."""
        deleted = in_background(lambda: deleted_objects(self._kube, self._expect.addons, self._deadline))
        if self._kube.batches:
            self._read_all(*CONFIGURATIONS)
        else:
            webhooks = in_background(self.webhooks)
            self._read_all()
            webhooks.result()
        nodes = {name: self._describe(node) for name, node in self._named("nodes").items()}
        down = tuple(webhook for webhook in self.webhooks() if not webhook.starting)
        return Api(nodes, self.why_not_usable(), self.missing(), deleted=deleted.result(), webhooks=down)

    def webhooks(self) -> tuple[FailingWebhook, ...]:
        """Returns the admission webhooks that block new workloads because they cannot be called."""
        if self._webhooks is None:
            try:
                configurations: Sequence[Object | None] = [self._read[at] for at in CONFIGURATIONS if at in self._read]
                configurations = configurations or self._kube.get_many(CONFIGURATIONS, self._deadline)
            except ApiError as error:
                if error.reason != "Forbidden":
                    raise
                configurations = []
            boots = None if self._starts is None else {name: start.machine for name, start in self._starts.items()}
            self._webhooks = failing_webhooks(self._kube, configurations, boots, self._deadline)
        return self._webhooks

    def blocking_webhooks(self, names: Sequence[str]) -> list[FailingWebhook]:
        """Returns the webhooks without a backend that keep these nodes from getting a Node or the pods they need."""
        agents = [agent for agent in AGENTS if self._pods_of(agent) or self._agents_without_pods.get(agent)]
        hosts = [{pod["spec"].get("nodeName") for pod in self._pods_of(agent)} for agent in agents]
        lacks_dns = self._expect.dns and not (self._pods_of("kube-dns") or self._pods_of("coredns"))
        if not lacks_dns and all(name in having for having in (self._named("nodes"), *hosts) for name in names):
            return []
        return [webhook for webhook in self.webhooks() if set(webhook.blocks) - {WORKLOADS} and not webhook.starting]

    def blocking_pulls(self, names: Sequence[str], *, dns: bool = True) -> list[FailedPull]:
        """Returns the failed pulls that keep these nodes from being ready or, with `dns`, leave no DNS server."""
        agents = filter(None, (failed_pull(pod) for agent in AGENTS for pod in self._pods_of(agent)))
        found = [pull for pull in agents if pull.node in names and self.why_not_ready(str(pull.node))]
        servers = [failed_pull(pod) for pod in (*self._pods_of("kube-dns"), *self._pods_of("coredns"))]
        # One that starts is enough.
        if dns and self._expect.dns and all(servers) and self._has_network:
            found += filter(None, servers)
        return found

    def single_node(self, name: str) -> KubeNode | None:
        """Returns one Node's status from only that Node and its Lease, which is all that a kubelet may read."""
        for what in ("nodes", "leases"):
            found = self._kube.request_once("GET", f"{_PATHS[what]}/{name}", self._deadline)
            self._read[what] = {"items": [found] if found else []}
        self._read["pods"] = {}
        return next(map(self._describe, self._named("nodes").values()), None)

    def renewals(self) -> dict[str, float]:
        """Returns when each kubelet last renewed its Lease, by its own clock."""
        return renewal_times(self._named("leases").values())

    def why_not_ready(self, name: str) -> str:
        """Returns why a node cannot run pods yet, or an empty string if it can."""
        node = self._named("nodes").get(name)
        if node is None:
            return "its Node has not registered"
        ready: Object = next((c for c in node["status"].get("conditions", ()) if c["type"] == "Ready"), {})
        lacks_network = "NetworkPluginNotReady" in ready.get("message", "")
        if ready.get("status") != "True" and (self._has_network or not lacks_network):
            reason = f"its Node is not Ready ({ready.get('message', 'no status yet').rstrip('.')})"
            agents = (pod for agent in AGENTS if lacks_network for pod in self._pods_of(agent))
            return with_pull_failure(reason, (pod for pod in agents if pod["spec"].get("nodeName") == name))
        if self._starts is not None and name not in self._starts:
            return "it is not running"
        renewed = self._named("leases").get(name, {}).get("spec", {}).get("renewTime")
        if self._starts is not None and (not renewed or parse_time(renewed) < self._starts[name].service):
            return "its kubelet has not renewed its Lease since it started"
        return self._why_no_pods(node) if self._has_network else ""

    def missing(self) -> tuple[str, ...]:
        """Returns the add-ons that the cluster needs, and that have been deleted or scaled to zero."""
        agents = tuple(agent for agent, exists in self._agents_without_pods.items() if not exists)
        without_dns = self._has_network and self._expect.dns and not self._dns_endpoints()
        return (*agents, *([DNS] if without_dns and self._dns_is_switched_off() else []))

    def why_not_usable(self) -> str:
        """Returns why a new workload would not run, as far as waiting may change that."""
        for name, lease in self._named("elections").items():
            if name in ELECTED and self._has_lapsed(lease["spec"]):
                return f"no {name} has renewed its Lease since {lease['spec']['renewTime'][:19]}Z"
        for agent in (agent for agent, exists in self._agents_without_pods.items() if exists):
            return f"{agent} has no pods"
        if self._has_network and self._expect.dns:
            endpoints = self._dns_endpoints()
            if not endpoints and not self._dns_is_switched_off():
                return with_pull_failure(
                    "DNS has no ready endpoint", (*self._pods_of("kube-dns"), *self._pods_of("coredns"))
                )
            if self._starts is not None and not all(map(self._is_current, endpoints)):
                return "DNS still has an endpoint from before a restart"
        if not self._get("account"):
            return "the default ServiceAccount does not exist"
        starting = [webhook.name for webhook in self.webhooks() if webhook.starting]
        return f"the backend of the admission webhook {starting[0]} is still starting" if starting else ""

    def dns_servers(self) -> list[Server]:
        """Returns where every node must get an answer: the Service, and each pod behind it."""
        # A host that only observes would have to compile it.
        from .dns.client import Server

        if not (self._has_network and self._dns_endpoints()):
            return []
        part = next(part for part in self._get("endpoints")["items"] if part.get("endpoints"))
        name = part["metadata"]["labels"]["kubernetes.io/service-name"]
        service = self._kube.request_once("GET", f"{SYSTEM}/services/{name}", self._deadline)
        port = next((entry["port"] for entry in part.get("ports") or () if entry["protocol"] == "UDP"), DNS_PORT)
        pods = [Server(endpoint["addresses"][0], port=port) for endpoint in self._dns_endpoints()]
        return [*([Server(service["spec"]["clusterIP"])] if service else []), *pods]

    def _has_lapsed(self, lease: Object) -> bool:
        """Returns whether a leader's Lease has expired.

        The current time is taken from the kubelets' Leases, if possible from that of the holder's node, which shares
        the holder's clock.
        """
        clocks, holder = self.renewals(), lease.get("holderIdentity", "").rpartition("_")[0].lower()
        now = clocks[holder] if holder in clocks and not self.why_not_ready(holder) else max(clocks.values(), default=0)
        return "renewTime" in lease and parse_time(lease["renewTime"]) + lease.get("leaseDurationSeconds", 0) < now

    @property
    def _has_network(self) -> bool:
        """Whether pods should have a network. False if an agent was deleted, or waits for pods would never end."""
        return self._expect.network and all(self._agents_without_pods.values())

    @cached_property
    def _agents_without_pods(self) -> dict[str, bool]:
        """The required agents that have no pod and no replacement, each with whether its DaemonSet exists."""
        idle = [agent for agent in self._expect.required_agents if not self._pods_of(agent)]
        return without_replacement(self._kube, idle, self._deadline) if idle else {}

    def _pods_of(self, agent: str) -> list[Object]:
        return [pod for pod in self._named("pods").values() if pod["metadata"]["labels"]["k8s-app"] == agent]

    def _dns_endpoints(self) -> list[Object]:
        listed = [
            endpoint for part in self._get("endpoints").get("items") or () for endpoint in part.get("endpoints") or ()
        ]
        ready = [endpoint for endpoint in listed if endpoint["conditions"].get("ready")]
        return [endpoint for endpoint in ready if self._starts is None or endpoint.get("nodeName") in self._starts]

    def _dns_is_switched_off(self) -> bool:
        """Whether CoreDNS is scaled to zero, or its pods or its Service have been deleted."""
        deployment = self._kube.request_once("GET", f"{SYSTEM_APPS}/deployments/coredns", self._deadline)
        if deployment and deployment["spec"]["replicas"] == 0:
            return True
        created = self._get("account").get("metadata", {}).get("creationTimestamp")
        if not created or max(self.renewals().values(), default=0) < parse_time(created) + _INSTALL_SECONDS:
            return False
        has_pods = deployment or self._pods_of("kube-dns") or self._pods_of("coredns")
        if not has_pods or self._get("endpoints").get("items"):
            return not has_pods
        # A Service that has just been created again gets its EndpointSlice a moment later.
        return self._kube.request_once("GET", f"{SYSTEM}/services/kube-dns", self._deadline) is None

    def _why_no_pods(self, node: Object) -> str:
        name = node["metadata"]["name"]
        for taint in node["spec"].get("taints", ()):
            if taint["key"].startswith(_STARTUP_TAINTS):
                return f"it still has the taint {taint['key']}"
        for agent in AGENTS:
            pods = self._pods_of(agent)
            own = [pod for pod in pods if pod["spec"].get("nodeName") == name]
            if pods and not any(map(self._runs_now, own)):
                return with_pull_failure(f"its {agent} pod is not running", own)
        return ""

    def _is_current(self, endpoint: Object) -> bool:
        """Returns whether an endpoint belongs to a pod that runs now and still has that address."""
        pod = self._named("pods").get(endpoint.get("targetRef", {}).get("name"))
        addresses = {entry["ip"] for entry in pod["status"].get("podIPs", ())} if pod else set()
        return pod is not None and self._runs_now(pod) and not addresses.isdisjoint(endpoint["addresses"])

    def _runs_now(self, pod: Object) -> bool:
        """Returns whether all of a pod's containers are ready and have started since their node booted."""
        start = Start(0, 0) if self._starts is None else self._starts.get(pod["spec"].get("nodeName"))
        statuses = pod["status"].get("containerStatuses", ())
        times = [
            status["state"].get("running", {}).get("startedAt") if status["ready"] else None for status in statuses
        ]
        return start is not None and bool(times) and all(time and parse_time(time) >= start.machine for time in times)

    def _describe(self, node: Object) -> KubeNode:
        name, status, current = node["metadata"]["name"], node["status"], labels_and_taints_of(node)
        return KubeNode(
            name=name,
            role=Role.CONTROL_PLANE if any(label in current.labels for label in _CONTROL_PLANE_LABELS) else Role.WORKER,
            address=next((a["address"] for a in status.get("addresses", ()) if a["type"] == "InternalIP"), ""),
            version=status.get("nodeInfo", {}).get("kubeletVersion", ""),
            not_ready=self.why_not_ready(name),
            labels_and_taints=current,
            incomplete=self._is_incomplete(node),
            terminating="deletionTimestamp" in node["metadata"],
        )

    def _is_incomplete(self, node: Object) -> bool:
        """Returns whether a Node lacks what kubeadm gives one, or has pods that were made for an earlier Node."""
        metadata, control_planes = node["metadata"], self._expect.kubeadm_control_planes
        if not control_planes:
            return False
        if metadata["name"] in control_planes and CONTROL_PLANE_LABEL not in metadata.get("labels", {}):
            return True
        version = numbers(node["status"].get("nodeInfo", {}).get("kubeletVersion", ""))
        annotated = self._expect.nodes_annotated or version < FIRST_WITHOUT_CRI_SOCKET
        if annotated and CRI_SOCKET_ANNOTATION not in metadata.get("annotations", {}):
            return True
        pods = [pod for pod in self._named("pods").values() if pod["spec"].get("nodeName") == metadata["name"]]
        return any(is_from_earlier_node(pod, node) for pod in pods)

    def _read_all(self, *paths: str) -> None:
        """Reads what most questions need, and these paths with it."""
        found = self._kube.get_many([*_PATHS.values(), *paths], self._deadline)
        self._read.update({what: content or {} for what, content in zip((*_PATHS, *paths), found)})

    def _get(self, what: str) -> Object:
        if self._kube.batches and not self._read:
            self._read_all()
        if what not in self._read:
            self._read[what] = self._kube.request_once("GET", _PATHS[what], self._deadline) or {}
        return self._read[what]

    def _named(self, what: str) -> dict[Any, Object]:
        return {item["metadata"]["name"]: item for item in self._get(what).get("items") or ()}
