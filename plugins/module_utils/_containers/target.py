"""The cluster that a task is about: finding it on the engine, observing it, and putting it into the result."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .._core.errors import RefusalError, refusal
from .._model.health import START_REMEDY
from . import report
from .distributions.base import Cluster, Distribution
from .distributions.table import CONFIGURABLE, DEFAULT
from .job import EngineJob
from .model import registries
from .model.observed import Observed
from .model.record import Record
from .observe import health
from .observe.discovery import EngineResources, choose_distribution
from .observe.kubeconfigs import KubeconfigSpec
from .observe.running_nodes import observe_inside


@dataclass(frozen=True)
class Target:
    """A cluster on the job's engine, which need not exist yet."""

    job: EngineJob
    name: str
    distribution: Distribution
    kubeconfig: KubeconfigSpec = field(default_factory=KubeconfigSpec)
    # Whether it is to be destroyed. Then no node is entered, and no damage is an error.
    destroying: bool = False
    # Whether to read the record from the cluster's volumes if its containers are gone.
    reattach: bool = False

    @classmethod
    def named(cls, job: EngineJob, name: str) -> Target:
        """Returns the cluster of that name, in whichever distribution it is."""
        return cls(job, name, choose_distribution(EngineResources(job.engine, job.deadline), name) or DEFAULT)

    def observe(
        self,
        resources: EngineResources | None = None,
        *,
        patient: bool = False,
        leaving: Callable[[Record], Collection[str]] = lambda _record: (),
    ) -> Observed:
        """Returns the cluster's state on the engine, inside its nodes and in kubeconfig files.

        `resources` is a listing that has just been made.
        `patient` waits out an election or an API server's start. `leaving` names the nodes to search for local data.
        """
        self.job.subject = self.name, self.distribution.capabilities.name
        resources = resources or EngineResources(self.job.engine, self.job.deadline)
        if self.destroying:
            observed = resources.remains(self.name, self.distribution)
        else:
            observed = resources.cluster(self.name, self.distribution, reattach=self.reattach)
        cluster = self.cluster(observed.record) if observed.record else None
        if cluster and not self.destroying:
            self.job.secrets.update(secrets_of(cluster.record))
            observed = observe_inside(cluster, observed, patient=patient, leaving=leaving(cluster.record))
        return self.kubeconfig.observe(self.name, self.distribution, observed, cluster)

    def running(self) -> Cluster:
        """Returns the cluster for a task that only uses its services. Refuses one that is missing or not up."""
        observed = EngineResources(self.job.engine, self.job.deadline).cluster(self.name, self.distribution)
        if observed.record is None:
            raise refusal(
                "no_cluster",
                f"There is no cluster named {self.name}.",
                "To create it, run cluster with state: started.",
            )
        if observed.record.restoring:
            raise RefusalError(*observed.record.unfinished_restore())
        if observed.stopped:
            raise refusal("cluster_stopped", f"The cluster {self.name} is stopped.", START_REMEDY)
        return self.cluster(observed.record)

    def cluster(self, record: Record) -> Cluster:
        """Returns access to the nodes, the API and the datastore of the cluster that a record describes."""
        return Cluster(self.job.engine, self.distribution, record, self.job.deadline)

    def describe(self, observed: Observed) -> None:
        """Puts the cluster and its problems into the task's result."""
        self.job.problems = [] if self.destroying else health.problems(observed)
        self.job.result["cluster"] = report.cluster(
            self.name, self.distribution.capabilities.name, observed, self.job.problems
        )


def secrets_of(record: Record) -> list[str]:
    """Returns the values in a record that no message may show."""
    settings = CONFIGURABLE.secrets_in(record.settings, record.inherited_settings)
    return [*record.env.values(), *settings, *registries.secrets_in(record.registries), *record.config.secrets()]
