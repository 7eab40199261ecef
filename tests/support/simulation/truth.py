"""The true state of a simulated cluster, and the invariants that every step is checked against.

Nothing here comes from the collection, so a mistake in its quorum rules cannot hide itself.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import count
from random import Random


class InvariantError(AssertionError):
    pass


class Killed(BaseException):
    """The run ends here, with no clean-up."""


@dataclass(frozen=True)
class Membership:
    """An entry in a datastore's member list."""

    address: str
    # Empty until the member has first started.
    node: str = ""
    voter: bool = False


@dataclass(frozen=True)
class Registration:
    """A Node object."""

    address: str
    control_plane: bool
    version: str
    cordoned: bool = False


@dataclass(eq=False)
class Store:
    """One Raft group. Its mappings are replaced and never changed, so that replicas can share them."""

    kind: str
    ca: str
    members: dict[int, Membership] = field(default_factory=dict)
    nodes: dict[str, Registration] = field(default_factory=dict)
    # How many of the client's writes it has acknowledged.
    writes: int = 0
    leader: int = 0

    @property
    def voters(self):
        return {number for number, membership in self.members.items() if membership.voter}

    def set_member(self, number, **changes):
        self.members = {**self.members, number: replace(self.members.get(number, Membership("")), **changes)}

    def remove_member(self, number):
        self.members = {other: membership for other, membership in self.members.items() if other != number}

    def edit_node(self, name, **changes):
        if name in self.nodes:
            self.nodes = {**self.nodes, name: replace(self.nodes[name], **changes)}

    def delete_node(self, name):
        self.nodes = {other: node for other, node in self.nodes.items() if other != name}


@dataclass
class Replica:
    """A member's data on disk, as of when it last heard from a leader."""

    store: Store
    number: int
    members: dict[int, Membership] = field(default_factory=dict)
    nodes: dict[str, Registration] = field(default_factory=dict)
    writes: int = 0
    # It has learned that it was removed.
    tombstone: bool = False

    @property
    def membership(self):
        return self.members.get(self.number)

    def catch_up(self):
        self.members, self.nodes, self.writes = self.store.members, self.store.nodes, self.store.writes


@dataclass(frozen=True)
class Disruptions:
    """The kill and the faults of one run. `killed_at` and `fault_at` count the effects of its steps."""

    # Decides the order within a wave.
    seed: int = 0
    # The faults since the last run, and whether that was long ago.
    earlier: tuple[tuple[str, int], ...] = ()
    rested: bool = False
    killed_at: int | None = None
    fault_at: int | None = None
    fault: tuple[str, int] | None = None


