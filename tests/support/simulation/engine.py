"""A simulated container engine with one cluster: its machines, their faults, and what observing them gives."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import islice

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import balancer_layout as layout
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import (
    Container,
    Damage,
    EngineFacts,
    Observed,
    Power,
    Surroundings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import ContainerNode, Record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import healing
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import refusal
from ansible_collections.evenkeel.kube.plugins.module_utils._core.ports import API_PORT
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import SQLITE, Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.simulation.seeing import api_of
from support.simulation.truth import Registration, Replica, World

NAME = "demo"
SUBNET = "172.30.0.0/24"
BINDING = Port(20001, API_PORT, address="127.0.0.1")
FAULTS = ("kill", "delete", "wipe", "lose_data", "expel", "restart_engine", "prune")


def image_of(minor):
    return f"node:v1.{minor}.0"


@dataclass
class Data:
    """The volume with the datastore and the persistent volumes."""

    replica: Replica | None = None
    record: Record | None = None
    # kind: its part of the founding is done.
    founded: bool = False


@dataclass
class Identity:
    """The volume with what tells a node which cluster it belongs to."""

    # None while Kubernetes has nothing to start with.
    authority: str | None = None
    record: Record | None = None
    # kind: the authority whose keys it has.
    keys: str | None = None
    # k3s: cluster-init, and the entrypoint's files.
    founds: bool = False
    held: bool = False
    joined: bool = False


@dataclass
class Box:
    role: Role | None
    image: str
    # None once it has left the network.
    network: str | None
    address: str
    pinned: bool = True
    ours: bool = True
    running: bool = False
    started_at: int = 0
    # Until its next start. kind: the kubelet is stopped; its pods are too; it reaches members that have moved.
    kubelet_off: bool = False
    pods_off: bool = False
    detours: bool = False
    # The balancer's files.
    record: Record | None = None
    layout: str = ""
    backends: list[str] = field(default_factory=list)


class Engine(World):
    def __init__(self, capabilities):
        super().__init__()
        self.capabilities, self.k3s = capabilities, capabilities.name == "k3s"
        self.balancer = capabilities.balancer_name.format(cluster=NAME)
        self.boxes, self.data, self.identities = {}, {}, {}
        self.networks, self.our_networks = {}, set()
        self.pinnable = False
        # Nodes that the user has asked to remove.
        self.dismissed = set()

    def adopt(self, control_planes, workers, datastore, *, pinnable):
        """A cluster as kind or k3d makes it, on addresses that the engine has handed out."""
        network = self.capabilities.network_name.format(cluster=NAME) if self.k3s else "kind"
        self.networks[network], self.pinnable = "172.18.0.0/24", pinnable
        counts = {Role.CONTROL_PLANE: control_planes, Role.WORKER: workers}
        roles = {n: role for role in Role for n in islice(self.capabilities.numbered_names(NAME, role), counts[role])}
        for place, (name, role) in enumerate({**roles, self.balancer: None}.items(), 2):
            box = Box(role, image_of(30), network, f"172.18.0.{place}", pinned=False, ours=False, running=True)
            self.boxes[name] = box
            if role is None:
                continue
            self.data[name] = Data()
            if self.cluster is None:
                self.data[name].replica = self.new_replica(datastore, name, box.address)
                self.found(self.data[name].replica.store)
            elif role is Role.CONTROL_PLANE:
                self.data[name].replica = Replica(self.cluster, next(self.numbers))
                self.cluster.seat(self.data[name].replica.number, address=box.address, node=name, voter=True)
            self.identities[name] = Identity(self.cluster.authority, keys=self.cluster.authority, joined=True)
        self.settle()

    # What works

    def replicas(self):
        return {name: data.replica for name, data in self.data.items() if data.replica}

    def service_runs(self, name):
        box = self.boxes.get(name)
        if box is None or not box.running:
            return False
        identity, replica = self.identities[name], self.data[name].replica
        if identity.authority is None or box.kubelet_off or identity.held:
            return False
        lost = identity.joined and replica is None
        return not (self.k3s and box.role is Role.CONTROL_PLANE and (lost or (replica and replica.tombstone)))

    def member_runs(self, name):
        """kind's etcd is a pod, which outlives its kubelet."""
        box, replica = self.boxes.get(name), self.data[name].replica if name in self.data else None
        if box is None or replica is None or replica.tombstone:
            return False
        configured = self.identities[name].authority is not None
        return self.service_runs(name) if self.k3s else box.running and configured and not box.pods_off

    def connected(self):
        def in_place(box, replica):
            seats = replica.store.seats
            alone = replica.store.kind == SQLITE or (len(seats) == 1 and not self.k3s)
            return alone or box.detours or replica.number not in seats or seats[replica.number].address == box.address

        return {n: r for n, r in self.replicas().items() if self.member_runs(n) and in_place(self.boxes[n], r)}

    def behind_balancer(self, apis=None):
        balancer = self.boxes.get(self.balancer)
        if balancer is None or not balancer.running:
            return []
        # Another tool's balancer finds its nodes by name.
        return [
            s
            for name, s in (apis or self.apis()).items()
            if not balancer.ours or self.boxes[name].address in balancer.backends
        ]

    def kubelets(self, serving=None):
        """The store that each working kubelet reports to."""
        apis = self.apis(serving)
        behind = self.behind_balancer(apis)
        found = {}
        for name, box in self.boxes.items():
            if box.role and self.service_runs(name):
                stores = behind if box.role is Role.WORKER else [apis[name]] if name in apis else []
                trusted = (s for s in stores if s.authority == self.identities[name].authority)
                found.update((name, store) for store in trusted)
        return found

    def is_handed_over(self):
        return self.cluster.writes or not self.is_half_made()

    def is_half_made(self):
        return any(record.in_phase(Phase.FOUNDING) for record in self.records(self.boxes))

    def stir(self, serving):
        changed = False
        for name, box in self.boxes.items():
            if box.role is Role.CONTROL_PLANE and self.service_runs(name):
                changed |= self._stir_member(name, box)
        for name, store in self.kubelets(None if changed else serving).items():
            box, known = self.boxes[name], store.nodes.get(name)
            node = Registration(box.address, box.role is Role.CONTROL_PLANE, box.image, bool(known and known.cordoned))
            if node != known:
                store.nodes, changed = {**store.nodes, name: node}, True
        return changed

    def _stir_member(self, name, box):
        data, identity = self.data[name], self.identities[name]
        replica = data.replica
        if replica is None and identity.founds:
            data.replica = self.new_replica("etcd", name, box.address, authority=identity.authority)
            self.found(data.replica.store)
            return True
        if replica is None:
            return self.k3s and self._add_itself(name)
        store = replica.store
        if store.kind == SQLITE and identity.founds:
            store.kind = "etcd"
            store.seat(replica.number, address=box.address)
            return True
        return self.settle_in(name, replica, promotes=self.k3s)

    def _add_itself(self, name):
        store = next((s for s in self.behind_balancer() if s.authority == self.identities[name].authority), None)
        if not (store and self.takes_learner(store, self.boxes[name].address)):
            return False
        self.add_learner(store, name)
        return True

    def add_learner(self, store, name):
        self.data[name].replica = Replica(store, next(self.numbers))
        store.seat(self.data[name].replica.number, address=self.boxes[name].address)

    def surviving_voters(self):
        """Not those whose container is gone and whose replacement has been decided on."""
        records = self.records(self.boxes)[-1:]
        replaced = {node.name for record in records for node in record.in_phase(Phase.JOINING, Phase.LEAVING)}
        return {name: r for name, r in super().surviving_voters().items() if name in self.boxes or name not in replaced}

    def check_recovery(self, chosen):
        """Rebuilding the datastore gives up every write that the chosen member lacks."""
        if not self.majority_is_lost():
            self.violated("no data removed unasked", "the datastore is rebuilt while a majority has its data")
        if self.data[chosen].replica.writes < max(
            (replica.writes for replica in self.surviving_voters().values()), default=0
        ):
            self.violated("no data removed unasked", f"another voter has writes that {chosen} lacks")

    # The engine

    def start(self, name):
        box = self.boxes[name]
        if not box.running:
            if not box.pinned:
                taken = {other.address for other in self.boxes.values() if other.running or other.pinned}
                box.address = next(a for a in (f"172.18.0.{place}" for place in range(2, 99)) if a not in taken)
            box.running, box.started_at = True, self.now
            box.kubelet_off = box.pods_off = box.detours = False

    def record_holder(self, name):
        return self.boxes[name] if name == self.balancer else (self.identities if self.k3s else self.data).get(name)

    def records(self, names):
        """The oldest first."""
        held = (holder.record for holder in map(self.record_holder, names) if holder and holder.record)
        return sorted(held, key=lambda record: record.generation)

    # Faults

    def victims(self):
        return sorted(self.boxes)

    def kill(self, name):
        self.boxes[name].running = False

    def delete(self, name):
        """The container goes. Another tool's takes its volumes along."""
        if not self.boxes.pop(name).ours:
            self._lose_volumes(name)

    def wipe(self, name):
        """kind's founders cannot lose their data before the cluster is made: nothing could tell that they have."""
        if self.boxes[name].role is Role.CONTROL_PLANE and not self.k3s and self.replicas() and self.is_half_made():
            return
        del self.boxes[name]
        self._lose_volumes(name)

    def _lose_volumes(self, name):
        self.data.pop(name, None)
        self.identities.pop(name, None)
        self.claims.discard(name)

    def lose_data(self, name):
        """Only k3s has a guard that shows this, and only in a node that we have started, in a cluster that is made."""
        guarded = self.k3s and name in self.data and self.boxes[name].ours and self.identities[name].joined
        if guarded and not self.is_half_made():
            self.data[name].replica = None

    def expel(self, name):
        """Not from another tool's cluster, where pinning addresses waits for every control plane's member."""
        if self.boxes[name].ours:
            super().expel(name)

    def restart_engine(self, first):
        """Containers come back in another order, and those that are not pinned on other addresses."""
        names = [name for name in self.victims() if self.boxes[name].running]
        for name in names:
            self.kill(name)
        for name in sorted(names, key=lambda name: name < first):
            self.start(name)

    def prune(self, _name):
        """A network is pruned while nothing on it runs."""
        for box in self.boxes.values():
            box.running = False
        if all(box.pinned for box in self.boxes.values()):
            self.networks = {name: subnet for name, subnet in self.networks.items() if name not in self.our_networks}
            self.our_networks = set()

    # Observing, as _runs/discovery.py, _runs/observing.py and Etcd.observe do

    def observe(self, *, reattach=False, leaving=lambda _record: ()):
        record = self.record(reattach=reattach)
        balancer = self.boxes.get(self.balancer)
        observed = Observed(
            engine=EngineFacts(now=self.now),
            record=record,
            containers={name: self._container(name, box) for name, box in self.boxes.items()},
            volumes=self.volumes(),
            our_networks=frozenset(self.our_networks),
            surroundings=Surroundings(
                networks={n: (subnet,) for n, subnet in self.networks.items() if record or n not in self.our_networks},
                addresses=frozenset(box.address for box in self.boxes.values() if box.running or box.pinned),
                pinnable=self.pinnable,
            ),
            balancer_layout=balancer.layout if balancer else "",
        )
        return self._inside(record, observed, leaving(record)) if record else observed

    def remains(self):
        containers = {name: self._container(name, box) for name, box in self.boxes.items()}
        return Observed(containers=containers, volumes=self.volumes(), our_networks=frozenset(self.our_networks))

    def record(self, *, reattach=False):
        records = self.records(self.boxes)
        if not records and any(box.role and not box.ours for box in self.boxes.values()):
            return self._adopted()
        return next(reversed(records or self.records(self.data if reattach else ())), None)

    def volumes(self):
        return frozenset(
            f"{name}-{suffix}"
            for suffix in self.capabilities.volumes
            for name in (self.identities if suffix in self.capabilities.identity_volumes else self.data)
            if name not in self.boxes or self.boxes[name].ours
        )

    def _container(self, name, box):
        addresses = {box.network: box.address if box.running else ""} if box.network else {}
        power = Power.STARTED if box.running else Power.STOPPED
        published = () if box.role else (BINDING,)
        return Container(name, power, box.role, box.ours, box.image, addresses, published=published)

    def _adopted(self):
        def address(box):
            # k3s's files tell the last one.
            return box.address if box.running or (self.k3s and box.role) else ""

        nodes = [
            ContainerNode(name, box.role, address(box), Phase.MEMBER) for name, box in self.boxes.items() if box.role
        ]
        if not nodes[0].is_control_plane:
            raise refusal("data_lost", "No control plane is left.", "Remove it with state: absent.")
        first, balancer = self.boxes[nodes[0].name], self.boxes.get(self.balancer)
        if balancer is None:
            raise refusal("not_adoptable", "It has no fixed API port.", "Remove it.")
        place = (first.network, self.networks[first.network], BINDING.address, BINDING.host_port)
        record = Record(
            NAME, self.capabilities.name, *place, first.image, tuple(nodes), self.balancer, address(balancer)
        )
        return replace(record, adopted=True, datastore=self.cluster.kind, balancer_image="haproxy")

    def _inside(self, record, observed, leaving):
        running = [node.name for node in record.nodes if observed.power(node.name) is Power.STARTED]
        services = {name: Service(self.service_runs(name), self.boxes[name].started_at) for name in running}
        members = record.in_phase(Phase.MEMBER)
        observed = replace(observed, services=services)
        damage = {node.name: self.damage(node) for node in healing.suspects(record, observed) if self.k3s}
        observed = replace(observed, damage={name: kind for name, kind in damage.items() if kind})
        if not any(node.is_control_plane and node.name in running for node in members):
            return observed
        store = self.find_api(record)
        return replace(observed, datastore=self.datastore(record), api=store and api_of(self, store, leaving))

    def damage(self, node):
        configured = self.identities[node.name].authority is not None
        if node.is_control_plane and self.data[node.name].replica:
            removed = self.data[node.name].replica.tombstone
            return Damage.WIPED if removed else None if configured else Damage.UNCONFIGURED
        return None if configured and not node.is_control_plane else Damage.WIPED

    def find_api(self, record, avoid=None):
        apis = self.apis()
        names = (node.name for node in record.in_phase(Phase.MEMBER, Phase.FOUNDING) if node.name != avoid)
        return next((apis[name] for name in names if name in apis), None)

    def view(self, record, avoid=None):
        """The replica whose member list is believed."""
        serving = self.serving()
        names = [node.name for node in record.control_planes if node.name != avoid and self.member_runs(node.name)]
        replicas = {name: self.data[name].replica for name in names}
        listing = [n for n, r in replicas.items() if r.store.kind != SQLITE and r.number in r.seats]
        listing = [n for n in listing if replicas[n].seats[replicas[n].number].voter]
        best = max(listing, key=lambda n: (n in serving, len(replicas[n].seats), replicas[n].writes), default=None)
        return replicas.get(best), {name: serving[name] for name in names if name in serving}

    def datastore(self, record, avoid=None):
        if record.datastore == SQLITE:
            name = record.control_planes[0].name
            return Datastore((Member(0, name, (), node=name, healthy=name in self.apis()),), type=SQLITE)
        view, answering = self.view(record, avoid)
        if view is None:
            return Datastore()
        healthy = {replica.number for replica in answering.values() if replica.store is view.store}
        members = tuple(
            Member(
                number,
                seat.node,
                (f"https://{seat.address}:2380",),
                node=seat.node,
                learner=not seat.voter,
                leader=number in healthy and number == view.store.leader,
                healthy=number in healthy,
            )
            for number, seat in view.seats.items()
        )
        return Datastore(
            members, split_brain=tuple(n for n, r in answering.items() if len(r.seats) == 1 < len(members))
        )


def load_layout(box, record):
    box.layout, box.backends = layout.fingerprint(record), layout.backends(record)[API_PORT]
