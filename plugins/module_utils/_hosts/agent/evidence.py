"""Collects the logs and the state of the node on the host that runs the task, for a diagnosis."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any, TypeVar

from ..._core.deadline import Deadline, attempt, in_background
from ..._core.errors import KubeError, Problem, refusal
from ..._core.job import Job
from ..._diagnostics import nodes, objects
from ..._diagnostics.archive import Findings
from ..._diagnostics.causes import EARLIER_BOOT
from ..._diagnostics.evidence import API, JOURNAL, Evidence, Gap, LogSources, datastore_file, folder_of
from ..._diagnostics.redaction import secrets_in_data, secrets_in_text, secrets_in_tokens
from ..._model.results import empty_cluster
from ..distributions.base import HostDistribution
from ..distributions.table import host_distribution
from ..model import health
from ..model.facts import HostFacts
from ..model.fleet import Fleet
from ..model.spec import HostSpec
from ..plan import preparation
from ..preflight.needs import Needs
from ..system.host import Host
from .facts import gather_facts
from .local_node import RECORD, LocalNode, read_record
from .own_cluster import OwnCluster

T = TypeVar("T")
HEALTH_SECONDS = 50
_SLACK_SECONDS = 2
_LOGS = {
    # The kernel's are among them. Below this priority, sudo and Ansible log what other tasks were given.
    "journal.log": f"{JOURNAL} --boot --priority warning",
    EARLIER_BOOT: f"{JOURNAL} --boot -1 --priority warning || true",
}


def diagnose(job: Job, cluster_name: str | None, deadline: Deadline) -> Findings:
    """Returns the findings about this host's node and, from a control plane, about its cluster."""
    observing = replace(job, deadline=deadline.within(HEALTH_SECONDS), result={})
    own = OwnCluster(observing, cluster_name)
    distribution, name = own.local.distribution, own.local.host.hostname()
    collecting = in_background(lambda: collect(distribution, name, deadline))
    try:
        with job.step("collect", name, changes=False):
            fleet = observed_in_time(own.observe, observing.deadline)
    except KubeError as error:
        if any(problem.code == "other_cluster" for problem in error.problems):
            raise
        record = attempt(lambda: read_record(own.local.host))
        cluster = empty_cluster(record.cluster if record else distribution.name, distribution.name)
        evidence = collecting.result()
        evidence.missing.append(Gap(f"{folder_of(name)}host.json", name, str(error)))
        return Findings({**cluster, "state": None}, unexamined(name, error), evidence, health.SITE)
    host = fleet.hosts[0]
    if host.installation is None and host.record is None:
        message = f"{name}, which runs this task, has neither k3s nor MicroK8s."
        raise refusal("no_cluster", message, "Run the task on a node.")
    own.describe(fleet)
    evidence = collecting.result().renamed(name, host.name)
    add_facts(evidence, fleet)
    return Findings(observing.result["cluster"], [*observing.problems, *host_problems(fleet)], evidence, health.SITE)


def for_controller(distribution: str, deadline: Deadline) -> dict[str, Any]:
    """Returns this host's facts and evidence, from which the controller diagnoses the whole cluster."""
    if os.geteuid():
        raise KubeError("Diagnosing a host needs root.")
    host, observing = Host(), deadline.within(HEALTH_SECONDS)
    name = host.hostname()
    collecting = in_background(lambda: collect(host_distribution(distribution)(host, deadline), name, deadline))
    reply: dict[str, Any] = {"name": name}
    try:
        reply["facts"] = asdict(observed_in_time(lambda: gather_facts(host, distribution, observing), observing))
    except KubeError as error:
        reply["unexamined"] = str(error)
    return {**reply, "evidence": asdict(collecting.result())}


def observed_in_time(observe: Callable[[], T], deadline: Deadline) -> T:
    """Calls `observe`, and gives up soon after the deadline. It keeps to that by itself, unless it hangs on a file."""
    return Deadline(deadline.remaining + _SLACK_SECONDS).call(observe, "the state of this host")


