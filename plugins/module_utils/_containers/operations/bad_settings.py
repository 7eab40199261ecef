"""Runs a task of the cluster module, and puts the last working settings back if a node does not start with new ones."""

from __future__ import annotations

import re
from dataclasses import replace

from ..._core.errors import KubeError, Problem, warning
from ..._model.node import Phase
from ..._model.settings import Settings
from ..converge import converge
from ..job import EngineJob
from ..model import settings
from ..model.observed import Observed
from ..model.record import Record
from ..model.spec import ClusterSpec
from ..observe.records import Recorder
from ..spec.cluster_options import ClusterTask
from ..target import Target
from .cluster import ClusterOperation


def converge_or_roll_back(job: EngineJob, task: ClusterTask) -> tuple[ClusterOperation, Observed]:
    """Carries out the task, and returns its operation and the cluster's state afterwards.

    A task that asks for the bad setting fails once the cluster works again. One that gives no settings goes on.
    """
    operation = ClusterOperation(job, task)
    try:
        return operation, _converge(operation, task)
    except KubeError as error:
        crashed = [problem.message for problem in error.problems if problem.code == "service_down"]
        if not crashed or not task.leaves_running or job.check_mode:
            raise
        observed = operation.observe()
        record = observed.record
        working = _to_go_back_to(record, task, " ".join(crashed)) if record else None
        if record is None or working is None:
            raise
        names = ", ".join(settings.differing(record.settings, working))
        message = f"{record.distribution} does not start with the change to {names}. {' '.join(crashed)}"

    _save(operation.target, observed, settings.taken_back(record, working, operation.first_record or record))
    if task.spec.settings is None and task.spec.config is None:
        job.warnings.append(warning("bad_setting", message, "The cluster has its earlier settings back."))
        operation = ClusterOperation(job, task)
        return operation, _converge(operation, task)
    task = replace(task, spec=ClusterSpec(task.spec.name))
    try:
        _converge(ClusterOperation(job, task), task)
    except KubeError as error:
        outcome = f"Its earlier settings are back, but it has not been seen to work with them either: {error}"
        raise KubeError(f"{message}\n{outcome}", error.problems) from error
    message = f"{message}\nThe cluster works again, with its earlier settings."
    problem = Problem("bad_setting", message, "Correct or remove that setting, and run the task again.")
    raise KubeError(str(problem), [problem])


def _converge(operation: ClusterOperation, task: ClusterTask) -> Observed:
    """Carries out the operation. If that has seen every node work, the record forgets the earlier settings."""
    observed = converge(operation)
    record, target = observed.record, operation.target
    verified = task.leaves_running and task.spec.wait and not target.job.check_mode
    if verified and record and record.working_settings and not any(node.stale for node in record.nodes):
        return replace(observed, record=_save(target, observed, replace(record, working_settings={})))
    return observed


def _save(target: Target, observed: Observed, record: Record) -> Record:
    cluster = target.cluster(record)
    Recorder(cluster, (name for name, found in observed.containers.items() if found.role or found.ours)).save()
    return cluster.record


def _to_go_back_to(record: Record, task: ClusterTask, said: str) -> Settings | None:
    """Returns the settings to try in the place of the record's, if there are any. `said` has the fatal lines."""
    if not record.in_phase(Phase.MEMBER):
        return None
    working = record.working_settings
    if not working and task.spec.settings is None:
        # Earlier releases kept no working settings, so only the error can tell which one is bad.
        working = {
            role: {key: value for key, value in values.items() if not _is_named(key, value, said)}
            for role, values in record.settings.items()
        }
    return working if working and settings.differing(record.settings, working) else None


def _is_named(key: str, value: object, said: str) -> bool:
    """Returns whether the error names the setting as a flag, or one of the flags that it passes to a program."""
    passed = value if key.endswith("-arg") and isinstance(value, list) else ()
    flags = (key, *(str(flag).lstrip("-").partition("=")[0] for flag in passed))
    return any(re.search(rf"(?<![\w-])--?{re.escape(flag)}(?![\w-])", said) for flag in flags)
