"""The coredns_hosts module: adds and removes host records in a cluster's DNS."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .._containers.distributions.table import DISTRIBUTIONS
from .._containers.job import EngineJob
from .._containers.observe.watch import Watch
from .._containers.operations.node_hosts import NodeHostsEdit, obstacles
from .._containers.target import Target
from .._core.errors import RefusalError, refusal
from .._kube.dns.checks import Checks
from .._kube.dns.client import port_forward_lookup
from .._kube.dns.coredns import CoreDns
from .._kube.dns.edit import RecordsEdit, RecordsSpec
from .._kube.dns.records import parse_hosts
from .._kube.remote_api import RemoteKube
from .._kube.remote_cluster import describe_remote
from .._model.location import parse_location
from .._model.programs import ADD_ONS, API_SERVER, ETCD

_API_SECONDS = 60


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    spec, where = _parse(params), parse_location(params)
    if params["nodes"] and (where.on_host or where.kubeconfig):
        message = (
            "nodes: true needs a cluster in containers, named by cluster. Other nodes are out of this task's reach."
        )
        raise refusal("pods_only", message, "Leave nodes out, and add the names to each node's /etc/hosts.")
    if where.on_host:
        from .._hosts.agent.own_cluster import OwnCluster
        from .._hosts.agent.waits import lookup
        from .._hosts.agent.watching import watching_node

        own = OwnCluster(job, where.cluster)
        name = own.control_plane("change DNS").hosts[0].name
        with watching_node(own.local, name, dns=True):
            job.deadline.within(_API_SECONDS).poll(lambda: own.local.admin.check_ready(job.deadline), "the API")
            RecordsEdit(job, Checks(CoreDns(own.local.admin), lookup, on_node=True)).apply(spec)
        own.describe(own.observe())
    elif where.kubeconfig:
        remote = RemoteKube(where.kubeconfig, where.context, job.deadline)
        RecordsEdit(job, Checks(CoreDns(remote), port_forward_lookup(remote), on_node=False)).apply(spec)
        describe_remote(job, remote, where.kubeconfig)
    else:
        with job.locking(str(where.cluster)), job.engine.shells.kept():
            _in_containers(job, Target.named(job, str(where.cluster)), spec, params["nodes"])


def _in_containers(job: EngineJob, target: Target, spec: RecordsSpec, nodes: bool | None) -> None:
    cluster = target.running()
    problems = [] if nodes is False else list(obstacles(cluster.record, spec))
    if problems and nodes:
        raise RefusalError(*problems)
    job.warnings.extend(replace(problem, severity="warning") for problem in problems)
    with Watch(cluster, pods=(ETCD, API_SERVER, *ADD_ONS)).during():
        kube = job.deadline.within(_API_SECONDS).poll(cluster.find_api, "the API")
        checks = Checks(CoreDns(kube), cluster.distribution.lookup(kube.machine), on_node=True)
        records = RecordsEdit(job, checks).apply(spec)
    observed = target.observe()
    target.describe(observed)
    edit = NodeHostsEdit(job, cluster, observed, lambda names: checks.addresses(names, job.deadline))
    edit.apply(spec, records, nodes=nodes is not False)


def _parse(params: Mapping[str, Any]) -> RecordsSpec:
    present = params["state"] == "present"
    hosts = parse_hosts(params["hosts"], need_addresses=present, plain=False)
    # Our own names for the host go only when they are named.
    keep = frozenset(name for distribution in DISTRIBUTIONS.values() for name in distribution.capabilities.host_names)
    return RecordsSpec(hosts, present, params["exclusive"], keep, params["wait"])
