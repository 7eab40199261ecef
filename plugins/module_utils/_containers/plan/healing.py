"""Deciding how each lost node comes back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..._core.errors import Problem, RefusalError, refusal
from ..._model import policy
from ..._model.datastore import majority
from ..._model.health import START_REMEDY, STARTING_SECONDS
from ..._model.node import Phase
from ..model.capabilities import Capabilities
from ..model.observed import Damage, Observed, Power
from ..model.record import ContainerNode, Record, Task


@dataclass(frozen=True)
class Diagnosis:
    """How the lost nodes of a cluster come back."""

    # The record, in which the nodes that must join again are joining.
    record: Record
    # Nodes whose container is built again around their volumes, as the members they were.
    reattached: tuple[ContainerNode, ...] = ()
    majority_lost: bool = False


def nodes_to_examine(record: Record, observed: Observed) -> list[ContainerNode]:
    """Returns the nodes whose service does not run, and whose files are therefore examined for damage."""
    # Until its addresses are pinned, an adopted cluster lacks our files without being damaged.
    if not record.pinned or (record.adopted and Task.ATTACH in record.unfinished):
        return []
    working = {name for name, service in observed.services.items() if service.running}
    # One that is half joined or half removed may still have a vote.
    needed = [node for node in record.nodes if node.phase is Phase.MEMBER or node.is_control_plane]
    return [node for node in needed if node.name in observed.containers and node.name not in working]


def diagnose(record: Record, observed: Observed, capabilities: Capabilities, *, recover: bool) -> Diagnosis:
    """Decides how each lost or damaged node comes back, or refuses if that would lose data."""
    members, voters = record.members, _Voters.of(record, observed)
    reattached: tuple[ContainerNode, ...] = ()
    majority_lost = False
    check_may_set_aside(members, observed)
    # Replacing a member takes a quorum. Without one, only the old members' own data can bring it back.
    if voters.too_few_to_replace_one() and not observed.datastore.quorum:
        reattached = _deleted_with_volumes_left(members, observed, capabilities)
        majority_lost = voters.majority_is_lost(reattached)
    if majority_lost:
        _check_recoverable(voters, reattached, observed, recover=recover)
        for node in voters.last_copies(reattached):
            # The datastore is rebuilt only from members.
            record = record.with_node(node.name, phase=Phase.MEMBER)
    for node in members:
        lost_its_data = observed.is_lost(node.name) and node not in reattached
        if lost_its_data or is_removed_member(node, record, observed):
            record = rejoining(record, node, observed)
        elif node.name in observed.damage:
            # It lacks only the files that we wrote, and a restart writes them again.
            record = record.with_node(node.name, stale=True)
    return Diagnosis(record, reattached, majority_lost)


@dataclass(frozen=True)
class _Voters:
    """The control planes that have, or may have, a vote in the datastore."""

    # Those that the record has as members.
    members: Sequence[ContainerNode]
    # Those that are half joined, half removed or yet to be replaced, and that the datastore still gives a vote.
    still_voting: Sequence[ContainerNode]
    # The voters of an adopted cluster whose containers were lost before we kept a record.
    unrecorded: Sequence[str]
    # While no member lists the others, any other control plane that we once knew may have a vote.
    maybe_voting: Sequence[ContainerNode]
    # The names of the nodes without a container, or without their data.
    lost: frozenset[str]

    @classmethod
    def of(cls, record: Record, observed: Observed) -> _Voters:
        store, stored = observed.datastore, observed.record
        recorded = record.control_plane_members
        members = [node for node in recorded if not store.voters or store.member_of(node)]
        others = [node for node in record.control_planes if node not in members and not record.recovering_on]
        return cls(
            members,
            still_voting=[node for node in others if store.member_of(node) in store.voters],
            unrecorded=[str(member) for member in store.voters if record.adopted and not record.has_node(member.node)],
            maybe_voting=[node for node in others if not store.members and stored and stored.has_node(node.name)],
            lost=frozenset(node.name for node in record.control_planes if observed.is_lost(node.name)),
        )

    @property
    def count(self) -> int:
        """The number of those that certainly have a vote."""
        return len(self.members) + len(self.still_voting) + len(self.unrecorded)

    def too_few_to_replace_one(self) -> bool:
        """Returns whether the members that have their data might fall short of a quorum."""
        intact = [node for node in self.members if node.name not in self.lost]
        return bool(self.members) and not policy.may_rejoin_damaged(len(intact), self.count + len(self.maybe_voting))

    def gone(self, reattached: Sequence[ContainerNode]) -> list[str]:
        """Returns the names of the voters whose data cannot come back."""
        voters = (*self.members, *self.still_voting)
        return [*(node.name for node in voters if node.name in self.lost and node not in reattached), *self.unrecorded]

    def majority_is_lost(self, reattached: Sequence[ContainerNode]) -> bool:
        """Returns whether quorum cannot return even if every voter that has its data starts."""
        # Members join and leave one at a time, so at most one of these has a vote.
        count = self.count + any(node.name not in self.lost for node in self.maybe_voting)
        return not policy.may_rejoin_damaged(count - len(self.gone(reattached)), count)

    def last_copies(self, reattached: Sequence[ContainerNode]) -> list[ContainerNode]:
        """Returns the half-joined or half-removed control planes that hold the only remaining data."""
        if any(node.name not in self.lost or node in reattached for node in self.members):
            return []
        former = [node for node in self.maybe_voting if node.phase is Phase.LEAVING]
        return [node for node in (*self.still_voting, *former) if node.name not in self.lost]


def _deleted_with_volumes_left(
    members: Sequence[ContainerNode], observed: Observed, capabilities: Capabilities
) -> tuple[ContainerNode, ...]:
    deleted = [node for node in members if node.name not in observed.containers]
    return tuple(node for node in deleted if observed.volumes.issuperset(capabilities.volume_names(node.name)))


def _check_recoverable(
    voters: _Voters, reattached: Sequence[ContainerNode], observed: Observed, *, recover: bool
) -> None:
    """Refuses to rebuild the datastore if no copy of its data is left, or if the task does not allow it."""
    gone = voters.gone(reattached)
    left = voters.count - len(gone) or len(voters.last_copies(reattached))
    total = left + len(gone)
    if not left:
        raise RefusalError(_data_lost(gone, observed))
    if not recover:
        raise refusal(
            "majority_lost",
            f"{_damage_of(gone, observed)}The data of {', '.join(gone)} is lost: {left} of {total} voters are left, "
            f"and quorum needs {majority(total)}. etcd must be rebuilt from its most advanced member.",
            "Set recover: true. The data is copied aside first; writes that only the lost members had are gone.",
        )


def _damage_of(names: Sequence[str], observed: Observed) -> str:
    """Returns a sentence for each of these nodes whose data is damaged."""
    damage = observed.damaged_data
    return "".join(f"The datastore on {name} is damaged: {damage[name]}. " for name in names if name in damage)


def _data_lost(names: Sequence[str], observed: Observed) -> Problem:
    intact = any(name in observed.containers for name in names)
    return Problem(
        "data_lost",
        f"{_damage_of(names, observed)}Every control plane ({', '.join(names)}) has lost its data, "
        "which was the cluster's.",
        "Restore a snapshot: run snapshot with state: restored. "
        "Without one, run cluster with state: absent, then create the cluster again."
        if intact
        else "Run cluster with state: absent, then restore a snapshot or create the cluster again.",
    )


def _needed_for_quorum(node: ContainerNode, observed: Observed) -> Problem | None:
    """Returns the problem of a damaged member that runs on, from its open files, and that the quorum needs."""
    store = observed.datastore
    if not (store.quorum and store.works_on(node)) or policy.may_set_aside(store, store.member_of(node)):
        return None
    message = f"{_damage_of([node.name], observed)}It still runs, and the other members have no quorum without it."
    remedy = "Take a snapshot now, before it ends. Then start the members that are down, or restore that snapshot."
    return Problem("data_lost" if len(store.voters) == 1 else "data_damaged", message, remedy, node.name)


def check_may_set_aside(nodes: Sequence[ContainerNode], observed: Observed) -> None:
    """Refuses to replace a damaged member while the quorum depends on it."""
    for node in nodes:
        if node.name in observed.damaged_data and (problem := _needed_for_quorum(node, observed)):
            raise RefusalError(problem)


def data_problems(record: Record, observed: Observed) -> Iterator[Problem]:
    """Yields the problems of the members whose data is damaged."""
    members = record.control_plane_members
    damaged = [node for node in members if node.name in observed.damaged_data]
    if damaged and not observed.datastore.quorum and all(observed.damage.get(n.name) is Damage.WIPED for n in members):
        yield _data_lost([node.name for node in members], observed)
        return
    for node in damaged:
        message = _damage_of([node.name], observed).strip()
        yield _needed_for_quorum(node, observed) or Problem("data_damaged", message, START_REMEDY, node.name)


def is_removed_member(node: ContainerNode, record: Record, observed: Observed) -> bool:
    """Returns whether most control planes agree on a datastore that this one is no part of."""
    store, members = observed.datastore, record.control_plane_members
    return policy.is_outside(observed.view_of(node), store) and policy.has_majority_of(store, len(members))


def check_agreement(record: Record, observed: Observed, going: Sequence[ContainerNode]) -> None:
    """Refuses to go on while one of two control planes does not list the other, since neither has a majority."""
    store, both = observed.datastore, record.control_plane_members
    unlisted = [node for node in both if store.member_of(node) is None and node not in going]
    running = all(observed.power(node.name) is Power.STARTED for node in both)
    if len(both) - 1 == len(unlisted) == 1 and running and store.quorum and not record.recovering_on:
        name, other = unlisted[0].name, next(node.name for node in both if node not in unlisted)
        raise refusal(
            "member_missing",
            f"etcd on {other} does not list {name}. Either that member was removed, or {other} has lost its data.",
            f"If the cluster's objects are still there, remove {name} with the module evenkeel.kube.node.",
            name,
        )


def rejoining(record: Record, node: ContainerNode, observed: Observed) -> Record:
    """Returns the record with the node set to join again, and with the labels and taints that it must get back."""
    known = observed.kube_node(node.name)
    labels_and_taints = known.labels_and_taints.kept_for_rejoin() if known else node.labels_and_taints
    return record.with_node(node.name, phase=Phase.JOINING, labels_and_taints=labels_and_taints, stale=False)


def with_network(record: Record, observed: Observed) -> Record:
    """Returns the record with the task to attach the containers, if their network was pruned or they left it."""
    gone = record.network not in observed.surroundings.networks
    made_again = {*observed.registries.builds, record.port_forwarder}
    needed = [container for container in observed.containers.values() if container.name not in made_again]
    if record.generation and any(gone or record.network not in container.addresses for container in needed):
        return record.beginning(Task.ATTACH)
    return record


def still_starting(observed: Observed) -> set[str]:
    """Returns the nodes that started so recently that they are still expected to become ready by themselves."""
    return {
        name
        for name, service in observed.services.items()
        if observed.engine.now - service.started_at < STARTING_SECONDS
    }


def not_up_yet(observed: Observed) -> set[str]:
    """Returns the nodes that have just started and are worth waiting for."""
    unusable = observed.api is not None and bool(observed.api.not_usable)
    return {name for name in still_starting(observed) if unusable or not observed.is_ready(name)}
