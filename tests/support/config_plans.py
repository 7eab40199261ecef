"""Plans from config files, made as the cluster module makes them."""

from __future__ import annotations

from dataclasses import replace
from textwrap import dedent

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import kubeadm
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.table import DISTRIBUTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import parse_record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import Defaults
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec import cluster_options
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.config_checks import remarks
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from support import observations

_OMITTED = (
    "network manifests "
    "name distribution control_planes workers version image balancer_image subnet api_address api_port tls_sans ports "
    "mounts env k3s_config registries kubeconfig merge_kubeconfig upgrade_snapshots wait recover delete_local_data "
    "ignore_disruption_budgets create preflight"
)
_DEFAULTS = {
    **dict.fromkeys(_OMITTED.split()),
    "state": "started",
    "upgrade_batch": 1,
    "timeout": 600,
    "ignore_problems": [],
}


def kind(text=""):
    return "kind: Cluster\napiVersion: kind.x-k8s.io/v1alpha4\n" + dedent(text)


def k3d(text="", version=5):
    return f"apiVersion: k3d.io/v1alpha{version}\nkind: Simple\n" + dedent(text)


class Planned:
    def __init__(self, given, observed=observations.NOTHING, **options):
        self.job = EngineJob(Deadline(600))
        task = {**_DEFAULTS, "name": "demo", "config": given, **options}
        self.task = cluster_options.parse(self.job, task)
        self.capabilities = DISTRIBUTIONS[self.task.distribution].capabilities
        self.wanted = replace(self.task.spec, defaults=Defaults(observations.IMAGE, "haproxy"))
        self.plan = plan_cluster(self.wanted, observed, self.capabilities)
        self.record = self.plan.record
        self.warnings = [*self.job.warnings, *remarks(self.wanted, observed, self.record)]

    @property
    def named(self):
        return "\n".join(problem.message for problem in self.warnings)

    @property
    def nodes(self):
        return [node.name for node in self.record.nodes]

    def ports(self):
        return [f"{port}@{port.node}" for port in self.record.ports]

    def mounts(self, name):
        return [str(mount) for mount in self.record.mounts_of(self.record.node(name))]

    def own(self, name):
        return self.record.config.of(name, self.record.node(name).role)

    def documents(self, name=observations.CP1, version="v1.31.4"):
        """By kind, after a trip through YAML."""
        record, engine = self.record, EngineFacts()
        shared = kubeadm.cluster_configuration(record, version, engine)
        own = kubeadm.node_configurations(shared, record, record.node(name), engine, tainted=True)
        return kubeadm.load(kubeadm.dump([shared, *own, *kubeadm.component_configurations(version, engine, record)]))

    def built(self):
        """The cluster once the plan has been carried out, with its record as it is read back."""
        stored = parse_record(self.record.to_json())
        assert stored == self.record
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(observations, "new_record", lambda *_args, **_options: stored)
            return observations.healthy(capabilities=self.capabilities)


def refused(given, observed=observations.NOTHING, **options):
    with pytest.raises(KubeError) as caught:
        Planned(given, observed, **options)
    return str(caught.value)


def arguments(found):
    return found if isinstance(found, dict) else {entry["name"]: entry["value"] for entry in found}
