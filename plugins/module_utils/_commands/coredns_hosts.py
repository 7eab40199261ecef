"""The coredns_hosts module."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .._containers.distributions.table import DISTRIBUTIONS
from .._containers.job import EngineJob
from .._containers.target import Target
from .._core.deadline import NotYetError, attempt
from .._core.errors import DeadlineError, KubeError, RefusalError, refusal, warning
from .._kube.dns.checks import Checks
from .._kube.dns.client import port_forward_lookup
from .._kube.dns.coredns import CoreDns
from .._kube.dns.records import DnsConfig, Records, parse_hosts, wanted_records
from .._kube.remote_api import RemoteKube
from .cluster_info import describe_remote

_API_SECONDS = 60
_UNDO_SECONDS = 30
# A kubelet's refresh and CoreDNS's reload at their slowest.
_FORGET_SECONDS = 150


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    present = params["state"] == "present"
    hosts = parse_hosts(params["hosts"], need_addresses=present)
    # Our own names for the host go only when they are named.
    keep = {name for distribution in DISTRIBUTIONS.values() for name in distribution.capabilities.host_names}

    def change(config: DnsConfig) -> DnsConfig:
        config.check_names(hosts if present else ())
        records = wanted_records(config.records, hosts, present=present, exclusive=params["exclusive"], keep=keep)
        # Records that are stored already move if the Corefile or the Service has changed around them.
        return config.with_records(records) if present or records != config.records else config

    if params["runtime"] == "host":
        from .._hosts.agent.own_cluster import OwnCluster
        from .._hosts.agent.waits import lookup

        own = OwnCluster(job, params)
        own.control_plane("change DNS")
        job.deadline.within(_API_SECONDS).poll(lambda: own.local.admin.check_ready(job.deadline), "the API")
        _Edit(job, Checks(CoreDns(own.local.admin), lookup, on_node=True), wait=params["wait"]).make(change, hosts)
        own.describe(own.observe())
    elif params["kubeconfig"]:
        remote = RemoteKube(params["kubeconfig"], params["context"], job.deadline)
        checks = Checks(CoreDns(remote), port_forward_lookup(remote), on_node=False)
        _Edit(job, checks, wait=params["wait"]).make(change, hosts)
        describe_remote(job, remote, params["kubeconfig"])
    else:
        with job.alone_with(params["cluster"]), job.engine.shells.kept():
            target = Target.named(job, params["cluster"])
            cluster = target.running()
            kube = job.deadline.within(_API_SECONDS).poll(cluster.find_api, "the API")
            checks = Checks(CoreDns(kube), cluster.distribution.lookup(kube.machine), on_node=True)
            _Edit(job, checks, wait=params["wait"]).make(change, hosts)
            target.describe(target.observe())


class _Edit:
    def __init__(self, job: EngineJob, checks: Checks, *, wait: bool) -> None:
        self._job = job
        self._coredns = checks.coredns
        self._checks = checks
        self._wait = wait

    def make(self, change: Callable[[DnsConfig], DnsConfig], names: Records) -> None:
        job, deadline = self._job, self._job.deadline
        before = self._coredns.read(deadline)
        after = change(before)
        # A CoreDNS that does not reload needs new pods, and it is only safe to replace them after a trial.
        wait = self._wait or (not before.reloads and bool(self._coredns.pods(deadline)))
        if after != before and job.check_mode:
            job.note("write_records")
            for action in ("try_config", "await_dns") if wait else ():
                job.note(action, changes=False)
        elif after != before:
            with job.step("write_records", changes=False):
                before, after = self._coredns.edit(change, deadline)
            job.changed = after != before
        job.result["hosts"] = _as_data(after.records)
        if job.changed:
            job.diff = {"before": _as_data(before.records), "after": _as_data(after.records)}
        if job.check_mode:
            return
        served = {name: addresses for name, addresses in after.records.items() if name in names}
        if job.changed and not wait:
            self._coredns.hasten(deadline)
        elif job.changed or (self._wait and served and not self._is_served(served)):
            with job.step("try_config", changes=False):
                self._try(before, after, served)
            with job.step("await_dns", changes=False):
                gone = {name: old for name, old in before.records.items() if name not in after.records}
                self._await(served, gone, reloads=after.reloads)
        elif self._wait and served:
            self._checks.await_service(served, deadline)

    def _is_served(self, records: Records) -> bool:
        """An earlier task may have stored them without waiting."""
        try:
            self._checks.check_pods(records, {}, self._job.deadline)
        except (NotYetError, DeadlineError):
            return False
        return True

    def _try(self, before: DnsConfig, after: DnsConfig, served: Records) -> None:
        changed = {name: addresses for name, addresses in served.items() if before.records.get(name) != addresses}
        try:
            self._checks.try_config(changed or served, self._job.deadline)
        except KubeError as error:
            undone = attempt(lambda: self._undo(before, after)) if self._job.changed else None
            if undone and isinstance(error, RefusalError):
                problem = error.problems[0]
                raise refusal(problem.code, f"The change was undone. {problem.message}", problem.remedy) from error
            raise

    def _undo(self, before: DnsConfig, after: DnsConfig) -> DnsConfig:
        """Only the names that this task changed: others may have written theirs since."""
        old, new = before.records, after.records
        touched = {name for name in (*old, *new) if old.get(name) != new.get(name)}

        def undo(config: DnsConfig) -> DnsConfig:
            if config == after:
                return before
            others = {name: addresses for name, addresses in config.records.items() if name not in touched}
            return config.with_records({**others, **{name: old[name] for name in touched if name in old}})

        _changed, restored = self._coredns.edit(undo, self._job.deadline.overtime(_UNDO_SECONDS))
        self._job.changed, self._job.diff, self._job.result["hosts"] = False, {}, _as_data(restored.records)
        return restored

    def _await(self, served: Records, gone: Records, *, reloads: bool) -> None:
        deadline = self._job.deadline
        if reloads:
            self._coredns.hasten(deadline)
        else:
            self._coredns.replace_pods(deadline)
        if served:
            self._checks.await_pods(served, {}, deadline)
            self._checks.await_service(served, deadline)
        try:
            if gone:
                self._checks.await_pods({}, gone, deadline.within(_FORGET_SECONDS))
        except DeadlineError as error:
            if not deadline.remaining:
                raise
            remedy = "That is right if another source has the same address for it."
            self._job.warnings.append(warning("still_resolves", str(error), remedy))


def _as_data(records: Records) -> dict[str, list[str]]:
    return {name: list(addresses) for name, addresses in records.items()}