def unexamined(name: str, error: KubeError) -> list[Problem]:
    """Returns the problems of a host whose facts could not be gathered."""
    message = f"{name} could not be examined. {error}"
    return [*error.problems] or [Problem("node_unresponsive", message, "Read its logs, or reboot it.", name)]


def collect(distribution: HostDistribution, name: str, deadline: Deadline) -> Evidence:
    evidence, host, folder = Evidence(), distribution.host, folder_of(name)
    api = in_background(lambda: _api(evidence, distribution, name, deadline))
    log_sources = distribution.log_sources()
    with evidence.trying(f"{folder} (the values to hide)", name):
        evidence.secrets += list(_secrets(host, log_sources))
    with evidence.trying(f"{folder}record.json", name):
        record = read_record(host)
        if record:
            evidence.files[f"{folder}record.json"] = stored = json.loads(record.to_json())
            evidence.secrets += list(secrets_in_data(stored))
            # Whole files of the user's, in which a secret could go under any name.
            stored["settings"] = {key: _outline(key, value) for key, value in stored["settings"].items()}
        elif host.has(RECORD):
            raise KubeError("It is damaged.")
    nodes.collect(evidence, name, host, replace(log_sources, logs={**log_sources.logs, **_LOGS}), deadline)
    api.result()
    return evidence


def _outline(key: str, value: Any) -> Any:
    return sorted(value) if key in ("manifests", "addons", "proxy_env") and isinstance(value, Mapping) else value


def _secrets(host: Host, log_sources: LogSources) -> Iterator[str]:
    for text in host.read_all(*log_sources.token_files).values():
        yield from secrets_in_tokens(text)
    for text in host.read_all(*log_sources.settings_files, "/etc/environment").values():
        yield from secrets_in_text(text)
    yield from log_sources.secrets


def _api(evidence: Evidence, distribution: HostDistribution, name: str, deadline: Deadline) -> None:
    with evidence.trying(API, name):
        if not distribution.has_admin_kubeconfig():
            raise KubeError("Only a control plane may read it.")
        kube = LocalNode(distribution).admin
        objects.check(kube, deadline)
        objects.collect(evidence, kube, name, deadline)


def add_facts(evidence: Evidence, fleet: Fleet) -> None:
    """Adds each host's facts and the datastore's members to the evidence."""
    for host in fleet.hosts:
        if host.facts:
            evidence.files[f"{folder_of(host.name)}host.json"] = _shown(host.facts)
    if fleet.store.members:
        evidence.files["datastore.json"] = datastore_file(fleet.store)
    else:
        evidence.missing.append(Gap("datastore.json", None, "No member answers, or no control plane was asked."))


def _shown(facts: HostFacts) -> dict[str, Any]:
    """Returns a host's facts without its kubeconfig and its files of settings, which hold secrets."""
    found = facts.installation
    installation = asdict(replace(found, files={}, facts={})) if found else None
    # The keys are part of the archive's format.
    if installation:
        installation["authority"] = installation.pop("ca_digest")
        for certificate in installation["certificates"]:
            certificate["authority"] = certificate.pop("is_ca")
    return {"survey": asdict(facts.system), "installation": installation, "rival": facts.conflicting_distribution}


def host_problems(fleet: Fleet) -> list[Problem]:
    """Returns what the preflight checks find, and the kernel modules that `site` would load."""
    needs = Needs(data_folder=fleet.capabilities.data_folder)
    with_specs = replace(fleet, hosts=tuple(replace(host, spec=HostSpec()) for host in fleet.hosts))
    found = preparation.problems(with_specs, needs)
    for host in fleet.members:
        module = host.facts.system.modules.get("nf_conntrack") if host.facts else None
        if module and module.loadable and not module.loaded:
            message = f"On {host.host}, the kernel module nf_conntrack is not loaded, which kube-proxy needs."
            severity = "warning" if host.running and fleet.is_ready(host) else "error"
            found.append(Problem("module_not_loaded", message, health.SITE, host.name, severity))
    return found