class World:
    """Machines with replicas. A subclass says which of them work, and what they do by themselves."""

    seconds_per_round = 1

    def __init__(self):
        self.now = 100_000
        self.log, self.broken = [], False
        self.numbers = count(1)
        # The store that has the user's data.
        self.cluster = None
        # Those that no step made to be the cluster, such as one that a wiped member has started.
        self.strays = set()
        # Nodes that hold the data of a persistent volume, and those of them whose data the user has given up.
        self.claims, self.given_up = set(), set()
        self.begin(Disruptions())

    # For subclasses

    def replicas(self):
        """Returns the replicas that are on a disk, by machine."""
        raise NotImplementedError

    def connected(self):
        """Returns by machine the replicas whose member runs and can be reached by its peers."""
        raise NotImplementedError

    def advance_machines(self, serving):
        """Does one round of what machines do by themselves, and returns whether anything changed."""
        raise NotImplementedError

    # Raft

    def has_quorum(self, store, connected=None):
        voters = store.voters
        running = [r for r in (connected or self.connected()).values() if r.store is store and r.number in voters]
        return 2 * len(running) > len(voters) and any(replica.writes == store.writes for replica in running)

    def serving(self):
        """Returns by machine the replicas that follow a leader."""
        connected = self.connected()
        live = {store for store in {r.store for r in connected.values()} if self.has_quorum(store, connected)}
        return {name: r for name, r in connected.items() if r.store in live and r.number in r.store.members}

    def replicate(self):
        serving = self.serving()
        for replica in serving.values():
            replica.catch_up()
        for store in {replica.store for replica in serving.values()}:
            leaders = [r.number for r in serving.values() if r.store is store and r.membership.voter]
            store.leader = store.leader if store.leader in leaders else leaders[0]
        return serving

    def apis(self, serving=None):
        """Returns the store behind each API server that is ready. etcd's learners serve none."""
        replicas = (serving or self.serving()).items()
        return {name: r.store for name, r in replicas if r.store.kind == "dqlite" or r.store.members[r.number].voter}

    def new_replica(self, kind, name, address, *, ca=None, source=None):
        """Returns the only member of a new store, which is empty unless it has a `source`."""
        number = next(self.numbers)
        store = Store(kind, ca or f"ca-{number}", {number: Membership(address, name, voter=True)})
        if source:
            store.nodes, store.writes = source.nodes, source.writes
        replica = Replica(store, number)
        replica.catch_up()
        return replica

    def takes_learner(self, store, address):
        """Whether etcd would add a learner at the address now."""
        working = {replica.number for replica in self.serving().values() if replica.store is store}
        taken = any(membership.address == address for membership in store.members.values())
        return store.kind == "etcd" and not taken and working == store.voters == store.members.keys()

    def advance_member(self, name, replica, *, promotes):
        """Gives a running etcd member its name, its vote, or the news of its removal. Returns whether it did."""
        store = replica.store
        membership = store.members.get(replica.number)
        if replica.tombstone or (membership and membership.node and membership.voter) or not self.has_quorum(store):
            return False
        if membership is None:
            replica.tombstone = True
        elif not membership.node:
            store.set_member(replica.number, node=name)
        elif promotes and not membership.voter:
            store.set_member(replica.number, voter=True)
        else:
            return False
        return True

    def step_by_itself(self):
        self.now += self.seconds_per_round
        serving = self.replicate()
        changed = self.advance_machines(serving)
        serving = self.replicate() if changed else serving
        self.check_one_cluster(serving)
        if any(replica.store is self.cluster for replica in serving.values()) and self.takes_client_writes():
            self.cluster.writes += 1
            for replica in serving.values():
                replica.catch_up()
        return changed

    def wait(self):
        """Lets the cluster go on while a step polls, and returns whether anything changed."""
        changed = self.step_by_itself()
        self.remember()
        return changed

    def settle(self):
        while self.step_by_itself():
            pass

    def takes_client_writes(self):
        """Whether the client has begun to write."""
        return True

    def newest_write(self):
        return max((r.writes for r in self.replicas().values() if r.store is self.cluster), default=0)

    # One run

    def begin(self, disruptions, *, outage=False, replaces_data=False):
        """Starts a run. With `outage` the user has asked for one, and with `replaces_data` for the data to go."""
        self._replaces_data = False
        for fault in disruptions.earlier:
            self.inject_fault(*fault)
        if disruptions.rested:
            self.settle()
            self.now += 600
        self.disruptions, self.random, self._moment = disruptions, Random(disruptions.seed), 0
        self._outage, self._replaces_data = outage, replaces_data
        self._blind_waves = 0
        self._before = (None, 0, 0, False)

    def allow_outage(self):
        self._outage = True

    def begin_wave(self):
        self._blind_waves = max(0, self._blind_waves - 1)
        self.remember()

    def remember(self):
        """Notes the quorum and the data that the next effect must not lose."""
        working = self.cluster if self.cluster and self.has_quorum(self.cluster) else None
        self._before = (
            working,
            len(working.voters) if working else 0,
            self.newest_write(),
            bool(self.surviving_voters()),
        )

    def effect(self, what, *, restarting=False, outage=False):
        """Checks the invariants after a change by a step, lets the cluster go on, and injects a fault or a kill."""
        self.log.append(f"    {what}")
        working, voters, newest, voted = self._before
        excused = outage or self._outage or self._blind_waves or (restarting and voters < 3)
        if working and working is self.cluster and not excused and not self.has_quorum(working):
            self.violated("no step costs quorum", what)
        # A member that was removed as asked may be the last with data because of a fault that no check could see.
        if self.newest_write() < newest and not self._replaces_data and (voted or not self._blind_waves):
            self.violated("no data removed unasked", f"{what} took the last copy of acknowledged writes")
        self.step_by_itself()
        self._moment += 1
        if self._moment == self.disruptions.fault_at:
            self.inject_fault(*self.disruptions.fault)
            # No check can see a fault that comes after it, and a step's check may be the wave before.
            self._blind_waves = 2
        if self._moment == self.disruptions.killed_at:
            self.log.append("  the run is killed")
            raise Killed
        self.remember()

    def inject_fault(self, fault, victim):
        """Applies a fault to one machine. `victim` is any number, and picks the machine."""
        names = self.victims()
        if names:
            name = names[victim % len(names)]
            self.log.append(f"fault: {fault} {name}")
            getattr(self, fault)(name)

    def victims(self):
        raise NotImplementedError

    def remove_member_by_hand(self, name):
        """Removes the machine's member from a healthy cluster, as a user might with etcdctl."""
        serving = self.serving()
        replica = serving.get(name)
        if replica and 2 < len(replica.store.voters) == sum(r.number in replica.store.voters for r in serving.values()):
            replica.store.remove_member(replica.number)
            # It hears of that before anything else can happen.
            self.step_by_itself()

    # Invariants

    def violated(self, invariant, detail):
        self.broken = True
        raise InvariantError("\n".join((f"Broken: {invariant}: {detail}", *self.log[-150:])))

    def check_one_cluster(self, serving):
        if len({replica.store for replica in serving.values()} - self.strays) > 1:
            self.violated("never two clusters", "two datastores have a quorum")

    def bootstrap(self, store):
        """Makes an empty store the cluster, which must not leave an older one's data behind."""
        if store is not self.cluster and self.newest_write() and not self._replaces_data:
            self.violated("never two clusters", "a new one is started while a disk holds the old one's data")
        self.replace_cluster(store)

    def replace_cluster(self, store):
        self.cluster = store
        self.strays.discard(store)

    def erase_volumes(self, name):
        if name in self.claims - self.given_up:
            self.violated("no data removed unasked", f"the persistent volume on {name} is deleted")
        self.claims.discard(name)

    def surviving_voters(self):
        """Returns the replicas that could still vote, were their machines started."""
        store = self.cluster
        return {name: r for name, r in self.replicas().items() if r.store is store and r.number in store.voters}

    def majority_is_lost(self):
        return self.cluster is not None and 2 * len(self.surviving_voters()) <= len(self.cluster.voters)

    def differences_from(self, control_planes, workers, ready):
        """Returns how the cluster differs from one of just these nodes. `ready` has those whose kubelet works."""
        store, serving = self.cluster, self.serving()
        if store is None or not self.has_quorum(store):
            return ["there is no quorum"]
        everyone = sorted((*control_planes, *workers))
        found = {
            "members": (sorted(membership.node for membership in store.members.values()), sorted(control_planes)),
            "working members": (
                sorted(name for name, r in serving.items() if r.store is store),
                sorted(control_planes),
            ),
            "Nodes": (sorted(store.nodes), everyone),
            "ready Nodes": (sorted(ready), everyone),
            "cordoned Nodes": ([name for name, node in store.nodes.items() if node.cordoned], []),
            "learners": (len(store.members) - len(store.voters) if store.kind != "dqlite" else 0, 0),
        }
        return [f"{what} are {actual}, not {wanted}" for what, (actual, wanted) in found.items() if actual != wanted]
