"""The likely causes of a cluster's problems, as its logs, limits and pods show them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from .._core.errors import Problem, warning
from .._kube.pulls import PULL_FAILURES, PULL_REMEDY
from .._model.machine_faults import FREE_DISK, FREE_MEMORY, MACHINE_FAULTS, RAISE_INSTANCES, LogPattern
from .evidence import DNS, NODES, PODS, SYSTEM_NAMESPACE, Evidence, node_of, pod_of

LIMITS = "limits.txt"
# This log tells of trouble that is over, so no cause is taken from it.
EARLIER_BOOT = "journal-previous-boot.log"
_LEAST_DISK_MIB, _FEWEST_INODES, _LEAST_MEMORY_MIB, _FEWEST_INSTANCES = 200, 1000, 100, 4
_QUOTED, _MOST_NAMED = 300, 3
# Such a node's log ends before its trouble began.
_PAUSED = ("node_paused",)


_LOG_PATTERNS = (
    *MACHINE_FAULTS,
    LogPattern(
        "certificate_expired",
        r"has expired or is not yet valid: current time \S+ is after|client certificate[^\n]{0,80} is expired",
        "met an expired certificate",
        "{start} That renews the cluster's certificates.",
    ),
    LogPattern(
        "address_shifted",
        r"not a member of the etcd cluster\. Found|:23(?:79|80): bind: cannot assign requested address",
        "no longer has the address at which etcd knows it",
        "In containers, run cluster with state: restarted. Give a host its old address back.",
    ),
    LogPattern("start_limit", "Start request repeated too quickly", "has a service that systemd gave up on", "{start}"),
    LogPattern(
        "learner_present",
        r"can only promote a learner member which is in sync|too many learner members",
        "waited for an etcd learner that did not catch up",
        "The joining node's kubelet has usually died: mend that first. {start}",
    ),
    LogPattern(
        "dns_record_missing",
        r"lookup host\.(?:k3d|evenkeel)\.internal[^\n]{0,80}no such host",
        "could not resolve the name of its host",
        "Add the name with the module evenkeel.kube.coredns_hosts, whose records outlast restarts.",
    ),
    LogPattern(
        "image_pull", r"failed to (?:get|pull) sandbox image", "cannot pull the image that every pod needs", PULL_REMEDY
    ),
)


def from_logs(evidence: Evidence, known: Sequence[Problem], start: str) -> Iterator[Problem]:
    """Yields the problems that nodes' logs point to.

    Logs also tell of trouble that is over, so a line is an error only where something is wrong now.
    """
    errors = [problem for problem in known if problem.severity == "error"]
    failing_nodes = {problem.node for problem in errors if problem.node and problem.code not in _PAUSED}
    everywhere = any(problem.code in ("api_down", "no_quorum", "not_usable") for problem in errors)
    logs: dict[str, dict[str, str]] = {}
    for path, text in sorted(evidence.files.items()):
        node, pod = node_of(path), pod_of(path)
        if (
            node
            and path.endswith(".log")
            and not path.endswith(EARLIER_BOOT)
            and (not pod or pod[0] == SYSTEM_NAMESPACE)
        ):
            logs.setdefault(node, {})[path] = text
    for gap in evidence.missing:
        if gap.node:
            logs.setdefault(gap.node, {})[f"reading {gap.item}"] = gap.reason
    for node, texts in logs.items():
        failing = everywhere or node in failing_nodes
        for entry in (entry for entry in _LOG_PATTERNS if failing or entry.recurs):
            seen = next(((path, line) for path in texts if (line := _last_line(entry.pattern, texts[path]))), None)
            if seen:
                message, remedy = f"{node} {entry.says}. From {seen[0]}: {seen[1]}", entry.remedy.format(start=start)
                yield Problem(entry.code, message, remedy, node, "error" if failing else "warning")


def _last_line(pattern: str, text: str) -> str:
    ends = [found.end() for found in re.finditer(pattern, text)]
    if not ends:
        return ""
    before, after = text[: ends[-1]].rpartition("\n")[2], text[ends[-1] :].partition("\n")[0]
    return f"{'...' if before[_QUOTED:] else ''}{before[-_QUOTED:]}{after[:80]}".strip()


def from_limits(evidence: Evidence) -> Iterator[Problem]:
    """Yields a problem for each node that is short of disk, inodes, memory or inotify instances."""
    for path, text in sorted(evidence.files.items()):
        node = node_of(path)
        if node and path.endswith(f"/{LIMITS}"):
            yield from _exhausted(node, text)
        elif node and path.endswith("/inspect.json") and text["State"].get("OOMKilled"):
            # The engine also says so of a container that lives on after one of its pods was killed.
            severity = "warning" if text["State"].get("Running") else "error"
            yield Problem("out_of_memory", f"A process of {node} was killed for memory.", FREE_MEMORY, node, severity)


def _exhausted(node: str, limits: str) -> Iterator[Problem]:
    for tag, what, unit, least in (("disk", "MiB", 1024, _LEAST_DISK_MIB), ("inodes", "inodes", 1, _FEWEST_INODES)):
        # Some file systems have no fixed number of inodes, and give a total of 0.
        for free, mount in re.findall(rf"(?m)^{tag} .*? [1-9][0-9]* +[0-9]+ +([0-9]+) +\S+ +(/.*)$", limits):
            if int(free) // unit < least:
                message = f"{node} has only {int(free) // unit} {what} free on {mount}."
                yield Problem("disk_full", message, FREE_DISK, node, found=int(free) // unit, needed=least)
    memory = re.search(r"(?m)^MemAvailable: +([0-9]+)", limits)
    if memory and (mib := int(memory[1]) // 1024) < _LEAST_MEMORY_MIB:
        message = f"{node} has only {mib} MiB of memory available."
        yield Problem("out_of_memory", message, FREE_MEMORY, node, found=mib, needed=_LEAST_MEMORY_MIB)
    limit = re.search(r"(?m)max_user_instances:([0-9]+)$", limits)
    if limit:
        yield from inotify_problems(int(limit[1]), inotify_used(limits), node)


def inotify_used(limits: str) -> int:
    """Returns how many inotify instances root has open, from the text of a node's limits.txt."""
    used = re.search(r"(?m)^inotify instances of root: *([0-9]+)", limits)
    return int(used[1]) if used else 0


