"""Rebuilding a datastore that has lost its majority for good."""

from __future__ import annotations

from dataclasses import replace

from ..._core.deadline import NotYetError, attempt, in_parallel
from ..._core.errors import ReplanError, refusal
from ..._model.datastore import majority
from ..._model.node import Phase
from ..distributions.base import Cluster
from ..model.observed import Damage
from ..model.record import Record
from ..observe.records import Recorder
from ..observe.watch import Watch

# How long members that have all been started get to form a quorum before any is given up.
_GRACE_SECONDS = 90
_OBSERVE_SECONDS = 10


def recover(cluster: Cluster, recorder: Recorder) -> bool:
    """Rebuilds the datastore from one member. Returns False if the quorum came back, so that nothing was rebuilt."""
    before = cluster.record
    chosen = before.recovering_on or _most_advanced(cluster)
    if chosen is None:
        return False

    def begin(record: Record) -> Record:
        for node in record.control_plane_members:
            if node.name != chosen:
                record = record.with_node(node.name, phase=Phase.JOINING)
        return replace(record, recovering_on=chosen)

    recorder.save(begin)
    # Only from here on: members that crash may be the very reason for the recovery.
    with Watch(cluster, [chosen]).during():
        cluster.distribution.rebuild_datastore(cluster, cluster.record.node(chosen))
    recorder.save(lambda record: replace(record, recovering_on=None))
    if cluster.record.nodes != before.nodes:
        raise ReplanError(f"The other control planes must join {chosen} again.")
    return True


def _most_advanced(cluster: Cluster) -> str | None:
    """Returns the member with the newest data, or None if there is a quorum. Refuses if that cannot be known."""
    etcd, deadline = cluster.etcd(), cluster.deadline
    names = [node.name for node in cluster.record.control_plane_members]

    def progress(name: str) -> int | None:
        return attempt(lambda: cluster.distribution.progress(cluster.machine(name), deadline.within(_OBSERVE_SECONDS)))

    def decided() -> bool:
        store = etcd.observe(deadline)
        too_few = len(names) < majority(len(store.voters)) and None not in in_parallel(progress, names)
        if not (store.quorum or too_few):
            raise NotYetError("no quorum")
        return store.quorum

    if attempt(lambda: deadline.within(_GRACE_SECONDS).poll(decided, "etcd", 1)):
        return None
    deadline.check("etcd's members to form a quorum")
    services, store = cluster.services(names), etcd.observe(deadline)
    if store.quorum:
        return None
    unreachable = [name for name in names if name not in services or not services[name].running]
    for name in unreachable:
        # A container that was built again around its volumes could not be examined before.
        if cluster.distribution.damage(cluster.machine(name), cluster.record.node(name), deadline) is Damage.WIPED:
            raise ReplanError(f"{name} has lost its data.")
    running = {name: index for name, index in zip(names, in_parallel(progress, names)) if index is not None}
    if unreachable or len(running) >= majority(len(store.voters) or len(names)):
        reason = (
            f"{', '.join(unreachable)} cannot be asked"
            if unreachable
            else f"{', '.join(running)} run, but cannot reach each other"
        )
        raise refusal(
            "member_unreachable",
            f"etcd is not rebuilt while a member is merely unreachable, since it may hold newer data: {reason}.",
            "Repair that, or delete the container and volumes of each control plane that is lost for good.",
        )
    if not running:
        raise refusal("data_lost", f"etcd does not start on any of {', '.join(names)}.", "Read its log there.")
    return max(running, key=running.__getitem__)
