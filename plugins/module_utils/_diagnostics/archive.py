"""Redacting what was collected, and writing it as the diagnostics archive and the task's result."""

from __future__ import annotations

import io
import json
import os
import re
import tarfile
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from .._core.deadline import Deadline
from .._core.errors import KubeError, Problem, warning
from .._core.files import replacing
from .._core.secrets import scrubbed
from .._model.health import is_healthy
from . import causes
from .evidence import PODS, SYSTEM_NAMESPACE, Evidence, Gap, folder_of, node_of, pod_of
from .redaction import Redactor

FORMAT = 1
_MOST_NAMED = 5
_WITHHELD = "The logs of pods outside kube-system are left out: without the API, their secrets cannot be recognised."


@dataclass(frozen=True)
class Findings:
    """What was collected from a cluster, with its known problems. Nothing in it is redacted yet."""

    # As every result describes it.
    cluster: dict[str, Any]
    problems: list[Problem]
    evidence: Evidence
    # The remedy that starts and mends such a cluster.
    start: str


@dataclass(frozen=True)
class Diagnosis:
    """The redacted findings, with the likely causes among the problems. Only this may be shown or written."""

    cluster: dict[str, Any]
    problems: list[Problem]
    evidence: Evidence

    @property
    def summary(self) -> dict[str, Any]:
        """The fields that the task's result and the archive's manifest share."""
        missing, truncated = list(map(asdict, self.evidence.missing)), sorted(self.evidence.truncated)
        return {"cluster": self.cluster, "missing": missing, "truncated": truncated}


def check_destination(dest: str, *, folder: bool) -> None:
    """Raises KubeError unless the archive can be written at `dest`. Called before anything is collected."""
    if not dest:
        raise KubeError("dest must name a file or a folder.")
    path = Path(dest).absolute()
    try:
        if not folder and path.exists() and not path.is_file():
            raise KubeError(f"{path} is neither a regular file nor a folder.")
        parent = next(above for above in (*([path] if folder else []), *path.parents) if above.exists())
    except OSError as error:
        raise KubeError(f"{path} cannot be written: {error.strerror}.") from error
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise KubeError(f"{path} cannot be written: {parent} is not a folder that this user may write to.")


def path_in(folder: str, label: str) -> str:
    """Returns a dated path for an archive in this folder."""
    return str(
        Path(folder, f"{_safe_file_name(label)}-diagnostics-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz")
    )


def conclude(findings: Findings, deadline: Deadline) -> Diagnosis:
    """Redacts the findings, and adds the likely causes of their problems."""
    raw = findings.evidence
    redactor = Redactor(raw.secrets, _public_names(findings))
    evidence = _redacted(raw, redactor, deadline)
    known = [replace(problem, message=redactor.text(problem.message)) for problem in findings.problems]
    problems = causes.with_causes(evidence, known, findings.start)
    cluster = {**redactor.data(findings.cluster), "healthy": findings.cluster["healthy"] and is_healthy(problems)}
    return Diagnosis(cluster, problems, evidence)


def incomplete(diagnosis: Diagnosis) -> list[Problem]:
    """Returns a warning that names what could not be collected, or nothing if the archive is complete."""
    items = list(dict.fromkeys(gap.item for gap in diagnosis.evidence.missing))
    more = f" and {len(items) - _MOST_NAMED} more" if items[_MOST_NAMED:] else ""
    message = f"The archive of {diagnosis.cluster['name']} lacks {', '.join(items[:_MOST_NAMED])}{more}."
    return (
        [warning("not_collected", message, "See summary.txt in the archive, or `missing` in the result.")]
        if items
        else []
    )


