"""The etcd_member module."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from .._containers.job import EngineJob
from .._containers.target import Target
from .._core.errors import KubeError, refusal
from .._hosts.agent.own_cluster import OwnCluster
from .._kube.etcd.client import Etcd
from .._kube.etcd.gateways import HttpGateway, tls_context
from .._locking.datastore_lease import alone_in_etcd
from .._model.datastore import SQLITE, Datastore, Member
from .._model.etcd_members import (
    Change,
    MemberSpec,
    MemberState,
    find_member,
    initial_cluster,
    parse_id,
    parse_url,
    plan_member,
)
from .._model.health import datastore_problems
from .._model.results import Data, describe_datastore, describe_member


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    wanted = MemberSpec(
        state=MemberState(params["state"]),
        name=None if params["name"] is None else _member_name(params["name"]),
        id=None if params["id"] is None else parse_id(params["id"]),
        peer_urls=tuple(dict.fromkeys(parse_url(url, "peer URL") for url in params["peer_urls"] or ())),
    )
    if params["runtime"] == "host":
        _change_own(job, OwnCluster(job, params), wanted)
        return
    if params["cluster"] is None:
        store = _change(job, _reached_by_endpoints(params), wanted)
        job.problems = list(datastore_problems(store))
        return
    with job.alone_with(params["cluster"]):
        target = Target.named(job, params["cluster"])
        cluster = target.running()
        if cluster.record.datastore == SQLITE:
            message = f"{target.name} keeps its data in SQLite, which has no members."
            raise refusal("no_etcd", message, "Add a control plane with node, which moves the data into etcd.")
        _change(job, cluster.etcd(), wanted, shared=False)
        target.describe(target.observe())


def _change_own(job: EngineJob, own: OwnCluster, wanted: MemberSpec) -> None:
    fleet, etcd = own.control_plane("change the datastore"), own.local.distribution.store()
    if fleet.store.type == SQLITE or not isinstance(etcd, Etcd):
        remedy = "Use node with runtime: host, or evenkeel.kube.remove_node. Both guard its quorum."
        if fleet.store.type == SQLITE:
            remedy = "Add a control plane with evenkeel.kube.site, which moves the data into etcd."
        raise refusal("no_etcd", f"The datastore of {fleet.name} is {fleet.store.type}, not etcd.", remedy)
    member = find_member(wanted, fleet.store)
    if wanted.state is MemberState.ABSENT and member and member == fleet.store.member_of(fleet.hosts[0].node):
        message = f"{member} is this host's own member, through which the removal would have to be confirmed."
        raise refusal("other_host", message, "Run the task on another control plane.", member.node)
    _change(job, etcd, wanted)
    own.describe(own.observe())


def _reached_by_endpoints(params: Mapping[str, Any]) -> Etcd:
    urls = [parse_url(url, "endpoint") for url in params["endpoints"]]
    if not urls:
        raise KubeError("endpoints is empty: give the client URL of at least one member.")
    context = tls_context(params["ca_path"], params["client_cert"], params["client_key"])
    return Etcd([HttpGateway(url, context) for url in urls], reach=lambda url: HttpGateway(url, context))


def _change(job: EngineJob, etcd: Etcd, wanted: MemberSpec, *, shared: bool = True) -> Datastore:
    """`shared` is false if the task already has its turn."""
    store, changes = _plan(job, etcd, wanted)
    if shared and not job.check_mode and set(changes) - {Change.PROMOTE}:
        with alone_in_etcd(etcd, job.deadline, job.tell):
            store, changes = _plan(job, etcd, wanted)
            # A promotion may wait for as long as the learner takes to start, and must hold nobody up.
            store = _apply(job, etcd, wanted, store, [change for change in changes if change is not Change.PROMOTE])
        changes = [change for change in changes if change is Change.PROMOTE]
    return _apply(job, etcd, wanted, store, changes)


def _plan(job: EngineJob, etcd: Etcd, wanted: MemberSpec) -> tuple[Datastore, list[Change]]:
    store = etcd.observe(job.deadline)
    if store.members and not store.quorum:
        store = etcd.settled(job.deadline)
    if not store.members:
        raise refusal("etcd_down", f"No member of etcd answers: {etcd.silence}.", "Check that it runs and has quorum.")
    changes = plan_member(wanted, store)
    foreseen = _foresee(wanted, store, changes)
    job.diff = {"before": _outline(store), "after": _outline(foreseen)} if changes else {}
    _describe(job, wanted, foreseen if job.check_mode else store)
    return store, changes


def _apply(job: EngineJob, etcd: Etcd, wanted: MemberSpec, store: Datastore, changes: list[Change]) -> Datastore:
    deadline = job.deadline
    for change in changes:
        member = find_member(wanted, store)
        node = (member.node or None) if member else None
        if job.check_mode:
            job.note(change.value, node, str(wanted))
            continue
        # A promotion that is still waiting when time runs out has changed nothing.
        with job.step(change.value, node, str(wanted), changes=False):
            if change is Change.ADD:
                etcd.add_learner(wanted.peer_urls, deadline)
            elif change is Change.REMOVE:
                etcd.remove(lambda now: find_member(wanted, now), deadline)
            elif member is None:
                raise KubeError(f"The member {wanted} was removed meanwhile.")
            elif change is Change.UPDATE:
                etcd.update(member.id, wanted.peer_urls, deadline)
            else:
                etcd.promote(member.id, deadline)
        job.changed = True
        store = etcd.showing(partial(_is_done, change, wanted), deadline)
        _describe(job, wanted, store)
    return store


def _is_done(change: Change, wanted: MemberSpec, store: Datastore) -> bool:
    member = find_member(wanted, store)
    if member is None or change is Change.REMOVE:
        return member is None and change is Change.REMOVE
    return not member.learner if change is Change.PROMOTE else set(wanted.peer_urls) == set(member.peer_urls)


def _foresee(wanted: MemberSpec, store: Datastore, changes: list[Change]) -> Datastore:
    current = find_member(wanted, store)
    others = tuple(member for member in store.members if member != current)
    if wanted.state is MemberState.ABSENT:
        return replace(store, members=others)
    member = current or Member(0, "", (), learner=True)
    learner = member.learner and Change.PROMOTE not in changes
    return replace(
        store, members=(*others, replace(member, peer_urls=wanted.peer_urls or member.peer_urls, learner=learner))
    )


def _describe(job: EngineJob, wanted: MemberSpec, store: Datastore) -> None:
    member = find_member(wanted, store)
    job.result.update(
        datastore=describe_datastore(store),
        member=describe_member(member) if member else None,
        initial_cluster=initial_cluster(store, member, member.name or str(wanted)) if member else None,
    )


def _outline(store: Datastore) -> Data:
    return {str(m): {"learner": m.learner, "peer_urls": list(m.peer_urls)} for m in sorted(store.members, key=str)}


def _member_name(text: str) -> str:
    if not text.strip() or any(character in text.strip() for character in ",= \t\n"):
        raise KubeError(f"The member name {text!r} is not valid: it cannot be empty or hold a space, ',' or '='.")
    return text.strip()
