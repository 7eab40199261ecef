"""Carrying one order of a run to its host. A host that does not answer is an outcome, and stays in the play."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.plugins.action import ActionBase

from ..module_utils._core.commands import last_lines
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import KubeError
from ..module_utils._model.actions import Action
from ..plugin_utils._alarm import Silence, alarm
from ..plugin_utils._fleet import archives
from ..plugin_utils._fleet.dispatch import Dispatch, HostStatus, uploads
from ..plugin_utils._fleet.run_directory import RunDirectory

# For connecting, and for the module's own clean-up after its deadline.
_GRACE_SECONDS = 30


class ActionModule(ActionBase):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        ticket = self._task.args["ticket"]
        dispatch = Dispatch(RunDirectory(self._task.args["run"]), ticket["cluster"])
        order = dispatch.take(ticket["key"])
        if order is None:
            return {"skipped": True, "msg": "An earlier step has failed."}
        self._facts: dict[str, Any] = {}
        began = time.time()
        reply = self._reply(order, dispatch, task_vars or {})
        result = dispatch.settle(ticket["key"], order, reply, time.time() - began)
        shown: dict[str, Any] = {"changed": result.changed, "ansible_facts": self._facts}
        if order["act"] == Action.OBSERVE:
            broken = bool(result.failure) and not reply.get("unreachable")
            look = HostStatus(reply.get("sighting"), result.failure, broken, began, time.time(), reply.get("turn"))
            dispatch.keep_look(order["host"], look)
        elif result.failure and not result.replan:
            shown["failed"] = True
        return {**shown, "msg": result.failure} if result.failure else shown

    def _reply(self, order: dict[str, Any], dispatch: Dispatch, variables: dict[str, Any]) -> dict[str, Any]:
        # The connection would print the module's answer, which holds secrets, at -vvv.
        context = self._connection._play_context  # noqa: SLF001
        quiet, context.no_log = context.no_log, True
        seconds = order["timeout"] + _GRACE_SECONDS
        try:
            with alarm(seconds):
                if order["act"] == Action.REBOOT:
                    return self._reboot(order["timeout"], variables)
                if order["act"] == Action.SNAPSHOT:
                    return self._snapshot(order, dispatch, variables)
                if order["act"] == Action.FINISH_RESTORE:
                    order["data"]["volumes_without_data"] = archives.to_remember(order["data"], dispatch)
                order["uploads"] = self._upload(order, dispatch)
            with alarm(seconds), self._tidying():
                return self._call(order, variables)
        except AnsibleConnectionFailure as error:
            return {"failure": self._why_unreachable(error, quiet=quiet), "unreachable": True}
        except (AnsibleError, KubeError) as error:
            problems = [asdict(problem) for problem in getattr(error, "problems", ())]
            return {"failure": last_lines(str(error), 3), "problems": problems}
        except Silence:
            self._connection._shell.tmpdir = None  # noqa: SLF001 - deleting it would hang too
            return {"failure": f"{order['on']} has been silent for {seconds} seconds", "unreachable": True}
        finally:
            context.no_log = quiet

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)  # noqa: SLF001

    def _snapshot(self, order: dict[str, Any], dispatch: Dispatch, variables: dict[str, Any]) -> dict[str, Any]:
        """The host leaves it in the connection's own private folder, from where it is copied as a stream."""
        shell, deadline = self._connection._shell, Deadline(order["timeout"])  # noqa: SLF001
        with self._tidying(), tempfile.TemporaryDirectory(dir=constants.DEFAULT_LOCAL_TMP) as folder:  # type: ignore[attr-defined]
            order["download"] = shell.join_path(shell.tmpdir or self._make_tmp_path(), "download")
            reply, fetched = self._call(order, variables), Path(folder, "archive")
            if reply.get("failure"):
                return reply
            self._connection.fetch_file(order["download"], str(fetched))
            return {**reply, "learned": {"snapshot": archives.keep(fetched, order["data"], dispatch, deadline)}}

    def _call(self, order: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        module = "fleet_sighting" if order["act"] == Action.OBSERVE else "fleet_step"
        result = self._execute_module(f"evenkeel.kube.{module}", {"order": json.dumps(order)}, task_vars=variables)
        self._facts = result.get("ansible_facts", {})
        if "answer" in result:
            return dict(json.loads(result["answer"]))
        output = "" if '"answer"' in result.get("module_stdout", "") else result.get("module_stdout", "")
        said = last_lines(f"{result.get('msg', '')}\n{output}\n{result.get('module_stderr', '')}", 6)
        return {"failure": f"The module did not run on {order['on']}, which needs sudo and Python 3.9: {said}"}

    def _why_unreachable(self, error: AnsibleConnectionFailure, *, quiet: bool) -> str:
        """The error has been censored along with the answer, so ask again with nothing to hide."""
        self._connection._shell.tmpdir = None  # noqa: SLF001
        self._connection._play_context.no_log = quiet  # noqa: SLF001
        try:
            if "censored" in str(error):
                with alarm(_GRACE_SECONDS):
                    self._low_level_execute_command("true", sudoable=False)
        except AnsibleError as again:
            return last_lines(str(again), 1)
        except Silence:
            pass
        return "the connection broke" if "censored" in str(error) else last_lines(str(error), 1)

    def _upload(self, order: dict[str, Any], dispatch: Dispatch) -> dict[str, str]:
        files = uploads(Action(order["act"]), order["data"])
        if not files:
            return {}
        staged, shell = (dispatch.look(order["on"]).sighting or {}).get("staged", {}), self._connection._shell  # noqa: SLF001
        sent: dict[str, str] = {}
        for name, file in files.items():
            if staged.get(name) != file["sha256"]:
                folder = shell.tmpdir or self._make_tmp_path()
                sent[name] = self._transfer_file(file["path"], shell.join_path(folder, f"upload-{len(sent)}"))
        return sent

    def _reboot(self, timeout: int, variables: dict[str, Any]) -> dict[str, Any]:
        task = self._task.copy()
        task.action, task.args = "ansible.builtin.reboot", {"reboot_timeout": timeout, "connect_timeout": 10}
        action = self._shared_loader_obj.action_loader.get(
            task.action,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        result = action.run(task_vars=variables)
        return {"changed": True, "failure": str(result.get("msg", "")) if result.get("failed") else ""}
