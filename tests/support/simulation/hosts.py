"""Simulated hosts: what k3s and MicroK8s do on them by themselves, and the faults that befall them."""

from __future__ import annotations

from dataclasses import dataclass, field

from support.simulation.truth import Registration, Replica, World

FAULTS = ("switch_off", "cut_off", "wipe", "move", "stop", "remove_member_by_hand", "cut_power")
_DQLITE_VOTERS = 3
LOOPBACK = "127.0.0.1"


@dataclass
class Software:
    version: str
    control_plane: bool
    enabled: bool = False
    running: bool = False
    started_at: int = 0
    ca: str = ""
    replica: Replica | None = None
    # The address in its settings.
    node_ip: str = ""
    # A kubelet registers only once after each start.
    may_register: bool = False
    # k3s: its join file, which names a server or else has cluster-init; and the file that arms its guard.
    join: dict | None = None
    member: bool = False
    # MicroK8s: its locks, and the names in its certificate.
    clustered: bool = False
    joining: bool = False
    # Its dqlite has yet to ask for a membership.
    newcomer: bool = False
    names: tuple[str, ...] = ()


@dataclass
class Computer:
    address: str
    on: bool = True
    # By Ansible. Other hosts reach it whenever it is on.
    reachable: bool = True
    files: dict[str, str] = field(default_factory=dict)
    software: Software | None = None


class Hosts(World):
    def __init__(self):
        super().__init__()
        self.computers = {}

    def new_address(self):
        high, low = divmod(next(self.numbers), 250)
        return f"198.18.{high}.{low + 1}"

    def installed(self):
        return {name: computer.software for name, computer in self.computers.items() if computer.software}

    def replicas(self):
        return {name: software.replica for name, software in self.installed().items() if software.replica}

    def runs(self, name):
        computer = self.computers[name]
        return computer.on and computer.software is not None and computer.software.running

    def is_in_place(self, name, replica):
        membership = replica.store.members.get(replica.number)
        return (
            not membership
            or replica.store.kind == "sqlite"
            or membership.address in (LOOPBACK, self.computers[name].address)
        )

    def connected(self):
        return {name: r for name, r in self.replicas().items() if self.runs(name) and self.is_in_place(name, r)}

    def kubelets(self, serving=None):
        """The store that each working kubelet reports to."""
        apis = self.apis(serving)
        trusted = {store.ca: store for store in apis.values()}
        workers = {n: s for n, s in self.installed().items() if not s.control_plane and self.runs(n)}
        return {**apis, **{name: trusted[s.ca] for name, s in workers.items() if s.ca in trusted}}

    def ready(self):
        """A Node that has the wrong address is of no use: nothing reaches its kubelet or its pods."""
        registered = {name: store.nodes[name] for name, store in self.kubelets().items() if name in store.nodes}
        return [name for name, node in registered.items() if node.address == self.computers[name].address]

    def advance_machines(self, serving):
        changed = False
        for name, software in self.installed().items():
            changed |= self.runs(name) and self.advance_service(name, software)
        for name, store in self.kubelets(None if changed else serving).items():
            computer, known = self.computers[name], store.nodes.get(name)
            software = computer.software
            address, cordoned = software.node_ip or computer.address, bool(known and known.cordoned)
            node = Registration(address, software.control_plane, software.version, cordoned)
            if node != known and (known or software.may_register):
                store.nodes, changed = {**store.nodes, name: node}, True
            software.may_register = False
        return changed

    def advance_service(self, name, software):
        raise NotImplementedError

    def start(self, name):
        software = self.computers[name].software
        if not software.running:
            software.running, software.started_at, software.may_register = True, self.now, True

    def shut_down(self, name):
        """In good order."""
        self.computers[name].software.running = False

    def switch_on(self, name):
        computer = self.computers[name]
        if not computer.on and computer.software and computer.software.enabled:
            self.start(name)
        computer.on = computer.reachable = True

    def at(self, address):
        """The store whose API answers there."""
        return next((store for name, store in self.apis().items() if self.computers[name].address == address), None)

    def quorum_is_out_of_reach(self):
        """Too few voters have their data and the address that the others know them by."""
        store = self.cluster
        fit = [
            name
            for name, replica in self.replicas().items()
            if replica.store is store and replica.number in store.voters and self.is_in_place(name, replica)
        ]
        return store is None or 2 * len(fit) <= len(store.voters)

    def has_missed_a_change(self, replica):
        return replica.store is self.cluster and replica.members != replica.store.members and not replica.tombstone

    # Faults

    def victims(self):
        return sorted(self.computers)

    def switch_off(self, name):
        computer = self.computers[name]
        computer.on = False
        if computer.software:
            computer.software.running = False

    def cut_off(self, name):
        self.computers[name].reachable = False

    def wipe(self, name):
        self.computers[name] = Computer(self.computers[name].address)
        self.claims.discard(name)

    def move(self, name):
        self.switch_off(name)
        self.computers[name].address = self.new_address()
        self.switch_on(name)

    def stop(self, name):
        if self.runs(name):
            self.computers[name].software.running = False

    def cut_power(self, _name):
        names = [name for name, computer in self.computers.items() if computer.on]
        for name in names:
            self.switch_off(name)
        for name in names:
            self.switch_on(name)


