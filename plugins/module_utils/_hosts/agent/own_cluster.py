"""The cluster that the task's own host is a node of, for modules with runtime: host."""

from __future__ import annotations

import os
from dataclasses import replace

from ..._core.deadline import attempt
from ..._core.errors import KubeError, refusal
from ..._core.job import Job
from ..._core.names import host_and_port
from ..._kube.readiness import Expectations, Readiness
from ..._model.node import Role
from ..._model.programs import KUBE_PROXY, NETWORK_PLUGINS
from ..._model.status import Api
from ..distributions.programs import has_restarted, own_addon_programs
from ..distributions.table import TRACES, host_distribution
from ..model import health
from ..model.capabilities import FleetCapabilities
from ..model.facts import HostFacts, View
from ..model.fleet import STALE_LEASE, Fleet, assess, check_not_restoring
from ..model.host import FleetHost, Membership
from ..model.spec import HostSpec
from ..plan.node import require_control_plane
from ..report import describe
from ..system.host import Host
from .facts import gather_facts
from .local_node import LocalNode

_OBSERVE_SECONDS = 15
# A CoreDNS that is down here may be made up for on another node.
_NODE_ADD_ONS = (KUBE_PROXY, *NETWORK_PLUGINS)


class OwnCluster:
    def __init__(self, job: Job, name: str | None) -> None:
        if os.geteuid():
            raise KubeError("runtime: host needs root. Set become: true.")
        self._job, self._asked, host = job, name, Host()
        installed = next((key for key, paths in TRACES.items() if any(map(host.has, paths))), next(iter(TRACES)))
        self.local = LocalNode(host_distribution(installed)(host, job.deadline))

    def observe(self, *, with_local_data: bool = False) -> Fleet:
        """Returns the cluster as a fleet whose only host is this one."""
        distribution = self.local.distribution
        facts = gather_facts(self.local.host, distribution.name, self._job.deadline, with_local_data=with_local_data)
        record, found = facts.record, facts.installation
        name = record.cluster if record and found else self._asked or distribution.name
        if self._asked not in (None, name):
            message = f"This host belongs to the cluster {name}, not to {self._asked}."
            raise refusal("other_cluster", message, "Correct cluster, or leave it out.")
        capabilities = FleetCapabilities(distribution.name, 0, workers_join_together=False, resolves_version=False)
        own = FleetHost(facts.system.hostname, found.role if found else Role.WORKER, HostSpec(), facts)
        fleet = assess(name, capabilities, [own])
        if found and not own.is_control_plane and own.running:
            return replace(fleet, view=attempt(lambda: self._kubelets_view(fleet.hosts[0].name, facts)) or View())
        return fleet

    def control_plane(self, purpose: str) -> Fleet:
        """Observes the cluster, and refuses unless this host is a control plane. `purpose` goes into the message."""
        fleet = self.observe()
        check_not_restoring(fleet)
        own = fleet.hosts[0]
        if own.membership is not Membership.MEMBER:
            message = f"{own.name}, which runs this task, is not a node of a cluster."
            raise refusal("no_cluster", message, "Run the task on a control plane.")
        require_control_plane(own, purpose)
        return fleet

    def describe(self, fleet: Fleet) -> None:
        """Puts the cluster and its problems into the job's result."""
        own = fleet.hosts[0]
        self._job.problems = health.own_problems(fleet)
        port = own.installation.api_port if own.installation and own.is_control_plane else 0
        described = describe(fleet, self._job.problems, f"https://{host_and_port(own.address, port)}" if port else None)
        if own.installation is None:
            described.update(name=self._asked, distribution=None)
        if not own.is_control_plane:
            described["datastore"] = {"type": None, "quorum": None, "members": []}
        self._job.result["cluster"] = described

    def _kubelets_view(self, name: str, facts: HostFacts) -> View:
        """Returns the cluster as a worker sees it, which may read nothing but its own Node and Lease."""
        expect = Expectations(network=self.local.distribution.brings_network())
        readiness = Readiness(self.local.kubelet, expect, None, self._job.deadline.within(_OBSERVE_SECONDS))
        known = readiness.single_node(name)
        started = facts.installation.service.started_at if facts.installation else 0
        if known and not known.not_ready and readiness.renewals().get(name, 0) < started:
            known = replace(known, not_ready=STALE_LEASE)
        # The Node stays Ready while an add-on crashes, but the kubelet starts that again at once.
        suspect = known is None or known.not_ready or has_restarted(self.local.host, _NODE_ADD_ONS)
        found = own_addon_programs(self.local.host, name, self._job.deadline) if suspect else ()
        programs = tuple(program for program in found if program.name in _NODE_ADD_ONS)
        return View(api=Api({name: known} if known else {}, ""), programs=programs)
