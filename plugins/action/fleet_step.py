"""Takes one step of a run to its host. A host that does not answer is only a result, and stays in the play."""

from __future__ import annotations

import gc
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ansible import constants

from ..module_utils._core.codec import decode
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import KubeError
from ..module_utils._hosts.agent.messages import Learned, Reply, Request
from ..module_utils._hosts.model.step import Observe, Step
from ..module_utils._hosts.plan.backup_steps import FetchSnapshot, FinishRestore, SaveSnapshot
from ..module_utils._hosts.plan.steps import PORT_CHECKS, Drain, Reboot
from ..plugin_utils._ansible_internals import ActionPlugin
from ..plugin_utils._fleet import archives, k3s_snapshots
from ..plugin_utils._fleet.dispatch import Dispatch, StepReference
from ..plugin_utils._fleet.host_connection import HostConnection, UnreachableError
from ..plugin_utils._fleet.run_directory import RunDirectory
from ..plugin_utils._progress import show_line, shows_progress

# So that the last part of a step that is sent again has the time to say what it timed out on.
_LEAST_SECONDS = 5


class ActionModule(ActionPlugin):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        reference: StepReference = self.task.args["step"]
        dispatch = Dispatch(RunDirectory(self.task.args["run"]), reference["cluster"])
        request = dispatch.take(reference["id"])
        if request is None:
            return {"skipped": True, "msg": "An earlier step has failed."}
        step, variables, began = request.step, task_vars or {}, time.time()
        host = HostConnection(self, variables, step.on)
        if isinstance(step.args, Observe):
            # All hosts wait while one worker parses the module's files, and collecting garbage slows that down.
            gc.disable()
        if isinstance(step.args, Drain):
            request = replace(request, shows_progress=shows_progress(self.templar, variables))
        try:
            with host.session(request.timeout):
                rebooting = isinstance(step.args, Reboot)
                reply = self._reboot(request.timeout, variables) if rebooting else _send(host, request, dispatch)
        except KubeError as error:
            reply = Reply(unreachable=isinstance(error, UnreachableError))
            reply.fail(error)
        result = dispatch.record(reference["id"], step, reply, began, time.time())
        shown: dict[str, Any] = {"changed": result.changed, "ansible_facts": host.ansible_facts}
        if step.action in PORT_CHECKS and result.problems:
            # They are a refusal, which the run's end shows.
            return shown
        if result.failure:
            shown["msg"] = result.failure
        if result.failure and not result.replan and not isinstance(step.args, Observe):
            shown["failed"] = True
        return shown

    def _reboot(self, timeout: int, variables: dict[str, Any]) -> Reply:
        result = self.run_action(
            "ansible.builtin.reboot", {"reboot_timeout": timeout, "connect_timeout": 10}, variables
        )
        return Reply(changed=True, failure=str(result.get("msg", "")) if result.get("failed") else "")


def _send(host: HostConnection, request: Request, dispatch: Dispatch) -> Reply:
    """Runs a step on the host, together with the controller's part of it."""
    step, args = request.step, request.step.args
    if isinstance(args, SaveSnapshot):
        return _save_snapshot(host, request, args, dispatch)
    if isinstance(args, FetchSnapshot):
        return _fetch_snapshot(host, request, dispatch)
    if isinstance(args, FinishRestore):
        step = replace(step, args=archives.with_missing_volumes(args, dispatch))
    return _call_until_done(host, replace(request, step=step, uploads=_upload(host, step, dispatch)))


def _call_until_done(host: HostConnection, request: Request) -> Reply:
    """Sends a step again for as long as it returns only to say what it is waiting for, and shows that."""
    deadline, shown = Deadline(request.timeout), ""
    reply = _call(host, request)
    while reply.waiting:
        if reply.waiting != shown:
            show_line(request.step.host, shown := reply.waiting)
        seconds = max(_LEAST_SECONDS, round(deadline.remaining))
        reply = _call(host, replace(request, timeout=seconds, shows_progress=seconds > _LEAST_SECONDS))
    return reply


def _call(host: HostConnection, request: Request) -> Reply:
    module = "fleet_observe" if isinstance(request.step.args, Observe) else "fleet_step"
    return decode(Reply, host.call(module, request, request.timeout))


def _upload(host: HostConnection, step: Step, dispatch: Dispatch) -> dict[str, str]:
    """Sends the step's files that the host does not have yet, and returns their paths there."""
    files = step.args.files()
    facts = dispatch.status(step.on).facts if files else None
    missing = [name for name, file in files.items() if not facts or facts.staged.get(name) != file["sha256"]]
    return {name: host.upload(files[name]["path"], f"upload-{number}") for number, name in enumerate(missing)}


def _fetch_snapshot(host: HostConnection, request: Request, dispatch: Dispatch) -> Reply:
    download = host.temporary_path("download")
    reply = _call(host, replace(request, download=download))
    if reply.learned and reply.learned.sent_snapshot:
        host.download(download, str(k3s_snapshots.download_path(dispatch, request.step.host)))
    return reply


def _save_snapshot(host: HostConnection, request: Request, args: SaveSnapshot, dispatch: Dispatch) -> Reply:
    """Has the host write an archive into the connection's private folder, and copies it from there as a stream."""
    deadline, download = Deadline(request.timeout), host.temporary_path("download")
    reply = _call(host, replace(request, download=download))
    if reply.failure:
        return reply
    with tempfile.TemporaryDirectory(dir=constants.DEFAULT_LOCAL_TMP) as folder:  # type: ignore[attr-defined]
        fetched = Path(folder, "archive")
        host.download(download, str(fetched))
        return replace(reply, learned=Learned(snapshot=archives.keep(fetched, args, dispatch, deadline)))