class K3sHosts(Hosts):
    def advance_service(self, name, software):
        address, replica, join = self.computers[name].address, software.replica, software.join or {}
        delegate = None if software.member and software.ca else self.at(join.get("server"))
        if delegate and not software.ca:
            software.ca = delegate.ca
        elif not software.control_plane:
            return False
        elif replica and not replica.tombstone:
            return self._advance_member(name, replica, cluster_init=join.get("cluster-init"))
        elif software.member:
            # The guard in its unit.
            software.running = False
        elif replica:
            software.replica = None
        elif not join.get("server"):
            software.replica = self.new_replica("etcd" if join else "sqlite", name, address)
            software.ca = software.replica.store.ca
            self.bootstrap(software.replica.store)
        elif delegate and software.node_ip == address and self.takes_learner(delegate, address):
            software.replica = Replica(delegate, next(self.numbers))
            delegate.set_member(software.replica.number, address=address)
        else:
            return False
        return True

    def _advance_member(self, name, replica, *, cluster_init):
        store = replica.store
        if store.kind == "sqlite" and cluster_init:
            store.kind = "etcd"
            store.set_member(replica.number, address=self.computers[name].software.node_ip)
            return True
        return self.is_in_place(name, replica) and self.advance_member(name, replica, promotes=True)


class MicroK8sHosts(Hosts):
    """dqlite's leader hands out the votes: three of them, and only one while there are fewer members."""

    def advance_service(self, name, software):
        replica = software.replica
        if replica and software.newcomer and self.has_quorum(replica.store):
            software.newcomer = False
            replica.store.set_member(replica.number, address=replica.membership.address, node=name)
            return True
        if replica is None or replica.number != replica.store.leader or name not in self.serving():
            return False
        store, online = replica.store, self._online(replica.store)
        if len(store.members) < _DQLITE_VOTERS:
            changes = dict.fromkeys(store.voters - {store.leader}, False)
        elif len(store.voters & online) < _DQLITE_VOTERS:
            changes = dict.fromkeys(online - store.voters, True)
        else:
            changes = dict.fromkeys(store.voters - online, False)
        for number, voter in sorted(changes.items())[:1]:
            store.set_member(number, voter=voter)
        return bool(changes)

    def _online(self, store):
        return {replica.number for replica in self.serving().values() if replica.store is store}

    def shut_down(self, name):
        replica = self.serving().get(name)
        if replica and replica.number in replica.store.voters:
            for heir in sorted(self._online(replica.store) - replica.store.voters)[:1]:
                replica.store.set_member(heir, voter=True)
                replica.store.set_member(replica.number, voter=False)
                self.replicate()
        super().shut_down(name)
