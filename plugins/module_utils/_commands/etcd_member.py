"""The etcd_member module: adds, promotes, updates or removes a member of etcd."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._containers.job import EngineJob
from .._containers.target import Target
from .._core.errors import KubeError, refusal
from .._kube.etcd.membership import at_endpoints, change_member
from .._locking.datastore_lease import lock_in_etcd
from .._model.datastore import SQLITE
from .._model.etcd_members import MemberSpec, MemberState, parse_id, parse_url
from .._model.health import datastore_problems
from .._model.location import parse_location


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    spec, where = _parse(params), parse_location(params)
    if where.on_host:
        from .._hosts.agent import etcd_member as on_host
        from .._hosts.agent.own_cluster import OwnCluster

        on_host.run(job, OwnCluster(job, where.cluster), spec)
    elif where.cluster is None:
        etcd = at_endpoints(where.endpoints, params["ca_path"], params["client_cert"], params["client_key"])
        store = change_member(job, etcd, spec, lock_in_etcd(etcd, job.deadline, job.report_progress))
        job.problems = list(datastore_problems(store))
    else:
        with job.locking(where.cluster):
            target = Target.named(job, where.cluster)
            cluster = target.running()
            if cluster.record.datastore == SQLITE:
                message = f"{target.name} keeps its data in SQLite, which has no members."
                raise refusal("no_etcd", message, "Add a control plane with node, which moves the data into etcd.")
            change_member(job, cluster.etcd(), spec, lock=None)
            target.describe(target.observe())


def _parse(params: Mapping[str, Any]) -> MemberSpec:
    return MemberSpec(
        state=MemberState(params["state"]),
        name=None if params["name"] is None else _member_name(params["name"]),
        id=None if params["id"] is None else parse_id(params["id"]),
        peer_urls=tuple(dict.fromkeys(parse_url(url, "peer URL") for url in params["peer_urls"] or ())),
    )


def _member_name(text: str) -> str:
    if not text.strip() or any(character in text.strip() for character in ",= \t\n"):
        raise KubeError(f"The member name {text!r} is not valid: it cannot be empty or hold a space, ',' or '='.")
    return text.strip()
