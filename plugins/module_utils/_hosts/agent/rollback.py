"""Gives a node new settings, and puts the last working ones back if it does not start with them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ..._core.codec import Data
from ..._core.errors import KubeError, Problem, ReplanError
from ..._model.node import Phase
from ..._model.settings import seconds_to_try
from ..model.record import WorkingSettings
from .cluster_steps import transfer_leadership
from .context import Context
from .local_node import LocalNode, read_record, read_working_settings


def apply_settings(context: Context, settings: Data, changes: Sequence[str]) -> None:
    """Saves the settings that work, and applies new ones. `changes` are the names of those that differ.

    The record comes before the files, so that a run that is cut short still owes the restart.
    """
    local, record = context.local, read_record(context.host)
    working = read_working_settings(context.host, record)
    if working is None and record and record.phase is Phase.MEMBER and not record.unproven:
        working = WorkingSettings(context.distribution.current_settings(settings, record.settings))
    if working:
        local.save_working_settings(replace(working, changes=tuple(dict.fromkeys((*working.changes, *changes)))))
    local.amend(settings=settings["kept"], unproven=True)
    context.distribution.reconfigure(context.node, settings)


def with_time_to_roll_back(local: LocalNode) -> LocalNode:
    """Returns the node for a wait. If it has new settings, the deadline leaves time to put the old ones back."""
    if _rollback_settings(local) is None:
        return local
    return local.within(seconds_to_try(local.deadline.remaining))


@contextmanager
def rolling_back(context: Context, await_service: Callable[[], object]) -> Iterator[None]:
    """If the block fails while the node has new settings, restarts it with the last working ones before failing."""
    try:
        yield
    except ReplanError:
        raise
    except KubeError as error:
        working = _rollback_settings(context.local)
        others_are_down = any(problem.code == "no_quorum" for problem in error.problems)
        if working is None or others_are_down or not context.deadline.remaining:
            raise
        name, node = context.distribution.name, context.node.name
        said = " ".join(problem.message for problem in error.problems) or str(error)
        message = f"{name} on {node} does not start with the change to {', '.join(working.changes)}. {said}"
        try:
            _roll_back(context, working)
            await_service()
        except KubeError as second:
            outcome = f"Its earlier settings are back, but it has not been seen to work with them either: {second}"
            raise KubeError(f"{message}\n{outcome}", second.problems) from error
        remedy = "Correct or remove that setting, and run evenkeel.kube.site again."
        problem = Problem("bad_setting", f"{message}\nIt works again, with its earlier settings.", remedy, node)
        raise KubeError(str(problem), [problem]) from error


def _rollback_settings(local: LocalNode) -> WorkingSettings | None:
    """Returns the last working settings, if the node has others now."""
    record = read_record(local.host)
    working = read_working_settings(local.host, record)
    if record is None or working is None or not working.changes or working.kept == record.settings:
        return None
    # The host may no longer have the earlier address.
    return working if working.kept.get("address") in (None, record.settings.get("address")) else None


def _roll_back(context: Context, working: WorkingSettings) -> None:
    context.local.amend(settings=working.kept)
    context.local.save_working_settings(replace(working, changes=()))
    context.distribution.reconfigure(context.node, working.settings)
    if context.node.is_control_plane:
        # Its member may work although its kubelet does not, and another may have gone down meanwhile.
        transfer_leadership(context)
    context.distribution.start((), restart=True)
