"""What a kind node's programs do, and what kubeadm does on one."""

from __future__ import annotations

import json
import re
from urllib.parse import urlsplit

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.programs import STATIC_PODS
from support.simulation.containers.engine import timestamp
from support.simulation.containers.servers import api_reply, etcd_members, etcd_reply
from support.simulation.containers.world import (
    CONTROL_PLANE,
    NAME,
    SUCCESS,
    WORKER,
    ContainerWorld,
    admin_kubeconfig,
    failure,
    output,
)
from support.simulation.truth import Replica, Store

_CA = "/etc/kubernetes/pki/ca.crt"
# Holds the CA that the kubelet trusts.
_KUBELET_CONFIG = "/etc/kubernetes/kubelet.conf"
_ETCD_MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"
_ETCD_POD = json.dumps({"kind": "Pod", "spec": {"containers": [{"command": ["etcd"]}]}}).encode()
_BOOTSTRAPPED = "/var/lib/evenkeel/founded"
_VERSION = "/kind/version"
_SNAPSHOT_FILE = "etcd.db"


class KindWorld(ContainerWorld):
    """A node's processes are "kubelet", "pods", which outlive it, and "detours" to members that have moved."""

    distribution = "kind"
    balancer_name = f"{NAME}-external-load-balancer"
    image_entrypoint = "/usr/local/bin/entrypoint"
    role_label = "io.x-k8s.kind.role"
    roles = {"control-plane": CONTROL_PLANE, "worker": WORKER}  # noqa: RUF012 - never changed
    data_folder = "/var"
    record_file = "/var/lib/evenkeel/record.json"

    def adopt(self, control_planes, workers, datastore, *, pinnable):
        """Makes a running cluster as kind does."""
        counts = {"control-plane": control_planes, "worker": workers, "external-load-balancer": 1}
        configs = {
            f"{NAME}-{role}{index + 1 if index else ''}": {
                "Labels": {"io.x-k8s.kind.cluster": NAME, self.role_label: role}
            }
            for role, count in counts.items()
            for index in range(count)
        }
        self.add_other_tools_cluster("kind", configs, datastore, pinnable=pinnable)
        for node in self.nodes().values():
            self.configure(node, self.cluster.ca)
            self.start_kubelet(node)
        self.settle()

    def image_files(self, image):
        return {_VERSION: image.rpartition(":")[2].encode()}

    def version_of(self, node):
        return node.read(_VERSION).decode()

    def configure(self, node, ca):
        """Gives a node the files with which it belongs to the cluster of that CA."""
        node.write(_CA, ca.encode())
        node.write(_KUBELET_CONFIG, ca.encode())
        if self.role_of(node) == CONTROL_PLANE:
            node.write(_ETCD_MANIFEST, _ETCD_POD)
            node.write("/etc/kubernetes/admin.conf", admin_kubeconfig(ca))

    # What runs

    def node_booted(self, node):
        self.start_kubelet(node)

    def start_kubelet(self, node):
        if not node.read(_KUBELET_CONFIG):
            return
        old = self.replica_of(node)
        if old and "pods" not in node.processes and b"--force-new-cluster" in (node.read(_ETCD_MANIFEST) or b""):
            replica = self.new_replica("etcd", node.name, node.address, ca=old.store.ca, source=old)
            self.set_replica(node, replica)
            self.replace_cluster(replica.store)
        node.processes |= {"kubelet", "pods"}

    def member_runs(self, node):
        replica = self.replica_of(node)
        return "pods" in node.processes and replica and not replica.tombstone and node.read(_ETCD_MANIFEST)

    def reaches_peers(self, node, replica):
        return len(replica.store.members) == 1 or "detours" in node.processes or super().reaches_peers(node, replica)

    def store_of_kubelet(self, node, apis):
        if "kubelet" not in node.processes:
            return None
        stores = self.behind_balancer(apis) if self.role_of(node) == WORKER else [apis.get(node.name)]
        return next((s for s in stores if s and s.ca.encode() == node.read(_KUBELET_CONFIG)), None)

    def advance_node(self, node):
        return bool(self.member_runs(node)) and self.advance_member(node.name, self.replica_of(node), promotes=False)

    # Commands

    def node_command(self, node, argv, stdin):
        if argv[0] == "curl":
            return self._ask_etcd(node, next(urlsplit(word).path for word in argv if "://" in word), stdin)
        if "--write-out" in argv:
            return self._ask_api(node, argv, stdin)
        if argv[0] in ("conntrack", "journalctl"):
            return SUCCESS
        return self._script(node, argv[2]) if argv[0] == "sh" else None

    def _script(self, node, script):
        """Tells the product's scripts apart by a phrase of each."""
        if "/var/log/containers" in script and "systemctl show" in script:
            state = "active" if "kubelet" in node.processes else "inactive"
            pods = STATIC_PODS if "pods" in node.processes and self.role_of(node) == CONTROL_PLANE else ()
            runs = "".join(f"== running /kube-system_{name}_0/{name}/0.log 0 0\n" for name in pods)
            return output(f"Id=kubelet.service\nActiveState={state}\n\n{runs}== end\n")
        if "systemctl show" in script:
            state = "working" if "kubelet" in node.processes else "degraded"
            return output(f"{state}\nExecMainStartTimestamp={timestamp(node.started_at).replace('T', ' ')}")
        if re.search("containerd.sock|journalctl|until curl", script):
            return SUCCESS
        if "systemctl stop kubelet" in script and "systemctl start kubelet" not in script:
            node.processes -= {"kubelet", "pods"} if "tasks kill" in script else {"kubelet"}
            if f"rm -f {_ETCD_MANIFEST}" in script:
                node.delete(_ETCD_MANIFEST)
            self.effect(f"{node.name} stops its kubelet{'' if 'pods' in node.processes else ' and pods'}")
        elif re.search("systemctl (re)?start kubelet", script):
            self.start_kubelet(node)
            self.effect(f"{node.name} starts its kubelet")
        else:
            return None
        return SUCCESS

    def _ask_etcd(self, node, path, stdin):
        if not self.member_runs(node):
            return failure("curl: (7) Failed to connect")
        if path == "/metrics":
            return output(f"etcd_server_proposals_committed_total {self.replica_of(node).writes}")
        if path == "/members":
            return output(json.dumps(etcd_members(self, node)))
        return output(etcd_reply(self, node, path, json.loads(stdin)))

    def _ask_api(self, node, argv, stdin):
        store = self.apis().get(node.name)
        if store is None:
            return failure("curl: (7) Failed to connect")
        method = argv[argv.index("--request") + 1] if "--request" in argv else "GET"
        ending, *urls = argv[argv.index("--write-out") + 1 :]
        replies = [api_reply(self, store, method, urlsplit(url).path, stdin) for url in urls]
        return output(
            "".join(
                json.dumps(r or {}) + ending.replace("%{http_code}", "404" if r is None else "200") for r in replies
            )
        )

    # Faults

    def wipe(self, name):
        """Not a first control plane before the cluster has been made: nothing could tell that it has lost data."""
        if not (self.role_of(self.containers[name]) == CONTROL_PLANE and self.replicas() and self.is_half_made()):
            super().wipe(name)