def inotify_problems(limit: int, used: int, node: str | None = None) -> Iterator[Problem]:
    """Yields a problem if too few inotify instances are left for a kubelet to start."""
    if limit - used < _FEWEST_INSTANCES:
        message = f"{used} of fs.inotify.max_user_instances={limit} are in use, so no kubelet can start."
        remedy = RAISE_INSTANCES.format(max(1024, 2 * limit))
        yield Problem("inotify_instances", message, remedy, node, found=max(0, limit - used), needed=_FEWEST_INSTANCES)


def from_objects(evidence: Evidence) -> Iterator[Problem]:
    """Yields the problems that the API shows: Nodes under pressure, and pods that crash or cannot pull images."""
    pressures = {"DiskPressure": ("disk_full", FREE_DISK), "MemoryPressure": ("out_of_memory", FREE_MEMORY)}
    for node in evidence.items(NODES):
        name = node["metadata"]["name"]
        for condition in node.get("status", {}).get("conditions") or ():
            if condition["type"] in pressures and condition["status"] == "True":
                code, remedy = pressures[condition["type"]]
                yield Problem(code, f"The kubelet of {name} reports {condition['type']}.", remedy, name)
    troubles: dict[tuple[str, str, str, str | None], list[tuple[str, str]]] = {}
    for pod in evidence.items(PODS):
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        for code, text, remedy in _pod_troubles(pod.get("status", {})):
            key = (code, remedy, "error" if namespace == SYSTEM_NAMESPACE else "warning", pod["spec"].get("nodeName"))
            troubles.setdefault(key, []).append((f"{namespace}/{name}", text))
    # The system's pods first: of those with one code on one node, the first is kept.
    for (code, remedy, severity, where), pods in sorted(troubles.items(), key=lambda entry: entry[0][2]):
        others = list(dict.fromkeys(name for name, _text in pods))[1:]
        more = f" The same goes for {', '.join(others[:_MOST_NAMED])}{'...' if others[_MOST_NAMED:] else '.'}"
        message = f"The pod {pods[0][0]} {pods[0][1].rstrip('.')}.{more if others else ''}"
        yield Problem(code, message, remedy, where, severity)


def _pod_troubles(status: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    """Yields a problem code, a description and a remedy for each container of a pod that cannot run."""
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting", {})
        ended = container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {})
        if waiting.get("reason") in PULL_FAILURES:
            said = waiting.get("message", waiting["reason"])[: 2 * _QUOTED]
            yield "image_pull", f"cannot get the image {container['image']}: {said}", PULL_REMEDY
        elif ended.get("reason") == "OOMKilled" and not container.get("ready"):
            yield "pod_out_of_memory", "was killed for memory", "Raise its memory limit, or give the node more."
        elif waiting.get("reason") == "CrashLoopBackOff":
            yield "pod_crashing", f"keeps ending with status {ended.get('exitCode')}", "Read its log in the archive."


def from_dns_records(evidence: Evidence, names: Sequence[str]) -> Iterator[Problem]:
    """Yields a warning if CoreDNS lacks some of these host names. k3d writes them where k3s overwrites them."""
    held = json.dumps([item.get("data") for item in evidence.items(DNS)])
    lost = [name for name in names if name not in held]
    if lost and evidence.items(DNS):
        message = f"CoreDNS has no record of {', '.join(lost)}: k3s drops those of k3d when a server starts."
        yield warning(
            "dns_record_missing",
            message,
            "Add them with the module evenkeel.kube.coredns_hosts, whose records outlast restarts.",
        )


def with_causes(evidence: Evidence, known: Sequence[Problem], start: str) -> list[Problem]:
    """Returns the known problems and their likely causes: errors before warnings, and in each the causes first.

    The first known error stays first, since `cluster` and `cluster_info` begin with it too.
    The evidence must be redacted already, because a quoted line could cut a secret in two.
    """
    measured = [*from_limits(evidence), *from_objects(evidence)]
    said, causes = {(problem.code, problem.node) for problem in known}, []
    for problem in sorted((*measured, *from_logs(evidence, known, start)), key=lambda problem: problem.severity):
        if (problem.code, problem.node) not in said:
            said.add((problem.code, problem.node))
            causes.append(problem)
    # Of a system pod, the known problems have the better account: they quote its error.
    symptoms = [problem for problem in causes if problem.code == "pod_crashing"]
    if any(problem.code == "component_down" for problem in known):
        causes = [problem for problem in causes if problem not in symptoms]
    first = [problem for problem in known if problem.severity == "error"][:1]
    return sorted(dict.fromkeys((*first, *causes, *known, *symptoms)), key=lambda problem: problem.severity)
