"""Runs a task of the cluster module, and puts the last working settings back if a node does not start with new ones."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ..._core.errors import KubeError, Problem, warning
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

# No setting that has ever worked causes this error.
_UNKNOWN_FLAG = re.compile(r"(?:unknown flag|flag provided but not defined): -+([\w-]+)")


def converge_or_roll_back(job: EngineJob, task: ClusterTask) -> tuple[ClusterOperation, Observed]:
    """Carries out the task, and returns its operation and the cluster's state afterwards.

    A task that asks for the bad setting fails once the cluster works again. One that gives no settings goes on.
    """
    operation = ClusterOperation(job, task)
    try:
        return operation, _converge(operation, task)
    except KubeError as error:
        crashed = [problem for problem in error.problems if problem.code == "service_down"]
        if not crashed or not task.leaves_running or job.check_mode:
            raise
        observed = operation.observe()
        record = observed.record
        before = operation.first_record or record
        working = _rollback_settings(observed, before, task, crashed)
        if record is None or before is None or working is None:
            raise
        first = error

    names = ", ".join(settings.differing(record.settings, working))
    message = f"{record.distribution} does not start with the change to {names}. {_said(crashed)}"
    asked = task.spec.settings is not None or task.spec.config is not None
    _save(operation.target, observed, settings.rolled_back(record, working, before))
    task = replace(task, spec=ClusterSpec(task.spec.name)) if asked else task
    operation = ClusterOperation(job, task)
    try:
        observed = _converge(operation, task)
    except KubeError as error:
        if not any(problem.code == "service_down" for problem in error.problems):
            raise KubeError(f"{message}\nIts earlier settings are back, and then: {error}", error.problems) from error
        # The cause lies elsewhere, so the user's settings are not given up.
        observed = operation.observe()
        if observed.record:
            _save(operation.target, observed, settings.revised(observed.record, record.settings))
        raise first from error
    if not asked:
        job.warnings.append(warning("bad_setting", message, "The cluster has its earlier settings back."))
        return operation, observed
    message = f"{message}\nThe cluster works again, with its earlier settings."
    problem = Problem("bad_setting", message, "Correct or remove that setting, and run the task again.")
    raise KubeError(str(problem), [problem])


def _said(problems: Sequence[Problem]) -> str:
    return " ".join(problem.message for problem in problems)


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


def _rollback_settings(
    observed: Observed, before: Record | None, task: ClusterTask, crashed: Sequence[Problem]
) -> Settings | None:
    """Returns the settings to try in the place of the record's, if there are any."""
    record = observed.record
    if record is None or before is None or not record.members:
        return None
    working = record.working_settings
    if not working and task.spec.settings is None:
        # Earlier releases kept no working settings, so only the error can tell which one is bad.
        working = settings.without_flags(record.settings, _UNKNOWN_FLAG.findall(_said(crashed)))
    elif before.settings == record.settings:
        # An earlier task made the change, and did not wait. A node that works with it shows that it is good.
        changed = [
            node for node in record.members if record.settings.get(node.role.value, {}) != working.get(node.role.value)
        ]
        others = (node for node in changed if node.name not in [problem.node for problem in crashed])
        if any(not node.stale and observed.is_ready(node.name) for node in others):
            return None
    return working if working and settings.differing(record.settings, working) else None
