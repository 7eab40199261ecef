"""Turns the answers that hosts gave to the playbook diagnose into the findings about each of their clusters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ...module_utils._core.codec import Data, decode
from ...module_utils._core.errors import KubeError, Problem
from ...module_utils._diagnostics.archive import Findings
from ...module_utils._diagnostics.evidence import Evidence, Gap, folder_of
from ...module_utils._hosts.agent import evidence as hosts
from ...module_utils._hosts.model import health
from ...module_utils._hosts.model.facts import HostFacts
from ...module_utils._hosts.model.fleet import Fleet, assess
from ...module_utils._hosts.model.host import FleetHost
from ...module_utils._hosts.report import describe
from ...module_utils._model.node import Role
from ...module_utils._model.remedies import ON_HOSTS, Wording
from ...module_utils._model.results import empty_cluster
from .table import PROVIDERS

_NEEDS_A_CONTROL_PLANE = ("no_quorum", "api_down")


@dataclass(frozen=True)
class Answer:
    host: str
    cluster: str
    distribution: str
    # None for a host whose engine holds the cluster.
    role: Role | None
    reply: Data = field(repr=False)
    asked_at: float = 0
    answered_at: float = 0
    # The arguments of ansible-playbook that lead to the host, and the options of the connection to its engine.
    arguments: tuple[str, ...] = ()
    engine: Data = field(default_factory=dict)


def clusters(answers: Sequence[Answer], *, limited: bool) -> Iterator[tuple[list[str], str, Findings, Wording]]:
    """Yields each cluster's hosts, a label for its archive, its findings, and the wording of its remedies.

    `limited` runs may lack some hosts.
    """
    fleets: dict[tuple[str, str], list[Answer]] = {}
    for answer in answers:
        if answer.role:
            fleets.setdefault((answer.cluster, answer.distribution), []).append(answer)
        else:
            label = answer.cluster if answer.host == "localhost" else f"{answer.cluster}-{answer.host}"
            findings = _on_engine(answer)
            distribution = findings.cluster["distribution"] or "kind"
            wording = Wording.in_containers(answer.cluster, distribution, answer.engine, answer.arguments)
            yield [answer.host], label, findings, wording
    for (name, distribution), own in fleets.items():
        label = f"{name}-{distribution}" if [other for other, _kind in fleets].count(name) > 1 else name
        yield [answer.host for answer in own], label, _on_hosts(name, distribution, own, limited=limited), ON_HOSTS


def _on_engine(answer: Answer) -> Findings:
    if "findings" in answer.reply:
        return decode(Findings, answer.reply["findings"])
    cluster = {**empty_cluster(answer.cluster, answer.distribution or None), "state": None}
    return Findings(
        cluster, [_unreachable(answer)], Evidence(missing=[Gap("nodes/", None, answer.reply["failure"])]), ""
    )


def _unreachable(answer: Answer) -> Problem:
    message = f"{answer.host} did not answer: {answer.reply['failure'].rstrip('.')}."
    return Problem("host_unreachable", message, health.BRING_BACK, answer.host)


def _on_hosts(name: str, distribution: str, answers: Sequence[Answer], *, limited: bool) -> Findings:
    fleet = assess(name, PROVIDERS[distribution].capabilities, list(map(_fleet_host, answers)))
    evidence, problems = Evidence(), []
    for answer, host in zip(answers, fleet.hosts):
        reply = answer.reply
        if "evidence" not in reply:
            evidence.missing.append(Gap(folder_of(host.name), host.name, reply["failure"]))
            problems.append(_unreachable(answer))
            continue
        # Two hosts of one name are a fault to be diagnosed too.
        folder = host.name if [other.name for other in fleet.hosts].count(host.name) == 1 else host.host
        evidence.merge(decode(Evidence, reply["evidence"]).renamed(reply["name"], folder))
        if "unexamined" in reply:
            evidence.missing.append(Gap(f"{folder_of(folder)}host.json", folder, reply["unexamined"]))
            problems += hosts.unexamined(folder, KubeError(reply["unexamined"]))
    hosts.add_facts(evidence, fleet)
    problems += (*_health(fleet, evidence, limited=limited), *hosts.host_problems(fleet))
    return Findings(describe(fleet, problems, None), problems, evidence, health.SITE)


def _fleet_host(answer: Answer) -> FleetHost:
    facts = decode(HostFacts, answer.reply["facts"]) if "facts" in answer.reply else None
    # The clock was read at the start of a long collection, so this span is wide, and only gross skew shows.
    return FleetHost(answer.host, answer.role or Role.WORKER, None, facts, "", answer.asked_at, answer.answered_at)


def _health(fleet: Fleet, evidence: Evidence, *, limited: bool) -> Iterator[Problem]:
    if health.state(fleet) == "absent":
        yield Problem("no_cluster", f"No host of {fleet.name} runs {fleet.capabilities.name}.", health.SITE)
    for problem in health.problems(fleet):
        if limited and problem.code == "unknown_node" and problem.node:
            evidence.missing.append(Gap(folder_of(problem.node), problem.node, "No host of this run is that node."))
        elif problem.code != "host_unreachable" and (
            fleet.control_planes or problem.code not in _NEEDS_A_CONTROL_PLANE
        ):
            yield problem
