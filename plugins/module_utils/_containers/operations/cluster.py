"""Creating, changing, starting, stopping and destroying a whole cluster."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from ..._core.errors import refusal, warning
from ..._core.ports import WILDCARDS
from ..._model.manifests import Comparison
from ..._model.spec import State
from ..apply.manifest_steps import manifests
from ..converge import Operation, Options, state_to_plan
from ..job import EngineJob
from ..model.observed import Observed
from ..model.record import Record
from ..model.spec import ClusterSpec
from ..observe import health
from ..observe.discovery import EngineResources
from ..observe.kubeconfigs import KubeconfigSpec
from ..plan import desired_record
from ..plan.cluster import plan_cluster
from ..plan.steps import Plan
from ..spec import config_checks, registry_certificates
from ..spec.cluster_options import ClusterTask
from ..spec.resolver import defaults_for, distribution_for, upgrade_for
from ..target import Target


class ClusterOperation(Operation):
    """Brings a cluster in line with a task of the cluster module."""

    def __init__(self, job: EngineJob, task: ClusterTask) -> None:
        resources = EngineResources(job.engine, job.deadline)
        distribution = distribution_for(resources, task)
        spec = task.spec
        kubeconfig = KubeconfigSpec(task.kubeconfig, task.merge_kubeconfig, maintained=task.leaves_running)
        ignored = task.ignore_problems if task.leaves_running and spec.wait else None
        super().__init__(
            Target(
                job, spec.name, distribution, kubeconfig, destroying=spec.state is State.ABSENT, reattach=spec.recover
            ),
            Options(spec.removal, task.preflight, spec.wait, ignored),
        )
        self._task, self._spec = task, spec
        # The first observation follows at once, and uses this listing too.
        self._resources: EngineResources | None = resources
        # The record as it was before the task's first plan.
        self.first_record: Record | None = None

    def observe(self) -> Observed:
        task, spec = self._task, self._spec
        resources, self._resources = self._resources, None
        observed = self.target.observe(
            resources, leaving=lambda record: [node.name for node in desired_record.surplus(record, spec.counts)]
        )
        if not (task.create or self.target.destroying) and health.state(observed) == "absent":
            message = f"There is no cluster named '{spec.name}' to {'start' if task.leaves_running else 'stop'}."
            raise refusal("no_cluster", message, "Check the name, or create it with evenkeel.kube.up.")
        return config_checks.with_neighbours(self.target.job, spec, observed)

    def plan(self, observed: Observed, *, first: bool) -> Plan:
        spec = replace(self._spec, state=state_to_plan(self._spec.state, first=first))
        self.first_record = observed.record if first else self.first_record
        spec = self._resolved(spec, observed)
        plan = plan_cluster(spec, observed, self.target.distribution.capabilities)
        plan.warnings += config_checks.remarks(spec, observed, plan.record)
        if plan.record and plan.record.api_address in WILDCARDS and not (observed.record or spec.api_address):
            message = (
                f"The API will listen on every address of {observed.engine.host}, so that this machine reaches it."
            )
            plan.warnings.append(warning("api_on_all_addresses", message, "To choose one, set api_address."))
        return plan

    def _resolved(self, spec: ClusterSpec, observed: Observed) -> ClusterSpec:
        """Adds what the planner, which does no I/O, needs from the environment, from files and from the network."""
        job, distribution = self.target.job, self.target.distribution
        if spec.state is State.ABSENT:
            return spec
        spec = config_checks.for_network(job, spec, observed)
        if observed.record:
            spec = replace(spec, upgrade=upgrade_for(spec, observed.record, distribution))
        elif self._task.leaves_running:
            spec = replace(spec, image=self._image_of_channel) if self._task.channel else spec
            spec = replace(spec, defaults=defaults_for(spec, distribution))
            spec = config_checks.with_api_address(job, spec)
        spec = replace(spec, compared=self._compared(spec, observed)) if spec.manifests else spec
        return registry_certificates.of_task(job, spec, observed)

    def _compared(self, spec: ClusterSpec, observed: Observed) -> Comparison:
        from ..._kube.manifests.applying import as_new

        if observed.record is None or observed.api is None:
            return as_new(spec.manifests)
        return manifests(self.target.cluster(observed.record), spec.manifests).compare()

    @cached_property
    def _image_of_channel(self) -> str:
        return self.target.distribution.image_of_channel(self._task.channel, self.target.job.deadline)
