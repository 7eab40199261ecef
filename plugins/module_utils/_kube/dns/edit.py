"""Changing a cluster's DNS records: store them, try them, wait until they are served, and undo a failure."""

from __future__ import annotations

from dataclasses import dataclass

from ..._core.deadline import NotYetError, attempt
from ..._core.errors import DeadlineError, KubeError, RefusalError, refusal, warning
from ..._core.job import Job
from .checks import Checks
from .matching import Records, query_for, target_of, value_for
from .records import DnsConfig, desired_records

_UNDO_SECONDS = 30
# A kubelet's refresh and CoreDNS's reload at their slowest.
_FORGET_SECONDS = 150


@dataclass(frozen=True)
class RecordsSpec:
    """What a task asks of the records."""

    hosts: Records
    present: bool
    exclusive: bool
    # The names that `exclusive` leaves alone.
    keep: frozenset[str]
    wait: bool

    def applied_to(self, config: DnsConfig) -> DnsConfig:
        config.check_names(self.hosts if self.present else ())
        hosts = config.with_cluster_domain(self.hosts)
        records = desired_records(config.records, hosts, present=self.present, exclusive=self.exclusive, keep=self.keep)
        # Records that are stored already move if the Corefile or the Service has changed around them.
        return config.with_records(records) if self.present or records != config.records else config


class RecordsEdit:
    """Brings the records in line with a spec, and puts them into the task's result."""

    def __init__(self, job: Job, checks: Checks) -> None:
        self._job = job
        self._coredns = checks.coredns
        self._checks = checks

    def apply(self, spec: RecordsSpec) -> Records:
        """Returns all records that the cluster then has, or in check mode would have."""
        job, deadline = self._job, self._job.deadline
        before, lost, copy_is_current = self._coredns.read_with_copy(deadline)
        if lost:
            # First, or a record that this task removes would come back with the others later.
            before = before.with_records({**lost, **before.records})
            job.run_step("restore_records", None, None, self._restore)
            job.changed = False
        elif not (copy_is_current or job.check_mode):
            # They may be from a release that kept no copy, or from a task that was killed before it wrote one.
            self._coredns.save_records(deadline)
        try:
            return self._change(spec, before)
        finally:
            job.changed |= bool(lost)

    def _restore(self) -> None:
        self._coredns.edit(lambda config: config, self._job.deadline)
        self._coredns.refresh_files(self._job.deadline)

    def _change(self, spec: RecordsSpec, before: DnsConfig) -> Records:
        job, deadline = self._job, self._job.deadline
        after = spec.applied_to(before)
        # A CoreDNS that does not reload needs new pods, and it is only safe to replace them after a trial.
        wait = spec.wait or (not before.reloads and bool(self._coredns.pods(deadline)))
        if after != before and job.check_mode:
            job.list_step("write_records")
            for action in ("try_config", "await_dns") if wait else ():
                job.list_step(action, changes=False)
        elif after != before:
            with job.step("write_records", changes=False):
                before, after = self._coredns.edit(spec.applied_to, deadline)
            job.changed = after != before
        job.result["hosts"] = as_data(after.records)
        if job.changed:
            job.diff = {"before": as_data(before.records), "after": as_data(after.records)}
        if job.check_mode:
            return after.records
        served = {name: addresses for name, addresses in after.records.items() if name in spec.hosts}
        if job.changed and not wait:
            self._coredns.refresh_files(deadline)
        elif job.changed or (spec.wait and served and not self._is_served(served)):
            with job.step("try_config", changes=False):
                self._try(before, after, served)
            with job.step("await_dns", changes=False):
                self._await(served, _gone(before.records, after.records), reloads=after.reloads)
        elif spec.wait and served:
            self._checks.await_service(served, deadline)
        return after.records

    def _is_served(self, records: Records) -> bool:
        """Whether every pod serves the records. An earlier task may have stored them without waiting."""
        try:
            self._checks.check_pods(records, {}, self._job.deadline)
        except (NotYetError, DeadlineError):
            return False
        return True

    def _try(self, before: DnsConfig, after: DnsConfig, served: Records) -> None:
        """Tries the new configuration on a spare CoreDNS, and undoes the change if that fails."""
        # An alias that has not changed may have lost its target.
        changed = {name: new for name, new in served.items() if before.records.get(name) != new or target_of(new)}
        try:
            self._checks.try_config(changed or served, self._job.deadline)
        except KubeError as error:
            undone = attempt(lambda: self._undo(before, after)) if self._job.changed else None
            if undone and isinstance(error, RefusalError):
                problem = error.problems[0]
                raise refusal(problem.code, f"The change was undone. {problem.message}", problem.remedy) from error
            raise

    def _undo(self, before: DnsConfig, after: DnsConfig) -> DnsConfig:
        """Puts back the names that this task changed, and only those, since others may have written theirs."""
        old, new = before.records, after.records
        touched = {name for name in (*old, *new) if old.get(name) != new.get(name)}

        def undo(config: DnsConfig) -> DnsConfig:
            if config == after:
                return before
            others = {name: addresses for name, addresses in config.records.items() if name not in touched}
            return config.with_records({**others, **{name: old[name] for name in touched if name in old}})

        _changed, restored = self._coredns.edit(undo, self._job.deadline.overtime(_UNDO_SECONDS))
        self._job.changed, self._job.diff, self._job.result["hosts"] = False, {}, as_data(restored.records)
        return restored

    def _await(self, served: Records, gone: Records, *, reloads: bool) -> None:
        deadline = self._job.deadline
        if reloads:
            self._coredns.refresh_files(deadline)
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


def _gone(before: Records, after: Records) -> Records:
    """Returns the removed records, except those for which a wildcard gives the same answer."""
    return {name: old for name, old in before.items() if name not in after and value_for(query_for(name), after) != old}


def as_data(records: Records) -> dict[str, list[str]]:
    return {name: list(addresses) for name, addresses in records.items()}
