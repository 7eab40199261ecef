"""The end of a restore in containers, which falls to the module snapshot or to the cluster task that heals it."""

from __future__ import annotations

from collections.abc import Collection

from .._core.errors import KubeError, unignored
from .._model.actions import Action
from .._model.volumes import MISSING, missing_data
from .converge import Options, Target, converge
from .model.observed import Observed
from .observe import volumes
from .plan import restore


def end(target: Target, ignored: Collection[str], *, listed: bool) -> None:
    """Ends the restore, and only then fails for what is wrong with the cluster or with its volumes.

    `listed` says that the archive lists its volumes.
    """
    job = target.job
    if job.check_mode:
        job.note(Action.RECORD.value)
        return
    names = volumes.without_data(target.running(), listed=listed)
    missing, remembered = missing_data(names), [] if MISSING in ignored else names
    try:
        converge(
            target, target.observe, lambda now, _: restore.plan_end(now, remembered), Options(ignore_problems=ignored)
        )
    except KubeError as error:
        # The restore may have ended, and then only another one would tell of them.
        raise KubeError("\n".join(map(str, (error, *missing))), (*error.problems, *missing)) from error
    job.problems += missing
    job.fail_on_problems(ignored)


def end_if_healed(target: Target, observed: Observed, ignored: Collection[str]) -> None:
    """Ends a restore whose cluster is healthy now, or the next one would go on with it and load nothing."""
    record = observed.record
    if record is None or not record.finishing_restore or observed.stopped or restore.has_work_left(record):
        return
    if not unignored(target.job.problems, ignored):
        end(target, ignored, listed=not record.made_by_restore)
