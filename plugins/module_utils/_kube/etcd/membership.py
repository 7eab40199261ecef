"""Adding, promoting, updating and removing one member of etcd, for the etcd_member module."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial

from ..._core.errors import KubeError, refusal
from ..._core.job import Job
from ..._model.datastore import Datastore, Member
from ..._model.etcd_members import Change, MemberSpec, MemberState, find_member, initial_cluster, parse_url, plan_member
from ..._model.results import Data, describe_datastore, describe_member
from .client import Etcd
from .gateways import HttpGateway, tls_context


def at_endpoints(urls: Sequence[str], ca_path: str | None, client_cert: str | None, client_key: str | None) -> Etcd:
    """Returns a client for the etcd whose members listen at these URLs."""
    parsed = [parse_url(url, "endpoint") for url in urls]
    if not parsed:
        raise KubeError("endpoints is empty: give the client URL of at least one member.")
    context = tls_context(ca_path, client_cert, client_key)
    return Etcd([HttpGateway(url, context) for url in parsed], reach=lambda url: HttpGateway(url, context))


def change_member(job: Job, etcd: Etcd, spec: MemberSpec, lock: AbstractContextManager[None] | None) -> Datastore:
    """Brings a member in line with its spec, puts it into the task's result, and returns the datastore afterwards.

    `lock` keeps other tasks from changing members meanwhile. It is None if the task already holds its cluster's.
    """
    store, changes = _plan(job, etcd, spec)
    if lock and not job.check_mode and set(changes) - {Change.PROMOTE}:
        with lock:
            store, changes = _plan(job, etcd, spec)
            # A promotion may wait for as long as the learner takes to start, and must hold nobody up.
            store = _apply(job, etcd, spec, store, [change for change in changes if change is not Change.PROMOTE])
        changes = [change for change in changes if change is Change.PROMOTE]
    return _apply(job, etcd, spec, store, changes)


def _plan(job: Job, etcd: Etcd, spec: MemberSpec) -> tuple[Datastore, list[Change]]:
    store = etcd.observe(job.deadline)
    if store.members and not store.quorum:
        store = etcd.observe_when_stable(job.deadline)
    if not store.members:
        raise refusal(
            "etcd_down", f"No member of etcd answers: {etcd.last_error}.", "Check that it runs and has quorum."
        )
    changes = plan_member(spec, store)
    predicted = _predict(spec, store, changes)
    job.diff = {"before": _outline(store), "after": _outline(predicted)} if changes else {}
    _describe(job, spec, predicted if job.check_mode else store)
    return store, changes


def _apply(job: Job, etcd: Etcd, spec: MemberSpec, store: Datastore, changes: list[Change]) -> Datastore:
    deadline = job.deadline
    for change in changes:
        member = find_member(spec, store)
        node = (member.node or None) if member else None
        if job.check_mode:
            job.list_step(change.value, node, str(spec))
            continue
        # A promotion that is still waiting when time runs out has changed nothing.
        with job.step(change.value, node, str(spec), changes=False):
            if change is Change.ADD:
                etcd.add_learner(spec.peer_urls, deadline)
            elif change is Change.REMOVE:
                etcd.remove(lambda now: find_member(spec, now), deadline)
            elif member is None:
                raise KubeError(f"The member {spec} was removed meanwhile.")
            elif change is Change.UPDATE:
                etcd.update(member.id, spec.peer_urls, deadline)
            else:
                etcd.promote(member.id, deadline)
        job.changed = True
        store = etcd.await_change(partial(_is_done, change, spec), deadline)
        _describe(job, spec, store)
    return store


def _is_done(change: Change, spec: MemberSpec, store: Datastore) -> bool:
    """Returns whether the member list shows the change."""
    member = find_member(spec, store)
    if member is None or change is Change.REMOVE:
        return member is None and change is Change.REMOVE
    return not member.learner if change is Change.PROMOTE else set(spec.peer_urls) == set(member.peer_urls)


def _predict(spec: MemberSpec, store: Datastore, changes: list[Change]) -> Datastore:
    """Returns the datastore as it will be after the changes."""
    current = find_member(spec, store)
    others = tuple(member for member in store.members if member != current)
    if spec.state is MemberState.ABSENT:
        return replace(store, members=others)
    member = current or Member(0, "", (), learner=True)
    learner = member.learner and Change.PROMOTE not in changes
    return replace(
        store, members=(*others, replace(member, peer_urls=spec.peer_urls or member.peer_urls, learner=learner))
    )


def _describe(job: Job, spec: MemberSpec, store: Datastore) -> None:
    member = find_member(spec, store)
    job.result.update(
        datastore=describe_datastore(store),
        member=describe_member(member) if member else None,
        initial_cluster=initial_cluster(store, member, member.name or str(spec)) if member else None,
    )


def _outline(store: Datastore) -> Data:
    return {str(m): {"learner": m.learner, "peer_urls": list(m.peer_urls)} for m in sorted(store.members, key=str)}
