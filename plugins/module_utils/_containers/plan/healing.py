"""Deciding how each lost node comes back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..._core.errors import refusal
from ..._model.datastore import majority
from ..._model.health import STARTING_SECONDS
from ..._model.node import Phase
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.record import ContainerNode, Record, Task


@dataclass(frozen=True)
class Diagnosis:
    # With the nodes that must join again marked so.
    record: Record
    # Nodes whose container is built again around their volumes, as the members they were.
    reattached: tuple[ContainerNode, ...] = ()
    majority_lost: bool = False


def suspects(record: Record, observed: Observed) -> list[ContainerNode]:
    """The nodes whose files are worth examining for damage."""
    # Until its addresses are pinned, an adopted cluster lacks our files without being damaged.
    if not record.pinned or (record.adopted and Task.ATTACH in record.unfinished):
        return []
    working = {name for name, service in observed.services.items() if service.running}
    # One that is half joined or half removed may still have a vote.
    needed = [node for node in record.nodes if node.phase is Phase.MEMBER or node.is_control_plane]
    return [node for node in needed if node.name in observed.containers and node.name not in working]


def diagnose(record: Record, observed: Observed, capabilities: Capabilities, *, recover: bool) -> Diagnosis:
    members = record.in_phase(Phase.MEMBER)
    missing = [node for node in members if observed.is_lost(node.name)]
    store = observed.datastore
    voters = [node for node in members if node.is_control_plane and (not store.voters or store.member_of(node))]
    # One that is half joined, half removed or yet to be replaced counts for as long as the datastore gives it a vote.
    unsettled = [node for node in record.control_planes if node not in voters and not record.recovering_on]
    still_voting = [node for node in unsettled if store.member_of(node) in store.voters]
    # An adopted cluster may have lost containers before we kept a record of them.
    unrecorded = [str(m) for m in store.voters if record.adopted and not record.has_node(m.node)]
    lost = [node for node in (*voters, *still_voting) if observed.is_lost(node.name)]
    total = len(voters) + len(still_voting) + len(unrecorded)
    # While no member lists the others, any that we once knew may have a vote.
    doubtful = [n for n in unsettled if not store.members and observed.record and observed.record.has_node(n.name)]
    reattached: tuple[ContainerNode, ...] = ()
    majority_lost = False
    reliable = [node for node in voters if node not in lost]
    # Replacing a member takes a quorum. Without one, only the old members' own data can bring it back.
    if voters and len(reliable) < majority(total + len(doubtful)) and not store.quorum:
        deleted = [node for node in missing if node.name not in observed.containers]
        reattached = tuple(
            node for node in deleted if observed.volumes.issuperset(capabilities.volume_names(node.name))
        )
        gone = [*(node.name for node in lost if node not in reattached), *unrecorded]
        # Members join and leave one at a time, so at most one of these has a vote.
        hoped = any(not observed.is_lost(node.name) for node in doubtful)
        majority_lost = total + hoped - len(gone) < majority(total + hoped)
        no_surviving_voter = not reliable and not any(node in voters for node in reattached)
        former = [node for node in doubtful if node.phase is Phase.LEAVING]
        # Only members are rebuilt from, and these have the last copies.
        last_copies = [
            node for node in (*still_voting, *former) if no_surviving_voter and not observed.is_lost(node.name)
        ]
        if majority_lost:
            _check_recoverable(gone, total - len(gone) or len(last_copies), recover=recover)
            for node in last_copies:
                record = record.with_node(node.name, phase=Phase.MEMBER)
    for node in members:
        if (node in missing and node not in reattached) or is_removed_member(node, record, observed):
            record = rejoining(record, node, observed)
        elif node.name in observed.damage:
            record = record.with_node(node.name, stale=True)
    return Diagnosis(record, reattached, majority_lost)


def is_removed_member(node: ContainerNode, record: Record, observed: Observed) -> bool:
    """A control plane whose member was removed, or which lost its data and started a datastore of its own."""
    store = observed.datastore
    # Only a majority of the recorded control planes can outvote one: a lone member may itself be the stranger.
    voters = [other for other in record.control_planes if other.phase is Phase.MEMBER]
    trusted = store.quorum and len(store.healthy_voters) >= majority(len(voters))
    return node.is_control_plane and trusted and (store.member_of(node) is None or node.name in store.split_brain)


def check_agreement(record: Record, observed: Observed, going: Sequence[ContainerNode]) -> None:
    """Of two control planes, neither can outvote the other."""
    store, both = observed.datastore, [node for node in record.in_phase(Phase.MEMBER) if node.is_control_plane]
    unlisted = [node for node in both if store.member_of(node) is None and node not in going]
    running = all(observed.power(node.name) is Power.STARTED for node in both)
    if len(both) - 1 == len(unlisted) == 1 and running and store.quorum and not record.recovering_on:
        name, other = unlisted[0].name, next(node.name for node in both if node not in unlisted)
        raise refusal(
            "member_missing",
            f"etcd on {other} does not list {name}. Either that member was removed, or {other} has lost its data.",
            f"If the cluster's objects are still there, remove {name} with node and state: absent.",
            name,
        )


def rejoining(record: Record, node: ContainerNode, observed: Observed) -> Record:
    known = observed.kube_node(node.name)
    marks = known.marks.lasting() if known else node.marks
    return record.with_node(node.name, phase=Phase.JOINING, marks=marks, stale=False)


def with_network(record: Record, observed: Observed) -> Record:
    """Containers must be attached again if their network was pruned while they were stopped, or they left it."""
    gone = record.network not in observed.surroundings.networks
    # The registry is simply made again.
    needed = [c for c in observed.containers.values() if c.name not in observed.registries.builds]
    if record.generation and any(gone or record.network not in container.addresses for container in needed):
        return record.beginning(Task.ATTACH)
    return record


def still_starting(observed: Observed) -> set[str]:
    return {
        name
        for name, service in observed.services.items()
        if observed.engine.now - service.started_at < STARTING_SECONDS
    }


def not_up_yet(observed: Observed) -> set[str]:
    """The nodes that are worth waiting for."""
    unusable = observed.api is not None and bool(observed.api.not_usable)
    return {name for name in still_starting(observed) if unusable or not observed.is_ready(name)}


def _check_recoverable(lost: list[str], alive: int, *, recover: bool) -> None:
    voters = alive + len(lost)
    if not alive:
        raise refusal(
            "data_lost",
            f"Every control plane ({', '.join(lost)}) has lost its data, which was the cluster's.",
            "Remove what is left with state: absent, then create the cluster again.",
        )
    if not recover:
        raise refusal(
            "majority_lost",
            f"{', '.join(lost)} are gone with their data: {alive} of {voters} voters are left, "
            f"and quorum needs {majority(voters)}. etcd must be rebuilt from its most advanced member.",
            "Set recover: true. The data is copied aside first; writes that only the lost members had are gone.",
        )
