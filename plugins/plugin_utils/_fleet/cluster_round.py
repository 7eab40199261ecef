"""One cluster's part of a round: it takes the results of the last steps, and then plans, waits or reports."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ...module_utils._core.errors import KubeError
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.keepalived import VIRTUAL_ADDRESS
from ...module_utils._hosts.model.step import Observe, Step
from ...module_utils._hosts.plan.fleet_plan import FleetPlan
from ...module_utils._hosts.plan.parts import KUBECONFIG
from ...module_utils._hosts.plan.removal import named_hosts
from ...module_utils._hosts.plan.steps import PORT_CHECKS
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._locking.leases import Tell, busy, taken_by
from ...module_utils._model.actions import Action
from ...module_utils._model.health import grace_left
from ...module_utils._model.local_data import paths_of
from ...module_utils._model.node import Node, Role
from . import host_leases, planning
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch, Wave, step_id
from .final_health import FinalHealth, assess_health
from .host_variables import HostVariables, load_variables
from .journal import Journal
from .k3s_snapshots import K3sSnapshot
from .kubeconfig import FleetKubeconfig
from .report import store_report
from .run_directory import RunDirectory
from .table import PROVIDERS

_READ_LOCAL_DATA = ("remove_node", "reset", "backup", "restore", "upgrade")
# After only these, the hosts need not be observed again.
_LEAVE_NODES_ALONE = (*PORT_CHECKS, Action.PREPARE, Action.LOCK)
_HEALTH_PAUSE_SECONDS = 5


class ClusterRound:
    def __init__(
        self, run_directory: RunDirectory, cluster: ClusterInventory, journal: Journal, number: int, *, check_mode: bool
    ) -> None:
        """`number` is that of the round which has just run."""
        self._run_directory, self._cluster, self._number, self._check_mode = run_directory, cluster, number, check_mode
        self._dispatch = Dispatch(run_directory, cluster.name)
        self._variables = load_variables(run_directory, cluster.play_hosts)
        self._statuses = {host: self._dispatch.status(host) for host in cluster.roles}
        self.journal, self.fleet = journal, planning.observed(cluster, self._variables, self._statuses)
        self._lease = host_leases.own_lease() if self.fleet.capabilities.makes_nodes and not check_mode else None
        # The seconds to wait before the next waves run.
        self.pause = 0.0

    def advance(self, others: Sequence[Fleet], tell: Tell) -> list[Wave]:
        """Returns the cluster's next waves, or stores its report if there are none. `others` are the run's others."""
        lease_lost = self._dispatch.has_lost_lease(self._number)
        waves: Sequence[Sequence[Step]] = ()
        if self.journal.take_results(self._dispatch, lease_lost=lease_lost) or self._number == 0:
            try:
                waves = self._next_waves(others, tell, lease_lost=lease_lost)
            except KubeError as error:
                self.journal.refuse(error)
        if not waves:
            health = assess_health(self._cluster, self.fleet, self.journal, check_mode=self._check_mode)
            if not self._awaits_health(health):
                store_report(self._run_directory, self._cluster, health, self.journal, check_mode=self._check_mode)
                return []
            self.journal.continues, self.pause, waves = False, _HEALTH_PAUSE_SECONDS, [self._observing_again()]
        return self._dispatch.issue(self._cluster, waves, self._number + 1, self._lease)

    def _next_waves(self, others: Sequence[Fleet], tell: Tell, *, lease_lost: bool) -> list[Sequence[Step]]:
        planning.check_variables(self._cluster, self._variables)
        holder = host_leases.other_holder(self._statuses.values()) if self._lease else None
        if lease_lost or holder:
            self.journal.continues, self.pause = True, self._wait_for_lease(holder, tell)
            return [observing(self._cluster, self._variables, self._cluster.roles)]
        if unsearched := self._unsearched():
            self.journal.continues = True
            return [observing(self._cluster, self._variables, unsearched, paths_of(self.fleet.local_data))]
        if fetching := self._fetching():
            # It only reads, so it runs in check mode too, and takes no lease that a refusal would leave behind.
            self.journal.continues, self._lease = True, None
            return [fetching]
        return self._scheduled(self._plan(others))

    def _fetching(self) -> list[Step]:
        """Returns the wave that a restore from one of k3s's own snapshots needs before its first plan."""
        snapshot, journal = K3sSnapshot(self._cluster, self.fleet, self._dispatch), self.journal
        if any(step.action == Action.FETCH_SNAPSHOT for step in journal.steps) or journal.plans:
            return []
        wave = snapshot.fetching() if snapshot.is_named else []
        for step in wave:
            journal.add(step, step_id(self._number + 1, 0, step))
        return wave

    def _wait_for_lease(self, holder: LeaseHolder | None, tell: Tell) -> float:
        """Says that the run waits for another, and returns for how many seconds. Refuses once the timeout is over."""
        journal, timeout = self.journal, self._cluster.options.timeout
        reason = f"the cluster {self._cluster.name}: {taken_by(holder.holder if holder else '')}"
        journal.waiting_since = journal.waiting_since or time.time()
        if time.time() - journal.waiting_since >= timeout:
            raise busy(f"Timed out waiting for {reason}.")
        tell(f"Waiting for {reason}")
        return host_leases.pause(holder, journal.waiting_since, timeout)

    def _unsearched(self) -> list[str]:
        """Returns the hosts that are to be uninstalled, and whose disks have yet to be searched for local data."""
        fleet, options = self.fleet, self._cluster.options
        if not paths_of(fleet.local_data):
            return []
        going = fleet.hosts if options.operation == "reset" else named_hosts(fleet, options.remove).values()
        return [host.host for host in going if host.facts and host.facts.paths_with_files is None]

    def _plan(self, others: Sequence[Fleet]) -> FleetPlan:
        cluster, fleet, journal = self._cluster, self.fleet, self.journal
        if cluster.options.operation == "site" and KUBECONFIG in cluster.options.parts:
            FleetKubeconfig(cluster, fleet).check()
        if (snapshot := K3sSnapshot(cluster, fleet, self._dispatch)).is_named:
            options = replace(cluster.options, snapshot=snapshot.shown)
            cluster = replace(cluster, options=options, made_archive=snapshot.archive())
        if journal.plans:
            # The first plan has done what was forced.
            cluster = replace(cluster, options=replace(cluster.options, force=False))
        journal.plans += 1
        plan = planning.plan(cluster, fleet, others)
        journal.warnings += plan.warnings
        journal.refused += plan.refusal
        journal.continues, journal.snapshot = plan.continues and not self._check_mode, plan.snapshot or journal.snapshot
        if cluster.options.operation == "reset" and all(host.managed for host in fleet.servers):
            journal.kubeconfig_changed |= FleetKubeconfig(cluster, fleet).remove(check_mode=self._check_mode)
        return plan

    def _scheduled(self, plan: FleetPlan) -> list[Sequence[Step]]:
        """Enters the plan's steps in the journal. Returns the waves that run, with those for leases and for facts."""
        waves: list[Sequence[Step]] = []
        for position, wave in enumerate(plan.waves):
            before, timeout = waves[-1] if waves else None, self._cluster.options.timeout
            if self._lease and (taking := host_leases.lease_steps(self.fleet, before, wave, timeout)):
                # Runs that have waited for the same lease come back together. Were each to get some hosts, all would
                # give way, round after round. So one host decides between them.
                contested = before is None and bool(self.journal.waiting_since)
                waves += filter(None, (taking[:1], taking[1:])) if contested else [taking]
            # Check mode tries only the ports that come first: later ones are behind a firewall that is still shut.
            runs = not self._check_mode or (wave[0].action in PORT_CHECKS and len(waves) == position)
            for step in wave:
                self.journal.add(step, step_id(self._number + 1, len(waves), step) if runs else "")
            if runs:
                waves.append(wave)
        if any(wave[0].action not in _LEAVE_NODES_ALONE for wave in waves):
            waves.append(self._observing_again())
        return waves

    def _awaits_health(self, health: FinalHealth) -> bool:
        """Returns whether the run should observe again, since the problems that would fail it may pass."""
        journal = self.journal
        if self._check_mode or journal.has_failed:
            return False
        failing = [problem for problem in health.failing(journal.warnings) if problem.code != "host_unreachable"]
        journal.settling_since = journal.settling_since or time.time()
        return bool(grace_left(failing, time.time() - journal.settling_since, self._cluster.options.timeout))

    def _observing_again(self) -> list[Step]:
        return observing(self._cluster, self._variables, (host.host for host in self.fleet.hosts if host.facts))


def observing(
    cluster: ClusterInventory,
    variables: Mapping[str, HostVariables],
    hosts: Iterable[str],
    data_paths: Sequence[str] = (),
) -> list[Step]:
    """Returns the wave that gathers the facts of these hosts, and searches `data_paths` there for files."""
    provider, operation = PROVIDERS[cluster.distribution], cluster.options.operation

    def observe(host: str) -> Step:
        spec, role = variables[host].spec if host in variables else None, cluster.roles[host]
        of_a_server = spec.settings if spec and role is Role.CONTROL_PLANE else {}
        endpoint = of_a_server.get("api_endpoint", "")
        args = Observe(
            endpoint=f"{endpoint}:{provider.capabilities.api_port}" if endpoint and ":" not in endpoint else endpoint,
            local_data=operation in _READ_LOCAL_DATA or bool(cluster.options.remove),
            data_paths=tuple(data_paths),
            host_paths=spec.host_paths if spec else (),
            inquiry=provider.inquiry(spec) if spec and operation == "upgrade" else None,
            virtual_address=of_a_server.get(VIRTUAL_ADDRESS, ""),
        )
        return Step(args, host, host, Node(host, role, ""), critical=False)

    return list(map(observe, hosts))