class Kubeadm:
    """Stands in for the methods of kind's Distribution and Maintenance that run kubeadm, under the same names."""

    def __init__(self, world):
        self._world = world
        # By wave, the store that the control planes of a restore make up.
        self._restored = {}

    def create_ca(self, _cluster, node):
        container = self._running(node.name)
        if not container.read(_CA):
            container.write(_CA, f"ca-{next(self._world.numbers)}".encode())
            self._world.effect(f"{node.name} has a new CA")

    def bootstrap_node(self, cluster, node):
        """The manifests of the first control planes list them all, so those that start make up one store."""
        world, container = self._world, self._running(node.name)
        if container.read(_BOOTSTRAPPED):
            return
        first = [other for other in cluster.record.nodes if other.phase.value == "founding"]
        ca = (self._running(first[0].name).read(_CA) or b"").decode()
        if world.cluster is None or world.cluster.ca != ca:
            world.bootstrap(self._store_of(first, Store("etcd", ca)))
        number = next(
            (number for number, membership in world.cluster.members.items() if membership.node == node.name), 0
        )
        world.set_replica(
            container, world.replica_of(container) or Replica(world.cluster, number, world.cluster.members)
        )
        world.configure(container, ca)
        world.start_kubelet(container)
        world.effect(f"{node.name} starts its kubelet")
        self._running(node.name).write(_BOOTSTRAPPED, b"yes")
        world.effect(f"{node.name} is bootstrapped")

    def finish(self, cluster, node):
        self._await_registration(cluster, node)

    def join(self, cluster, node):
        world = self._world
        store = world.apis()[cluster.api(avoid=node.name).machine.name]
        container = self._running(node.name)
        container.processes -= {"kubelet", "pods"}
        container.delete(_CA, _KUBELET_CONFIG, _ETCD_MANIFEST)
        world.set_replica(container, None)
        world.effect(f"{node.name} is reset")
        self._await(cluster, node, lambda: world.behind_balancer(world.apis()), "the API behind the balancer")
        world.configure(container, store.ca)
        world.start_kubelet(container)
        world.effect(f"{node.name} starts its kubelet")
        if node.is_control_plane:
            self._await(cluster, node, lambda: world.takes_learner(store, container.address), "etcd to add a learner")
            world.add_member(store, container)
            world.effect(f"{node.name} is a learner")
            self._await(cluster, node, lambda: node.name in world.serving(), "the learner")
            store.set_member(world.replica_of(container).number, voter=True)
            world.effect(f"{node.name} is a voter")
        self._await_registration(cluster, node)

    def repair_addresses(self, cluster):
        world, etcd = self._world, cluster.etcd()
        members = self._members(cluster)
        for node in members:
            self._await(cluster, node, lambda node=node: world.member_runs(self._running(node.name)), "etcd")
            self._running(node.name).processes.add("detours")
            world.effect(f"{node.name} has detours")
        for node in members:
            self._await(cluster, node, lambda: etcd.observe(cluster.deadline).quorum, "etcd's quorum")
            if member := etcd.observe(cluster.deadline).member_of(node):
                etcd.update(member.id, [f"https://{node.address}:2380"], cluster.deadline)

    def capture(self, _cluster, node, folder):
        replica = self._world.replica_of(self._running(node.name))
        (folder / _SNAPSHOT_FILE).write_bytes(self._world.save_snapshot(replica))

    def prepare(self, cluster, node, folder):
        if node.is_control_plane:
            self.restore_keys(cluster, node, folder)

    def restore(self, cluster, node, folder, _revisions_since):
        world, container = self._world, self._running(node.name)
        source, members = world.snapshots[(folder / _SNAPSHOT_FILE).read_bytes()], self._members(cluster)
        for member in members:
            self.check_restorable(cluster, member)
        if world.wave_number not in self._restored:
            store = Store("etcd", source.store.ca, nodes=source.nodes, writes=source.writes)
            self._restored[world.wave_number] = self._store_of(members, store)
            world.replace_cluster(store)
        store = self._restored[world.wave_number]
        replica = Replica(
            store, next(number for number, membership in store.members.items() if membership.node == node.name)
        )
        replica.catch_up()
        world.set_replica(container, replica)
        world.effect(f"{node.name} has the snapshot's data")

    def restore_keys(self, _cluster, node, folder):
        source = self._world.snapshots[(folder / _SNAPSHOT_FILE).read_bytes()]
        self._world.configure(self._running(node.name), source.store.ca)
        self._world.effect(f"{node.name} has new certificates")

    def resume(self, _cluster, node, _folder, _source):
        self._world.start_kubelet(self._running(node.name))
        self._world.effect(f"{node.name} starts its kubelet")

    def await_service_rules(self, _cluster, node):
        self._running(node.name)

    def check_restorable(self, _cluster, node):
        container = self._world.containers.get(node.name)
        if container is None or not container.read(_ETCD_MANIFEST):
            raise KubeError(f"{node.name} has no {_ETCD_MANIFEST}.")

    def upgrade(self, cluster, node):
        world = self._world
        cluster.api()
        container = self._running(node.name)
        if node.is_control_plane:
            container.processes.discard("pods")
            try:
                world.effect(f"{node.name} restarts its static pods")
            finally:
                # The kubelet does that, also after the run has been killed.
                if "kubelet" in container.processes:
                    container.processes.add("pods")
        self._running(node.name).write(_VERSION, cluster.record.upgrading_to.rpartition(":")[2].encode())
        world.start_kubelet(container)
        world.effect(f"{node.name} has a new kubelet")

    def _store_of(self, nodes, store):
        for node in nodes:
            store.set_member(next(self._world.numbers), address=node.address, node=node.name, voter=True)
        return store

    def _members(self, cluster):
        return [node for node in cluster.record.control_planes if node.phase.value == "member"]

    def _running(self, name):
        container = self._world.containers.get(name)
        if container is None or not container.running:
            raise KubeError(f"The container {name} is gone or stopped.")
        return container

    def _await(self, cluster, node, condition, what):
        def check():
            self._running(node.name)
            if not condition():
                raise NotYetError("not yet")

        cluster.deadline.poll(check, what)

    def _await_registration(self, cluster, node):
        def registered():
            store = self._world.kubelets().get(node.name)
            return store and node.name in store.nodes

        self._await(cluster, node, registered, f"the Node {node.name}")