def write(diagnosis: Diagnosis, path: str) -> None:
    """Writes the archive atomically, readable only by its owner."""
    manifest = {"format": FORMAT, **diagnosis.summary, "problems": list(map(asdict, diagnosis.problems))}
    files: dict[str, Any] = {"summary.txt": "".join(_summary(diagnosis)), "manifest.json": manifest}
    with replacing(Path("/", path)) as file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=4) as archive:
        for name, value in (*files.items(), *sorted(diagnosis.evidence.files.items())):
            content = (json.dumps(value, indent=1) if name.endswith(".json") else value).encode(errors="replace")
            # A host chooses the names of its files, and they must not lead out of the folder.
            entry = tarfile.TarInfo(
                "/".join(map(_safe_file_name, (f"{diagnosis.cluster['name']}-diagnostics", *name.split("/"))))
            )
            entry.size, entry.mode, entry.mtime = len(content), 0o600, int(time.time())
            archive.addfile(entry, io.BytesIO(content))


def diff(diagnosis: Diagnosis, path: str) -> dict[str, Any]:
    before = {"dest": path} if Path(path).exists() else {}
    return {"before": before, "after": {"dest": path, "files": sorted(diagnosis.evidence.files)}}


def _safe_file_name(name: str) -> str:
    """Returns the name with every character replaced that is unsafe in a file name."""
    return re.sub(r"^\.|[^\w.+@-]", "_", name)


def _public_names(findings: Findings) -> Iterator[str]:
    """Yields the names that must stay readable even if some secret has the same value."""
    yield from (findings.cluster["name"], SYSTEM_NAMESPACE, "kubernetes.io", "localhost", "127.0.0.1", "default")
    for node in findings.cluster["nodes"]:
        yield from (node["name"], node["address"] or "")
    yield from filter(None, map(node_of, findings.evidence.files))
    yield from {pod["metadata"]["namespace"] for pod in findings.evidence.items(PODS)}


def _redacted(raw: Evidence, redactor: Redactor, deadline: Deadline) -> Evidence:
    """Returns the evidence with secrets masked. Logs whose secrets cannot be recognised are left out."""
    evidence, gaps = Evidence(), list(raw.missing)
    pods = {(pod["metadata"]["namespace"], pod["metadata"]["name"]): pod for pod in raw.items(PODS)}
    # The many logs of pods come last, should time run out.
    for path in sorted(raw.files, key=lambda path: pod_of(path) is not None):
        content, node, pod = raw.files[path], node_of(path), pod_of(path)
        folder = folder_of(node) if node else path
        if not deadline.remaining:
            gaps.append(Gap(folder, node, "Time ran out before all of it was redacted."))
        elif pod is None or pod[0] == SYSTEM_NAMESPACE:
            evidence.files[path] = redactor.data(content) if path.endswith(".json") else redactor.text(content)
        elif not raw.knows_secrets or PODS not in raw.files:
            gaps.append(Gap(f"{folder}pods/", node, _WITHHELD))
        elif pod in pods:
            evidence.files[path] = redactor.text(scrubbed(content, _env_values(pods[pod])))
        else:
            gaps.append(Gap(path, node, "Its pod is not listed, so the values of its env cannot be recognised."))
    evidence.truncated = [path for path in raw.truncated if path in evidence.files]
    shown = (replace(gap, reason=redactor.text(gap.reason)) for gap in dict.fromkeys(gaps))
    evidence.missing = sorted(shown, key=lambda gap: gap.item)
    return evidence


def _env_values(pod: dict[str, Any]) -> list[str]:
    kinds = ("initContainers", "containers", "ephemeralContainers")
    entries = [entry for kind in kinds for one in pod["spec"].get(kind) or () for entry in one.get("env") or ()]
    return [line for entry in entries for line in entry.get("value", "").splitlines()]


def _summary(diagnosis: Diagnosis) -> Iterator[str]:
    cluster, evidence = diagnosis.cluster, diagnosis.evidence
    health = "healthy" if cluster["healthy"] else "not healthy"
    yield f"{cluster['name']} ({cluster['distribution']}): {cluster['state'] or 'unknown'}, {health}\n"
    sections = {
        "Problems": [f"{each.severity} {each.code}: {each.message}\n    {each.remedy}" for each in diagnosis.problems],
        "Not collected": [f"{gap.item}: {gap.reason}" for gap in evidence.missing],
        "Cut to size": sorted(evidence.truncated),
    }
    for title, lines in sections.items():
        yield f"\n{title}:\n"
        yield from (f"  {line}\n" for line in lines or ["none"])
